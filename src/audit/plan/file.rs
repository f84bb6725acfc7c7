//! The schema of a plan file. The template, `audit.toml`, explains each setting.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use cedulon_books::export::{Amounts, DateOrder, DecimalMark, Encoding, Field, Layout, Sign};
use cedulon_core::clock::parse_duration;
use cedulon_verifier::audit::period::Period;
use cedulon_x402::evm::Network;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{identity::AccountId, report::RemovedAccount};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct PlanFile {
    /// The version of the format, which only a run's own copy states.
    pub version: Option<u32>,
    pub evidence: Option<PathBuf>,
    pub max_delay: Option<Setting<Duration>>,
    pub quorum: Option<PathBuf>,
    /// Sets `no_witness` for every account.
    #[serde(skip_serializing)]
    pub no_witness: bool,
    /// Accounts that may leave the plan with undecided payments.
    #[serde(skip_serializing)]
    pub closed_accounts: Vec<AccountId>,
    /// In a run's own copy: the accounts that had left the plan with undecided payments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed_accounts: Vec<RemovedAccount>,
    /// In a run's own copy: the period that it repeats, from the evidence beside it.
    pub repeats: Option<Period>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<WitnessEntry>,
    pub accounts: BTreeMap<String, AccountEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WitnessEntry {
    #[serde(default, skip_serializing)]
    pub url: String,
    pub keys: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct AccountEntry {
    pub account: Option<String>,
    pub rail: Option<String>,
    pub issuer_keys: Vec<String>,
    pub rail_keys: Vec<String>,
    pub manifest_keys: Vec<String>,
    pub books: Vec<PathBuf>,
    pub after: Vec<PathBuf>,
    pub policies: Vec<PathBuf>,
    pub extracts: Vec<PathBuf>,
    pub clock_skew: Option<Setting<Duration>>,
    pub booking_lag: Option<Setting<Duration>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_witness: bool,
    /// In a run's own copy: why the account's evidence could not be collected.
    pub not_audited: Option<String>,
    pub payee_keys: BTreeMap<String, Vec<String>>,
    pub payee_aliases: BTreeMap<String, Vec<String>>,
    pub decimals: BTreeMap<String, u8>,
    // A run's copy omits both, since their URLs may contain secrets.
    #[serde(skip_serializing)]
    pub gate: Option<GateEntry>,
    #[serde(skip_serializing)]
    pub node: Option<NodeEntry>,
    pub export: Option<ExportEntry>,
    pub witnesses: Vec<WitnessEntry>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GateEntry {
    pub url: String,
    pub token: PathBuf,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeEntry {
    pub network: Setting<Network>,
    pub assets: Vec<String>,
    pub url: Option<String>,
    pub url_env: Option<String>,
    pub balance_check: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExportEntry {
    pub file: PathBuf,
    amounts: Option<Setting<Amounts>>,
    decimal_mark: Option<Setting<DecimalMark>>,
    outgoing: Option<Setting<Sign>>,
    outgoing_if: Option<(String, String)>,
    currency: Option<String>,
    time_zone: Option<Setting<Zone>>,
    date_order: Option<Setting<DateOrder>>,
    encoding: Option<Setting<Encoding>>,
    #[serde(default)]
    columns: BTreeMap<Setting<Field>, String>,
}

impl ExportEntry {
    pub(super) fn to_layout(&self, decimals: &BTreeMap<String, u8>) -> Layout {
        Layout {
            columns: (self
                .columns
                .iter()
                .map(|(field, title)| (field.value, title.clone())))
            .collect(),
            amounts: get_setting_value(&self.amounts),
            decimal_mark: get_setting_value(&self.decimal_mark),
            outgoing: get_setting_value(&self.outgoing),
            outgoing_if: self.outgoing_if.clone(),
            currency: self.currency.clone(),
            decimals: decimals.clone(),
            time_zone: get_setting_value(&self.time_zone).map(|zone| zone.0),
            date_order: get_setting_value(&self.date_order),
            encoding: get_setting_value(&self.encoding),
        }
    }
}

/// A value that is parsed from text, and serialized as that same text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Setting<T> {
    pub value: T,
    text: String,
}

pub(super) fn get_setting_value<T: Clone>(setting: &Option<Setting<T>>) -> Option<T> {
    setting.as_ref().map(|setting| setting.value.clone())
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let value = text.parse().map_err(de::Error::custom)?;
        Ok(Self { value, text })
    }
}

impl<T> Serialize for Setting<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

/// Milliseconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Duration(pub u64);

#[derive(Debug, thiserror::Error)]
#[error(r#"give a duration with its unit, such as "30s", "1h30m" or "7d""#)]
pub(super) struct ParseDurationError;

impl FromStr for Duration {
    type Err = ParseDurationError;

    fn from_str(text: &str) -> Result<Self, ParseDurationError> {
        parse_duration(text).map(Self).ok_or(ParseDurationError)
    }
}

#[derive(Debug, Clone)]
struct Zone(TimeZone);

impl FromStr for Zone {
    type Err = jiff::Error;

    fn from_str(name: &str) -> Result<Self, jiff::Error> {
        TimeZone::get(name).map(Self)
    }
}
