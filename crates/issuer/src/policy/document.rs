//! Encodes a policy's [`Document`] as the canonical JSON that is hashed.
//!
//! Version 1 repeats in each agent's rules what they inherit from `agents."*"`, so its size is the
//! product of the agent count and the list lengths. A policy that exceeds [`MAX_DOCUMENT_BYTES`] in
//! version 1 is encoded in version 2, `{"rules": …, "version": 2}`, which omits inherited lists and
//! rail settings.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use cedulon_core::{
    format::{TomlError, json},
    objects::ANY_AGENT,
};
use serde::Serialize;
use serde_json::json;

use super::rules::{Document, Rules};

/// The size limit of a document, which an audit reads into memory.
pub(crate) const MAX_DOCUMENT_BYTES: usize = 32 << 20;

/// Returns the canonical JSON of `document`, in the lowest version that fits the size limit.
pub(super) fn encode_document(document: &Document) -> Result<Vec<u8>, TomlError> {
    let defaults = document.agents.get(ANY_AGENT);
    if defaults.is_none_or(|defaults| sum_inherited_bytes(document, defaults) <= MAX_DOCUMENT_BYTES)
    {
        let expanded = encode_rules(document, |rules| {
            rules.rails = merge_rail_tables(rules, defaults);
        });
        if expanded.len() <= MAX_DOCUMENT_BYTES {
            return Ok(expanded);
        }
    }
    let compact = encode_rules(document, |rules| {
        if let Some(defaults) = defaults {
            remove_inherited_lists(rules, defaults);
        }
    });
    let compact = [br#"{"rules":"#.as_slice(), &compact, br#","version":2}"#].concat();
    match compact.len() <= MAX_DOCUMENT_BYTES {
        true => Ok(compact),
        false => Err(TomlError::from_offset("", 0, describe_size_limit())),
    }
}

/// Returns the error message for a policy that exceeds [`MAX_DOCUMENT_BYTES`].
pub(super) fn describe_size_limit() -> String {
    format!(
        "the policy's hashed document, which lists every currency's limits for every agent, exceeds {MAX_DOCUMENT_BYTES} bytes; use fewer agent tables or currencies"
    )
}

/// Returns the rail tables of `rules`, with the settings that they inherit from `defaults`.
pub(super) fn merge_rail_tables(
    rules: &Rules,
    defaults: Option<&Rules>,
) -> BTreeMap<String, toml::Table> {
    let mut merged = defaults
        .map(|rules| rules.rails.clone())
        .unwrap_or_default();
    for (rail, settings) in rules.rails.clone() {
        merged.entry(rail).or_default().extend(settings);
    }
    merged
}

/// Encodes one agent at a time, after `transform_agent` has edited a copy of its rules.
fn encode_rules(document: &Document, transform_agent: impl Fn(&mut Rules)) -> Vec<u8> {
    let top_level = json::encode_canonical(&json!(document));
    if document.agents.is_empty() {
        return top_level;
    }
    let mut agents = Vec::from_iter(&document.agents);
    agents.sort_unstable_by(|(left, _), (right, _)| json::compare_member_names(left, right));
    // `agents` sorts before every other top-level member.
    let mut output = br#"{"agents":{"#.to_vec();
    for (index, (name, rules)) in agents.into_iter().enumerate() {
        let mut rules = rules.clone();
        if name != ANY_AGENT {
            transform_agent(&mut rules);
        }
        output.extend((index > 0).then_some(b','));
        json::write_canonical(&json!(name), &mut output);
        output.push(b':');
        json::write_canonical(&json!(rules), &mut output);
    }
    output.extend(b"},");
    output.extend(top_level.iter().skip(1));
    output
}

fn remove_inherited_lists(rules: &mut Rules, defaults: &Rules) {
    let [payees, tools, publishers] = find_inherited_lists(rules, defaults);
    rules.payees.take_if(|_| payees);
    rules.tools.take_if(|_| tools);
    if let Some(manifests) = &mut rules.manifests {
        manifests.publishers.take_if(|_| publishers);
    }
}

/// Returns whether `rules` inherit their payees, tools and publishers from `defaults`.
fn find_inherited_lists(rules: &Rules, defaults: &Rules) -> [bool; 3] {
    [
        is_same_list(rules.payees.as_ref(), defaults.payees.as_ref()),
        is_same_list(rules.tools.as_ref(), defaults.tools.as_ref()),
        is_same_list(rules.publishers(), defaults.publishers()),
    ]
}

/// Returns whether both lists exist and are one allocation.
pub(super) fn is_same_list<T>(left: Option<&Arc<T>>, right: Option<&Arc<T>>) -> bool {
    left.zip(right)
        .is_some_and(|(left, right)| Arc::ptr_eq(left, right))
}

/// Returns a lower bound on the size of version 1, without expanding the document.
fn sum_inherited_bytes(document: &Document, defaults: &Rules) -> usize {
    let list_sizes = [
        measure_json(&defaults.payees),
        measure_json(&defaults.tools),
        measure_json(&defaults.publishers()),
    ];
    let mut rail_sizes = HashMap::new();
    for (rail, settings) in &defaults.rails {
        rail_sizes.insert((rail, None), measure_json(rail));
        for (key, value) in settings {
            rail_sizes.insert((rail, Some(key)), measure_json(key) + measure_json(value));
        }
    }
    let total_rail_bytes: usize = rail_sizes.values().sum();
    let agent_sizes = document.agents.values().map(|rules| {
        let list_bytes: usize = (find_inherited_lists(rules, defaults).into_iter())
            .zip(list_sizes)
            .filter_map(|(is_inherited, size)| is_inherited.then_some(size))
            .sum();
        let overridden_bytes: usize = (rules.rails.iter())
            .flat_map(|(rail, settings)| settings.keys().map(move |key| (rail, Some(key))))
            .filter_map(|setting| rail_sizes.get(&setting))
            .sum();
        list_bytes + total_rail_bytes - overridden_bytes
    });
    agent_sizes.fold(0, usize::saturating_add)
}

fn measure_json(value: &impl Serialize) -> usize {
    json::encode_canonical(&json!(value)).len()
}
