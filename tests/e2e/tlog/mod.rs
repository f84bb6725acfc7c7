mod cosigning;
mod dishonest;
mod entries;
mod histories;
mod monitor;
mod network;
mod quorum;
mod reattestation;
mod tiles;

use std::path::Path;

use cedulon_core::format::PublicKey;
use serde_json::Value;

use crate::support::{ProcessOutput, run_witness};

fn run_monitor(dir: &Path, url: &str, key: PublicKey, flags: &[&str]) -> ProcessOutput {
    let key = key.to_string();
    run_witness(
        dir,
        [&["monitor", url, "--witness-key", &key], flags].concat(),
    )
}

fn run_verify(dir: &Path, proof: &str, key: PublicKey, flags: &[&str]) -> ProcessOutput {
    let key = key.to_string();
    run_witness(
        dir,
        [&["verify", proof, "--witness-key", &key], flags].concat(),
    )
}

/// Asserts that the JSON output of `run` reports misbehaviour of `kind`, and that `witness verify`
/// accepts the proof if and only if `self_contained` is true. Returns the finding.
#[track_caller]
fn assert_misbehaviour(
    dir: &Path,
    run: ProcessOutput,
    key: PublicKey,
    kind: &str,
    self_contained: bool,
) -> Value {
    let misbehaviour = run.assert_exit_status(1).parse_json()["misbehaviour"].take();
    assert_eq!(
        (&misbehaviour["kind"], &misbehaviour["selfContained"]),
        (&kind.into(), &self_contained.into()),
        "{misbehaviour}"
    );
    let verdict = run_verify(dir, misbehaviour["proof"].as_str().unwrap(), key, &[]);
    match self_contained {
        true => verdict
            .assert_exit_status(0)
            .assert_output_contains(misbehaviour["detail"].as_str().unwrap()),
        false => verdict
            .assert_exit_status(1)
            .assert_output_contains("run `witness monitor`"),
    };
    misbehaviour
}
