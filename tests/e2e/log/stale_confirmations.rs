//! Tree heads that are smaller than a restored backup, and so cannot confirm it.

use std::{fs, path::Path};

use super::replacement::{create_backup, post_envelope, restore_backup};
use crate::support::{
    run_witness,
    tlog::{copy_witness_data, poll_until_some},
    witness::Witness,
};

/// Moves the stopped log in `root/old` to another machine, which extends the backup by one entry
/// and then acknowledges one more.
fn continue_on_another_machine(root: &Path) {
    let machine = root.join("moved");
    copy_witness_data(&root.join("old"), &machine);
    let service = Witness::start(&machine, &[]);
    service.register_envelopes(2..3);
    run_witness(&machine, ["backup", "--out", "../backup"]).assert_exit_status(0);
    service.register_envelopes(3..4);
    service.stop();
}

/// Starts a cosigner for the log with `log_key`, and writes the trust policy `root/quorum`.
fn start_cosigner(root: &Path, log_key: &str) -> Witness {
    fs::write(root.join("logs"), format!("log {log_key}\nquorum none\n")).unwrap();
    fs::create_dir(root.join("cosigner")).unwrap();
    let cosigner = Witness::start(&root.join("cosigner"), &["--cosign-logs", "../logs"]);
    let (cosigner_key, url) = (cosigner.read_vkey("cosigner"), &cosigner.url);
    let policy = format!("log {log_key}\nwitness other {cosigner_key} {url}\nquorum other\n");
    fs::write(root.join("quorum"), policy).unwrap();
    cosigner
}

/// Serves the restored log twice, since the first start must not update the cosigner.
fn assert_cosigner_does_not_confirm(root: &Path) {
    assert!(restore_backup(root, &[]));
    for _ in 0..2 {
        let restored = Witness::start(&root.join("new"), &["--cosigners", "../quorum"]);
        restored.service.wait_for_log("cannot confirm the restore");
        assert_eq!(post_envelope(&restored), 503);
        restored.stop();
    }
}

#[test]
fn a_stale_state_directory_does_not_confirm_a_restore() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, machine) = (temporary.path(), temporary.path().join("old"));
    create_backup(root, &[]).stop();
    continue_on_another_machine(root);
    fs::remove_dir_all(machine.join("witness-data")).unwrap();
    let key_file = "../moved/witness-data/witness.key";
    let restore = ["restore", "../backup", "--json", "--key", key_file];
    assert_eq!(
        run_witness(&machine, restore)
            .assert_exit_status(0)
            .parse_json()["readOnly"],
        true
    );
    assert_eq!(post_envelope(&Witness::start(&machine, &[])), 503);
}

#[test]
fn a_stale_tree_head_file_does_not_confirm_a_restore() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, arguments) = (temporary.path(), ["--tree-head", "../stale.head"]);
    create_backup(root, &arguments).stop();
    continue_on_another_machine(root);
    assert!(restore_backup(root, &arguments));
    let restored = Witness::start(&root.join("new"), &arguments);
    assert_eq!(post_envelope(&restored), 503);
}

#[test]
fn a_new_cosigner_does_not_confirm_a_restore() {
    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path();
    let log_key = create_backup(root, &[]).read_vkey("witness");
    let _cosigner = start_cosigner(root, &log_key);
    assert_cosigner_does_not_confirm(root);
}

#[test]
fn a_cosigner_behind_the_backup_counts_only_after_another_confirmation() {
    let temporary = tempfile::tempdir().unwrap();
    let (root, arguments) = (temporary.path(), ["--cosigners", "../quorum"]);
    let log_key = create_backup(root, &[]).read_vkey("witness");
    let _cosigner = start_cosigner(root, &log_key);
    Witness::start(&root.join("old"), &arguments).wait_for_tree_head(3);
    continue_on_another_machine(root);
    assert_cosigner_does_not_confirm(root);

    assert!(!restore_backup(root, &["--assume-complete"]));
    let restored = Witness::start(&root.join("new"), &arguments);
    poll_until_some(|| (post_envelope(&restored) == 201).then_some(()));
}
