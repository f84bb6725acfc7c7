//! The identity of an account, which does not depend on the name of its table in a plan.

use cedulon_verifier::audit::records::normalize_party;
use cedulon_x402::evm::Network;
use serde::Deserialize;

use super::{account::Account, file::AccountEntry};

/// A rail and an account on it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AccountId {
    pub(crate) rail: String,
    pub(crate) account: String,
}

impl AccountId {
    /// Returns the id with an EVM address in lowercase, and a network's name as its CAIP-2 id.
    pub(super) fn normalize(&self) -> Self {
        let network = self.rail.parse::<Network>();
        Self {
            rail: network.map_or_else(|_| self.rail.clone(), |network| network.to_string()),
            account: normalize_party(&self.account).into_owned(),
        }
    }
}

impl From<&AccountEntry> for AccountId {
    fn from(entry: &AccountEntry) -> Self {
        let [rail, account] =
            [&entry.rail, &entry.account].map(|field| field.clone().unwrap_or_default());
        Self { rail, account }.normalize()
    }
}

impl Account {
    pub(crate) fn get_id(&self) -> AccountId {
        AccountId::from(&self.entry)
    }

    pub(crate) fn has_gate_and_node(&self) -> bool {
        self.entry.gate.is_some() && self.entry.node.is_some()
    }
}
