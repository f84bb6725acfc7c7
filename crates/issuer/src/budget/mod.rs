//! Budgets. An open attempt reserves its amount regardless of age, and a settled one counts for a
//! full window from when its settlement became known, so no interval of the rail's own time exceeds
//! the limit.

mod usage;
mod window;

use std::collections::BTreeMap;

use cedulon_core::{clock::display_duration, money::Money};
use serde::{Deserialize, Serialize};
pub(super) use usage::Usage;
pub(super) use window::EntryTime;

use super::units::Units;

/// The remaining budget.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// The budgets by currency.
    pub currencies: BTreeMap<String, CurrencyBudget>,
    /// The maximum number of payments in a velocity window.
    pub payments_per_window: u32,
    /// The number of payments remaining in the current window.
    pub payments_left: u32,
    /// The velocity window's length.
    pub velocity_window_ms: u64,
}

/// The remaining budget in one currency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CurrencyBudget {
    /// The limit for one payment.
    pub per_payment: Units,
    /// The limit for a window.
    pub per_window: Units,
    /// The window's length.
    pub window_ms: u64,
    /// The amount settled within the window.
    pub spent: Units,
    /// The amount reserved by open attempts.
    pub reserved: Units,
    /// The amount still available.
    pub left: Units,
    /// The currency's decimals, if the policy gives them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimals: Option<u8>,
}

impl CurrencyBudget {
    /// Returns the percentage of the window's limit that is spent or reserved, from 0 to 100.
    pub fn used_percent(&self) -> u8 {
        let used = (self.spent.0 + self.reserved.0).saturating_mul(100);
        (used.checked_div(self.per_window.0)).map_or(0, |percent| percent.min(100) as u8)
    }
}

impl Budget {
    /// Returns `amount` of `currency`, for display.
    pub fn money<'a>(&self, amount: Units, currency: &'a str) -> Money<'a> {
        let decimals = self
            .currencies
            .get(currency)
            .and_then(|budget| budget.decimals);
        Money::new(amount, currency).with_decimals(decimals)
    }

    /// Returns a human-readable line for each currency, and one for the payment count.
    pub fn summary(&self) -> Vec<String> {
        let currencies = self.currencies.iter().map(|(currency, budget)| {
            let [left, limit, spent, reserved, per_payment] = [budget.left, budget.per_window, budget.spent, budget.reserved, budget.per_payment]
                .map(|amount| self.money(amount, currency));
            let window = display_duration(budget.window_ms);
            format!("{left} left of {limit} in {window} ({spent} spent, {reserved} reserved); at most {per_payment} a payment")
        });
        let (left, limit) = (self.payments_left, self.payments_per_window);
        let window = display_duration(self.velocity_window_ms);
        currencies
            .chain([format!("{left} payments left of {limit} in {window}")])
            .collect()
    }
}
