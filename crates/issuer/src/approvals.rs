//! Payments that require operator approval: to a new payee, or above the policy's `ask_above`.

use std::collections::{BTreeMap, BTreeSet};

use cedulon_core::{html::escape_invisible, money::Money};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{
    denial::{Denial, Reason},
    units::Units,
};

/// The limit is per agent, so that no agent can evict another's request or fill the disk.
const MAX_WAITING_PER_AGENT: usize = 20;

/// A payment that requires approval. Its text fields are untrusted input from the agent and the
/// seller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The request id, which is deterministic for a given payment.
    #[n(0)]
    pub id: String,
    /// The operator's decision so far.
    #[n(1)]
    pub state: ApprovalState,
    /// The requesting agent.
    #[n(2)]
    pub agent: String,
    /// The payee.
    #[n(3)]
    pub payee: String,
    /// The amount, in minor units.
    #[n(4)]
    pub amount: Units,
    /// The currency code.
    #[n(5)]
    pub currency: String,
    /// The currency's decimals, if the policy gives them.
    #[n(6)]
    pub decimals: Option<u8>,
    /// The URL of the resource to buy, without the secrets in its query.
    #[n(7)]
    pub url: Option<String>,
    /// The seller's description of the resource.
    #[n(8)]
    pub description: Option<String>,
    /// The requesting tool.
    #[n(9)]
    pub tool: Option<String>,
    /// Whether the payee is new. Approving then allows later payments to it too.
    #[n(10)]
    pub new_payee: bool,
    /// Whether the amount is above `ask_above`. Approval of the amount covers only this payment.
    #[n(11)]
    pub large_amount: bool,
    /// The time of the first request.
    #[n(12)]
    pub asked_ms: u64,
    /// The time at which the request, or the decision on it, expires.
    #[n(13)]
    pub expires_ms: u64,
    /// The HTTP method of the request to [`Self::url`].
    #[n(14)]
    pub method: Option<String>,
    /// The body of that request, without its credentials, and truncated if it is long.
    #[n(15)]
    pub body: Option<String>,
}

/// The state of an [`ApprovalRequest`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(rename_all = "lowercase")]
#[cbor(index_only)]
pub enum ApprovalState {
    /// The operator has not decided.
    #[n(0)]
    Waiting,
    /// The agent can now repeat its request.
    #[n(1)]
    Approved,
    /// Retries are denied until the request expires.
    #[n(2)]
    Refused,
}

/// The approval requests and the operator's decisions.
#[derive(Default, Encode, Decode)]
pub(crate) struct Approvals {
    /// The payees that the operator has approved.
    #[n(0)]
    pub payees: BTreeSet<String>,
    /// The requests by agent id, oldest first. May contain expired requests.
    #[n(1)]
    requests: BTreeMap<String, Vec<ApprovalRequest>>,
}

/// The result of the approval check for a payment.
pub(crate) enum ApprovalDecision {
    /// The payment needs no approval.
    NotRequired,
    /// The payment may proceed, and consumes the approval.
    Granted,
    /// The payment is denied, and the request must be stored for the operator.
    RequestApproval(Denial),
    Denied(Denial),
}

impl ApprovalRequest {
    /// Returns the amount and currency, for display.
    pub fn money(&self) -> Money<'_> {
        Money::new(self.amount, &self.currency).with_decimals(self.decimals)
    }

    /// Returns a description of why approval is required and what approving allows.
    pub fn scope(&self) -> &'static str {
        match (self.new_payee, self.large_amount) {
            (true, true) => {
                "The payee is new and the amount is large. Approving allows this payment, and later ones to the payee within the limits."
            }
            (true, false) => {
                "The payee is new. Approving allows this payment, and later ones to the payee within the limits."
            }
            (false, _) => "The amount is large. Approving allows this one payment.",
        }
    }

    /// Returns a one-line summary, such as `research asks to pay 2.50 USD to "shop"`.
    pub fn summary(&self) -> String {
        let url = self.url.as_ref().map(|url| match self.method.as_deref() {
            None | Some("GET") => format!(" for {url}"),
            Some(method) => format!(" for {method} {url}"),
        });
        let body = self
            .body
            .as_ref()
            .map(|body| format!(" with the body `{}`", escape_invisible(body)));
        let description = (self.description.as_ref())
            .map(|description| format!(", which the seller describes as {description:?}"));
        let purpose = String::from_iter(url.into_iter().chain(body).chain(description));
        format!(
            "{} asks to pay {} to {:?}{purpose}",
            self.agent,
            self.money(),
            self.payee
        )
    }

    fn is_unexpired(&self, now_ms: u64, confirmed_ms: u64) -> bool {
        self.expires_ms > now_ms
            || self.state == ApprovalState::Refused && self.expires_ms > confirmed_ms
    }

    fn build_denial(&self, reason: Reason, verb: &str) -> Denial {
        let payment = format!("this payment of {} to {:?}", self.money(), self.payee);
        Denial {
            approval: Some(self.id.clone()),
            ..reason.with_detail(format!("the operator {verb} {payment}"))
        }
    }
}

impl Approvals {
    /// Returns whether `agent` has any stored request, which may have expired.
    pub(crate) fn has_requests(&self, agent: &str) -> bool {
        self.requests
            .get(agent)
            .is_some_and(|requests| !requests.is_empty())
    }

    /// Returns the rejected requests of `agent` that have not expired.
    pub(crate) fn list_rejections(
        &self,
        agent: &str,
        now_ms: u64,
        confirmed_ms: u64,
    ) -> impl Iterator<Item = &ApprovalRequest> {
        (self.requests.get(agent).into_iter().flatten()).filter(move |stored| {
            stored.state == ApprovalState::Refused && stored.is_unexpired(now_ms, confirmed_ms)
        })
    }

    /// Decides the payment that `request` describes, and clears `request.new_payee` if the payee's
    /// approval applies to it. A rejection expires only once `confirmed_ms` has passed its expiry.
    pub(crate) fn check_approval(
        &self,
        agent: &str,
        request: &mut ApprovalRequest,
        confirmed_ms: u64,
    ) -> ApprovalDecision {
        let now_ms = request.asked_ms;
        let stored = self.requests.get(agent).into_iter().flatten();
        let unexpired = stored.filter(|stored| stored.is_unexpired(now_ms, confirmed_ms));
        let state = unexpired
            .clone()
            .find(|stored| stored.id == request.id)
            .map(|stored| stored.state);
        let policy_requires_approval = request.new_payee || request.large_amount;
        let is_payee_allowed = !request.new_payee || self.payees.contains(&request.payee);
        // Otherwise the agent could repeat a rejected payment under another idempotency key.
        let has_rejection = unexpired.clone().any(|stored| {
            stored.state == ApprovalState::Refused
                && stored.new_payee
                && stored.payee == request.payee
        });
        request.new_payee &= !is_payee_allowed || has_rejection;
        let waiting_count = unexpired
            .filter(|stored| stored.state == ApprovalState::Waiting)
            .count();
        let required = || request.build_denial(Reason::ApprovalRequired, "must first approve");
        match state {
            Some(ApprovalState::Refused) => ApprovalDecision::Denied(request.build_denial(Reason::ApprovalRefused, "has refused")),
            Some(ApprovalState::Approved) if is_payee_allowed => ApprovalDecision::Granted,
            Some(ApprovalState::Waiting) if policy_requires_approval => ApprovalDecision::Denied(required()),
            _ if !(request.new_payee || request.large_amount) => ApprovalDecision::NotRequired,
            _ if waiting_count >= MAX_WAITING_PER_AGENT => ApprovalDecision::Denied(Reason::ApprovalRequired.with_detail(format!(
                "this needs approval, and was not passed on, since {waiting_count} of this agent's requests are already pending"
            ))),
            _ => ApprovalDecision::RequestApproval(required()),
        }
    }

    /// Returns the unexpired requests, each with its agent id.
    pub(crate) fn unexpired_requests(
        &self,
        now_ms: u64,
    ) -> impl Iterator<Item = (&str, &ApprovalRequest)> {
        let requests = (self.requests.iter()).flat_map(|(agent, agent_requests)| {
            agent_requests.iter().map(|stored| (agent.as_str(), stored))
        });
        requests.filter(move |(_, stored)| stored.expires_ms > now_ms)
    }

    /// Stores a new or decided `request`, and drops the expired requests of `agent`.
    pub(crate) fn store_request(
        &mut self,
        agent: String,
        request: ApprovalRequest,
        confirmed_ms: u64,
    ) {
        let agent_requests = self.requests.entry(agent).or_default();
        agent_requests.retain(|stored| {
            stored.id != request.id && stored.is_unexpired(request.asked_ms, confirmed_ms)
        });
        agent_requests.push(request);
    }

    /// Approves `payee` for later requests, or withdraws the approval. Decides no stored request.
    pub(crate) fn set_payee(&mut self, payee: String, approved: bool) {
        if !approved {
            self.payees.remove(&payee);
            return;
        }
        // These requests now need approval only for their amount.
        for request in self.requests.values_mut().flatten() {
            if request.payee == payee
                && request.large_amount
                && request.state != ApprovalState::Refused
            {
                request.new_payee = false;
            }
        }
        self.payees.insert(payee);
    }

    /// Drops the request of `agent` with this `id`.
    pub(crate) fn remove(&mut self, agent: &str, id: &str) {
        if let Some(agent_requests) = self.requests.get_mut(agent) {
            agent_requests.retain(|request| request.id != id);
        }
    }

    /// Drops the requests of a revoked `agent`. Its rejections still apply if it is added again.
    pub(crate) fn remove_unless_rejected(&mut self, agent: &str) {
        if let Some(agent_requests) = self.requests.get_mut(agent) {
            agent_requests.retain(|request| request.state == ApprovalState::Refused);
        }
    }
}
