//! The running gate.
//!
//! [`machine`] decides each spend, with [`decision`], [`payments`], [`epochs`] and [`time`] as its
//! parts. [`sequencer`] runs it on one thread, [`anchoring`] contacts the witness on another, and
//! [`Gate`] is the handle through which callers reach them.

mod anchoring;
mod boot;
mod decision;
mod epochs;
mod error;
mod health;
mod machine;
mod operator;
mod payments;
mod proof_files;
mod proofs;
mod reply;
mod sequencer;
mod settings;
mod status;
mod stored_position;
mod thread_pool;
mod time;
mod view;
mod wallet;
mod warnings;
mod witnesses;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock, mpsc},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use cedulon_core::{
    clock::Clock,
    format::{PublicKey, Signer, Verifier},
    objects::{DecisionToken, Signed},
};
use cedulon_storage::{disk::DirectoryLock, journal::Backend, state::StateDirectory};
pub use error::{Conflict, GateError, StopReason};
use parking_lot::Mutex;
pub use proofs::{ProofDue, ProofState};
pub use reply::Reply;
pub use settings::{Anchoring, Settings};
pub use status::{AnchoringStatus, OpenAttemptStatus, Overview, Status, WitnessStatus};
pub use stored_position::GateStateError;
pub use view::Caller;
pub use warnings::Warning;

use self::{
    anchoring::AnchorWorker,
    decision::CheckedOrder,
    machine::Machine,
    sequencer::{Precondition, Sequencer, SequencerHandle},
    stored_position::GateStateFile,
    thread_pool::ThreadPool,
    view::Callers,
};
use super::{
    agents::{AgentError, FIRST_AGENT},
    approvals::{ApprovalRequest, ApprovalState},
    attempt::{Attempt, PaymentReport},
    books::{Books, GateBooksError, Namespace},
    budget::Budget,
    credentials::Credentials,
    policy::Policy,
    rail::Rail,
    request::{Order, Request, check_text},
    token::check_token,
};

/// Waits for startup. The timeout exceeds the machine's own timeouts for the witnesses and the
/// rails.
const WAIT_FOR_STARTUP: Precondition = Precondition(Machine::has_started, Duration::from_secs(60));

/// The limit on concurrent [`Gate::run_on_worker`] calls. It exceeds one agent's share of requests.
const MAX_WORKER_THREADS: usize = 2048;

/// A running gate. It responds only after everything that the response depends on is synced.
/// Operations return a [`Reply`], which async code awaits and other code [waits](Reply::wait) for.
///
/// Dropping a gate stops it as a crash would; the next startup resolves the open attempts. Call
/// [`Self::drain`] first to let payments finish.
pub struct Gate {
    handle: SequencerHandle,
    callers: Callers,
    rails: Vec<Arc<dyn Rail>>,
    /// Serializes policy replacements.
    reload_lock: Arc<Mutex<()>>,
    workers: ThreadPool,
    clock: Clock,
    manifest_verifier: Verifier,
    /// The directory of saved anchors.
    anchors_directory: Option<PathBuf>,
    sequencer: Option<JoinHandle<()>>,
    /// Released after `drop` has joined the sequencer, which is the only writer of the books.
    directory_lock: Option<DirectoryLock>,
}

impl Gate {
    /// Returns this gate, which now retains `lock` until it can no longer write.
    #[must_use]
    pub fn with_directory_lock(mut self, lock: DirectoryLock) -> Self {
        self.directory_lock = Some(lock);
        self
    }

    /// Opens the books on `backend`, which [`Books::create`] initialized, and returns the running
    /// gate. Books that have run before start [paused](Self::set_paused) if the state directory has
    /// no record of them.
    ///
    /// # Errors
    ///
    /// Fails if another gate has the same key, the state directory is unusable, the books are
    /// behind that directory, the saved anchors or the witness, or the clock is ahead of the
    /// witness's.
    pub fn start(backend: Arc<dyn Backend>, mut settings: Settings) -> Result<Self, GateError> {
        check_text("payer", &settings.payer)?;
        let state = settings
            .state
            .clone()
            .map_or_else(StateDirectory::from_environment, Ok);
        let state = state.map_err(GateStateError::from)?;
        let journal = Books::open_journal(backend).map_err(GateBooksError::from)?;
        // The initial key permanently identifies the books, so a copy from before a rotation is
        // detected too.
        let state_file = GateStateFile::open(&state, &Books::read_initial_key(&journal)?)?;
        state_file.check_journal(&journal)?;
        let signers = [
            std::mem::take(&mut settings.other_signers),
            vec![settings.signer],
        ]
        .concat();
        let keys = Vec::from_iter(signers.iter().map(|signer| signer.public_key()));
        let policy = settings.policy.clone().with_first_agent(&settings.payer);
        let books = Books::recover(journal, &keys, policy, settings.index_dir.as_deref())?;
        let chain = &books.ledger.chain;
        settings.signer = find_signer(&signers, chain.issuer)?;
        settings.other_signers.extend(
            chain
                .pending_handover()
                .map(|old| find_signer(&signers, old.key))
                .transpose()?,
        );
        if books
            .ledger
            .agent_registry
            .agents
            .contains_key(&settings.payer)
        {
            return Err(AgentError::PayerTaken(settings.payer).into());
        }
        let witnesses = Vec::from_iter(settings.witnesses().cloned());
        let proofs = settings
            .anchoring
            .as_ref()
            .and_then(|anchoring| anchoring.proofs.clone());
        if let Some(proofs) = &proofs {
            proof_files::check_saved_proofs(proofs, &books)?;
        }
        books.upgrade()?;
        if !state_file.get_stored_state().has_position {
            tracing::info!(state = %state.path().display(), "the state directory has no record of this gate yet");
        }

        let (clock, rails) = (settings.clock.clone(), settings.rails.clone());
        let machine = Machine::new(
            books,
            settings,
            state_file.get_stored_state(),
            Instant::now(),
        )?;
        let (wake_senders, wake_receivers): (Vec<_>, Vec<_>) =
            witnesses.iter().map(|_| mpsc::sync_channel(1)).unzip();
        let (handle, sequencer) =
            Sequencer::spawn(machine, state_file, wake_senders).map_err(StopReason::from)?;
        let gate = Self {
            handle,
            callers: Callers::default(),
            rails,
            reload_lock: Arc::default(),
            workers: ThreadPool::default(),
            clock,
            manifest_verifier: Verifier::default(),
            anchors_directory: proofs.clone(),
            sequencer: Some(sequencer),
            directory_lock: None,
        };
        let proofs = proofs.map(|dir| Arc::new(dir.into()));
        for (witness_index, (client, wake_receiver)) in
            witnesses.into_iter().zip(wake_receivers).enumerate()
        {
            let worker = AnchorWorker {
                client: client.with_state(state.clone()),
                witness_index,
                proofs_directory: proofs.clone(),
                gate: gate.handle.clone(),
            };
            worker.spawn(wake_receiver).map_err(StopReason::from)?;
        }
        gate.handle.call(WAIT_FOR_STARTUP, |_| Ok(())).wait()?;
        Ok(gate)
    }

    /// Returns the current signing key.
    pub fn issuer(&self) -> PublicKey {
        self.handle.view.borrow().issuer
    }

    /// Returns the policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.handle.view.borrow().policy.clone()
    }

    /// Returns the caller that `token` belongs to, among `credentials` and the added agents, or
    /// `None` if it is unknown.
    ///
    /// # Errors
    ///
    /// Returns [`GateError::Busy`] for an agent with too many concurrent requests.
    pub fn authenticate(
        &self,
        credentials: &Credentials,
        token: &[u8],
    ) -> Result<Option<Caller>, GateError> {
        self.callers
            .authenticate(&self.handle.view.borrow(), credentials, token)
    }

    /// Evaluates `order` against the policy and, if it is allowed, pays over `rail`.
    ///
    /// The returned attempt is settled, aborted, or pending if the rail does not know the outcome
    /// yet.
    pub fn spend(&self, rail: &str, order: Order) -> Reply<Attempt> {
        match CheckedOrder::new(order, &self.policy(), &self.manifest_verifier) {
            Ok(order) => self.handle.spend(rail.into(), order),
            Err(denial) => Reply::from_error(denial.into()),
        }
    }

    /// Evaluates `order` for an adapter, which pays outside the gate. An allowed order reserves its
    /// budget; if its token is not [redeemed](Self::redeem) in time, the attempt is aborted.
    pub fn decide(&self, order: Order) -> Reply<(Attempt, Signed<DecisionToken>)> {
        match CheckedOrder::new(order, &self.policy(), &self.manifest_verifier) {
            Ok(order) => self
                .handle
                .call(Precondition::READY, |machine| machine.decide(order)),
            Err(denial) => Reply::from_error(denial.into()),
        }
    }

    /// Redeems `token`. Only the one caller for whom this succeeds may pay `request`, and it must
    /// then [report](Self::report_outcome).
    pub fn redeem(&self, token: &[u8], request: Request) -> Reply<Attempt> {
        match check_token(token, &request, &self.issuer(), (self.clock)()) {
            Ok(_) => self
                .handle
                .call(Precondition::READY, move |machine| machine.redeem(&request)),
            Err(denial) => Reply::from_error(denial.into()),
        }
    }

    /// Records the outcome of an adapter's attempt. Repeating the same report is idempotent.
    pub fn report_outcome(&self, nonce: &str, report: PaymentReport) -> Reply<Attempt> {
        let nonce = nonce.to_owned();
        self.handle.call(Precondition::READY, move |machine| {
            machine.report(&nonce, report)
        })
    }

    /// Like [`Self::report_outcome`], for any attempt, and returns the attempt. An in-process rail
    /// is queried immediately, with a reported ref as its hint, and its response is authoritative.
    ///
    /// # Errors
    ///
    /// Fails if `nonce` is unknown, or `report` conflicts with the rail or the receipt.
    pub fn resolve(&self, nonce: &str, report: PaymentReport) -> Reply<Attempt> {
        let hint = match &report {
            PaymentReport::Settled { payment_ref, .. } => Some(payment_ref.clone()),
            PaymentReport::Aborted { .. } => None,
        };
        let (query, nonce) = (self.query_rail(nonce, hint), nonce.to_owned());
        self.run_on_worker(move |handle| {
            query.wait()?;
            handle
                .call(Precondition::READY, move |machine| {
                    machine.report(&nonce, report)
                })
                .wait()
        })
    }

    /// Queries the attempt's rail immediately, if the outcome is unknown, and records the response.
    pub fn query_rail(&self, nonce: &str, hint: Option<String>) -> Reply<()> {
        let nonce = nonce.to_owned();
        self.run_on_worker(move |handle| {
            let task = handle.call(Precondition::READY, move |machine| {
                machine.create_resolve_task(&nonce, hint)
            });
            task.wait()?
                .into_iter()
                .for_each(|task| handle.run_rail_task(task));
            Ok(())
        })
    }

    /// Returns the attempt with `nonce`.
    pub fn get_attempt(&self, nonce: &str) -> Reply<Attempt> {
        let nonce = nonce.to_owned();
        self.handle.call(Precondition::NONE, move |machine| {
            machine.get_attempt(Namespace::Nonce, &nonce)
        })
    }

    /// Returns the attempt with `nonce`, if `caller` may see it.
    ///
    /// # Errors
    ///
    /// Returns [`GateError::UnknownAttempt`] both for another agent's attempt and for a missing one.
    pub fn get_visible_attempt(&self, caller: &Caller, nonce: &str) -> Reply<Attempt> {
        let (agent, nonce) = (caller.agent().map(str::to_owned), nonce.to_owned());
        self.handle.call(Precondition::NONE, move |machine| {
            Some(machine.get_attempt(Namespace::Nonce, &nonce)?)
                .filter(|attempt| agent.is_none_or(|agent| agent == attempt.agent))
                .ok_or(GateError::UnknownAttempt)
        })
    }

    /// Returns the first agent's latest [`Self::spend`] attempt under `idempotency_key`.
    pub fn get_attempt_by_key(&self, idempotency_key: &str) -> Reply<Attempt> {
        self.get_agent_attempt(FIRST_AGENT, idempotency_key)
    }

    /// Returns the latest attempt of `agent` under `idempotency_key`.
    pub fn get_agent_attempt(&self, agent: &str, idempotency_key: &str) -> Reply<Attempt> {
        let (agent, key) = (agent.to_owned(), idempotency_key.to_owned());
        self.handle.call(Precondition::NONE, move |machine| {
            machine.get_attempt(Namespace::AgentKey(&agent), &key)
        })
    }

    /// Returns approval request `id` as soon as it is decided, or after `timeout`.
    ///
    /// # Errors
    ///
    /// Returns [`GateError::UnknownApproval`] if it does not exist, or `caller` may not see it.
    pub async fn wait_for_approval(
        &self,
        caller: &Caller,
        id: &str,
        timeout: Duration,
    ) -> Result<ApprovalRequest, GateError> {
        let (mut view, start) = (self.handle.view.clone(), Instant::now());
        loop {
            view.mark_unchanged();
            let id = id.to_owned();
            let reply = self.handle.call(Precondition::NONE, move |machine| {
                Ok((machine.find_approval(&id)?.1, machine.now_ms()))
            });
            let (request, now_ms) = reply.await?;
            if !caller.may_see(&request.agent) {
                return Err(GateError::UnknownApproval);
            }
            let remaining = timeout.saturating_sub(start.elapsed());
            if request.state != ApprovalState::Waiting || remaining.is_zero() {
                return Ok(request);
            }
            let until_expiry = Duration::from_millis(request.expires_ms.saturating_sub(now_ms));
            let _ = tokio::time::timeout(remaining.min(until_expiry), view.changed()).await;
        }
    }

    /// Returns the proof that the attempt's receipt is in the anchored books, or when it is due.
    ///
    /// # Errors
    ///
    /// Fails if `nonce` is unknown, or the epoch has no usable anchor.
    pub fn get_proof(&self, nonce: &str) -> Reply<ProofState> {
        let (nonce, anchors_directory) = (nonce.to_owned(), self.anchors_directory.clone());
        let location = self.handle.call(Precondition::NONE, move |machine| {
            machine.locate_receipt(&nonce)
        });
        self.run_on_worker(move |_| {
            location
                .wait()?
                .build_proof(&anchors_directory.ok_or(Conflict::NoWitness)?)
        })
    }

    /// Returns the budget of `caller` if it is an agent, and otherwise that of all agents together.
    pub fn get_visible_budget(&self, caller: &Caller) -> Reply<Budget> {
        (caller.agent()).map_or_else(|| self.get_budget(), |agent| self.get_agent_budget(agent))
    }

    /// Returns the remaining budget of all agents together.
    pub fn get_budget(&self) -> Reply<Budget> {
        self.handle
            .call(Precondition::NONE, |machine| Ok(machine.get_budget()))
    }

    /// Returns the spending of `agent`, and the remainder under its limits and the gate's.
    pub fn get_agent_budget(&self, agent: &str) -> Reply<Budget> {
        let agent = agent.to_owned();
        self.handle.call(Precondition::NONE, move |machine| {
            Ok(machine.get_agent_budget(&agent))
        })
    }

    /// Rejects new payments from now on, and waits up to `timeout` for those in progress. Returns
    /// whether they have all finished.
    pub fn drain(&self, timeout: Duration) -> Reply<bool> {
        self.handle.notify(Machine::drain);
        self.handle
            .call(Precondition(Machine::is_idle, timeout), |machine| {
                Ok(machine.is_idle())
            })
    }

    /// Returns the cell that receives the stop reason. Once it is set, the gate rejects every
    /// request.
    pub fn stop_signal(&self) -> Arc<OnceLock<Arc<StopReason>>> {
        self.handle.stopped.clone()
    }

    /// Runs `task`, which may block, on a worker thread. The reply is [`GateError::Busy`] if no
    /// thread is available.
    fn run_on_worker<T: Send + 'static>(
        &self,
        task: impl FnOnce(&SequencerHandle) -> Result<T, GateError> + Send + 'static,
    ) -> Reply<T> {
        let (responder, reply) = Reply::channel(self.stop_signal());
        let handle = self.handle.clone();
        let respond = move || drop(responder.send(task(&handle)));
        if self.workers.thread_count() >= MAX_WORKER_THREADS || self.workers.run(respond).is_err() {
            return Reply::from_error(GateError::Busy);
        }
        reply
    }
}

fn find_signer(
    signers: &[Arc<dyn Signer>],
    key: PublicKey,
) -> Result<Arc<dyn Signer>, GateBooksError> {
    let signer = signers
        .iter()
        .find(|candidate| candidate.public_key() == key);
    signer
        .cloned()
        .ok_or_else(|| GateBooksError::KeyMissing(key.to_string()))
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.handle
            .notify(|machine| machine.stop(StopReason::ShutDown));
        if let Some(sequencer) = self.sequencer.take() {
            let _ = sequencer.join();
        }
    }
}
