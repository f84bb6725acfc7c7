//! Agent management for a running or stopped gate, so that an agent can be revoked before startup.

use cedulon_core::clock::now_ms;
use cedulon_storage::disk::DirectoryLock;

use super::{
    agent_status::AgentStatus,
    agents::{AgentError, AgentState},
    books::Books,
    client::{GateClient, GateClientError},
    credentials::generate_token,
    directory::{Folder, GateDirectoryError},
    gate::GateError,
    restore::RestoreStatus,
    wallet::UnreceiptedPayment,
};

/// The operator's interface to a gate: its HTTP API, or its books if it is stopped.
pub struct Controls(ControlsBackend);

enum ControlsBackend {
    Running(GateClient),
    Stopped(
        Box<Books>,
        #[expect(dead_code, reason = "the guard is only dropped")] DirectoryLock,
    ),
}

/// The reason why a change failed.
#[derive(Debug, thiserror::Error)]
pub enum ControlsError {
    /// The running gate rejected the request, or did not respond.
    #[error(transparent)]
    Running(#[from] GateClientError),
    /// The stopped gate's books reject the change, or cannot be written.
    #[error(transparent)]
    Stopped(#[from] GateError),
}

impl From<GateClient> for Controls {
    /// `gate` must have the operator's token.
    fn from(gate: GateClient) -> Self {
        Self(ControlsBackend::Running(gate))
    }
}

impl Controls {
    /// Opens the books in `directory`. Returns `None` if a running gate has locked them.
    ///
    /// # Errors
    ///
    /// Fails if the directory or its books cannot be read.
    pub fn open_stopped(directory: &Folder) -> Result<Option<Self>, GateDirectoryError> {
        let open = |lock| {
            Ok(Self(ControlsBackend::Stopped(
                directory.open_books(&lock)?.into(),
                lock,
            )))
        };
        directory.lock_if_stopped()?.map(open).transpose()
    }

    /// Returns the status of every agent.
    ///
    /// # Errors
    ///
    /// Fails if the request to a running gate fails.
    pub fn list_agents(&self) -> Result<Vec<AgentStatus>, ControlsError> {
        Ok(match &self.0 {
            ControlsBackend::Running(gate) => gate.get_status()?.agents,
            ControlsBackend::Stopped(books, _) => {
                books.agents(now_ms().max(books.ledger.latest_ms))
            }
        })
    }

    /// Returns what the operator must check, while the gate is paused as `restore-unconfirmed`.
    ///
    /// # Errors
    ///
    /// Fails if the request to a running gate fails.
    pub fn get_restore_status(&self) -> Result<Option<RestoreStatus>, ControlsError> {
        Ok(match &self.0 {
            ControlsBackend::Running(gate) => gate.get_status()?.restore,
            ControlsBackend::Stopped(books, _) => books.get_restore_status(),
        })
    }

    /// Adds an agent and returns its token; see [`Gate::add_agent`](super::Gate::add_agent).
    ///
    /// # Errors
    ///
    /// Fails if `name` is invalid or in use, or the change cannot be applied.
    pub fn add_agent(&mut self, name: &str) -> Result<String, ControlsError> {
        self.apply_change(
            |gate| gate.add_agent(name),
            |books| {
                let (token, hash) = generate_token()?;
                Ok(books.add_agent(name, hash).map(|()| token)?)
            },
        )
    }

    /// Revokes an agent; see [`Gate::revoke_agent`](super::Gate::revoke_agent).
    ///
    /// # Errors
    ///
    /// Fails if `name` is unknown, or the change cannot be applied.
    pub fn revoke_agent(&mut self, name: &str) -> Result<(), ControlsError> {
        self.apply_change(
            |gate| gate.revoke_agent(name),
            |books| Ok(books.set_agent_state(name, AgentState::Revoked)?),
        )
    }

    /// Pauses or resumes spending, and returns the accepted unreceipted payments; see
    /// [`Gate::set_paused`](super::Gate::set_paused).
    ///
    /// # Errors
    ///
    /// Fails if the change is rejected or cannot be applied.
    pub fn set_paused(
        &mut self,
        agent: Option<&str>,
        paused: bool,
        acknowledged_count: Option<usize>,
    ) -> Result<Vec<UnreceiptedPayment>, ControlsError> {
        self.apply_change(
            |gate| gate.set_paused(agent, paused, acknowledged_count),
            |books| {
                if agent.is_none() && !paused && books.ledger.is_restore_unconfirmed() {
                    return Err(AgentError::RestoreUnconfirmed.into());
                }
                Ok(books.set_paused(agent, paused, acknowledged_count)?)
            },
        )
    }

    fn apply_change<T>(
        &mut self,
        running: impl FnOnce(&GateClient) -> Result<T, GateClientError>,
        stopped: impl FnOnce(&mut Books) -> Result<T, GateError>,
    ) -> Result<T, ControlsError> {
        match &mut self.0 {
            ControlsBackend::Running(gate) => Ok(running(gate)?),
            ControlsBackend::Stopped(books, _) => {
                let result = stopped(books)?;
                books
                    .upgrade()
                    .and_then(|()| books.commit())
                    .map_err(GateError::from)?;
                Ok(result)
            }
        }
    }
}
