//! Audit options. `F` is how the package passes a file: as bytes or as a path.

use std::{collections::BTreeMap, fmt, str::FromStr};

use cedulon_books::export::Layout;
use cedulon_verifier::audit::{Pin, Terms};
use serde::Deserialize;

use crate::{
    Failure, Input,
    input::{Text, parse},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Options<F> {
    pub books: Vec<F>,
    #[serde(default = "Vec::new")]
    pub after: Vec<F>,
    #[serde(default = "Vec::new")]
    pub extracts: Vec<F>,
    pub settlements: Option<F>,
    pub witness: Option<String>,
    #[serde(default)]
    pub allow_conditional: bool,
    issuer_keys: Vec<Text>,
    #[serde(default)]
    rail_keys: Vec<Text>,
    #[serde(default)]
    manifest_keys: Vec<Text>,
    #[serde(default)]
    payee_keys: BTreeMap<String, Text>,
    witness_key: Option<Text>,
    #[serde(default)]
    no_witness: bool,
    account: Option<String>,
    rail: Option<String>,
    from_ms: Option<u64>,
    to_ms: Option<u64>,
    clock_skew_ms: Option<u64>,
    booking_lag_ms: Option<u64>,
    max_delay_ms: Option<u64>,
    #[serde(default)]
    layout: LayoutOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct LayoutOptions {
    columns: BTreeMap<String, String>,
    amounts: Option<String>,
    decimal_mark: Option<String>,
    outgoing: Option<String>,
    outgoing_if: Option<(String, String)>,
    currency: Option<String>,
    decimals: BTreeMap<String, u8>,
    time_zone: Option<String>,
    date_order: Option<String>,
    encoding: Option<String>,
}

impl<F> Options<F> {
    pub(super) fn parse_terms(&self, input: &Input) -> Result<Terms, Failure> {
        if self.witness.is_some() != self.witness_key.is_some() {
            return Err(Failure::invalid(
                "witness and witnessKey",
                "specify both or neither",
            ));
        }
        // A key that cannot be decoded is a finding, as in `witness audit`.
        let pin = |option: &str, key: &Text| -> Result<Pin, Failure> {
            Ok((input.decode_text(option, key)?.parse()).map_or_else(Pin::Unreadable, Pin::Key))
        };
        let pins = |option, keys: &[Text]| -> Result<Vec<Pin>, Failure> {
            keys.iter().map(|key| pin(option, key)).collect()
        };
        let mut rail_keys = pins("railKeys", &self.rail_keys)?.into_iter();
        let mut payee_keys = Vec::new();
        for (payee, key) in &self.payee_keys {
            payee_keys.push((payee.clone(), pin("payeeKeys", key)?));
        }
        Ok(Terms {
            issuer_keys: pins("issuerKeys", &self.issuer_keys)?,
            manifest_keys: pins("manifestKeys", &self.manifest_keys)?,
            rail_key: rail_keys.next(),
            other_rail_keys: rail_keys.collect(),
            payee_keys,
            witness_key: input.parse_optional("witnessKey", &self.witness_key)?,
            no_witness: self.no_witness,
            account: self.account.clone(),
            rail: self.rail.clone(),
            from_ms: self.from_ms,
            to_ms: self.to_ms,
            clock_skew_ms: self.clock_skew_ms,
            booking_lag_ms: self.booking_lag_ms,
            max_delay_ms: self.max_delay_ms,
            decimals: self.layout.decimals.clone(),
            ..Terms::default()
        })
    }

    pub(super) fn parse_layout(&self) -> Result<Layout, Failure> {
        let options = &self.layout;
        let column =
            |(field, title): (&String, &String)| Ok((parse("columns", field)?, title.into()));
        Ok(Layout {
            columns: (options.columns.iter().map(column)).collect::<Result<_, Failure>>()?,
            amounts: parse_optional_value("amounts", &options.amounts)?,
            decimal_mark: parse_optional_value("decimalMark", &options.decimal_mark)?,
            outgoing: parse_optional_value("outgoing", &options.outgoing)?,
            outgoing_if: options.outgoing_if.clone(),
            currency: options.currency.clone(),
            decimals: options.decimals.clone(),
            time_zone: options
                .time_zone
                .as_deref()
                .map(parse_time_zone)
                .transpose()?,
            date_order: parse_optional_value("dateOrder", &options.date_order)?,
            encoding: parse_optional_value("encoding", &options.encoding)?,
        })
    }
}

fn parse_optional_value<T: FromStr<Err: fmt::Display>>(
    option: &str,
    value: &Option<String>,
) -> Result<Option<T>, Failure> {
    value.as_deref().map(|text| parse(option, text)).transpose()
}

fn parse_time_zone(name: &str) -> Result<jiff::tz::TimeZone, Failure> {
    jiff::tz::TimeZone::get(name).map_err(|cause| Failure::invalid("timeZone", cause))
}
