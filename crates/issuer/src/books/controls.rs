//! Operator changes to agent states. These need no signing key, so they also apply to a stopped
//! gate's books.

use cedulon_core::format::Hash;

use super::{Books, record::Record};
use crate::{
    agent_status::AgentStatus,
    agents::{Agent, AgentError, AgentState},
    restore::RestoreStatus,
    wallet::UnreceiptedPayment,
};

impl Books {
    pub(crate) fn add_agent(&mut self, name: &str, token_hash: Hash) -> Result<(), AgentError> {
        let agent_id = self.policy.agent_id(name);
        self.ledger
            .agent_registry
            .check_name_available(agent_id, name)?;
        let (token_hash, state) = (Some(token_hash), AgentState::Active);
        self.append(Record::Agent(agent_id.into(), Agent { token_hash, state }));
        Ok(())
    }

    /// Sets the state of agent `name`. A revoked agent remains revoked until it is added again.
    pub(crate) fn set_agent_state(
        &mut self,
        name: &str,
        state: AgentState,
    ) -> Result<(), AgentError> {
        let agent_id = self.policy.agent_id(name);
        let existing = self
            .ledger
            .agent_registry
            .agents
            .get(agent_id)
            .filter(|_| !name.is_empty());
        let agent = *existing.ok_or_else(|| AgentError::Unknown(name.into()))?;
        if agent.state == AgentState::Revoked && state != agent.state {
            return Err(AgentError::Revoked(name.into()));
        }
        self.append(Record::Agent(agent_id.into(), Agent { state, ..agent }));
        Ok(())
    }

    /// Pauses or resumes `agent`, or the whole gate if it is `None`. Returns the unreceipted
    /// payments that no longer block spending.
    pub(crate) fn set_paused(
        &mut self,
        agent: Option<&str>,
        paused: bool,
        acknowledged_count: Option<usize>,
    ) -> Result<Vec<UnreceiptedPayment>, AgentError> {
        let Some(name) = agent else {
            let accepted = if paused {
                Vec::new()
            } else {
                self.ledger.unreceipted.clone()
            };
            // If only these payments have paused the gate, resuming acknowledges them.
            let is_acknowledged = acknowledged_count
                .map_or(!self.ledger.agent_registry.paused, |acknowledged_count| {
                    acknowledged_count == accepted.len()
                });
            if !accepted.is_empty() && !is_acknowledged {
                return Err(AgentError::Unreceipted(accepted.len()));
            }
            self.append(Record::Paused(paused));
            return Ok(accepted);
        };
        self.set_agent_state(
            name,
            if paused {
                AgentState::Paused
            } else {
                AgentState::Active
            },
        )?;
        Ok(Vec::new())
    }

    /// Returns what the operator must check, while the gate is paused as `restore-unconfirmed`.
    pub(crate) fn get_restore_status(&self) -> Option<RestoreStatus> {
        let restore = self
            .ledger
            .restore
            .as_ref()
            .filter(|restore| restore.is_paused)?;
        let active_agents = (self.ledger.agent_registry.agents.iter())
            .filter(|(_, agent)| agent.state == AgentState::Active)
            .map(|(id, _)| self.policy.agent_name(id).into());
        Some(RestoreStatus {
            last_record_ms: restore.last_record_ms,
            active_agents: active_agents.collect(),
        })
    }

    /// Returns every agent's status at `now_ms`, starting with the first agent.
    pub(crate) fn agents(&self, now_ms: u64) -> Vec<AgentStatus> {
        let (ledger, policy) = (&self.ledger, &self.policy);
        let gate_budget = ledger.usage.gate_budget(policy, now_ms);
        let status = |(agent_id, agent): (&String, &Agent)| {
            let name = policy.agent_name(agent_id);
            let [settled, aborted] = ledger
                .activity
                .outcomes
                .get(agent_id)
                .copied()
                .unwrap_or_default();
            AgentStatus {
                name: name.into(),
                state: agent.state,
                table: policy.find_table_name(name).map(Into::into),
                budget: ledger
                    .usage
                    .agent_budget(policy, agent_id, &gate_budget, now_ms),
                settled,
                aborted,
            }
        };
        ledger.agent_registry.agents.iter().map(status).collect()
    }
}
