//! A policy as it is applied and hashed, with its defaults filled in and its amounts in minor units.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cedulon_core::format::PublicKey;
use serde::{Deserialize, Serialize};

use crate::{denial::Denial, request::check_text, toml_file, units::Units};

/// The document behind a `policyHash`. Unused members are omitted, so that a new kind of rule
/// changes no existing policy's hash.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    pub salt: String,
    #[serde(flatten)]
    pub gate: Rules,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawals: Option<Withdrawals>,
    /// Encoded by [`encode_document`](super::document::encode_document), one agent at a time.
    #[serde(skip)]
    pub agents: BTreeMap<String, Rules>,
}

/// The rules of the gate, or of one agent. A rule that an agent omits adds no restriction. A list
/// that an agent inherits from `agents."*"` is shared, not copied.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) payees: Option<Arc<BTreeSet<Name>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) new_payees: Option<NewPayees>,
    pub(super) tools: Option<Arc<BTreeSet<Name>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) token_lifetime_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) approval_lifetime_ms: Option<u64>,
    pub velocity: Velocity,
    pub currencies: BTreeMap<Name, Limits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) manifests: Option<Manifests>,
    /// An agent's tables exclude the settings that it inherits from `agents."*"`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) rails: BTreeMap<String, toml::Table>,
}

impl Rules {
    pub(super) fn publishers(&self) -> Option<&Arc<BTreeSet<PublicKey>>> {
        self.manifests.as_ref()?.publishers.as_ref()
    }
}

/// Where the operator may send the wallet's money, outside the limits.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Withdrawals {
    /// The `payer` by which an audit identifies a withdrawal's receipt.
    pub payer: &'static str,
    pub payees: BTreeSet<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum NewPayees {
    Deny,
    Ask,
    Allow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub(crate) struct Velocity {
    pub payments: u32,
    #[serde(
        rename(deserialize = "window"),
        deserialize_with = "toml_file::duration"
    )]
    pub window_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Limits {
    pub per_payment: Units,
    pub per_window: Units,
    pub window_ms: u64,
    /// A larger payment needs a person's approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ask_above: Option<Units>,
    /// For amounts of a currency that is neither in ISO 4217 nor USDC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimals: Option<u8>,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Manifests {
    pub required: bool,
    pub publishers: Option<Arc<BTreeSet<PublicKey>>>,
}

/// A payee, tool or currency. These compare as exact bytes, so surrounding whitespace, which would
/// match nothing, is rejected.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub String);

#[derive(Debug, thiserror::Error)]
pub(crate) enum NameError {
    #[error("{}", .0.detail)]
    Malformed(#[from] Denial),
    #[error("{0:?} starts or ends with a space")]
    Padded(String),
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        check_text("a name", &name)?;
        match name.trim() == name {
            true => Ok(Self(name)),
            false => Err(NameError::Padded(name)),
        }
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}
