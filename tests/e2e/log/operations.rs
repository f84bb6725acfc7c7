//! Operator tasks: `fsck`, backup, restore, certificate renewal and recovery from a full disk.

use std::{fs, process::Command, thread};

use cedulon_core::scitt::Statement;

use super::{assert_still_included, flip_bit, open_test_log, register_batch, sign_envelopes};
use crate::support::{
    ProcessOutput, build_witness_command, derive_test_key, run_witness, state_directory_in, tls,
    witness::{Witness, sign_anchor_chain},
    write_key,
};

/// Runs a `serve` command that is expected to exit without a signal.
fn run_serve(dir: &std::path::Path, flags: &[&str]) -> crate::support::ProcessOutput {
    run_witness(dir, [&["serve", "--listen", "127.0.0.1:0"], flags].concat())
}

#[test]
fn fsck_finds_a_flipped_bit_in_any_file() {
    let temporary = tempfile::tempdir().unwrap();
    let (dir, data) = (temporary.path(), temporary.path().join("witness-data"));
    let statements = [
        sign_anchor_chain(&derive_test_key(2), 1, &[1, 2]),
        sign_envelopes(0..130),
    ]
    .concat();
    let log = open_test_log(&data);
    statements
        .chunks(5)
        .for_each(|batch| drop(register_batch(&log, batch)));
    run_witness(dir, ["fsck"])
        .assert_exit_status(2)
        .assert_output_contains("another process");
    drop(log);
    assert_eq!(
        run_witness(dir, ["fsck", "--json"])
            .assert_exit_status(0)
            .parse_json()["treeSize"],
        133
    );

    let journal = fs::read(data.join("journal")).unwrap();
    let find_offset = |statement: &Statement| {
        journal
            .windows(statement.bytes().len())
            .position(|bytes| bytes == statement.bytes())
            .unwrap()
    };
    // Merges may still be running, but one segment always starts at index 0.
    let segments = fs::read_dir(data.join("lookup"))
        .unwrap()
        .map(|file| file.unwrap().file_name());
    let first = segments
        .flat_map(|name| name.into_string())
        .find(|name| name.starts_with("0-"));
    let segment = format!("lookup/{}", first.unwrap());
    for (file, offset, entry, rebuildable) in [
        (&segment[..], 100, None, true),
        ("journal", 20, Some(0), false),
        ("journal", find_offset(&statements[6]) - 3, Some(7), false),
        (
            "journal",
            find_offset(&statements[41]) + 99,
            Some(42),
            false,
        ),
        ("witness.key", 70, None, false),
        ("index", 4580 + 40, Some(64), true),
        ("head", 9, None, true),
        ("witness.pub", 50, None, true),
    ] {
        flip_bit(&data.join(file), offset);
        let error = run_witness(dir, ["fsck", "--json"])
            .assert_exit_status(1)
            .parse_json()["fault"]
            .take();
        assert_eq!(
            (error["entry"].as_u64(), error["rebuildable"].as_bool()),
            (entry, Some(rebuildable)),
            "{file}: {error}"
        );
        run_witness(dir, ["fsck", "--rebuild"]).assert_exit_status(i32::from(!rebuildable));
        if !rebuildable {
            flip_bit(&data.join(file), offset);
        }
        run_witness(dir, ["fsck"]).assert_exit_status(0);
    }
    fs::write(
        data.join("journal"),
        &journal[..find_offset(&statements[41])],
    )
    .unwrap();
    run_witness(dir, ["fsck", "--rebuild"])
        .assert_exit_status(1)
        .assert_output_contains("entry 42: the entry was acknowledged");
}

#[test]
fn an_online_backup_is_restored_only_if_it_is_complete() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let (service, statements) = (
        Witness::start(dir, &["--tree-head", "outside.head"]),
        sign_envelopes(0..61),
    );
    let backup = || run_witness(dir, ["backup", "--out", "backup"]).assert_exit_status(0);
    thread::scope(|scope| {
        // Each of the three batches starts a backup, so that three backups race with the writer.
        let (start, started) = std::sync::mpsc::channel();
        scope.spawn(|| started.into_iter().for_each(|()| drop(backup())));
        for batch in statements[..60].chunks(20) {
            start.send(()).unwrap();
            for statement in batch {
                service.client().register(statement).unwrap();
            }
        }
    });
    backup();
    run_witness(dir, ["fsck", "--data", "backup"])
        .assert_exit_status(0)
        .assert_output_contains("61 entries");
    run_serve(dir, &["--data", "backup"])
        .assert_exit_status(2)
        .assert_output_contains("this is a backup");
    let last = service
        .client()
        .register(&statements[60])
        .unwrap()
        .inclusion;
    drop(service);

    let restore = || {
        run_witness(
            dir,
            [
                "restore",
                "backup",
                "--data",
                "restored",
                "--key",
                "witness-data/witness.key",
                "--tree-head",
                "outside.head",
            ],
        )
    };
    restore()
        .assert_exit_status(2)
        .assert_output_contains("it shows 62 entries, and the log has 61");
    run_serve(dir, &["--data", "restored"])
        .assert_exit_status(2)
        .assert_output_contains("this is a backup");
    backup();
    restore().assert_exit_status(0);
    assert_still_included(
        &open_test_log(&dir.join("restored")),
        &statements[60],
        &last,
    );
    run_witness(dir, ["backup", "--out", "restored"])
        .assert_exit_status(2)
        .assert_output_contains("not a backup");
    drop(open_test_log(&dir.join("other")));
    run_witness(dir, ["backup", "--data", "other", "--out", "backup"])
        .assert_exit_status(2)
        .assert_output_contains("not a prefix");
}

#[test]
fn a_tree_head_file_detects_a_rolled_back_data_directory() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    Witness::start(dir, &[]).stop();
    ProcessOutput::capture(
        Command::new("cp")
            .args(["-a", "witness-data", "snapshot"])
            .current_dir(dir),
    )
    .assert_exit_status(0);
    Witness::start(dir, &["--tree-head", "outside.head"])
        .client()
        .register(&sign_envelopes(0..1)[0])
        .unwrap();
    // Delete the state directory, so that only the tree head file can detect the rollback.
    let delete_state = || fs::remove_dir_all(state_directory_in(dir)).unwrap();
    let serve_snapshot = || {
        delete_state();
        run_serve(dir, &["--data", "snapshot", "--tree-head", "outside.head"]).assert_exit_status(2)
    };
    serve_snapshot().assert_output_contains("Continuing would fork the log");
    register_batch(&open_test_log(&dir.join("snapshot")), &sign_envelopes(1..3));
    serve_snapshot().assert_output_contains("has another root at");
}

#[test]
fn a_full_disk_stops_writes_but_not_reads_until_a_restart() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let statements = sign_envelopes(0..4000);
    let mut limited = Command::new("sh");
    limited
        .args([
            "-c",
            "trap '' XFSZ; ulimit -f 2048; exec \"$0\" \"$@\"",
            env!("CARGO_BIN_EXE_witness"),
        ])
        .env("WITNESS_STATE", state_directory_in(dir))
        .current_dir(dir);
    let service = Witness::start_with_command(limited, dir, &[]);
    let first = service.client().register(&statements[0]).unwrap().inclusion;
    let batch = [("content-type", "application/cbor-seq")];
    let post = |chunk: &[Statement]| {
        service.request(
            "POST",
            "/entries/batch",
            &batch,
            &chunk
                .iter()
                .flat_map(Statement::bytes)
                .copied()
                .collect::<Vec<_>>(),
        )
    };
    let acknowledged = statements
        .chunks(500)
        .take_while(|chunk| post(chunk).status() == 200)
        .count()
        * 500;
    assert!((500..4000).contains(&acknowledged));

    service.service.wait_for_log("File too large");
    assert_eq!(
        (
            service.post(statements[3999].bytes()).status().as_u16(),
            service.get("/healthz").status().as_u16()
        ),
        (503, 503)
    );
    service
        .client()
        .fetch_statement(&statements[acknowledged - 1].id())
        .unwrap();
    service.stop();
    let log = open_test_log(&dir.join("witness-data"));
    assert_still_included(&log, &statements[0], &first);
    assert!(
        statements[..acknowledged]
            .iter()
            .all(|statement| log.read_receipt(&statement.id()).unwrap().is_some())
    );
    register_batch(&log, &statements[3999..]);
}

#[test]
fn sighup_reloads_the_policy_and_the_certificate() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    write_key(dir, "issuer", 1);
    tls::write_certificates(dir);
    fs::write(dir.join("policy.toml"), "[open]\nadmit = false").unwrap();
    let service = Witness::start(
        dir,
        &[
            "--policy",
            "policy.toml",
            "--tls-cert",
            "tls.crt",
            "--tls-key",
            "tls.key",
        ],
    );
    let anchor = || {
        ProcessOutput::capture(
            build_witness_command(dir)
                .env("SSL_CERT_FILE", "ca.pem")
                .args(service.append_witness_flags(&["anchor", "issuer.pub", "--key", "issuer"])),
        )
    };
    assert!(service.url.starts_with("https://"));
    anchor()
        .assert_exit_status(1)
        .assert_output_contains("enrolled keys only");

    fs::write(dir.join("policy.toml"), "").unwrap();
    service.service.send_signal("HUP");
    service
        .service
        .wait_for_log("the previous one remains in force");
    service.service.wait_for_log("reloaded the certificate");
    anchor().assert_exit_status(1);

    fs::write(dir.join("policy.toml"), "[open]").unwrap();
    tls::write_certificates(dir);
    anchor()
        .assert_exit_status(2)
        .assert_output_contains("certificate");
    service.service.send_signal("HUP");
    service.service.wait_for_log("a new policy is in force");
    anchor()
        .assert_exit_status(0)
        .assert_output_contains("entry 2,");
}

#[test]
fn a_backup_after_power_loss_includes_the_unsealed_batch() {
    let temporary = tempfile::tempdir().unwrap();
    let (dir, data) = (temporary.path(), temporary.path().join("witness-data"));
    register_batch(&open_test_log(&data), &sign_envelopes(0..2));
    let journal = fs::read(data.join("journal")).unwrap();
    fs::write(data.join("journal"), &journal[..journal.len() - 5]).unwrap();
    run_witness(dir, ["backup", "--out", "backup"]).assert_exit_status(0);
    run_witness(dir, ["fsck", "--data", "backup"])
        .assert_exit_status(0)
        .assert_output_contains("3 entries");
    register_batch(&open_test_log(&data), &sign_envelopes(2..3));
    run_witness(dir, ["backup", "--out", "backup"]).assert_exit_status(0);
}

#[test]
fn a_tree_head_file_is_locked_by_one_process() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let _first = Witness::start(dir, &["--tree-head", "outside.head"]);
    ProcessOutput::capture(
        Command::new("cp")
            .args(["-a", "witness-data", "twin"])
            .current_dir(dir),
    )
    .assert_exit_status(0);
    crate::support::tlog::remove_state_directory_list(&dir.join("twin"));
    let mut duplicate = build_witness_command(dir);
    duplicate
        .env("WITNESS_STATE", "other-state")
        .args(["serve", "--listen", "127.0.0.1:0"]);
    ProcessOutput::capture(duplicate.args(["--data", "twin", "--tree-head", "outside.head"]))
        .assert_exit_status(2)
        .assert_output_contains("another process has locked this file");
}

#[test]
fn startup_does_not_complete_a_failed_rotation() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path();
    let first = Witness::start(dir, &["--tree-head", "outside.head"]);
    let key = first.key;
    first.stop();
    run_witness(
        dir,
        ["key", "rotate", "--tree-head", "witness-data/witness.pub"],
    )
    .assert_exit_status(2)
    .assert_output_contains("not a tree head");
    assert_eq!(Witness::start(dir, &[]).key, key);
}
