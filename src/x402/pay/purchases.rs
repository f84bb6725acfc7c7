//! The purchase API: each purchase is paid at most once, and its content can be retrieved again.

use std::{
    io::{self, Read},
    path::Path,
    sync::{Arc, Weak},
    thread,
};

use cedulon_core::{clock, clock::now_ms, format::random_bytes};
use cedulon_issuer::{
    Attempt, BodyProgress, Caller, Config, Content, ContentHead, ContentStore, Denial, Folder,
    Gate, GateError, Order, Reason, State, StopReason, agents::FIRST_AGENT,
};
use cedulon_storage::{disk, disk::DiskError, stored::StoredError};
use cedulon_x402::fetch::http::Response;

use super::{
    buyer::{Buyer, QuoteResponse},
    error::PayError,
    evidence,
    exchange::is_retryable_status,
    handover::{Handover, PendingFlushes},
    in_flight::{Claim, InFlightPurchase, InFlightPurchases, KeyGuard},
    order::{PurchaseOrder, RetryRule, get_end_ms},
    request::Purchase,
    restore_delay::RestoreDelay,
    result::{PurchaseResult, PurchasedContent},
    retry_period::{RetryPeriod, SAMPLE_INTERVAL},
    stored_content::{AgentContentStore, ResponseWriter, build_content_head, job_id},
    uploads::{UploadLimiter, UploadPermit},
};

/// A free response is stored only if it is too large to inline. Free responses have a separate
/// store, so that they never use the quota of paid content.
const FREE_RETENTION_MS: u64 = 3_600_000;
const FREE_QUOTA_BYTES: u64 = 256 << 20;

/// Makes purchases through a gate and its [`Buyer`], and stores their content in the gate's
/// directory.
pub struct Purchases {
    gate: Arc<Gate>,
    buyer: Arc<Buyer>,
    paid_store: Arc<ContentStore>,
    free_store: Arc<ContentStore>,
    flights: InFlightPurchases,
    flushes: Arc<PendingFlushes>,
    retry_period: Arc<RetryPeriod>,
    uploads: UploadLimiter,
}

/// A purchase whose response has started to arrive, or never will.
pub enum PurchaseResponse {
    /// The seller required no payment. Nothing is stored.
    Free(ContentHead, Box<dyn Read + Send>),
    /// The purchase has a payment attempt.
    Paid(PaidResponse),
}

/// A purchase that has an attempt.
pub struct PaidResponse {
    /// The attempt's nonce.
    pub nonce: String,
    /// Whether a previous call created the attempt, so that this call paid nothing.
    pub repeated: bool,
    /// The seller's response, unless none arrived or it has expired.
    pub content: Option<Content>,
    flight: Arc<InFlightPurchase>,
}

impl Purchases {
    /// Opens the content stores in `directory`, with the quota and retention of `config`. `buyer`
    /// must be one of `gate`'s rails.
    ///
    /// # Errors
    ///
    /// Fails if a store or a state file cannot be opened, or the maintenance thread cannot start.
    pub fn open(
        gate: Arc<Gate>,
        buyer: Arc<Buyer>,
        directory: &Folder,
        config: &Config,
    ) -> Result<Arc<Self>, DiskError> {
        let (dir, quota_bytes) = (directory.path("content"), config.content_quota_bytes);
        let paid = ContentStore::open(
            &dir,
            config.keep_content_ms,
            quota_bytes,
            clock::system_clock(),
        )?;
        let uptime_path = directory.path("uptime.json");
        let retry_period = RetryPeriod::open(uptime_path.clone(), || {
            let recent_attempts = gate.get_overview().wait().map(|overview| overview.recent);
            let end_times = recent_attempts.iter().flatten().map(get_end_ms);
            end_times.max().unwrap_or(0)
        });
        let retry_period =
            retry_period.map_err(|error| convert_stored_error(error, &uptime_path))?;
        let is_restored = !(gate.get_status().wait()).is_ok_and(|status| status.restore.is_none());
        let restore_path = directory.path("restore.json");
        let restore_delay = RestoreDelay::open(&restore_path, is_restored, &buyer.setup().config);
        if let Some(delay) =
            restore_delay.map_err(|error| convert_stored_error(error, &restore_path))?
        {
            buyer.restore_delay.get_or_init(|| delay);
        }
        let purchases = Arc::new(Self {
            free_store: paid.open_subdirectory("free", FREE_RETENTION_MS, FREE_QUOTA_BYTES)?,
            paid_store: paid,
            flights: InFlightPurchases::default(),
            flushes: Arc::default(),
            retry_period: retry_period.into(),
            uploads: UploadLimiter::new(),
            gate,
            buyer,
        });
        let stores = [&purchases.paid_store, &purchases.free_store].map(Arc::downgrade);
        let retry_period = Arc::downgrade(&purchases.retry_period);
        thread::Builder::new()
            .name("content".into())
            .spawn(move || run_maintenance(&stores, &retry_period))
            .map_err(disk::with_path_context(&dir))?;
        Ok(purchases)
    }

    /// Waits until `agent` may hold a request body of `size` bytes in memory.
    ///
    /// # Errors
    ///
    /// Returns [`GateError::Busy`] after a minute.
    pub async fn reserve_upload(
        &self,
        agent: &str,
        size: usize,
    ) -> Result<UploadPermit, GateError> {
        self.uploads.reserve(agent, size).await
    }

    /// Begins the transfer of `paid`'s content to a client. Returns `None` if it has no content.
    pub fn begin_handover(&self, paid: &PaidResponse) -> Option<Handover> {
        Some(Handover {
            nonce: paid.nonce.clone(),
            content: paid.content.clone()?,
            flushes: self.flushes.clone(),
        })
    }

    /// Sends the request, pays if the seller responds with 402, and waits for the complete
    /// response. The returned result contains the body if its size exceeds neither `inline_bytes`
    /// nor the policy's `max_response_bytes`.
    ///
    /// # Errors
    ///
    /// Fails if the purchase is invalid or denied, the gate, seller or node is unavailable, or paid
    /// content cannot be obtained again.
    pub fn buy(&self, purchase: Purchase, inline_bytes: u64) -> Result<PurchaseResult, PayError> {
        let inline_bytes = inline_bytes.min(self.buyer.max_response_bytes());
        let free_content = self.scope_to_agent(&self.free_store, purchase.agent.as_deref());
        match self.begin(purchase.try_into()?)? {
            PurchaseResponse::Free(head, body) => {
                collect_free_response(&free_content, head, body, inline_bytes)
            }
            PurchaseResponse::Paid(paid) => {
                paid.flight.wait_for_end();
                let attempt = self.gate.get_attempt(&paid.nonce).wait()?;
                let result = self.poll(attempt, inline_bytes);
                if let (Some(attempt), None) = (&result.attempt, &result.content) {
                    check_content_obtainable(attempt, paid.repeated)?;
                }
                Ok(PurchaseResult {
                    repeated: paid.repeated,
                    ..result
                })
            }
        }
    }

    /// Returns the current state of the purchase of `attempt`, with any stored content.
    pub fn poll(&self, attempt: Attempt, inline_bytes: u64) -> PurchaseResult {
        let (nonce, inline_bytes) = (
            &attempt.request.nonce,
            inline_bytes.min(self.buyer.max_response_bytes()),
        );
        let content = self
            .scope_to_agent(&self.paid_store, Some(&attempt.agent))
            .get(nonce);
        let content =
            content.map(|content| PurchasedContent::from_stored(nonce, &content, inline_bytes));
        PurchaseResult::new(Some(attempt), content, true)
    }

    /// Returns the content with `id`, to which the `url` in a result refers, or `None` if it is not
    /// stored or `caller` may not see it.
    pub async fn find_visible_content(&self, caller: &Caller, id: &str) -> Option<Content> {
        let agent = match caller.agent() {
            Some(agent) => agent.into(),
            // The id of paid content is the nonce of its attempt, which names the agent.
            None => (self.gate.get_attempt(id).await)
                .map(|attempt| attempt.agent)
                .unwrap_or_default(),
        };
        self.find_content(&agent, id)
    }

    /// Returns the content of `agent` with `id`.
    pub(crate) fn find_content(&self, agent: &str, id: &str) -> Option<Content> {
        [&self.paid_store, &self.free_store]
            .into_iter()
            .find_map(|store| self.scope_to_agent(store, Some(agent)).get(id))
    }

    /// Returns the buyer that pays for the purchases.
    pub fn buyer(&self) -> &Buyer {
        &self.buyer
    }

    /// Cancels the in-flight `purchase`, unless its payment has started. Returns whether it was
    /// cancelled, or `None` if it is not in flight.
    ///
    /// # Errors
    ///
    /// Returns a [`Denial`] if `purchase` is invalid.
    pub fn cancel(&self, purchase: Purchase) -> Result<Option<bool>, Denial> {
        let order = PurchaseOrder::try_from(purchase)?;
        let agent = self
            .scope_to_agent(&self.paid_store, order.agent.as_deref())
            .agent;
        Ok(self
            .flights
            .get(&(agent, order.compute_key()))
            .map(|flight| flight.cancel()))
    }

    /// Like [`Self::buy`], but returns as soon as the seller's response starts. The payment and the
    /// download continue independently of the caller.
    ///
    /// # Errors
    ///
    /// Fails if `order` is denied, or the gate, seller or node is unavailable.
    pub fn begin(&self, order: PurchaseOrder) -> Result<PurchaseResponse, PayError> {
        let agent_content = self.scope_to_agent(&self.paid_store, order.agent.as_deref());
        let (key, hash) = (
            (agent_content.agent.clone(), order.compute_key()),
            order.request.hash(),
        );
        loop {
            // A repeat returns stored content without a decision.
            self.gate
                .check_read_access(&agent_content.agent, order.token_hash)
                .wait()?;
            let flight = match self.flights.claim(&key, hash) {
                Claim::New(guard) => {
                    return self.start_or_repeat(guard, agent_content, key.1, order);
                }
                Claim::Join(flight) => flight,
            };
            check_same_request(flight.request_hash == hash)?;
            // If the response was already delivered, wait for its attempt to end. The books then
            // determine whether this is a new purchase or, after a transient error, whether to
            // resend the authorization.
            let is_done = flight.get_response().is_some_and(|(nonce, content)| {
                content.head().status >= 500
                    || is_retryable_status(content.head().status)
                    || matches!(order.retry_rule, RetryRule::UntilHandedOver)
                        && self.is_handed_over(&nonce, &content)
            });
            if let Some((nonce, content)) = flight.wait_for_response().filter(|_| !is_done) {
                let content = Some(content);
                return Ok(PurchaseResponse::Paid(PaidResponse {
                    nonce,
                    repeated: true,
                    content,
                    flight,
                }));
            }
            flight.wait_for_end();
        }
    }

    /// Repeats the latest purchase under `key`, or starts a new one. `guard` gives exclusive access
    /// to `key`.
    fn start_or_repeat(
        &self,
        guard: KeyGuard,
        agent_content: AgentContentStore,
        key: String,
        order: PurchaseOrder,
    ) -> Result<PurchaseResponse, PayError> {
        let latest = self.find_attempt(&agent_content.agent, &key)?;
        let mut candidates = Vec::from_iter(latest.clone());
        if latest.is_none() {
            for legacy_key in order.list_legacy_keys() {
                candidates.extend(self.find_attempt(&agent_content.agent, &legacy_key)?);
            }
        }
        let period_start_ms = self.retry_period.get_start_ms(now_ms());
        for previous in candidates {
            check_same_request(order.request.matches_evidence(&previous.evidence))?;
            let content = agent_content.get(&previous.request.nonce);
            if matches!(order.retry_rule, RetryRule::UntilHandedOver) {
                self.flushes.wait_for_flush(&previous.request.nonce);
            }
            if (order.retry_rule).is_retry_of(&previous, content.as_ref(), period_start_ms) {
                return Ok(PurchaseResponse::Paid(self.repeat_purchase(
                    guard,
                    agent_content,
                    previous,
                    content,
                    order,
                )));
            }
        }
        let seed = order.build_nonce_seed(&agent_content.agent, &key, latest.as_ref());
        let quote = match self.buyer.request_quote(
            self.gate.policy().agent_name(&agent_content.agent),
            order.request,
            seed,
            order.max_amount,
        )? {
            QuoteResponse::Free(response) => return Ok(build_free_response(response)),
            QuoteResponse::Payable(quote) => quote,
        };

        let (nonce, flight) = (generate_random_id()?, guard.flight());
        let sink = Box::new(create_response_writer(&agent_content, &nonce, &flight)?);
        Reason::Cancelled.deny_unless(
            flight.commit(),
            || "the purchase was cancelled before anything was signed",
        )?;
        let spend = Order {
            idempotency_key: key,
            nonce: Some(nonce.clone()),
            supersedes: latest.map(|latest| latest.request.nonce),
            token_hash: order.token_hash,
            tool: order.tool,
            manifest: order.manifest,
            ..Order::default()
        };
        let (gate, buyer) = (self.gate.clone(), self.buyer.clone());
        let payment_thread = thread::Builder::new()
            .name("purchase".into())
            .spawn(move || {
                let _key_guard = guard;
                buyer.pay_quote(&gate, quote, spend, sink)
            });
        let payment_thread =
            payment_thread.map_err(|error| Reason::EngineFault.with_detail(error))?;
        let (nonce, content) = match flight.wait_for_response() {
            Some((nonce, content)) => (nonce, Some(content)),
            None => {
                let payment_result = payment_thread
                    .join()
                    .map_err(|_| GateError::from(StopReason::Panicked))?;
                (payment_result?.request.nonce, None)
            }
        };
        Ok(PurchaseResponse::Paid(PaidResponse {
            nonce,
            repeated: false,
            content,
            flight,
        }))
    }

    /// Returns the stored content of `attempt`. If that is not a complete response, first resends
    /// the same authorization, which cannot pay twice.
    fn repeat_purchase(
        &self,
        guard: KeyGuard,
        agent_content: AgentContentStore,
        attempt: Attempt,
        content: Option<Content>,
        order: PurchaseOrder,
    ) -> PaidResponse {
        let (request, token_hash) = (order.request, order.token_hash);
        let (nonce, flight) = (attempt.request.nonce.clone(), guard.flight());
        // A seller that failed after settlement may succeed on a retry.
        let should_retry = |content: &Content| {
            let status = content.head().status;
            is_retryable_status(status) || attempt.state == State::Settled && status >= 500
        };
        let is_final = (content.as_ref()).is_some_and(|content| {
            matches!(content.progress(), BodyProgress::Complete(_)) && !should_retry(content)
        });
        // The gate may have crashed before the first send, so this send may be the one that pays.
        let may_send = !is_final
            && (attempt.state == State::Settled
                || self
                    .gate
                    .check_may_pay(&agent_content.agent, token_hash)
                    .wait()
                    .is_ok());
        match may_send
            .then(|| create_response_writer(&agent_content, &nonce, &flight).ok())
            .flatten()
        {
            Some(writer) if flight.commit() => {
                let (gate, buyer) = (self.gate.clone(), self.buyer.clone());
                let job = agent_content.get(&job_id(&nonce)).and_then(|job| {
                    String::from_utf8(job.read(0, job.progress().bytes()).ok()?).ok()
                });
                let _ = thread::Builder::new()
                    .name("purchase".into())
                    .spawn(move || {
                        let (_key_guard, mut writer) = (
                            guard,
                            ResponseWriter {
                                only_success: true,
                                ..writer
                            },
                        );
                        if buyer
                            .resend(&attempt, &request, job.as_deref(), &mut writer)
                            .is_ok_and(|sent| sent)
                        {
                            let _ = gate.query_rail(&attempt.request.nonce, None).wait();
                        }
                    });
            }
            _ => drop(guard),
        }
        let content = flight
            .wait_for_response()
            .map(|(_, new_content)| new_content)
            .or(content);
        PaidResponse {
            nonce,
            repeated: true,
            content,
            flight,
        }
    }

    /// Returns the view of `store` for the agent named `agent`, or for the first agent if `None`.
    fn scope_to_agent(&self, store: &Arc<ContentStore>, agent: Option<&str>) -> AgentContentStore {
        AgentContentStore {
            store: store.clone(),
            agent: agent
                .map_or(FIRST_AGENT, |name| self.gate.policy().agent_id(name))
                .into(),
            is_shared: self.gate.has_multiple_agents(),
        }
    }

    fn find_attempt(&self, agent: &str, key: &str) -> Result<Option<Attempt>, GateError> {
        match self.gate.get_agent_attempt(agent, key).wait() {
            Err(GateError::UnknownAttempt) => Ok(None),
            result => result.map(Some),
        }
    }

    fn is_handed_over(&self, nonce: &str, content: &Content) -> bool {
        self.flushes.wait_for_flush(nonce);
        content.is_fully_sent()
    }
}

/// Fails if `attempt`, which has no stored content, is settled and its content cannot be obtained
/// again. `is_repeated` is whether a previous call created it.
///
/// # Errors
///
/// Returns [`PayError::ContentUnavailable`].
pub fn check_content_obtainable(attempt: &Attempt, is_repeated: bool) -> Result<(), PayError> {
    let had_response =
        (attempt.evidence.get("delivery")).is_some_and(|delivery| !delivery["status"].is_null());
    let is_unavailable = match evidence::extract_signed_terms(&attempt.evidence) {
        // The payment was found on chain, so its content went to another copy of the gate.
        None => true,
        Some((_, valid_before)) => {
            is_repeated && (had_response || valid_before.saturating_mul(1000) <= now_ms())
        }
    };
    match attempt.state == State::Settled && is_unavailable {
        true => Err(PayError::ContentUnavailable(attempt.clone().into())),
        false => Ok(()),
    }
}

fn convert_stored_error(error: StoredError, path: &Path) -> DiskError {
    match error {
        StoredError::Disk(error) => error,
        StoredError::Format { source, .. } => {
            disk::with_path_context(path)(io::Error::other(source))
        }
    }
}

fn collect_free_response(
    free_content: &AgentContentStore,
    head: ContentHead,
    mut body: impl Read,
    inline_bytes: u64,
) -> Result<PurchaseResult, PayError> {
    let mut prefix = Vec::new();
    let read_result = (&mut body).take(inline_bytes + 1).read_to_end(&mut prefix);
    let content = if prefix.len() as u64 <= inline_bytes {
        PurchasedContent::from_body(&head, prefix, read_result.is_ok())
    } else {
        let id = generate_random_id()?;
        let mut writer = free_content.reserve(&id)?;
        let content = writer
            .start(head)
            .map_err(|error| Reason::NoRoom.with_detail(error))?;
        let copy_result = io::copy(&mut prefix.as_slice().chain(body), &mut writer);
        writer.finish(read_result.is_ok() && copy_result.is_ok());
        PurchasedContent::from_stored(&id, &content, inline_bytes)
    };
    Ok(PurchaseResult::new(None, Some(content), false))
}

fn create_response_writer(
    agent_content: &AgentContentStore,
    nonce: &str,
    flight: &Arc<InFlightPurchase>,
) -> Result<ResponseWriter, Denial> {
    Ok(ResponseWriter {
        writer: agent_content.reserve(nonce)?,
        agent_store: agent_content.clone(),
        nonce: nonce.into(),
        flight: flight.clone(),
        only_success: false,
    })
}

fn build_free_response(response: Response<Box<dyn Read + Send>>) -> PurchaseResponse {
    PurchaseResponse::Free(
        build_content_head(response.status().as_u16(), response.headers()),
        response.into_body(),
    )
}

fn check_same_request(is_same: bool) -> Result<(), Denial> {
    Reason::IdempotencyConflict.deny_unless(
        is_same,
        || "this idempotency key was used for another request",
    )
}

fn generate_random_id() -> Result<String, Denial> {
    let id = random_bytes::<16>().map(const_hex::encode);
    id.map_err(|error| Reason::EngineFault.with_detail(error))
}

/// Removes expired content and counts uptime, until the [`Purchases`] is dropped.
fn run_maintenance(stores: &[Weak<ContentStore>], retry_period: &Weak<RetryPeriod>) {
    loop {
        (stores.iter().filter_map(Weak::upgrade)).for_each(|store| store.remove_expired());
        thread::sleep(SAMPLE_INTERVAL);
        let Some(retry_period) = retry_period.upgrade() else {
            return;
        };
        if let Err(error) = retry_period.record_sample(now_ms()) {
            tracing::warn!(%error, "failed to save the uptime, so a restart would lengthen retry periods");
        }
    }
}
