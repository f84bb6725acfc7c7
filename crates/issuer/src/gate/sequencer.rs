//! The thread that owns the [`Machine`]. It runs the queued jobs, commits once, updates the state
//! directory, and only then sends their responses and starts their payments.

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender, TrySendError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    decision::CheckedOrder,
    error::{GateError, StopReason},
    machine::{Machine, SpendProgress},
    payments::RailTask,
    reply::{Reply, Responder, StopSignal},
    stored_position::GateStateFile,
    thread_pool::ThreadPool,
    view::GateView,
};
use crate::{attempt::Attempt, books::record::AttemptNumber, rail::Payment};

const MAX_QUEUED_JOBS: usize = 4096;
const MAX_BATCH_JOBS: usize = 512;
const TICK_INTERVAL: Duration = Duration::from_millis(50);
/// How long a request that needs a signature waits for the witness to confirm the books.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce(&mut Sequencer) + Send>;

/// Sends jobs to the sequencer.
#[derive(Clone)]
pub(super) struct SequencerHandle {
    jobs: SyncSender<Job>,
    pub stopped: StopSignal,
    pub view: watch::Receiver<GateView>,
}

/// A job's precondition and timeout. After the timeout, the job runs anyway.
#[derive(Clone, Copy)]
pub(super) struct Precondition(pub fn(&Machine) -> bool, pub Duration);

impl Precondition {
    pub(super) const NONE: Self = Self(|_| true, Duration::ZERO);
    pub(super) const READY: Self = Self(Machine::is_ready, CONFIRMATION_TIMEOUT);
}

impl SequencerHandle {
    /// Runs `call` on the machine, and responds with its result after the commit.
    pub(super) fn call<T: Send + 'static>(
        &self,
        wait: Precondition,
        call: impl FnOnce(&mut Machine) -> Result<T, GateError> + Send + 'static,
    ) -> Reply<T> {
        self.request(wait, |sequencer, responder| {
            let result = call(&mut sequencer.machine);
            sequencer.queue_response(responder, result);
        })
    }

    /// Responds once the rail has paid, or has reported an unknown outcome.
    pub(super) fn spend(&self, rail: String, order: CheckedOrder) -> Reply<Attempt> {
        self.request(
            Precondition::READY,
            move |sequencer, responder| match sequencer.machine.spend(&rail, order) {
                Ok(SpendProgress::Paying(number)) => sequencer
                    .payment_responders
                    .entry(number)
                    .or_default()
                    .push(responder),
                Ok(SpendProgress::Repeated(attempt)) => {
                    sequencer.queue_response(responder, Ok(attempt))
                }
                Err(error) => sequencer.queue_response(responder, Err(error)),
            },
        )
    }

    /// Runs `task` on this thread, and passes the rail's responses to the machine.
    pub(super) fn run_rail_task(&self, task: RailTask) {
        task.run(|payments| self.send(Box::new(|sequencer| sequencer.record_payments(payments))));
    }

    /// Runs `event` on the machine. Unlike [`Self::call`], blocks while the queue is full.
    pub(super) fn notify(&self, event: impl FnOnce(&mut Machine) + Send + 'static) {
        self.send(Box::new(|sequencer| event(&mut sequencer.machine)));
    }

    /// Queues `job`, and returns whether the sequencer is still running.
    fn send(&self, job: Job) -> bool {
        self.jobs.send(job).is_ok()
    }

    fn request<T: Send + 'static>(
        &self,
        Precondition(is_ready, timeout): Precondition,
        job: impl FnOnce(&mut Sequencer, Responder<T>) + Send + 'static,
    ) -> Reply<T> {
        let (responder, reply) = Reply::channel(self.stopped.clone());
        let job = move |sequencer: &mut Sequencer| {
            if is_ready(&sequencer.machine) || sequencer.deferred_jobs.len() >= MAX_QUEUED_JOBS {
                return job(sequencer, responder);
            }
            let job: Job = Box::new(|sequencer| job(sequencer, responder));
            sequencer
                .deferred_jobs
                .push_back((is_ready, Instant::now() + timeout, job));
        };
        match self.jobs.try_send(Box::new(job)) {
            Err(TrySendError::Full(_)) => Reply::from_error(GateError::Busy),
            Ok(()) | Err(TrySendError::Disconnected(_)) => reply,
        }
    }
}

/// A job that waits for a condition, with its deadline.
type DeferredJob = (fn(&Machine) -> bool, Instant, Job);

pub(super) struct Sequencer {
    machine: Machine,
    /// Declared after `machine`, so that the directory lock is released after the machine is
    /// dropped.
    state_file: GateStateFile,
    handle: SequencerHandle,
    view: watch::Sender<GateView>,
    wake_senders: Vec<SyncSender<()>>,
    rail_threads: ThreadPool,
    deferred_jobs: VecDeque<DeferredJob>,
    /// The responders of each payment: first the caller that began it, then those that retried it.
    payment_responders: HashMap<AttemptNumber, Vec<Responder<Attempt>>>,
    /// The responses that the next commit releases.
    pending_responses: Vec<Box<dyn FnOnce() + Send>>,
}

impl Sequencer {
    pub(super) fn spawn(
        machine: Machine,
        state_file: GateStateFile,
        wake_senders: Vec<SyncSender<()>>,
    ) -> io::Result<(SequencerHandle, JoinHandle<()>)> {
        let (jobs, queue) = mpsc::sync_channel(MAX_QUEUED_JOBS);
        let view = watch::Sender::new(machine.build_view());
        let handle = SequencerHandle {
            jobs,
            view: view.subscribe(),
            stopped: Arc::default(),
        };
        let mut sequencer = Self {
            machine,
            state_file,
            handle: handle.clone(),
            view,
            wake_senders,
            rail_threads: ThreadPool::default(),
            deferred_jobs: VecDeque::new(),
            payment_responders: HashMap::new(),
            pending_responses: Vec::new(),
        };
        let thread = thread::Builder::new().name("gate".into()).spawn(move || {
            let Err(reason) = sequencer.run(&queue);
            let _ = sequencer.handle.stopped.set(Arc::new(reason));
        })?;
        Ok((handle, thread))
    }

    fn run(&mut self, queue: &Receiver<Job>) -> Result<std::convert::Infallible, StopReason> {
        let mut next_tick = Instant::now();
        loop {
            let first = queue.recv_timeout(next_tick.saturating_duration_since(Instant::now()));
            for job in first
                .into_iter()
                .chain(queue.try_iter())
                .take(MAX_BATCH_JOBS)
            {
                job(self);
            }
            let now = Instant::now();
            // During startup, any batch may complete the current phase.
            if now >= next_tick || !self.machine.is_ready() {
                self.machine.tick(now);
                next_tick = now + TICK_INTERVAL;
            }
            for (is_ready, deadline, job) in std::mem::take(&mut self.deferred_jobs) {
                match is_ready(&self.machine) || now >= deadline {
                    true => job(self),
                    false => self.deferred_jobs.push_back((is_ready, deadline, job)),
                }
            }
            self.commit(now)?;
        }
    }

    fn commit(&mut self, now: Instant) -> Result<(), StopReason> {
        let effects = self.machine.commit()?;
        // Do not persist the position of unconfirmed books, or a restart would trust them.
        if self.machine.may_record_position() {
            let position = self.machine.books.ledger.position;
            (self.state_file).update(position, || self.machine.is_clock_trusted(), now)?;
        }
        if effects.view_changed {
            self.view.send_replace(self.machine.build_view());
        }
        for task in effects.rail_tasks {
            let handle = self.handle.clone();
            self.rail_threads.run(move || handle.run_rail_task(task))?;
        }
        if effects.contact_witness {
            self.wake_senders
                .iter()
                .for_each(|wake| _ = wake.try_send(()));
        }
        self.pending_responses.drain(..).for_each(|send| send());
        Ok(())
    }

    fn queue_response<T: Send + 'static>(
        &mut self,
        responder: Responder<T>,
        result: Result<T, GateError>,
    ) {
        self.pending_responses
            .push(Box::new(|| drop(responder.send(result))));
    }

    fn record_payments(&mut self, payments: Vec<(AttemptNumber, Payment)>) {
        let now = Instant::now();
        for (number, mut payment) in payments {
            let delivery = payment.delivery.take();
            // This fails only for an attempt that a previous response has ended, which has no
            // responders.
            let Ok(attempt) = self.machine.record_payment(number, payment, now) else {
                continue;
            };
            let mut responders = self
                .payment_responders
                .remove(&number)
                .into_iter()
                .flatten();
            let payer = responders.next();
            responders.for_each(|responder| self.queue_response(responder, Ok(attempt.clone())));
            if let Some(payer) = payer {
                self.queue_response(
                    payer,
                    Ok(Attempt {
                        delivery,
                        ..attempt
                    }),
                );
            }
        }
    }
}

impl Drop for Sequencer {
    fn drop(&mut self) {
        let _ = self.handle.stopped.set(Arc::new(StopReason::Panicked));
    }
}
