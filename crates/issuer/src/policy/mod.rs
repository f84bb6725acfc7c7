//! What a gate's agents may spend. [`mod@file`] parses the policy, and [`rules`] defines the form
//! that is applied and hashed.

mod admission;
mod document;
mod file;
pub(super) mod rules;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use cedulon_core::{
    format::{Hash, TomlError},
    money::Money,
    objects::ANY_AGENT,
};
use serde::de;
use toml::de::{DeTable, ValueDeserializer};

pub(super) use self::document::MAX_DOCUMENT_BYTES;
use self::{
    document::{encode_document, is_same_list, merge_rail_tables},
    rules::{Document, Rules},
};
use super::{agents::FIRST_AGENT, units::Units};

const DEFAULT_APPROVAL_LIFETIME_MS: u64 = 86_400_000;

/// The spending rules of a gate and its agents. Anything not allowed is denied.
#[derive(Debug, Clone)]
pub struct Policy {
    document: Document,
    canonical: Vec<u8>,
    hash: Hash,
    source: String,
    /// The name of the gate's first agent, which is its `payer`. The hash does not cover it.
    first_agent: String,
    /// Why the gate's policy file was rejected, if this policy is in force instead of it.
    file_error: Option<String>,
}

impl FromStr for Policy {
    type Err = TomlError;

    /// Reads a policy file. An unknown key is an error.
    fn from_str(text: &str) -> Result<Self, TomlError> {
        let document = file::parse_document(text)?;
        let canonical = encode_document(&document)?;
        Ok(Self {
            hash: Hash::of(&canonical),
            document,
            canonical,
            source: text.to_owned(),
            first_agent: String::new(),
            file_error: None,
        })
    }
}

impl Policy {
    /// Returns the `policyHash`: SHA-256 of [`Self::canonical`]. Comments and order do not change
    /// it.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Returns the rules and the salt as RFC 8785 JSON, against which an auditor can check the
    /// hash.
    pub fn canonical(&self) -> &[u8] {
        &self.canonical
    }

    /// Returns the currencies that have limits.
    pub fn currencies(&self) -> impl Iterator<Item = &str> {
        (self.gate_rules().currencies.keys()).map(|name| name.0.as_str())
    }

    /// Returns the payees on any of the policy's lists.
    pub fn payees(&self) -> impl Iterator<Item = &str> {
        let default_list =
            (self.document.agents.get(ANY_AGENT)).and_then(|rules| rules.payees.as_ref());
        let own_lists = [self.gate_rules()]
            .into_iter()
            .chain(self.document.agents.values())
            .filter_map(|rules| rules.payees.as_ref())
            .filter(move |list| !is_same_list(Some(*list), default_list));
        let withdrawals = self
            .document
            .withdrawals
            .iter()
            .map(|withdrawals| &withdrawals.payees);
        let lists = own_lists
            .chain(default_list)
            .map(|list| &**list)
            .chain(withdrawals);
        lists.flatten().map(|name| name.0.as_str())
    }

    /// Returns `amount` of `currency`, for display.
    pub fn money<'a>(&self, amount: Units, currency: &'a str) -> Money<'a> {
        Money::new(amount, currency).with_decimals(self.decimals(currency))
    }

    /// Returns the table `[rails.NAME]`, if any. The hash covers it, and the rail interprets it.
    ///
    /// # Errors
    ///
    /// Fails if the table does not deserialize as `T`.
    pub fn rail_rules<T: de::DeserializeOwned>(&self, name: &str) -> Result<Option<T>, TomlError> {
        self.deserialize_rail_table(self.parse_source()?.get_ref(), name)
    }

    /// Returns each `[agents.AGENT.rails.NAME]`, merged with that of `*`, with its agent's name.
    ///
    /// # Errors
    ///
    /// Fails if a table does not deserialize as `T`.
    pub fn agents_rail_rules<T: de::DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Vec<(String, T)>, TomlError> {
        // Parse the file's tables first, so that an error has its line.
        self.parse_agent_rail_tables::<T>(name)?;
        let (defaults, mut tables) = (self.document.agents.get(ANY_AGENT), Vec::new());
        for (agent, rules) in &self.document.agents {
            if let Some(merged) = merge_rail_tables(rules, defaults).remove(name) {
                let merged = merged
                    .try_into()
                    .map_err(TomlError::mapper_for(&self.source))?;
                tables.push((agent.clone(), merged));
            }
        }
        Ok(tables)
    }

    /// Returns each `[agents.AGENT.rails.NAME]` with its agent's name, without inherited settings.
    pub fn parse_agent_rail_tables<T: de::DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Vec<(String, T)>, TomlError> {
        let (file, mut tables) = (self.parse_source()?, Vec::new());
        let agents = (file.get_ref().get("agents")).and_then(|value| value.get_ref().as_table());
        for (agent, value) in agents.into_iter().flatten() {
            if let Some(agent_table) = value.get_ref().as_table()
                && let Some(rail_table) = self.deserialize_rail_table(agent_table, name)?
            {
                tables.push((agent.get_ref().to_string(), rail_table));
            }
        }
        Ok(tables)
    }

    /// Returns the name of the `[agents.NAME]` that applies to `agent`: its own, or else `*`.
    pub fn find_table_name(&self, agent: &str) -> Option<&str> {
        self.find_agent_table(self.agent_id(agent))
            .map(|(name, _)| name.as_str())
    }

    /// Returns the names of the agent tables, except `*`.
    pub(super) fn named_tables(&self) -> impl Iterator<Item = &str> {
        (self.document.agents.keys().map(String::as_str)).filter(|name| *name != ANY_AGENT)
    }

    /// Returns the TOML text that this policy was parsed from.
    pub(super) fn source(&self) -> &str {
        &self.source
    }

    pub(super) fn file_error(&self) -> Option<&str> {
        self.file_error.as_deref()
    }

    pub(super) fn with_file_error(self, file_error: String) -> Self {
        Self {
            file_error: Some(file_error),
            ..self
        }
    }

    pub(super) fn with_first_agent(self, payer: &str) -> Self {
        let first_agent = payer.into();
        Self {
            first_agent,
            ..self
        }
    }

    /// Returns the id of agent `name` in the books. The first agent's name is a setting that may
    /// change, so the books do not use it.
    pub fn agent_id<'a>(&self, name: &'a str) -> &'a str {
        if name == self.first_agent {
            FIRST_AGENT
        } else {
            name
        }
    }

    /// Returns the name for `agent_id`; the inverse of [`Self::agent_id`].
    pub fn agent_name<'a>(&'a self, agent_id: &'a str) -> &'a str {
        if agent_id == FIRST_AGENT {
            &self.first_agent
        } else {
            agent_id
        }
    }

    pub(super) fn gate_rules(&self) -> &Rules {
        &self.document.gate
    }

    /// Returns the rules of `agent`, which are the gate's if it has no table.
    pub(super) fn agent_rules(&self, agent: &str) -> &Rules {
        self.find_agent_table(agent)
            .map_or(self.gate_rules(), |(_, rules)| rules)
    }

    /// Returns the names of the rails that have rules.
    pub(super) fn rails(&self) -> impl Iterator<Item = &str> {
        self.gate_rules().rails.keys().map(String::as_str)
    }

    /// Returns the number of decimal places of `currency`, if the policy states it.
    pub fn decimals(&self, currency: &str) -> Option<u8> {
        self.gate_rules().currencies.get(currency)?.decimals
    }

    pub(super) fn token_lifetime_ms(&self, agent: &str) -> u64 {
        let lifetimes = self
            .applicable_rules(agent)
            .filter_map(|rules| rules.token_lifetime_ms);
        lifetimes.min().unwrap_or(0)
    }

    pub(super) fn approval_lifetime_ms(&self, agent: &str) -> u64 {
        let gate_lifetime_ms = self.gate_rules().approval_lifetime_ms;
        let agent_lifetime_ms = self.agent_rules(agent).approval_lifetime_ms;
        (gate_lifetime_ms.unwrap_or(DEFAULT_APPROVAL_LIFETIME_MS))
            .min(agent_lifetime_ms.unwrap_or(u64::MAX))
    }

    /// Returns the gate's rules, and then the agent's own if it has any. A spend must satisfy both.
    fn applicable_rules(&self, agent: &str) -> impl Iterator<Item = &Rules> {
        [self.gate_rules()]
            .into_iter()
            .chain(self.find_agent_table(agent).map(|(_, rules)| rules))
    }

    fn find_agent_table(&self, agent: &str) -> Option<(&String, &Rules)> {
        let tables = &self.document.agents;
        (tables.get_key_value(self.agent_name(agent))).or_else(|| tables.get_key_value(ANY_AGENT))
    }

    fn parse_source(&self) -> Result<toml::Spanned<DeTable<'_>>, TomlError> {
        DeTable::parse(&self.source).map_err(TomlError::mapper_for(&self.source))
    }

    fn deserialize_rail_table<T: de::DeserializeOwned>(
        &self,
        parent: &DeTable<'_>,
        name: &str,
    ) -> Result<Option<T>, TomlError> {
        let table = parent
            .get("rails")
            .and_then(|rails| rails.get_ref().get(name));
        let rules = table.map(|table| T::deserialize(ValueDeserializer::from(table.clone())));
        rules
            .transpose()
            .map_err(TomlError::mapper_for(&self.source))
    }
}
