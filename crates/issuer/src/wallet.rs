//! The gate's view of the account that it pays from.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::units::Units;

/// Money that left the wallet, and that no attempt of the gate accounts for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct UnreceiptedPayment {
    /// The rail's reference.
    #[serde(rename = "ref")]
    #[n(0)]
    pub payment_ref: String,
    /// A human-readable description of the amount, payee and time.
    #[n(1)]
    pub detail: String,
}

/// The wallet's state as its rail last reported it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WalletStatus {
    /// The balances by currency.
    pub balances: BTreeMap<String, Units>,
    /// The error of the last poll for unreceipted payments, if it failed.
    pub last_error: Option<String>,
}

/// The balances that the rail has reported, minus what has settled since. Not persisted.
#[derive(Default)]
pub(super) struct Wallet {
    currencies: BTreeMap<String, Funds>,
    /// Whether a thread reads the wallet's payments from its rail.
    pub is_watched: bool,
    pub last_error: Option<String>,
}

#[derive(Default)]
struct Funds {
    /// The amount settled since startup.
    settled: u128,
    /// The last reported balance, and the value of `settled` just before it was queried.
    last_report: Option<(u128, u128)>,
}

impl Wallet {
    /// Returns the amount settled since startup. Call this before querying a balance, and pass the
    /// result to [`Self::set_balance`]. A payment that settles in between is then deducted twice
    /// rather than not at all.
    pub(crate) fn get_settled_total(&mut self, currency: String) -> u128 {
        self.currencies.entry(currency).or_default().settled
    }

    pub(crate) fn set_balance(&mut self, currency: String, balance: Units, settled_before: u128) {
        self.currencies.entry(currency).or_default().last_report =
            Some((balance.0, settled_before));
    }

    pub(crate) fn add_settled(&mut self, currency: &str, amount: Units) {
        if let Some(funds) = self.currencies.get_mut(currency) {
            funds.settled = funds.settled.wrapping_add(amount.0);
        }
    }

    /// Returns the estimated balance, or `None` if no rail has reported one.
    pub(crate) fn balance(&self, currency: &str) -> Option<Units> {
        let funds = self.currencies.get(currency)?;
        let (balance, settled_before) = funds.last_report?;
        Some(Units(
            balance.saturating_sub(funds.settled.wrapping_sub(settled_before)),
        ))
    }

    /// Returns the status, or `None` if the gate's rail has no wallet.
    pub(crate) fn status(&self) -> Option<WalletStatus> {
        let balances = self
            .currencies
            .keys()
            .filter_map(|currency| Some((currency.clone(), self.balance(currency)?)));
        (!self.currencies.is_empty()).then(|| WalletStatus {
            balances: balances.collect(),
            last_error: self.last_error.clone(),
        })
    }
}
