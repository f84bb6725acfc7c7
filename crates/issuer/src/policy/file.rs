//! Reads a policy file into its [`Document`].

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use cedulon_core::{
    format::{PublicKey, TomlError},
    money,
    objects::ANY_AGENT,
};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::{
    document::{MAX_DOCUMENT_BYTES, describe_size_limit},
    rules::{Document, Limits, Manifests, Name, NewPayees, Rules, Velocity, Withdrawals},
};
use crate::{agents::OPERATOR, toml_file, units::Units};

const DEFAULT_TOKEN_LIFETIME_MS: u64 = 60_000;
/// The minimum size of one currency's limits in the hashed document, excluding its name.
const MIN_LIMITS_BYTES: usize = 50;
/// An amount in `agents."*"` is parsed once for each agent, so its length is limited.
const MAX_AMOUNT_BYTES: usize = 1024;

/// The file's top level, or an `[agents.NAME]`.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct RulesTable {
    // Accept any value here, since the parser's own error would quote the salt.
    salt: Option<Spanned<toml::Value>>,
    payees: Option<Arc<BTreeSet<Name>>>,
    new_payees: Option<NewPayees>,
    tools: Option<Arc<BTreeSet<Name>>>,
    #[serde(deserialize_with = "deserialize_optional_duration")]
    token_lifetime: Option<u64>,
    #[serde(deserialize_with = "deserialize_optional_duration")]
    approval_lifetime: Option<u64>,
    velocity: Option<Velocity>,
    currencies: Option<BTreeMap<Spanned<Name>, LimitsTable>>,
    manifests: Option<ManifestsTable>,
    rails: BTreeMap<String, toml::Table>,
    withdraw_to: BTreeSet<Name>,
    share_percent: Option<Spanned<u8>>,
    agents: BTreeMap<Spanned<Name>, RulesTable>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct LimitsTable {
    per_payment: Option<Spanned<toml::Value>>,
    per_window: Option<Spanned<toml::Value>>,
    ask_above: Option<Spanned<toml::Value>>,
    #[serde(deserialize_with = "deserialize_optional_duration")]
    window: Option<u64>,
    decimals: Option<u8>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct ManifestsTable {
    required: Option<bool>,
    publishers: Option<Arc<BTreeSet<PublicKey>>>,
}

/// The file's text, for locating errors.
struct PolicySource<'a>(&'a str);

pub(super) fn parse_document(text: &str) -> Result<Document, TomlError> {
    let mut top_level: RulesTable = toml::from_str(text).map_err(TomlError::mapper_for(text))?;
    let source = PolicySource(text);
    if let Some(share) = &top_level.share_percent {
        return Err(source.error(share.span(), "share_percent belongs in an agent's table"));
    }
    let salt = source.parse_salt(top_level.salt.take())?;
    let (agents, payees) = (
        std::mem::take(&mut top_level.agents),
        std::mem::take(&mut top_level.withdraw_to),
    );
    top_level.payees.get_or_insert_default();
    top_level
        .token_lifetime
        .get_or_insert(DEFAULT_TOKEN_LIFETIME_MS);
    (top_level.manifests.get_or_insert_default().publishers).get_or_insert_default();
    let gate = source.build_rules(top_level, None)?;
    let defaults = agents
        .iter()
        .find(|(name, _)| name.get_ref().0 == ANY_AGENT);
    let defaults = defaults.map(|(_, table)| table.clone()).unwrap_or_default();
    let mut limits_bytes = 0;
    let agents = agents.into_iter().map(|(name, table)| {
        if table.salt.is_some() || !table.withdraw_to.is_empty() || !table.agents.is_empty() {
            let cause = "salt, withdraw_to and agents belong at the top of the policy, not in an agent's table";
            return Err(source.error(name.span(), cause));
        }
        if let Some(rail) = (table.rails.keys()).find(|rail| !gate.rails.contains_key(*rail)) {
            return Err(source.error(name.span(), format!("the gate has no [rails.{rail}] to narrow")));
        }
        let mut currencies = table.currencies.iter().flatten();
        if let Some((currency, _)) = currencies.find(|(_, limits)| limits.window.is_some() && limits.per_window.is_none()) {
            return Err(source.error(currency.span(), "an agent's own window needs its own per_window"));
        }
        let rules = source.build_rules(table.with_defaults(&defaults), Some(&gate))?;
        limits_bytes += (rules.currencies.keys()).map(|currency| currency.0.len() + MIN_LIMITS_BYTES).sum::<usize>();
        if limits_bytes > MAX_DOCUMENT_BYTES {
            return Err(source.error(name.span(), describe_size_limit()));
        }
        Ok((name.into_inner().0, rules))
    });
    let payer = OPERATOR;
    Ok(Document {
        agents: agents.collect::<Result<_, _>>()?,
        withdrawals: (!payees.is_empty()).then_some(Withdrawals { payer, payees }),
        salt,
        gate,
    })
}

impl RulesTable {
    /// Fills omitted settings from `defaults`, so that adding one limit removes no other. Rail
    /// settings are merged where they are used.
    fn with_defaults(self, defaults: &Self) -> Self {
        let with_defaults = |(name, explicit): (_, LimitsTable)| {
            let default = defaults
                .currencies
                .as_ref()
                .and_then(|tables| tables.get(&name))
                .cloned();
            (name, explicit.with_defaults(default.unwrap_or_default()))
        };
        let currencies =
            (self.currencies).map(|explicit| explicit.into_iter().map(with_defaults).collect());
        let manifests = match (self.manifests, defaults.manifests.clone()) {
            (Some(explicit), Some(default)) => Some(ManifestsTable {
                required: explicit.required.or(default.required),
                publishers: explicit.publishers.or(default.publishers),
            }),
            (explicit, default) => explicit.or(default),
        };
        // An explicit list denies other payees, regardless of the default `new_payees`.
        let new_payees = self
            .new_payees
            .or(defaults.new_payees.filter(|_| self.payees.is_none()));
        Self {
            payees: self.payees.or_else(|| defaults.payees.clone()),
            new_payees,
            tools: self.tools.or_else(|| defaults.tools.clone()),
            token_lifetime: self.token_lifetime.or(defaults.token_lifetime),
            approval_lifetime: self.approval_lifetime.or(defaults.approval_lifetime),
            velocity: self.velocity.or(defaults.velocity),
            currencies: currencies.or_else(|| defaults.currencies.clone()),
            manifests,
            rails: self.rails,
            share_percent: self
                .share_percent
                .or_else(|| defaults.share_percent.clone()),
            ..Self::default()
        }
    }
}

impl LimitsTable {
    fn with_defaults(self, defaults: Self) -> Self {
        Self {
            per_payment: self.per_payment.or(defaults.per_payment),
            per_window: self.per_window.or(defaults.per_window),
            ask_above: self.ask_above.or(defaults.ask_above),
            window: self.window.or(defaults.window),
            decimals: self.decimals,
        }
    }
}

impl PolicySource<'_> {
    fn parse_salt(&self, value: Option<Spanned<toml::Value>>) -> Result<String, TomlError> {
        let is_salt =
            |text: &&str| text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let salt = value
            .as_ref()
            .and_then(|spanned| spanned.get_ref().as_str());
        salt.filter(is_salt).map(Into::into).ok_or_else(|| {
            self.error(
                value.as_ref().map_or(0..0, Spanned::span),
                "the salt must be at least 32 random hex digits, as from `openssl rand -hex 32`",
            )
        })
    }

    /// Builds the rules of `table`. A limit that an agent's table omits is that of `gate`, or the
    /// agent's share of it.
    fn build_rules(&self, table: RulesTable, gate: Option<&Rules>) -> Result<Rules, TomlError> {
        let percent = match table.share_percent {
            None => 100,
            Some(percent) if (1..=100).contains(percent.get_ref()) => percent.into_inner(),
            Some(percent) => {
                return Err(self.error(percent.span(), "share_percent is from 1 to 100"));
            }
        };
        let share = |total: u128| (total * u128::from(percent)).div_ceil(100);
        let velocity = table.velocity.or(gate.map(|gate| Velocity {
            payments: share(gate.velocity.payments.into()) as u32,
            ..gate.velocity
        }));
        let apply_share = |limits: &Limits| Limits {
            per_window: Units(share(limits.per_window.0)),
            ..*limits
        };
        let currencies = match table.currencies {
            None => (gate.iter().flat_map(|gate| &gate.currencies))
                .map(|(name, limits)| (name.clone(), apply_share(limits)))
                .collect(),
            Some(tables) => {
                let tables = tables.into_iter().map(|(name, table)| {
                    let inherited = gate.and_then(|gate| gate.currencies.get(name.get_ref()));
                    if gate.is_some() && inherited.is_none() {
                        let currency = &name.get_ref().0;
                        return Err(self.error(
                            name.span(),
                            format!("the gate has no [currencies.{currency}] to narrow"),
                        ));
                    }
                    let limits =
                        self.build_limits(&name, table, inherited.map(apply_share).as_ref())?;
                    Ok((name.into_inner(), limits))
                });
                tables.collect::<Result<_, _>>()?
            }
        };
        Ok(Rules {
            new_payees: (table.new_payees).or(table.payees.as_ref().map(|_| NewPayees::Deny)),
            payees: table.payees,
            tools: table.tools,
            token_lifetime_ms: table.token_lifetime,
            approval_lifetime_ms: table.approval_lifetime,
            velocity: velocity.ok_or_else(|| self.error(0..0, "missing table `velocity`"))?,
            currencies,
            manifests: table.manifests.map(|manifests| Manifests {
                required: manifests.required.unwrap_or(false),
                publishers: manifests.publishers,
            }),
            rails: table.rails,
        })
    }

    fn build_limits(
        &self,
        currency: &Spanned<Name>,
        table: LimitsTable,
        inherited: Option<&Limits>,
    ) -> Result<Limits, TomlError> {
        let decimals = inherited.map_or(table.decimals, |limits| limits.decimals);
        if table
            .decimals
            .is_some_and(|explicit| Some(explicit) != decimals)
        {
            return Err(self.error(
                currency.span(),
                "decimals belong in the gate's table of the currency",
            ));
        }
        if let Some(known) = money::currency_decimals(&currency.get_ref().0)
            .filter(|known| decimals.is_some_and(|explicit| explicit != *known))
        {
            return Err(self.error(
                currency.span(),
                format!("this currency has {known} decimals"),
            ));
        }
        let amount = |value: Option<Spanned<toml::Value>>| {
            (value.map(|value| self.parse_amount(value, &currency.get_ref().0, decimals)))
                .transpose()
        };
        let missing = |key| self.error(currency.span(), format!("missing field `{key}`"));
        Ok(Limits {
            per_payment: (amount(table.per_payment)?
                .or(inherited.map(|limits| limits.per_payment)))
            .ok_or_else(|| missing("per_payment"))?,
            per_window: (amount(table.per_window)?.or(inherited.map(|limits| limits.per_window)))
                .ok_or_else(|| missing("per_window"))?,
            window_ms: (table.window.or(inherited.map(|limits| limits.window_ms)))
                .ok_or_else(|| missing("window"))?,
            ask_above: amount(table.ask_above)?,
            decimals,
        })
    }

    /// Parses `value` as minor units, or as major units followed by the currency's name.
    fn parse_amount(
        &self,
        value: Spanned<toml::Value>,
        currency: &str,
        decimals: Option<u8>,
    ) -> Result<Units, TomlError> {
        let decimals = decimals.or(money::currency_decimals(currency));
        let digits = match value.get_ref() {
            toml::Value::Integer(number) => Some(number.to_string()),
            toml::Value::String(text) if text.len() <= MAX_AMOUNT_BYTES => {
                match text.trim().strip_suffix(currency) {
                    Some(number) => decimals
                        .and_then(|decimals| money::parse_minor_units(number.trim_end(), decimals)),
                    None => Some(text.clone()),
                }
            }
            _ => None,
        };
        digits.and_then(|digits| digits.parse().ok()).ok_or_else(|| {
            let major_units_hint = match decimals {
                Some(decimals) => format!("or \"20 {currency}\", with at most {decimals} digits after a point and no separators"),
                None => "or give the currency's `decimals`, to write ordinary units".into(),
            };
            self.error(value.span(), format!("write a whole number of minor units, {major_units_hint}"))
        })
    }

    fn error(&self, span: Range<usize>, cause: impl ToString) -> TomlError {
        TomlError::from_offset(self.0, span.start, cause.to_string())
    }
}

fn deserialize_optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<u64>, D::Error> {
    toml_file::duration(deserializer).map(Some)
}
