//! The public representation of an attempt, in Rust and in JSON.

use cedulon_core::{
    format::{Hash, PublicKey},
    money::Money,
    objects::{Signed, SpendReceipt},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{rail::Evidence, request::Request};

/// An allowed request and its outcome. Contains no secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "AttemptJson", try_from = "AttemptJson")]
pub struct Attempt {
    /// The allowed request. Its nonce identifies the attempt.
    pub request: Request,
    /// The spending agent, which is the receipt's `payer`.
    pub agent: String,
    /// The lifecycle state.
    pub state: State,
    /// The time at which the request was allowed.
    pub opened_ms: u64,
    /// The rail inside the gate; `None` if an adapter pays.
    pub rail: Option<String>,
    /// The rail's reference, once there is one.
    pub payment_ref: Option<String>,
    /// The reason why the attempt was aborted, or why its outcome is unknown.
    pub reason: Option<String>,
    /// The Spend Receipt, once the attempt is settled or aborted.
    pub receipt: Option<Signed<SpendReceipt>>,
    /// The COSE bytes of the Trade Manifest.
    pub manifest: Option<Vec<u8>>,
    /// The evidence that the rail has recorded.
    pub evidence: Evidence,
    /// The rail's [`Payment::delivery`](super::Payment::delivery). Only the call that paid returns
    /// it.
    pub delivery: Option<Vec<u8>>,
    /// The number of consecutive aborted attempts that precede this one under its idempotency key.
    pub aborted_tries: u32,
    /// The key that signed the receipt, once there is one.
    pub(super) issuer: Option<PublicKey>,
    /// The currency's decimals, if the policy gives them.
    pub(super) decimals: Option<u8>,
}

/// The lifecycle state of an attempt. `Allowed` and `Pending` reserve budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// An adapter has the Decision Token, and has not redeemed it.
    Allowed,
    /// Money may have moved.
    Pending,
    /// Money moved.
    Settled,
    /// No money moved, and the payment can no longer settle.
    Aborted,
}

/// The outcome of a payment, as reported by an adapter or the operator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase", deny_unknown_fields)]
pub enum PaymentReport {
    /// Money moved.
    Settled {
        /// The `ref` that the rail's extract will show.
        #[serde(rename = "ref")]
        payment_ref: String,
        /// The timestamp that the extract will show, if known.
        #[serde(rename = "timestampMs")]
        at_ms: Option<u64>,
    },
    /// No money moved, and the payment can no longer settle.
    Aborted {
        /// The reason for the abort.
        reason: Option<String>,
    },
}

impl State {
    /// Returns the state's JSON name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Pending => "pending",
            Self::Settled => "settled",
            Self::Aborted => "aborted",
        }
    }
}

impl Attempt {
    /// Returns the state, amount and payee for display, such as `SETTLED: 2.50 USD to
    /// example-shop`.
    pub fn summary(&self) -> String {
        let (money, payee) = self.amount_and_payee();
        format!("{}: {money} to {payee}", self.state.as_str().to_uppercase())
    }

    /// Returns the amount and payee of the receipt, or of the request if there is no receipt yet.
    pub fn amount_and_payee(&self) -> (Money<'_>, &str) {
        let (amount, payee) = match self.receipt.as_ref().map(Signed::claims) {
            Some(receipt) => (receipt.amount.clone(), &receipt.payee),
            None => (self.request.amount.to_string(), &self.request.payee),
        };
        (
            Money::new(amount, &self.request.currency).with_decimals(self.decimals),
            payee,
        )
    }

    /// Returns the purchased URL, if the rail recorded it as `request.url`.
    pub fn url(&self) -> Option<&str> {
        get_request_url(&self.evidence)
    }

    /// Returns the [`Self::aborted_tries`] of an attempt that supersedes this one.
    pub fn aborted_tries_after(&self) -> u32 {
        match self.state {
            State::Aborted => self.aborted_tries.saturating_add(1),
            _ => 0,
        }
    }

    /// Returns the receipt in the presented JSON format, which `witness anchor` and `witness
    /// verify` read.
    pub fn presented_receipt(&self) -> Option<Value> {
        Some(self.receipt.as_ref()?.present(self.issuer.as_ref()?))
    }
}

pub(super) fn get_request_url(evidence: &Evidence) -> Option<&str> {
    evidence.get("request")?["url"].as_str()
}

/// The `Attempt` of the gate's OpenAPI file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttemptJson {
    state: State,
    request: Request,
    #[serde(default)]
    agent: String,
    opened_ms: u64,
    rail: Option<String>,
    #[serde(rename = "ref")]
    payment_ref: Option<String>,
    reason: Option<String>,
    receipt_hash: Option<Hash>,
    receipt: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    manifest: Option<String>,
    #[serde(default, skip_serializing_if = "Evidence::is_empty")]
    evidence: Evidence,
    #[serde(skip_serializing_if = "Option::is_none")]
    aborted_tries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decimals: Option<u8>,
}

impl From<Attempt> for AttemptJson {
    fn from(attempt: Attempt) -> Self {
        Self {
            receipt_hash: attempt.receipt.as_ref().map(Signed::hash),
            receipt: attempt.presented_receipt(),
            state: attempt.state,
            request: attempt.request,
            agent: attempt.agent,
            opened_ms: attempt.opened_ms,
            rail: attempt.rail,
            payment_ref: attempt.payment_ref,
            reason: attempt.reason,
            manifest: attempt.manifest.map(const_hex::encode),
            evidence: attempt.evidence,
            aborted_tries: Some(attempt.aborted_tries).filter(|tries| *tries > 0),
            decimals: attempt.decimals,
        }
    }
}

impl TryFrom<AttemptJson> for Attempt {
    type Error = Box<dyn std::error::Error>;

    fn try_from(json: AttemptJson) -> Result<Self, Self::Error> {
        let member = |name| Some(json.receipt.as_ref()?[name].as_str().unwrap_or_default());
        let cose = member("coseHex").map(const_hex::decode).transpose()?;
        Ok(Self {
            receipt: cose.as_deref().map(Signed::decode).transpose()?,
            issuer: member("publicKeyPem").map(str::parse).transpose()?,
            state: json.state,
            request: json.request,
            agent: json.agent,
            opened_ms: json.opened_ms,
            rail: json.rail,
            payment_ref: json.payment_ref,
            reason: json.reason,
            manifest: json.manifest.map(const_hex::decode).transpose()?,
            evidence: json.evidence,
            delivery: None,
            aborted_tries: json.aborted_tries.unwrap_or(0),
            decimals: json.decimals,
        })
    }
}
