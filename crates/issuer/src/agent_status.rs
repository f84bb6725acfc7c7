//! The per-agent status that is reported to the operator.

use serde::{Deserialize, Serialize};

use super::{agents::AgentState, budget::Budget};

/// The status of one agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    /// The `payer` of the agent's receipts.
    pub name: String,
    /// Whether the agent may spend.
    pub state: AgentState,
    /// The name of the agent's `[agents.NAME]` policy table; `None` if only the gate's limits
    /// apply.
    pub table: Option<String>,
    /// The spent and remaining amounts.
    pub budget: Budget,
    /// The total number of settled attempts.
    pub settled: u64,
    /// The total number of aborted attempts.
    pub aborted: u64,
}
