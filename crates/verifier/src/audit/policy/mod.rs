//! The gate's policy documents, and the check of its receipts against them.

mod replay;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cedulon_core::{
    format::{Hash, json, json::JsonError},
    objects::ANY_AGENT,
};
pub(super) use replay::{Spend, check_policies};
use serde::Deserialize;
use serde_json::Value;

use super::records::{Name, Records};

/// One version of a gate's policy: the JSON document whose hash its receipts carry.
#[derive(Debug, Clone)]
pub struct PolicyDocument {
    hash: Hash,
    rules: Rules,
    /// Whether a rail lists sellers' hosts, whose addresses may be paid without being listed.
    has_payee_hosts: bool,
}

/// An error in parsing a policy document.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyDocumentError {
    /// The text is not JSON.
    #[error("not a policy document, such as the gate stores in its directory `policies`: {0}")]
    Json(#[from] JsonError),
    /// The JSON does not match the schema of a policy document.
    #[error("not a policy document, such as the gate stores in its directory `policies`: {0}")]
    Shape(#[from] serde_json::Error),
    /// The document's format version is not supported.
    #[error("the policy document has version {0}, which needs a newer release")]
    Version(Value),
}

impl PolicyDocument {
    /// Returns the documents in `text`: one document, an array of them, or the output of `witness
    /// gate check --json`.
    ///
    /// # Errors
    ///
    /// Fails if `text` is not JSON, is not a policy document, or has an unsupported version.
    pub fn read_all(text: &str) -> Result<Vec<Self>, PolicyDocumentError> {
        #[derive(Deserialize)]
        struct SaltedRules {
            /// Required, so that other JSON is not read as a policy without rules.
            #[serde(rename = "salt")]
            _salt: String,
            #[serde(flatten)]
            rules: Rules,
        }
        let parse_document = |value: &Value| {
            let document = value.get("policy").unwrap_or(value);
            let rules = match document.get("version") {
                None => SaltedRules::deserialize(document)?.rules,
                Some(version) if version == 2 => {
                    let mut rules = SaltedRules::deserialize(&document["rules"])?.rules;
                    rules.inherit_default_payees();
                    rules
                }
                Some(version) => return Err(PolicyDocumentError::Version(version.clone())),
            };
            let hash = Hash::of(&json::encode_canonical(document));
            let has_payee_hosts = (rules.rails.values())
                .filter_map(|rail| rail["payee_hosts"].as_array())
                .any(|hosts| !hosts.is_empty());
            Ok(Self {
                hash,
                rules,
                has_payee_hosts,
            })
        };
        match json::parse(text)? {
            Value::Array(documents) => documents.iter().map(parse_document).collect(),
            document => Ok(vec![parse_document(&document)?]),
        }
    }
}

/// The rules whose violation receipts can show. An agent's own rules may omit any of them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Rules {
    payees: Option<Arc<BTreeSet<String>>>,
    new_payees: Option<String>,
    velocity: Option<Velocity>,
    currencies: Option<BTreeMap<String, Limits>>,
    manifests: Option<Manifests>,
    rails: BTreeMap<String, Value>,
    agents: BTreeMap<String, Rules>,
    withdrawals: Option<Withdrawals>,
}

/// The operator's payments to itself, to which no limit applies.
#[derive(Debug, Clone, Deserialize)]
struct Withdrawals {
    payer: String,
    payees: BTreeSet<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Velocity {
    payments: usize,
    window_ms: u64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Limits {
    per_payment: String,
    per_window: String,
    window_ms: u64,
}

#[derive(Debug, Clone, Deserialize)]
struct Manifests {
    required: bool,
}

impl Rules {
    /// Gives each agent without a payee list that of `*`, which a version 2 document omits.
    fn inherit_default_payees(&mut self) {
        let default_payees = (self.agents.get(ANY_AGENT)).and_then(|rules| rules.payees.clone());
        for rules in self.agents.values_mut() {
            rules.payees = rules.payees.take().or_else(|| default_payees.clone());
        }
    }

    /// Returns the rules for `agent`, or the global rules if `agent` is `None`.
    fn find_for_agent(&self, agent: Option<Name>, records: &Records) -> Option<&Self> {
        agent.map_or(Some(self), |agent| {
            (self.agents.get(records.names.get(agent))).or_else(|| self.agents.get(ANY_AGENT))
        })
    }

    fn find_limits(&self, currency: &str) -> Option<&Limits> {
        self.currencies.as_ref()?.get(currency)
    }

    fn longest_window_ms(&self) -> u64 {
        let amounts = self
            .currencies
            .iter()
            .flatten()
            .map(|(_, limits)| limits.window_ms);
        let counts = self.velocity.iter().map(|velocity| velocity.window_ms);
        let agents = self.agents.values().map(Self::longest_window_ms);
        amounts.chain(counts).chain(agents).max().unwrap_or(0)
    }

    /// Whether only listed payees may be paid. Otherwise a person may have approved one, or it may
    /// be a listed seller's address, and the books do not show that.
    fn denies_new_payees(&self, policy: &PolicyDocument) -> bool {
        let mode = self
            .new_payees
            .as_ref()
            .or(policy.rules.new_payees.as_ref());
        mode.is_none_or(|mode| mode == "deny") && !policy.has_payee_hosts
    }
}
