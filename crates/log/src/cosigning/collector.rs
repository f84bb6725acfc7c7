//! Collects cosignatures in rounds on background threads, so that registration never blocks.
//!
//! Each cosigner has its own thread, so a slow one delays only its own signature. The collected
//! signatures are only a cache: a restart or another replica collects them again.

use std::{
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use cedulon_core::{
    scitt::TreeHead,
    tlog::{ListedCosigner, SignedHead, TrustPolicy},
};
use parking_lot::Mutex;

use super::peer::{self, Peer, PeerError};
use crate::{error::LogError, publisher::Publisher, sequencer::Sequencer};

/// The interval at which an idle log's cosignatures are renewed, to keep their timestamps fresh.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// The initial backoff after a cosigner fails. It doubles with each failure.
const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
/// The longest `Retry-After` that is honoured. It covers a daily quota.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Maintains a cosigned tree head of a log. Its threads exit when the log closes.
pub struct Collector {
    collected: Arc<Mutex<CollectorState>>,
    cosigners: Vec<ListedCosigner>,
}

#[derive(Default)]
struct CollectorState {
    head: Option<SignedHead>,
    quorum_size: u64,
}

/// A tree head, and the same head as a signed note without cosignatures.
type CosignRequest = (Arc<TreeHead>, SignedHead);

struct CosignResponse {
    /// The index of the responding worker.
    worker_index: usize,
    /// The tree size in the request.
    size: u64,
    lines: Result<String, PeerError>,
}

/// The worker for one cosigner URL. A cosigner with two keys returns both signatures in one
/// response.
struct CosignerWorker {
    listed: Vec<ListedCosigner>,
    request_sender: Sender<CosignRequest>,
    /// Whether this round still needs its cosignature.
    is_needed: bool,
    is_busy: bool,
    not_before: Instant,
    backoff: Duration,
    /// The last error message, so that a repeated error is logged once.
    last_error: Option<String>,
}

impl Collector {
    /// Starts requesting cosignatures from each cosigner of `policy`, for at most one tree head per
    /// `interval`.
    pub(crate) fn start(
        log: &Arc<Publisher>,
        sequencer: &Arc<Sequencer>,
        policy: TrustPolicy,
        interval: Duration,
    ) -> Result<Self, LogError> {
        let cosigners = policy.cosigners().to_vec();
        let (response_sender, response_receiver) = mpsc::channel();
        let mut workers = Vec::<CosignerWorker>::new();
        for listed in &cosigners {
            match workers
                .iter_mut()
                .find(|worker| worker.listed[0].url == listed.url)
            {
                Some(worker) => worker.listed.push(listed.clone()),
                None => workers.push(CosignerWorker::start(
                    workers.len(),
                    listed,
                    log,
                    response_sender.clone(),
                )?),
            }
        }
        let collected = Arc::<Mutex<CollectorState>>::default();
        let scheduler = RoundScheduler {
            collected: collected.clone(),
            log: Arc::downgrade(log),
            sequencer: Arc::downgrade(sequencer),
            policy,
            interval,
            workers,
            response_receiver,
            _response_sender: response_sender,
        };
        spawn_thread(move || _ = scheduler.run())?;
        Ok(Self {
            collected,
            cosigners,
        })
    }

    /// Returns the configured cosigners.
    pub fn cosigners(&self) -> &[ListedCosigner] {
        &self.cosigners
    }

    /// Returns the last round's head with its cosignatures. It lacks a quorum only while cosigners
    /// are failing: withholding it then would hide new entries from monitors.
    pub fn head(&self) -> Option<SignedHead> {
        self.collected.lock().head.clone()
    }

    /// Returns the size of the last head that had a quorum.
    pub fn quorum_size(&self) -> u64 {
        self.collected.lock().quorum_size
    }
}

fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<(), LogError> {
    let thread = thread::Builder::new().name("collector".into());
    thread.spawn(work).map(drop).map_err(LogError::Thread)
}

impl CosignerWorker {
    fn start(
        worker_index: usize,
        listed: &ListedCosigner,
        log: &Arc<Publisher>,
        response_sender: Sender<CosignResponse>,
    ) -> Result<Self, LogError> {
        let is_http = |url: &&String| url.starts_with("http://") || url.starts_with("https://");
        let url = listed.url.as_ref().filter(is_http);
        let url = url.ok_or_else(|| LogError::CosignerUrl(listed.name.clone()))?;
        let (request_sender, request_receiver) = mpsc::channel::<CosignRequest>();
        let (mut peer, log) = (Peer::new(&listed.name, url), Arc::downgrade(log));
        spawn_thread(move || {
            while let (Ok((tree, head)), Some(log)) = (request_receiver.recv(), log.upgrade()) {
                let (size, lines) = (head.size(), peer.cosign(&log, tree.tree(), &head));
                let _ = response_sender.send(CosignResponse {
                    worker_index,
                    size,
                    lines,
                });
            }
        })?;
        Ok(Self {
            listed: vec![listed.clone()],
            request_sender,
            is_needed: true,
            is_busy: false,
            not_before: Instant::now(),
            backoff: INITIAL_BACKOFF,
            last_error: None,
        })
    }

    fn send_if_due(&mut self, request: &CosignRequest) {
        if self.is_needed && !self.is_busy && Instant::now() >= self.not_before {
            self.is_busy = self.request_sender.send(request.clone()).is_ok();
        }
    }

    /// Adds the signatures in `response` to `head`, or logs the error and backs off.
    fn handle_response(
        &mut self,
        head: &mut SignedHead,
        response: CosignResponse,
        interval: Duration,
    ) {
        self.is_busy = false;
        let (outcome, wait) = match response.lines {
            Ok(_) if response.size != head.size() => return,
            // Another replica was faster. That is not an error, and the next round catches up.
            Err(PeerError::Superseded { .. }) => return self.is_needed = false,
            Ok(lines) => {
                // A retry would consume the cosigner's quota and get the same response.
                self.is_needed = false;
                let added = self
                    .listed
                    .iter()
                    .map(|cosigner| head.add_signature(&cosigner.key, &lines));
                (
                    added.fold(Ok(()), Result::and).map_err(PeerError::from),
                    None,
                )
            }
            Err(error @ PeerError::Busy { retry_after, .. }) => {
                let requested_delay = retry_after.unwrap_or(interval).min(MAX_RETRY_AFTER);
                (Err(error), Some(requested_delay.max(self.backoff)))
            }
            Err(error) => (Err(error), Some(self.backoff)),
        };
        self.not_before = Instant::now() + wait.unwrap_or_default();
        self.backoff = wait.map_or(INITIAL_BACKOFF, |_| {
            (2 * self.backoff).min(interval.max(REFRESH_INTERVAL))
        });
        let (cosigner, failure) = (
            &self.listed[0].name,
            outcome.err().map(|error| error.to_string()),
        );
        match (&failure, &self.last_error) {
            (current, previous) if current == previous => {}
            (Some(cause), _) => tracing::warn!(cosigner, cause, "failed to obtain a cosignature"),
            (None, _) => tracing::info!(cosigner, "cosigning again"),
        }
        self.last_error = failure;
    }
}

/// Runs the cosigning rounds. Its methods return `None` once the log is closed or halted.
struct RoundScheduler {
    collected: Arc<Mutex<CollectorState>>,
    log: Weak<Publisher>,
    sequencer: Weak<Sequencer>,
    policy: TrustPolicy,
    interval: Duration,
    workers: Vec<CosignerWorker>,
    response_receiver: Receiver<CosignResponse>,
    /// Keeps `response_receiver` connected if the policy has no cosigners.
    _response_sender: Sender<CosignResponse>,
}

impl RoundScheduler {
    fn run(mut self) -> Option<()> {
        let mut last: Option<SignedHead> = None;
        loop {
            let request = build_request(&*self.log.upgrade()?);
            match request {
                Ok(request) => {
                    // An unchanged tree retains the cosignatures of the last round.
                    let unchanged = last.filter(|head| head.size() == request.1.size());
                    last = Some(
                        self.run_round(&request, unchanged.unwrap_or_else(|| request.1.clone()))?,
                    );
                }
                Err(LogError::Halted(_)) => return None,
                Err(error) => {
                    tracing::error!(%error, "failed to get a tree head for the cosigners");
                    thread::sleep(peer::TIMEOUT);
                }
            }
        }
    }

    /// Requests cosignatures for `head`, publishes it, and returns it when the next round is due.
    fn run_round(&mut self, request: &CosignRequest, mut head: SignedHead) -> Option<SignedHead> {
        self.workers
            .iter_mut()
            .for_each(|worker| worker.is_needed = true);
        let start = Instant::now();
        let (mut has_changed, mut is_published) = (true, false);
        loop {
            self.workers
                .iter_mut()
                .for_each(|worker| worker.send_if_due(request));
            let is_confirmed = self.log.upgrade()?.require_confirmed().is_ok();
            let is_finished = !self.workers.iter().any(|worker| worker.is_busy)
                || start.elapsed() > 2 * peer::TIMEOUT;
            if has_changed || is_finished && !is_published {
                is_published |= self.publish(&head, is_finished, is_confirmed)?;
            }
            // At startup, retry quickly, because other replicas may already have a larger tree.
            let interval = if is_confirmed {
                self.interval
            } else {
                INITIAL_BACKOFF
            };
            if is_published && start.elapsed() >= interval {
                let latest = self.log.upgrade()?.read_unconfirmed_head();
                let is_idle = latest.is_ok_and(|latest| latest.size() == head.size());
                if !is_idle || start.elapsed() >= REFRESH_INTERVAL.max(interval) {
                    return Some(head);
                }
            }
            let response = self.response_receiver.recv_timeout(POLL_INTERVAL).ok();
            has_changed = response.is_some();
            match response {
                Some(CosignResponse {
                    lines: Err(PeerError::Contradicts(_)),
                    ..
                }) => return None,
                Some(response) => self.workers[response.worker_index].handle_response(
                    &mut head,
                    response,
                    self.interval,
                ),
                None => {}
            }
        }
    }

    /// Publishes `head` if the round is finished or has a quorum, and returns whether it did.
    fn publish(&self, head: &SignedHead, is_finished: bool, is_confirmed: bool) -> Option<bool> {
        let cosigned = self.policy.check_quorum(head, 0);
        let has_quorum = cosigned.is_ok();
        // At startup, a quorum does not end the round: the last cosigner to respond may have seen a
        // larger tree.
        if !(is_finished || has_quorum && is_confirmed) {
            return Some(false);
        }
        let mut collected = self.collected.lock();
        collected.head = Some(head.clone());
        // `quorum none` is met by a head that nobody has signed.
        let is_cosigned = cosigned.is_ok_and(|cosigners| !cosigners.is_empty());
        if is_cosigned {
            collected.quorum_size = head.size();
        }
        drop(collected);
        if has_quorum
            && !is_confirmed
            && let Err(error) = self.sequencer.upgrade()?.confirm(is_cosigned)
        {
            tracing::error!(%error, "failed to store the confirmation or the policy, so the log stays closed");
        }
        Some(true)
    }
}

fn build_request(log: &Publisher) -> Result<CosignRequest, LogError> {
    let tree = log.read_unconfirmed_head()?;
    let head = log.sign_note(tree.tree())?;
    Ok((tree, head))
}
