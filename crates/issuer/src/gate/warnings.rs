//! The warnings derived from a gate's status, which the command, the console and the alerts all
//! show.

use cedulon_core::clock::display_duration;
use serde::{Deserialize, Serialize};

use super::status::{AnchoringStatus, Status};
use crate::{agents::AgentState, budget::Budget, units::Units};

const LOW_BUDGET_THRESHOLD_PERCENT: u8 = 80;
/// A reachable witness anchors an epoch within seconds.
const MAX_ANCHORING_LAG_MS: u64 = 60_000;
/// A smaller lag can result from a rail's clock, or the rounding of an epoch's end.
const MAX_CLOCK_LAG_MS: u64 = 60_000;

/// A condition that needs the operator's attention.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// The stable code, such as `budget-low`.
    pub code: String,
    /// The affected currency, agent, ref or id, which distinguishes warnings with the same code.
    pub subject: String,
    /// The human-readable description. May quote an agent or a seller.
    pub detail: String,
}

impl Warning {
    /// Creates a warning of kind `code` about `subject`.
    pub fn new(code: &str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            subject: subject.into(),
            detail: detail.into(),
        }
    }
}

impl Status {
    /// Returns all warnings, apart from approvals, the most severe first.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(self.unreceipted.iter().map(|payment| {
            let detail = format!(
                "money left the wallet without the gate, so spending has stopped until `witness gate resume`: {}",
                payment.detail
            );
            Warning::new("unreceipted-payment", &payment.payment_ref, detail)
        }));
        warnings.extend(self.restore.iter().map(|restore| {
            let detail = format!(
                "the state directory has no record of these books, so they may be an old copy: {}. \
                 Repeat any later revocation, and then run `witness gate resume`",
                restore.summary()
            );
            Warning::new("restore-unconfirmed", "", detail)
        }));
        warnings.extend(self.anchoring.iter().flat_map(collect_anchoring_warnings));
        let [behind, ahead] = [self.clock_behind_ms, self.clock_jump_ms].map(display_duration);
        warnings.extend(collect_active_warnings([
            (self.clock_jump_ms > 0, "clock-jumped", format!("the clock jumped {ahead} ahead, so spends are denied; set it back or, if it is right, restart the gate with --trust-clock")),
            (self.clock_behind_ms > MAX_CLOCK_LAG_MS, "clock-behind", format!("the clock is {behind} behind the books")),
        ]));
        warnings.extend(self.policy_error.iter().map(|error| {
            let detail = format!(
                "the policy file was rejected, so the previous policy is in force: {error}"
            );
            Warning::new("policy-rejected", "", detail)
        }));
        if let Some(wallet) = &self.wallet {
            warnings.extend(wallet.last_error.iter().map(|error| {
                Warning::new(
                    "wallet-unwatched",
                    "",
                    format!("the gate cannot watch its wallet: {error}"),
                )
            }));
            warnings.extend(
                (wallet.balances.iter()).filter_map(|(currency, balance)| {
                    check_balance(*balance, currency, &self.budget)
                }),
            );
        }
        warnings.extend(self.unused_tables.iter().map(|name| {
            let detail = format!("the policy has limits for {name:?}, and no agent has that name");
            Warning::new("unknown-agent", name, detail)
        }));
        warnings.extend(collect_budget_warnings(&self.budget, None));
        let agents = self
            .agents
            .iter()
            .filter(|agent| agent.state != AgentState::Revoked);
        warnings.extend(agents.flat_map(|agent| {
            collect_budget_warnings(&agent.budget, Some((&agent.name, &self.budget)))
        }));
        warnings
    }
}

fn collect_active_warnings<const N: usize>(
    conditions: [(bool, &str, String); N],
) -> impl Iterator<Item = Warning> {
    (conditions.into_iter())
        .filter_map(|(is_active, code, detail)| is_active.then(|| Warning::new(code, "", detail)))
}

fn collect_anchoring_warnings(status: &AnchoringStatus) -> impl Iterator<Item = Warning> {
    collect_active_warnings([
        (
            status.fork_evidence,
            "fork",
            "the witness holds evidence that this key signed a fork; see `witness history`".into(),
        ),
        (
            status.key_revoked,
            "key-revoked",
            "this key is revoked, so spends are denied; start a new gate with a new key".into(),
        ),
        (
            status.awaits_confirmation,
            "books-unconfirmed",
            "spends wait until the witness confirms that these books are the latest".into(),
        ),
        (
            status.lag_ms > MAX_ANCHORING_LAG_MS,
            "anchoring-behind",
            format!("anchoring is behind: {}", status.summary()),
        ),
    ])
}

/// Returns a warning if `balance` is under the limit for one payment, or under a fifth of a
/// window's limit.
fn check_balance(balance: Units, currency: &str, budget: &Budget) -> Option<Warning> {
    let limits = budget.currencies.get(currency)?;
    (balance.0 < limits.per_payment.0.max(limits.per_window.0 / 5)).then(|| {
        let detail = format!(
            "the wallet's balance is down to {}",
            budget.money(balance, currency)
        );
        Warning::new("balance-low", currency, detail)
    })
}

/// Returns a warning for each nearly exhausted limit in `budget`. For an agent's budget, `agent` is
/// its name and the gate's budget; a limit that equals the gate's is reported only for the gate.
fn collect_budget_warnings(
    budget: &Budget,
    agent: Option<(&str, &Budget)>,
) -> impl Iterator<Item = Warning> {
    budget
        .currencies
        .iter()
        .filter_map(move |(currency, limits)| {
            let gate_limits =
                agent.and_then(|(_, gate_budget)| gate_budget.currencies.get(currency));
            let is_shared = gate_limits.is_some_and(|shared| {
                (shared.per_window, shared.window_ms) == (limits.per_window, limits.window_ms)
            });
            let (percent, owner) = (
                limits.used_percent(),
                agent.map_or("the gate", |(name, _)| name),
            );
            (percent >= LOW_BUDGET_THRESHOLD_PERCENT && !is_shared).then(|| {
                let (limit, window) = (
                    budget.money(limits.per_window, currency),
                    display_duration(limits.window_ms),
                );
                let subject =
                    agent.map_or(currency.clone(), |(name, _)| format!("{name}/{currency}"));
                Warning::new(
                    "budget-low",
                    subject,
                    format!("{owner} has used {percent}% of its {limit} in {window}"),
                )
            })
        })
}

impl AnchoringStatus {
    /// Returns a human-readable description of the anchoring lag and its cause.
    pub fn summary(&self) -> String {
        let lag = match (self.waiting_epochs, self.anchored_epoch) {
            (0, 0) => "no epoch has closed yet".into(),
            (0, epoch) => format!("up to date, at epoch {epoch}"),
            (waiting, _) => format!(
                "{waiting} closed epochs wait, the oldest for {}",
                display_duration(self.lag_ms)
            ),
        };
        match &self.last_error {
            Some(error) => format!("{lag}; {error}"),
            None => lag,
        }
    }
}
