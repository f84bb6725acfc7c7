//! Replacing a lost data directory: by a restore that may be incomplete, or by a new log.

use std::{fs, path::Path};

use cedulon_core::format::Signer;

use crate::support::{
    ProcessOutput, derive_test_key, run_witness,
    tlog::poll_until_some,
    witness::{Witness, sign_test_envelope},
    write_key,
};

pub(super) const ORIGIN: [&str; 2] = ["--origin", "pay.example/log"];

/// Runs a witness in `root/old` with `arguments`, and saves its checkpoint and a backup in `root`.
pub(super) fn create_backup(root: &Path, arguments: &[&str]) -> Witness {
    for machine in ["old", "new"] {
        fs::create_dir(root.join(machine)).unwrap();
    }
    let service = Witness::start(&root.join("old"), arguments);
    service.register_envelopes(0..2);
    fs::write(root.join("checkpoint"), service.get_text("/checkpoint")).unwrap();
    run_witness(&root.join("old"), ["backup", "--out", "../backup"]).assert_exit_status(0);
    service
}

/// Restores the backup in `root/new`, and returns whether the log is read-only.
pub(super) fn restore_backup(root: &Path, arguments: &[&str]) -> bool {
    let command = [
        "restore",
        "../backup",
        "--json",
        "--key",
        "../old/witness-data/witness.key",
    ];
    let report = run_witness(&root.join("new"), [&command, arguments].concat())
        .assert_exit_status(0)
        .parse_json();
    report["readOnly"].as_bool().unwrap()
}

pub(super) fn post_envelope(service: &Witness) -> u16 {
    service
        .post(sign_test_envelope(&derive_test_key(1), 99).bytes())
        .status()
        .as_u16()
}

#[test]
fn a_restore_with_a_saved_checkpoint_is_read_only_until_it_is_assumed_complete() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, machine) = (temporary.path(), temporary.path().join("new"));
    create_backup(root, &[]).stop();
    let saved_head = ["--tree-head", "../checkpoint"];
    assert!(restore_backup(root, &saved_head));
    fs::write(machine.join("policy"), "[open]\nadmit = false").unwrap();
    // The first start must not persist any state that confirms the second.
    for _ in 0..2 {
        let service = Witness::start(
            &machine,
            &[&saved_head[..], &["--policy", "policy"]].concat(),
        );
        assert_eq!(post_envelope(&service), 503);
        assert_eq!(service.wait_for_tree_head(1).size(), 3);
        let entry_path = format!(
            "/entries/{}",
            sign_test_envelope(&derive_test_key(1), 0).id()
        );
        assert_eq!(service.get(&entry_path).status(), 200);
        let history_path = format!(
            "/issuers/{}/history?nonce=00",
            derive_test_key(1).public_key()
        );
        for path in [&history_path, "/healthz"] {
            assert!(service.get_text(path).contains("read-only"), "{path}");
        }
        service.stop();
    }
    run_witness(&machine, ["key", "rotate"])
        .assert_exit_status(2)
        .assert_output_contains("read-only");
    assert!(restore_backup(root, &[]));
    assert!(!restore_backup(root, &["--assume-complete"]));
    assert_eq!(post_envelope(&Witness::start(&machine, &[])), 201);
}

#[test]
fn the_witnesss_own_tree_head_file_confirms_a_restore() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, tree_head_flags) = (temporary.path(), ["--tree-head", "../latest.head"]);
    create_backup(root, &tree_head_flags).stop();
    assert!(restore_backup(root, &[]));
    assert_eq!(
        post_envelope(&Witness::start(&root.join("new"), &tree_head_flags)),
        201
    );
}

#[test]
fn only_a_quorum_with_a_cosignature_confirms_a_restore() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, machine) = (temporary.path(), temporary.path().join("new"));
    let original = create_backup(root, &[]);
    let log_line = format!("log {}\n", original.read_vkey("witness"));
    original.stop();
    fs::write(root.join("no-quorum"), format!("{log_line}quorum none\n")).unwrap();
    fs::create_dir(root.join("cosigner")).unwrap();
    let cosigner = Witness::start(&root.join("cosigner"), &["--cosign-logs", "../no-quorum"]);
    let (cosigner_key, url) = (cosigner.read_vkey("cosigner"), &cosigner.url);
    let trust_policy = format!("{log_line}witness other {cosigner_key} {url}\nquorum other\n");
    fs::write(root.join("quorum"), trust_policy).unwrap();
    let original = Witness::start(&root.join("old"), &["--cosigners", "../quorum"]);
    original.wait_for_tree_head(3);
    original.stop();
    assert!(restore_backup(root, &[]));

    let service = Witness::start(&machine, &["--cosigners", "../no-quorum"]);
    poll_until_some(|| {
        service
            .get_text("/healthz")
            .contains("read-only")
            .then_some(())
    });
    assert_eq!(post_envelope(&service), 503);
    service.stop();
    let service = Witness::start(&machine, &["--cosigners", "../quorum"]);
    poll_until_some(|| (post_envelope(&service) == 201).then_some(()));
    service.stop();
    run_witness(&machine, ["key", "rotate"]).assert_exit_status(0);
}

#[test]
fn an_empty_volume_starts_a_log_under_a_known_origin_only_with_new_log() {
    let temporary = tempfile::tempdir().unwrap();
    let (directory, data) = (temporary.path(), temporary.path().join("witness-data"));
    Witness::start(directory, &ORIGIN).stop();
    fs::remove_dir_all(&data).unwrap();
    let serve = ["serve", "--listen", "127.0.0.1:0"];
    run_witness(directory, [&serve[..], &ORIGIN].concat())
        .assert_exit_status(2)
        .assert_output_contains("--new-log");
    assert!(!data.join("witness.key.unused").exists() && !data.join("journal").exists());
    Witness::start(directory, &[&ORIGIN[..], &["--new-log"]].concat()).stop();
    Witness::start(directory, &ORIGIN).stop();
}

pub(super) fn anchor_unpinned(directory: &Path, url: &str) -> ProcessOutput {
    write_key(directory, "issuer", 1);
    let output_directory = tempfile::tempdir().unwrap();
    let output = output_directory.path().to_str().unwrap();
    run_witness(
        directory,
        [
            "anchor",
            "issuer.pub",
            "--key",
            "issuer",
            "--witness",
            url,
            "--out",
            output,
        ],
    )
}

#[test]
fn an_unpinned_client_rejects_a_new_key_under_a_known_origin() {
    let [client, first, second] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    anchor_unpinned(client.path(), &Witness::start(first.path(), &ORIGIN).url)
        .assert_exit_status(0);
    let replacement = Witness::start(second.path(), &ORIGIN);
    let rejection = anchor_unpinned(client.path(), &replacement.url)
        .assert_exit_status(2)
        .assert_output_contains("key has changed")
        .assert_output_contains("--witness-key");
    let (_, records) = rejection.stderr.split_once("or delete ").unwrap();
    for record in records.trim().split(" and ") {
        fs::remove_file(record).unwrap();
    }
    anchor_unpinned(client.path(), &replacement.url).assert_exit_status(0);
}

#[test]
fn an_unpinned_client_rejects_a_new_key_at_a_known_address() {
    let [client, first, second] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let original = Witness::start(first.path(), &[]);
    let url = original.url.clone();
    anchor_unpinned(client.path(), &url).assert_exit_status(0);
    original.stop();
    let serve = ["serve", "--listen", url.trim_start_matches("http://")];
    let _replacement = crate::support::witness::Service::start(
        crate::support::build_witness_command(second.path()).args(serve),
    );
    anchor_unpinned(client.path(), &url)
        .assert_exit_status(2)
        .assert_output_contains("key has changed");
}

#[test]
fn an_unpinned_client_follows_a_signed_succession() {
    let [client, server] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    anchor_unpinned(client.path(), &Witness::start(server.path(), &[]).url).assert_exit_status(0);
    run_witness(server.path(), ["key", "rotate"]).assert_exit_status(0);
    anchor_unpinned(client.path(), &Witness::start(server.path(), &[]).url).assert_exit_status(0);
}
