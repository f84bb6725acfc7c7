//! The serializable results of looking up a seller's published keys.

mod published;

use std::collections::BTreeMap;

pub(super) use published::PublishedKeys;
#[cfg(feature = "http")]
pub(super) use published::{derive_controllers_names, derive_did_web};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{self, Malformed};

const VERSION: u64 = 1;

/// Lookup results. The JSON is unsigned, so trust it only if you saved it yourself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Lookups {
    /// By DID.
    pub(super) did_documents: BTreeMap<String, LookupResult>,
    /// By DNS name; one TXT record per line.
    pub(super) controllers: BTreeMap<String, LookupResult>,
    /// The response from the stable URL, by issuer.
    pub(super) current_directories: BTreeMap<String, LookupResult>,
    /// By issuer and epoch.
    pub(super) archived_directories: BTreeMap<String, BTreeMap<u64, LookupResult>>,
    /// By URL.
    pub(super) receipts: BTreeMap<String, LookupResult>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LookupResult {
    pub fetched_at_ms: u64,
    #[serde(flatten)]
    pub outcome: LookupOutcome,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum LookupOutcome {
    Text(String),
    Error(String),
}

impl Lookups {
    /// Parses the output of [`to_json`](Self::to_json).
    ///
    /// # Errors
    ///
    /// Returns [`Malformed`] if `text` is invalid or has an unsupported version.
    pub fn from_json(text: &str) -> Result<Self, Malformed> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let mut json = serde_json::Deserializer::from_str(text);
        match serde_json::from_str(text) {
            Ok(Versioned { version: VERSION }) => Ok(serde_path_to_error::deserialize(&mut json)?),
            Ok(Versioned { version }) => Err(Malformed::new(format!(
                "saved lookups of version {version}; this program reads version {VERSION}"
            ))),
            Err(cause) => Err(Malformed::new(format!(
                "not a file of saved lookups: {cause}"
            ))),
        }
    }

    /// Returns the versioned JSON for saving the results.
    pub fn to_json(&self) -> Value {
        let mut json = schema::to_json(self);
        json["version"] = VERSION.into();
        json
    }
}

impl LookupResult {
    pub(super) fn text(&self) -> Result<&str, Malformed> {
        match &self.outcome {
            LookupOutcome::Text(text) => Ok(text),
            LookupOutcome::Error(cause) => Err(Malformed::new(cause)),
        }
    }

    pub(super) fn parse_json(&self) -> Result<Value, Malformed> {
        schema::parse_json(self.text()?.as_bytes())
    }
}
