use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::format::{Hash, merkle};
use serde_json::Value;

use crate::support::shared_path;

/// Decodes a base64 hash. Returns `None` for any other length, which counts as a rejection.
fn decode_hash(text: &Value) -> Option<Hash> {
    Hash::from_slice(&STANDARD.decode(text.as_str()?).unwrap())
}

fn decode_path(probe: &Value) -> Option<Vec<Hash>> {
    probe["proof"]
        .as_array()
        .into_iter()
        .flatten()
        .map(decode_hash)
        .collect()
}

fn run_probes(file: &str, accepts: impl Fn(&Value) -> Option<bool>) {
    let lines =
        std::fs::read_to_string(shared_path("vectors/public/transparency-dev-merkle").join(file))
            .unwrap();
    assert_eq!(lines.lines().count(), 98);
    for line in lines.lines() {
        let mut probe: Value = serde_json::from_str(line).unwrap();
        // This probe's 12-byte placeholder roots are widened to hashes.
        if probe["file"]
            .as_str()
            .unwrap()
            .ends_with("sizes-are-equal-one-and-proof-is-empty.json")
        {
            for root in ["root1", "root2"] {
                probe[root] = STANDARD
                    .encode(Hash::of(probe[root].to_string().as_bytes()).0)
                    .into();
            }
        }
        assert_eq!(
            accepts(&probe) != Some(true),
            probe["wantErr"],
            "{}",
            probe["file"]
        );
    }
}

#[test]
fn inclusion_probes_produce_their_expected_results() {
    run_probes("inclusion.jsonl", |probe| {
        let (index, size) = (probe["leafIdx"].as_u64()?, probe["treeSize"].as_u64()?);
        Some(
            merkle::compute_inclusion_root(
                decode_hash(&probe["leafHash"])?,
                index,
                size,
                &decode_path(probe)?,
            )? == decode_hash(&probe["root"])?,
        )
    });
}

#[test]
fn consistency_probes_produce_their_expected_results() {
    run_probes("consistency.jsonl", |probe| {
        let (old_size, new_size) = (probe["size1"].as_u64()?, probe["size2"].as_u64()?);
        Some(
            merkle::compute_consistency_root(
                old_size,
                decode_hash(&probe["root1"])?,
                new_size,
                &decode_path(probe)?,
            )? == decode_hash(&probe["root2"])?,
        )
    });
}
