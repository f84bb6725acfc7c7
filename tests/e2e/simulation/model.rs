//! A model of what the operator has authorized, with the invariants of the rail's ledger. The model
//! never reads the gate's state.

use std::collections::{BTreeMap, BTreeSet};

use cedulon_core::format::Hash;
use proptest::{
    prop_assert, prop_assert_eq,
    test_runner::{TestCaseError, TestCaseResult},
};

use super::{
    HOUR, MINUTE,
    event::{Purchase, Route},
    rail::Transfer,
};

pub(super) const AGENTS: [&str; 2] = ["first", "second"];
pub(super) const LISTED_PAYEE: &str = "shop";
pub(super) const WINDOW_MS: u64 = HOUR;
const GATE_BUDGET: u128 = 300;
const AGENT_BUDGET: u128 = 200;
const ASK_ABOVE: u64 = 80;
const APPROVAL_LIFETIME_MS: u64 = 3 * HOUR;
/// The gate accepts a clock step of this size unconfirmed, which shortens a window by as much.
pub(super) const CLOCK_TOLERANCE_MS: u64 = 5 * MINUTE;

pub(super) fn format_policy() -> String {
    format!(
        r#"
        salt = "00000000000000000000000000000000"
        payees = ["{LISTED_PAYEE}"]
        new_payees = "ask"
        approval_lifetime = "{APPROVAL_LIFETIME_MS}ms"
        velocity = {{ payments = 1000, window = "1m" }}
        [currencies.USD]
        per_payment = 100
        per_window = {GATE_BUDGET}
        window = "{WINDOW_MS}ms"
        ask_above = {ASK_ABOVE}
        [agents."*"]
        currencies.USD.per_window = {AGENT_BUDGET}
        "#
    )
}

/// The operator's decisions that the books record, and that a restore therefore reverts.
#[derive(Clone, Default)]
pub(super) struct Decisions {
    /// The token hash of each agent that is not revoked.
    pub tokens: BTreeMap<&'static str, Hash>,
    pub approved_payees: BTreeSet<&'static str>,
    /// The approval state, by purchase index.
    pub approvals: BTreeMap<usize, Approval>,
    /// By purchase index, the agent's token hash when the gate allowed an adapter's request.
    pub adapter_tokens: BTreeMap<usize, Option<Hash>>,
    /// The nonces of the transfers that these books made.
    pub transfer_nonces: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Approval {
    Waiting { since_ms: u64 },
    Rejected { since_ms: u64 },
    Approved,
}

pub(super) struct PurchaseRecord {
    pub purchase: Purchase,
    /// The agent's token at the first request. Retries over the internal rail carry it too.
    pub token_hash: Option<Hash>,
}

#[derive(Default)]
pub(super) struct Model {
    pub purchases: Vec<PurchaseRecord>,
    pub decisions: Decisions,
    /// The nonces of transfers that a restore lost, and that the operator accepted by resuming.
    /// This rail has no wallet from which the gate could count them against its budget.
    pub lost_nonces: BTreeSet<String>,
    /// Whether the gate's clock offset has ever exceeded `CLOCK_TOLERANCE_MS`, so that a waiting
    /// request may have expired early.
    pub has_had_clock_fault: bool,
    /// For each checked transfer, the time from which it counts against the budgets.
    budget_times_ms: Vec<u64>,
}

impl Purchase {
    pub(super) fn requires_approval(&self) -> bool {
        self.amount > ASK_ABOVE || self.payee != LISTED_PAYEE
    }
}

impl Model {
    /// Checks the transfers in `ledger` that are new since the last call, and returns them.
    /// `clock_lag_ms` is the lag of the gate's clock that the gate cannot detect.
    pub(super) fn check_new_transfers<'a>(
        &mut self,
        ledger: &'a [Transfer],
        clock_lag_ms: u64,
    ) -> Result<&'a [Transfer], TestCaseError> {
        let first_index = self.budget_times_ms.len();
        for (index, transfer) in ledger.iter().enumerate().skip(first_index) {
            let is_duplicate = (ledger[..index].iter())
                .any(|previous| previous.purchase_index == transfer.purchase_index);
            prop_assert!(
                !is_duplicate,
                "an idempotency key settled twice: {transfer:?}"
            );
            self.budget_times_ms.push(transfer.time_ms - clock_lag_ms);
            self.check_authorization(transfer)?;
            self.check_budgets(transfer, &ledger[..=index])?;
            self.decisions
                .transfer_nonces
                .insert(transfer.nonce.clone());
        }
        Ok(&ledger[first_index..])
    }

    fn check_authorization(&self, transfer: &Transfer) -> TestCaseResult {
        let PurchaseRecord {
            purchase,
            token_hash,
        } = &self.purchases[transfer.purchase_index];
        prop_assert_eq!(
            (&*transfer.payee, transfer.amount),
            (purchase.payee, purchase.amount.into())
        );
        let token_hash = match purchase.route {
            Route::InternalRail => *token_hash,
            Route::Adapter => self.decisions.adapter_tokens[&transfer.purchase_index],
        };
        prop_assert!(
            token_hash.is_some()
                && token_hash.as_ref() == self.decisions.tokens.get(purchase.agent),
            "a revoked token was paid: {transfer:?}"
        );
        let approval = self.decisions.approvals.get(&transfer.purchase_index);
        let blocked_since_ms = match approval {
            Some(Approval::Rejected { since_ms }) => Some(since_ms),
            Some(Approval::Waiting { since_ms }) if !self.has_had_clock_fault => Some(since_ms),
            _ => None,
        };
        prop_assert!(
            blocked_since_ms
                .is_none_or(|since_ms| transfer.time_ms + CLOCK_TOLERANCE_MS
                    >= since_ms + APPROVAL_LIFETIME_MS),
            "a request was paid in the state {approval:?}: {transfer:?}"
        );
        prop_assert!(
            purchase.amount <= ASK_ABOVE || approval == Some(&Approval::Approved),
            "an amount over ask_above was paid without approval: {transfer:?}"
        );
        prop_assert!(
            purchase.payee == LISTED_PAYEE
                || self.decisions.approved_payees.contains(purchase.payee),
            "a new payee was paid without approval: {transfer:?}"
        );
        Ok(())
    }

    /// Checks the window of true time that ends with `last`.
    fn check_budgets(&self, last: &Transfer, ledger: &[Transfer]) -> TestCaseResult {
        let get_agent =
            |transfer: &Transfer| self.purchases[transfer.purchase_index].purchase.agent;
        let window = (ledger.iter().zip(&self.budget_times_ms))
            .filter(|(_, time_ms)| *time_ms + WINDOW_MS - CLOCK_TOLERANCE_MS > last.time_ms)
            .map(|(transfer, _)| transfer)
            .filter(|transfer| !self.lost_nonces.contains(&transfer.nonce));
        let window = Vec::from_iter(window);
        let gate_total: u128 = window.iter().map(|transfer| transfer.amount).sum();
        let agent_total: u128 = (window.iter())
            .filter(|transfer| get_agent(transfer) == get_agent(last))
            .map(|transfer| transfer.amount)
            .sum();
        prop_assert!(
            gate_total <= GATE_BUDGET && agent_total <= AGENT_BUDGET,
            "a budget was exceeded: the gate paid {gate_total} and the agent {agent_total}: {window:?}"
        );
        Ok(())
    }
}
