use std::collections::BTreeMap;

use cedulon_core::format::{Hash, PublicKey};
use serde::{Deserialize, Serialize};

use crate::{
    activity::DaySpend,
    agent_status::AgentStatus,
    approvals::ApprovalRequest,
    attempt::{Attempt, State},
    budget::Budget,
    request::Request,
    restore::RestoreStatus,
    wallet::{UnreceiptedPayment, WalletStatus},
};

/// A gate's budgets, open attempts and anchoring.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The key that signs the books.
    pub issuer: PublicKey,
    /// The previous signing keys, oldest first.
    #[serde(default)]
    pub retired_issuers: Vec<PublicKey>,
    /// Whether any witness has not yet retired the last of those keys.
    #[serde(default)]
    pub handing_over: bool,
    /// The name of the first agent.
    pub payer: String,
    /// Whether all spending is paused, by the operator or after a restore.
    #[serde(default)]
    pub paused: bool,
    /// Set while the gate is paused as `restore-unconfirmed`.
    #[serde(default)]
    pub restore: Option<RestoreStatus>,
    /// Every agent, starting with the first agent.
    #[serde(default)]
    pub agents: Vec<AgentStatus>,
    /// The policy's `[agents.NAME]` that name no agent.
    #[serde(default)]
    pub unused_tables: Vec<String>,
    /// `None` unless the gate pays from a wallet.
    pub wallet: Option<WalletStatus>,
    /// The payments that left the wallet without the gate. Any of them stops spending until it is
    /// resumed.
    #[serde(default)]
    pub unreceipted: Vec<UnreceiptedPayment>,
    /// The hash of the policy in force.
    pub policy_hash: Hash,
    /// Why the policy file was rejected, while the previous policy is in force instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy_error: Option<String>,
    /// The remaining budget.
    pub budget: Budget,
    /// The total number of signed receipts.
    pub receipts: u64,
    /// The number of the open epoch.
    pub open_epoch: u64,
    /// The time at which the open epoch is due to close.
    pub epoch_due_ms: u64,
    /// How far the clock is behind the latest time in the books; normally 0.
    pub clock_behind_ms: u64,
    /// How far the clock has jumped ahead unconfirmed; normally 0. Any other value denies spends.
    pub clock_jump_ms: u64,
    /// The attempts that reserve budget, oldest first.
    pub open_attempts: Vec<OpenAttemptStatus>,
    /// The new payees among `approvals`.
    pub awaiting_approval: Vec<String>,
    /// The pending approval requests, oldest first.
    #[serde(default)]
    pub approvals: Vec<ApprovalRequest>,
    /// `None` if no witness is configured.
    pub anchoring: Option<AnchoringStatus>,
}

/// A gate's status and recent spending. Computing it takes time independent of the size of the
/// books.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Overview {
    /// The status.
    pub status: Status,
    /// The gate's time.
    pub now_ms: u64,
    /// For each currency, the last [`DaySpend::DAYS`] days, today last.
    pub days: BTreeMap<String, Vec<DaySpend>>,
    /// The attempts that ended last, newest first.
    pub recent: Vec<Attempt>,
}

/// An attempt that has no receipt yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenAttemptStatus {
    /// The allowed request.
    pub request: Request,
    /// The spending agent.
    #[serde(default)]
    pub agent: String,
    /// Allowed or pending.
    pub state: State,
    /// The time at which the request was allowed.
    pub opened_ms: u64,
    /// The rail inside the gate; `None` if an adapter pays.
    pub rail: Option<String>,
    /// The reason why the attempt is still open, if known.
    pub reason: Option<String>,
}

/// How far the witnesses are behind the books.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AnchoringStatus {
    /// The last epoch that a majority of the witnesses have; 0 if none.
    pub anchored_epoch: u64,
    /// The number of closed epochs after `anchored_epoch`.
    pub waiting_epochs: u64,
    /// The time since the oldest unanchored epoch ended.
    pub lag_ms: u64,
    /// The error of the last round at any witness, if it failed.
    pub last_error: Option<String>,
    /// Whether a witness has shown evidence that this key signed a fork.
    pub fork_evidence: bool,
    /// Whether a witness has shown that this key is revoked. The gate then never spends again.
    #[serde(default)]
    pub key_revoked: bool,
    /// Whether the gate signs nothing until a majority confirms that its books are the latest.
    #[serde(default)]
    pub awaits_confirmation: bool,
    /// The status of each witness.
    #[serde(default)]
    pub witnesses: Vec<WitnessStatus>,
}

/// The anchoring progress at one witness.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WitnessStatus {
    /// The witness's pinned key.
    pub key: PublicKey,
    /// The last epoch that the witness has. Until it has responded, the majority's value.
    pub anchored_epoch: u64,
    /// The error of the last round, if it failed.
    pub last_error: Option<String>,
}
