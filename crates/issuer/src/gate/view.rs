//! The gate state that callers read without a sequencer job, and caller authentication.

use std::{collections::HashMap, sync::Arc};

use cedulon_core::format::{Hash, PublicKey};
use parking_lot::Mutex;

use super::error::GateError;
use crate::{
    agents::FIRST_AGENT,
    credentials::{Credentials, GateRole},
    policy::Policy,
    request::Order,
};

/// A quarter of the sequencer's queue, so that no agent can fill it, or take all of the threads.
const MAX_CALLS_PER_AGENT: usize = 1024;

/// A snapshot of gate state. The sequencer replaces it after a commit that changes it, before
/// responding.
pub(super) struct GateView {
    pub policy: Arc<Policy>,
    pub issuer: PublicKey,
    pub is_handing_over: bool,
    /// The id of each added agent that is not revoked, by the hash of its token.
    pub agents: HashMap<Hash, String>,
    /// Whether `agent.token` is still the first agent's.
    pub accepts_initial_token: bool,
}

/// An authenticated client. The number of concurrent `Caller`s per agent is limited.
#[derive(Debug)]
pub struct Caller {
    /// The role, which determines the permitted requests.
    pub role: GateRole,
    agent: Option<Arc<str>>,
    token_hash: Hash,
}

/// Each agent's name. Every other reference to a name is one of that agent's [`Caller`]s.
#[derive(Default)]
pub(super) struct Callers(Mutex<HashMap<String, Arc<str>>>);

impl Caller {
    /// Returns the caller's name, if it is an agent.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// Returns the token hash of an agent, for [`Order::token_hash`](crate::Order::token_hash).
    pub fn token_hash(&self) -> Option<Hash> {
        self.agent.as_ref().map(|_| self.token_hash)
    }

    /// Returns `order` with the caller's name and token hash, or `None` if it names another agent.
    pub fn authorize_order(&self, order: Order) -> Option<Order> {
        let is_own = (order.agent.as_deref()).is_none_or(|agent| self.may_see(agent));
        is_own.then(|| Order {
            agent: self.agent().map(Into::into),
            token_hash: self.token_hash(),
            ..order
        })
    }

    /// Returns whether the caller may see the attempts, content and approvals of `agent`.
    pub fn may_see(&self, agent: &str) -> bool {
        self.agent().is_none_or(|name| name == agent)
    }
}

impl Callers {
    pub(super) fn authenticate(
        &self,
        view: &GateView,
        credentials: &Credentials,
        token: &[u8],
    ) -> Result<Option<Caller>, GateError> {
        // Timing can show only how a guess's hash compares, which is no help in finding a token.
        let hash = Hash::of(token);
        let agent_id = match (credentials.find_role(&hash), view.agents.get(&hash)) {
            (Some(GateRole::Agent), _) if view.accepts_initial_token => FIRST_AGENT,
            (_, Some(agent_id)) => agent_id,
            (Some(GateRole::Agent) | None, None) => return Ok(None),
            (Some(role), None) => {
                return Ok(Some(Caller {
                    role,
                    agent: None,
                    token_hash: hash,
                }));
            }
        };
        let mut names = self.0.lock();
        let name = (names.entry(agent_id.into()))
            .or_insert_with(|| view.policy.agent_name(agent_id).into());
        if Arc::strong_count(name) > MAX_CALLS_PER_AGENT {
            return Err(GateError::Busy);
        }
        let (role, agent) = (GateRole::Agent, Some(name.clone()));
        Ok(Some(Caller {
            role,
            agent,
            token_hash: hash,
        }))
    }
}
