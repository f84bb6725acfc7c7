use std::error::Error;

use cedulon_core::objects::{DecisionToken, Signed};

use super::{policy::Policy, request::Request, units::Units};

/// Data stored with an attempt, such as a seller's receipt. A later member replaces a previous one
/// with the same name. The agent can read it, so it must contain no credential.
pub type Evidence = serde_json::Map<String, serde_json::Value>;

/// A payment backend, which only a [`Gate`](super::Gate) can use: paying requires a [`Decision`],
/// and nothing else can create one.
///
/// The gate calls [`prepare`](Self::prepare), syncs the attempt, and then calls [`pay`](Self::pay)
/// at most once. While the outcome is unknown, across restarts too, the gate reserves the budget
/// and polls [`resolve`](Self::resolve). A panic counts as an unknown outcome.
pub trait Rail: Send + Sync {
    /// Returns the name under which the rail's attempts are stored. It must be stable across
    /// restarts.
    fn id(&self) -> &str;

    /// Returns the reference and data of an allowed payment. `terms` is the order's
    /// [`rail_terms`](super::Order::rail_terms).
    ///
    /// Must not block or have external effects: the attempt is not yet durable.
    ///
    /// # Errors
    ///
    /// Returns the reason why the rail cannot make the payment.
    fn prepare(&self, request: &Request, terms: &[u8]) -> Result<Prepared, String>;

    /// Pays exactly `decision.request()`. Runs on a dedicated thread, so it may block, but it must
    /// eventually return.
    fn pay(&self, decision: &Decision) -> Payment;

    /// Returns the outcome of a payment that may or may not have been sent. Must never pay. May
    /// block; a rail's open attempts are resolved sequentially.
    fn resolve(&self, attempt: &Prepared, request: &Request) -> Payment;

    /// Like [`Self::resolve`], with a hint from the operator, such as a transaction hash. The hint
    /// only tells the rail where to search.
    fn resolve_with_hint(&self, attempt: &Prepared, request: &Request, _hint: &str) -> Payment {
        self.resolve(attempt, request)
    }

    /// Returns the canonical spelling of the user-entered payee `input`.
    ///
    /// # Errors
    ///
    /// Fails if `input` is not a valid payee on this rail.
    fn payee_name(&self, input: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(input.into())
    }

    /// Validates `policy` before a reload. Must have no side effects.
    ///
    /// # Errors
    ///
    /// Returns the reason why the rail cannot work under `policy`.
    fn check_policy(&self, _policy: &Policy) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(())
    }

    /// Activates a policy that every rail has [checked](Self::check_policy). The gate calls this
    /// between two spends, so it must not block.
    fn set_policy(&self, _policy: &Policy) {}

    /// Returns the maximum batch size for [`Self::pay_batch`]. Payments in a batch wait for one
    /// another, so a value above 1 suits only a rail that settles many in one quick step.
    fn batch_limit(&self) -> usize {
        1
    }

    /// Pays `decisions`, and returns one [`Payment`] for each, in order.
    fn pay_batch(&self, decisions: &[Decision]) -> Vec<Payment> {
        decisions
            .iter()
            .map(|decision| self.pay(decision))
            .collect()
    }
}

/// The data that is synced with an attempt before money can move.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prepared {
    /// The `ref` that the rail's extract will show.
    pub payment_ref: String,
    /// The rail's private data for paying and resolving, up to 1 MiB. Never shown to a caller.
    pub data: Vec<u8>,
    /// The initial evidence, up to 1 MiB as JSON.
    pub evidence: Evidence,
}

/// The gate's authorization of one payment, whose attempt is durable.
#[derive(Debug)]
pub struct Decision {
    pub(super) request: Request,
    pub(super) token: Signed<DecisionToken>,
    pub(super) prepared: Prepared,
}

impl Decision {
    /// Returns the six fields that the policy allowed.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Returns the signed Decision Token, which is already redeemed.
    pub fn token(&self) -> &Signed<DecisionToken> {
        &self.token
    }

    /// Returns the result of [`Rail::prepare`].
    pub fn prepared(&self) -> &Prepared {
        &self.prepared
    }
}

/// A rail's response.
#[derive(Debug, Clone, PartialEq)]
pub struct Payment {
    /// Whether money moved.
    pub status: PaymentStatus,
    /// The evidence to store with the attempt, regardless of the status.
    pub evidence: Evidence,
    /// The purchased content. Returned to the caller that paid, and not stored.
    pub delivery: Option<Vec<u8>>,
}

/// Whether money moved. All but `Unknown` are final: the gate signs a receipt that says so.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PaymentStatus {
    /// Money moved.
    Settled {
        /// The time that the rail's extract will show, if it is known. The receipt gets the
        /// nearest time that the chain allows, so that both fall in the same audit.
        at_ms: Option<u64>,
    },
    /// Money moved, but the rail shows a different amount or payee under this ref than was
    /// requested. The receipt and the budget use the rail's values.
    SettledAs {
        /// As for [`Self::Settled`].
        at_ms: Option<u64>,
        /// The amount paid.
        amount: Units,
        /// The actual payee.
        payee: String,
    },
    /// No money moved, and the payment can no longer settle. Contains the reason.
    Aborted(String),
    /// Money may have moved, or may still move. Contains what the rail is waiting for.
    Unknown(String),
}

impl From<PaymentStatus> for Payment {
    fn from(status: PaymentStatus) -> Self {
        Self {
            status,
            evidence: Evidence::new(),
            delivery: None,
        }
    }
}
