//! The witness keys that a pinned `anchor` records for later unpinned runs.

use std::path::Path;

use super::replacement::{ORIGIN, anchor_unpinned};
use crate::support::{ProcessOutput, run_witness, witness::Witness, write_key};

/// Anchors a file at `url`, with the key of `pinned_witness`.
fn anchor_pinned(directory: &Path, url: &str, pinned_witness: &Witness) -> ProcessOutput {
    write_key(directory, "issuer", 1);
    let witness_key = pinned_witness.key.to_string();
    let command = ["anchor", "issuer.pub", "--key", "issuer"];
    let arguments = ["--witness", url, "--witness-key", &witness_key];
    run_witness(directory, [command, arguments].concat())
}

#[test]
fn an_unpinned_anchor_rejects_a_change_from_a_previously_pinned_key() {
    let [client, first, second] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [original, replacement] =
        [&first, &second].map(|root| Witness::start(root.path(), &ORIGIN));
    anchor_pinned(client.path(), &original.url, &original).assert_exit_status(0);
    anchor_unpinned(client.path(), &replacement.url)
        .assert_exit_status(2)
        .assert_output_contains("key has changed");
}

#[test]
fn only_a_successful_pinned_anchor_replaces_the_recorded_key() {
    let [client, first, second] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [original, replacement] =
        [&first, &second].map(|root| Witness::start(root.path(), &ORIGIN));
    anchor_unpinned(client.path(), &original.url).assert_exit_status(0);
    anchor_pinned(client.path(), &original.url, &replacement).assert_exit_status(1);
    anchor_unpinned(client.path(), &original.url).assert_exit_status(0);
    anchor_pinned(client.path(), &replacement.url, &replacement).assert_exit_status(0);
    anchor_unpinned(client.path(), &replacement.url).assert_exit_status(0);
}
