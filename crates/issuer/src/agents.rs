//! A gate's agents, with their token hashes and states.

use std::collections::BTreeMap;

use cedulon_core::format::Hash;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{
    denial::{Denial, Reason},
    request::is_url_safe,
};

/// The id of the agent that uses `agent.token`. Any other agent's id is its name.
pub const FIRST_AGENT: &str = "";
/// The id, and the receipt's `payer`, of the operator's own withdrawals. No agent can have this name.
pub const OPERATOR: &str = "(operator)";
const MAX_NAME_BYTES: usize = 64;
const MAX_AGENTS: usize = 10_000;

/// The reason why a change to the agents is rejected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The agent name is invalid.
    #[error(
        "an agent's name has 1 to {MAX_NAME_BYTES} letters, digits, hyphens and underscores, and starts with a letter or a digit"
    )]
    InvalidName,
    /// The agent already has a valid token.
    #[error("the agent {0:?} exists; to give it a new token, revoke it and add it again")]
    Exists(String),
    /// No agent has the name.
    #[error("the gate has no agent {0:?}; `witness gate agent list` shows them")]
    Unknown(String),
    /// The agent is revoked, so it cannot be paused or resumed.
    #[error("the agent {0:?} is revoked; `witness gate agent add` gives it a new token")]
    Revoked(String),
    /// Resuming would accept this many unreceipted payments, which the operator may not have seen.
    #[error(
        "money left the wallet without the gate; see `witness gate status`, and then run `witness gate resume --accept {0}`"
    )]
    Unreceipted(usize),
    /// Only a running gate can record a restore's confirmation in its state directory.
    #[error(
        "the gate is paused as restore-unconfirmed; start it, and then run `witness gate resume`"
    )]
    RestoreUnconfirmed,
    /// The gate has the maximum number of agents.
    #[error("a gate has at most {MAX_AGENTS} agents, revoked ones included")]
    TooMany,
    /// The payer in the settings, which names the first agent, conflicts with an added agent's
    /// name.
    #[error(
        "the payer in the settings, {0:?}, is the name of an agent that was added; choose a different payer"
    )]
    PayerTaken(String),
}

/// Whether an agent may spend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(rename_all = "lowercase")]
#[cbor(index_only)]
pub enum AgentState {
    /// The agent may spend.
    #[default]
    #[n(0)]
    Active,
    /// The agent may not spend until it is resumed. It can still read its purchases.
    #[n(1)]
    Paused,
    /// The agent's token is no longer valid.
    #[n(2)]
    Revoked,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Agent {
    /// `None` for the first agent while its token is the one in the gate directory.
    #[n(0)]
    pub token_hash: Option<Hash>,
    #[n(1)]
    pub state: AgentState,
}

/// The agents by id, the first included.
#[derive(Encode, Decode)]
pub(crate) struct AgentRegistry {
    #[n(0)]
    pub agents: BTreeMap<String, Agent>,
    /// Whether all spending is paused.
    #[n(1)]
    pub paused: bool,
}

impl AgentState {
    /// Returns the state's JSON name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Paused => "paused",
            Self::Revoked => "revoked",
        }
    }
}

impl Default for AgentRegistry {
    fn default() -> Self {
        Self {
            agents: [(FIRST_AGENT.into(), Agent::default())].into(),
            paused: false,
        }
    }
}

impl AgentRegistry {
    /// Checks that agent `agent_id` may be issued a new token. A revoked agent may, and retains its
    /// budgets and idempotency keys.
    pub(crate) fn check_name_available(
        &self,
        agent_id: &str,
        name: &str,
    ) -> Result<(), AgentError> {
        let is_valid_name =
            name.len() <= MAX_NAME_BYTES && is_url_safe(name) && !name.starts_with(['-', '_']);
        match self.agents.get(agent_id).filter(|_| !name.is_empty()) {
            Some(agent) if agent.state == AgentState::Revoked => Ok(()),
            Some(_) => Err(AgentError::Exists(name.into())),
            None if !is_valid_name => Err(AgentError::InvalidName),
            None if self.agents.len() >= MAX_AGENTS => Err(AgentError::TooMany),
            None => Ok(()),
        }
    }

    /// Denies a request whose `token_hash` is not that of the current token of `agent_id`. `None`
    /// is a caller without an agent's token: an adapter, or the program that runs the gate.
    pub(crate) fn check_token(
        &self,
        agent_id: &str,
        token_hash: Option<Hash>,
    ) -> Result<(), Denial> {
        let Some(token_hash) = token_hash else {
            return Ok(());
        };
        let is_current = self.agents.get(agent_id).is_some_and(|agent| {
            agent.state != AgentState::Revoked
                && agent.token_hash.is_none_or(|current| current == token_hash)
        });
        Reason::AgentRevoked.deny_unless(is_current, || "the operator has revoked this token")
    }

    /// Denies a new payment of an agent that is revoked or paused.
    pub(crate) fn check_may_spend(&self, agent_id: &str) -> Result<(), Denial> {
        let state = self.agents.get(agent_id).map(|agent| agent.state);
        Reason::AgentRevoked.deny_unless(
            state.is_some_and(|state| state != AgentState::Revoked),
            || "the gate has no such agent, or its operator has revoked it",
        )?;
        Reason::Paused.deny_unless(!self.paused, || "the operator has paused all spending")?;
        Reason::Paused.deny_unless(
            state == Some(AgentState::Active),
            || "the operator has paused this agent",
        )
    }
}
