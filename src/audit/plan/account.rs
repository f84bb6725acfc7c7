//! One account of a plan: its keys, and its sources.

use std::{
    env,
    path::{Path, PathBuf},
};

use cedulon_core::{
    format::{KeyError, PublicKey},
    tlog::TrustPolicy,
};
use cedulon_issuer::GateClient;
use cedulon_storage::disk;
use cedulon_verifier::audit::{
    period::Period,
    terms::{Pin, Terms},
};
use cedulon_x402::{
    chain::{ExtractRequest, Node},
    evm::parse_address,
};

use super::{
    error::PlanError,
    file::{AccountEntry, PlanFile, get_setting_value},
};

const MAX_KEY_BYTES: u64 = 64 << 10;
const MAX_QUORUM_BYTES: u64 = 1 << 20;

/// An account whose entry is checked, and whose keys are all in that entry as `did:key`.
#[derive(Debug, Clone)]
pub(crate) struct Account {
    pub(crate) name: String,
    /// The terms, without the period.
    pub(crate) terms: Terms,
    pub(super) entry: AccountEntry,
    /// The directory against which the entry's paths are resolved.
    pub(super) base_directory: PathBuf,
}

impl Account {
    pub(super) fn new(name: &str, plan: &PlanFile, base: &Path) -> Result<Self, PlanError> {
        let mut entry = plan.accounts[name].clone();
        if entry.witnesses.is_empty() {
            entry.witnesses.clone_from(&plan.witnesses);
        }
        entry.no_witness |= plan.no_witness;
        if let Some(rule) = find_violated_rule(name, &entry, plan.repeats.is_some()) {
            return Err(PlanError::Account {
                account: name.into(),
                rule,
            });
        }
        if let Some(node) = &entry.node {
            entry.rail = Some(node.network.value.to_string());
        }

        let read_keys = |texts: &mut Vec<String>| -> Result<Vec<PublicKey>, PlanError> {
            let keys = texts
                .iter()
                .map(|text| read_key(text, base))
                .collect::<Result<Vec<_>, _>>()?;
            *texts = keys.iter().map(ToString::to_string).collect();
            Ok(keys)
        };
        let to_pins = |keys: Vec<PublicKey>| keys.into_iter().map(Pin::Key).collect::<Vec<_>>();
        let mut payee_keys = Vec::new();
        for (payee, keys) in &mut entry.payee_keys {
            payee_keys.extend(
                read_keys(keys)?
                    .into_iter()
                    .map(|key| (payee.clone(), key.into())),
            );
        }
        let witnesses = entry
            .witnesses
            .iter_mut()
            .map(|witness| read_keys(&mut witness.keys));
        let mut witnesses = witnesses.collect::<Result<Vec<_>, _>>()?.into_iter();
        let mut first_witness = witnesses.next().unwrap_or_default().into_iter();
        let mut rail_keys = to_pins(read_keys(&mut entry.rail_keys)?).into_iter();
        let aliases = (entry.payee_aliases.iter())
            .flat_map(|(payee, names)| names.iter().map(move |name| (payee.clone(), name.clone())));
        let terms = Terms {
            payee_aliases: aliases.collect(),
            issuer_keys: to_pins(read_keys(&mut entry.issuer_keys)?),
            rail_key: rail_keys.next(),
            other_rail_keys: rail_keys.collect(),
            payee_keys,
            manifest_keys: to_pins(read_keys(&mut entry.manifest_keys)?),
            witness_key: first_witness.next(),
            other_witness_keys: first_witness.collect(),
            other_witnesses: witnesses.flatten().collect(),
            no_witness: entry.no_witness,
            quorum: (plan
                .quorum
                .as_ref()
                .map(|path| read_quorum(base.join(path))))
            .transpose()?,
            account: entry.account.clone(),
            rail: entry.rail.clone(),
            from_ms: None,
            to_ms: None,
            clock_skew_ms: get_setting_value(&entry.clock_skew).map(|duration| duration.0),
            booking_lag_ms: get_setting_value(&entry.booking_lag).map(|duration| duration.0),
            max_delay_ms: get_setting_value(&plan.max_delay).map(|duration| duration.0),
            decimals: entry.decimals.clone(),
        };
        Ok(Self {
            name: name.into(),
            terms,
            entry,
            base_directory: base.into(),
        })
    }

    /// Returns each witness's URL.
    pub(crate) fn witness_urls(&self) -> Vec<String> {
        self.entry
            .witnesses
            .iter()
            .map(|witness| witness.url.clone())
            .collect()
    }

    pub(crate) fn create_gate_client(&self) -> Result<Option<GateClient>, PlanError> {
        let gate = self.entry.gate.as_ref();
        let gate = gate.map(|gate| {
            GateClient::with_token_file(&gate.url, &self.base_directory.join(&gate.token))
        });
        Ok(gate.transpose()?)
    }

    /// Returns the node's client and the extract request for `period`, if the account has a node.
    pub(crate) fn create_node_request(
        &self,
        period: Period,
    ) -> Result<Option<(Node, ExtractRequest)>, PlanError> {
        let Some(node) = &self.entry.node else {
            return Ok(None);
        };
        let variable = node.url_env.as_deref().unwrap_or("WITNESS_RPC_URL");
        let url = node.url.clone().or_else(|| env::var(variable).ok());
        let url = url.ok_or_else(|| PlanError::MissingNodeUrl(variable.into()))?;
        let request = ExtractRequest {
            network: Some(node.network.value),
            assets: node.assets.clone(),
            account: parse_address(self.entry.account.as_deref().unwrap_or_default())?,
            window_ms: period.start_ms..period.end_ms,
        };
        Ok(Some((Node::new(&url)?, request)))
    }
}

/// Returns the message of the first validation rule that `entry` violates.
fn find_violated_rule(name: &str, entry: &AccountEntry, is_copy: bool) -> Option<&'static str> {
    let is_name_character =
        |character: char| character.is_alphanumeric() || "-_".contains(character);
    let sources = [
        entry.node.is_some(),
        !entry.extracts.is_empty() || entry.export.is_some(),
    ];
    let witnesses = &entry.witnesses;
    let rules = [
        (
            !name.is_empty() && name.chars().all(is_name_character),
            "must be named with letters, digits, hyphens and underscores",
        ),
        (
            entry
                .account
                .as_ref()
                .is_some_and(|account| !account.trim().is_empty()),
            "needs `account`",
        ),
        (entry.rail.is_some() || entry.node.is_some(), "needs `rail`"),
        (!entry.issuer_keys.is_empty(), "needs `issuer_keys`"),
        (
            is_copy || entry.gate.is_some() || !entry.books.is_empty(),
            "needs `gate` or `books`",
        ),
        (
            is_copy || sources[0] != sources[1],
            "needs either `node`, or `extracts` or `export`",
        ),
        (
            entry
                .node
                .as_ref()
                .is_none_or(|node| !node.assets.is_empty()),
            "needs the node's `assets`",
        ),
        (
            witnesses
                .iter()
                .all(|witness| !witness.keys.is_empty() && (is_copy || !witness.url.is_empty())),
            "needs each witness's `url` and `keys`",
        ),
        (
            witnesses
                .iter()
                .skip(1)
                .all(|witness| witness.keys.len() == 1),
            "may give several keys only for its first witness",
        ),
    ];
    rules
        .into_iter()
        .find(|(is_satisfied, _)| !is_satisfied)
        .map(|(_, rule)| rule)
}

fn read_key(text: &str, base: &Path) -> Result<PublicKey, PlanError> {
    match text.parse() {
        Err(KeyError::NotPublic) if !text.starts_with("did:") && !text.contains("-----") => {
            let path = base.join(text);
            let key = disk::read_text(&path, MAX_KEY_BYTES)?.parse();
            key.map_err(|cause| PlanError::Key(path, cause))
        }
        // The text is not quoted, since it may be a private key.
        key => key.map_err(|cause| PlanError::Key("in the plan".into(), cause)),
    }
}

fn read_quorum(path: PathBuf) -> Result<TrustPolicy, PlanError> {
    TrustPolicy::parse(&disk::read_text(&path, MAX_QUORUM_BYTES)?)
        .map_err(|cause| PlanError::Quorum(path, cause))
}
