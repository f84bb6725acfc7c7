//! The operator's commands.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use serde_json::json;

use crate::support::{
    ProcessOutput,
    gate::{ServedGate, build_order_json, edit_file, export_and_audit, init_gate, wait_until},
    run_witness,
    witness::Witness,
};

pub(super) fn run_command_line(dir: &Path, line: &str) -> ProcessOutput {
    run_witness(dir, line.split_whitespace())
}

#[test]
fn the_operator_workflow_from_init_ends_in_an_unconditional_audit() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    let witness = Witness::start(dir, &[]);
    init_gate(
        dir,
        &witness.append_witness_flags(&["--payer", "Zoë's \"agent\""]),
        &[],
    );
    run_command_line(dir, "gate status")
        .assert_exit_status(2)
        .assert_output_contains("no gate is running");
    let gate = ServedGate::start(dir);
    run_command_line(dir, "gate spend 250 USD example-shop --idempotency-key a")
        .assert_exit_status(0)
        .assert_output_contains("SETTLED: 2.50 USD to example-shop");
    run_command_line(dir, "gate spend 2.50 USD example-shop --idempotency-key b")
        .assert_exit_status(2)
        .assert_output_contains("minor units");
    run_command_line(dir, "gate spend 100 USD newcomer --idempotency-key b")
        .assert_exit_status(1)
        .assert_output_contains("approval-required");
    run_command_line(dir, "gate spend 501 USD example-shop --idempotency-key b")
        .assert_exit_status(1)
        .assert_output_contains("5.01 USD is over the limit of 5.00 USD");
    run_command_line(dir, "gate status")
        .assert_exit_status(0)
        .assert_output_contains("17.50 USD left of 20.00 USD")
        .assert_output_contains("\"newcomer\"");
    run_command_line(
        dir,
        "gate approve newcomer --token-file gate-data/agent.token",
    )
    .assert_exit_status(2)
    .assert_output_contains("forbidden");
    run_command_line(dir, "gate approve newcomer").assert_exit_status(0);
    let first_end = run_command_line(dir, "gate close --json")
        .assert_exit_status(0)
        .parse_json()["claims"]["endMs"]
        .to_string();
    run_command_line(dir, "gate spend 100 USD newcomer --idempotency-key b").assert_exit_status(0);

    let decision = gate
        .call("adapter", "/decisions", &build_order_json("outside", 9))
        .1;
    gate.call(
        "adapter",
        "/decisions/redeem",
        &json!({"token": decision["token"]["coseHex"], "request": decision["request"]}),
    );
    let nonce = decision["request"]["nonce"].as_str().unwrap();
    run_command_line(dir, "gate status")
        .assert_output_contains("0.09 USD reserved")
        .assert_output_contains(nonce);
    run_command_line(dir, &format!("gate resolve {nonce} --aborted declined"))
        .assert_exit_status(0)
        .assert_output_contains("ABORTED");

    let report = gate.close_and_audit();
    assert_eq!(
        (&report["suppression"], &report["counts"]["receipts"]),
        (&json!("ruled-out"), &json!(3))
    );
    assert_eq!(
        export_and_audit(dir, &["--from", &first_end, "--format", "json"])["counts"]["receipts"],
        2
    );
    let proof = fs::read_dir(dir.join("gate-data/anchors"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    run_command_line(
        dir,
        &format!("verify {} --witness-key {}", proof.display(), witness.key),
    )
    .assert_exit_status(0)
    .assert_output_contains("unique");

    let online_export = fs::read(dir.join("books")).unwrap();
    gate.service.stop();
    export_and_audit(dir, &["--from", &first_end, "--format", "json"]);
    assert_eq!(
        fs::read(dir.join("books")).unwrap(),
        online_export,
        "the offline export must equal the online export"
    );
    run_command_line(dir, "gate export --out later --to 2999-01-01")
        .assert_exit_status(2)
        .assert_output_contains("closed only up to");
}

#[test]
fn stale_books_do_not_start_after_automatic_anchoring() {
    let temp_dir = tempfile::tempdir().unwrap();
    let (dir, books) = (
        temp_dir.path(),
        temp_dir.path().join("gate-data/books.journal"),
    );
    let witness = Witness::start(dir, &[]);
    init_gate(dir, &witness.append_witness_flags(&[]), &[]);
    edit_file(&dir.join("gate-data/gate.toml"), &[("\"1h\"", "\"100ms\"")]);
    let backup = fs::read(&books).unwrap();
    let gate = ServedGate::start(dir);
    wait_until(|| gate.get_status()["anchoring"]["anchoredEpoch"].as_u64() > Some(2));
    run_command_line(dir, "gate serve --listen 127.0.0.1:0")
        .assert_exit_status(2)
        .assert_output_contains("another process");
    drop(gate);
    fs::write(&books, backup).unwrap();
    run_command_line(dir, "gate serve --listen 127.0.0.1:0")
        .assert_exit_status(2)
        .assert_output_contains("Restore the latest books");
}

#[test]
fn commands_that_would_leak_a_secret_or_fork_the_books_are_rejected() {
    let temp_dir = tempfile::tempdir().unwrap();
    let (dir, data) = (temp_dir.path(), temp_dir.path().join("gate-data"));
    let serve = || run_command_line(dir, "gate serve --listen 127.0.0.1:0").assert_exit_status(2);
    serve().assert_output_contains("witness gate init");
    init_gate(dir, &[], &[]);
    for line in [
        "gate export --out gate-data/books.journal",
        "gate spend 1 USD a --idempotency-key a --out gate-data/issuer.key",
    ] {
        run_command_line(dir, line)
            .assert_exit_status(2)
            .assert_output_contains("never overwritten");
    }
    run_command_line(dir, "gate init")
        .assert_exit_status(2)
        .assert_output_contains("never overwritten");
    run_command_line(dir, "gate serve --listen 0.0.0.0:0")
        .assert_exit_status(2)
        .assert_output_contains("not a loopback address");
    for name in ["issuer.key", "agent.token"] {
        assert_eq!(
            fs::metadata(data.join(name)).unwrap().permissions().mode() & 0o777,
            0o600
        );
        fs::set_permissions(data.join(name), fs::Permissions::from_mode(0o644)).unwrap();
        serve()
            .assert_output_contains(name)
            .assert_output_contains("chmod 600");
        fs::set_permissions(data.join(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    fs::remove_file(data.join("issuer.key")).unwrap();
    run_command_line(dir, "keygen --out gate-data/issuer.key").assert_exit_status(0);
    serve().assert_output_contains("a new key requires new books");
    fs::remove_file(data.join("books.journal")).unwrap();
    serve().assert_output_contains("books.journal");
    fs::copy(data.join("agent.token"), data.join("operator.token")).unwrap();
    serve().assert_output_contains("must differ");
}

#[test]
fn a_policy_hash_depends_on_the_salt_but_not_the_file_encoding() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let get_policy_hash = |dir| {
        run_command_line(dir, "gate check --json")
            .assert_exit_status(0)
            .parse_json()["policyHash"]
            .clone()
    };
    dirs.iter().for_each(|dir| init_gate(dir.path(), &[], &[]));
    let (dir, original_hash) = (dirs[0].path(), get_policy_hash(dirs[0].path()));
    assert_ne!(original_hash, get_policy_hash(dirs[1].path()));
    let path = dir.join("gate-data/policy.toml");
    let text = format!(
        "\u{feff}{}",
        fs::read_to_string(&path).unwrap().replace('\n', "\r\n")
    );
    for bytes in [
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.clone().into_bytes(),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(get_policy_hash(dir), original_hash);
    }
    edit_file(&path, &[("per_window", "per_day")]);
    run_command_line(dir, "gate check")
        .assert_exit_status(2)
        .assert_output_contains("policy.toml: line 28")
        .assert_output_contains("per_day");
    fs::write(&path, text + "[rails.x403]").unwrap();
    run_command_line(dir, "gate check")
        .assert_exit_status(2)
        .assert_output_contains("rails.x403");
}

#[test]
fn an_existing_or_unwritable_output_path_fails_before_any_payment() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    init_gate(dir, &[], &[]);
    let gate = ServedGate::start(dir);
    run_command_line(dir, "gate close").assert_exit_status(0);
    for name in ["existing", "books.after"] {
        fs::write(dir.join(name), "original").unwrap();
    }
    for line in [
        "gate spend 1 USD example-shop --idempotency-key a --out existing",
        "gate export --out existing",
        "gate export --out new --extract existing",
        "gate export --out books",
    ] {
        run_command_line(dir, line)
            .assert_exit_status(2)
            .assert_output_contains("never overwritten");
    }
    run_command_line(
        dir,
        "gate spend 1 USD example-shop --idempotency-key a --out no/receipt",
    )
    .assert_exit_status(2)
    .assert_output_contains("the parent directory does not exist");
    assert_eq!(fs::read(dir.join("existing")).unwrap(), b"original");
    assert_eq!(gate.get_status()["receipts"], 0);
}

#[test]
fn a_temporary_denial_reports_its_retry_delay() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[("per_window = 2000", "per_window = 1")]);
    let _gate = ServedGate::start(dir.path());
    let spend = |key| {
        run_command_line(
            dir.path(),
            &format!("gate spend 1 USD example-shop --idempotency-key {key}"),
        )
    };
    spend("a").assert_exit_status(0);
    spend("b")
        .assert_exit_status(1)
        .assert_output_contains("0.01 USD is over the 0.00 USD left")
        .assert_output_contains("retry after");
    run_command_line(dir.path(), "gate close")
        .assert_exit_status(0)
        .assert_output_contains("0.01 USD");
}

#[test]
fn the_ok_member_of_every_report_matches_the_exit_status() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let _gate = ServedGate::start(dir.path());
    for (line, status) in [
        ("init --data other", 0),
        ("check", 0),
        ("spend 1 USD example-shop --idempotency-key a", 0),
        ("spend 1 USD newcomer --idempotency-key b", 1),
        ("approve newcomer", 0),
        ("status", 0),
        ("close", 0),
        ("export --out books", 0),
        ("export --out books", 2),
    ] {
        let report = run_command_line(dir.path(), &format!("gate {line} --json"))
            .assert_exit_status(status)
            .parse_json();
        assert_eq!(report["ok"], status == 0, "{line}");
    }
}

#[test]
fn a_token_is_shown_in_the_decimals_that_the_policy_gives_or_else_as_minor_units() {
    for (setting, expected) in [
        ("decimals = 3\n", "0.25 GEM"),
        ("", "250 minor units of GEM"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        init_gate(
            dir.path(),
            &[],
            &[(
                "[currencies.USD]\n",
                &format!("[currencies.GEM]\n{setting}"),
            )],
        );
        let _gate = ServedGate::start(dir.path());
        for line in [
            "gate spend 250 GEM example-shop --idempotency-key a",
            "gate status",
            "gate close",
        ] {
            run_command_line(dir.path(), line)
                .assert_exit_status(0)
                .assert_output_contains(expected);
        }
    }
}

#[test]
fn an_oversized_file_in_any_argument_is_rejected_without_being_loaded() {
    let temp_dir = tempfile::tempdir().unwrap();
    let dir = temp_dir.path();
    init_gate(dir, &[], &[]);
    let create_huge_file = |name: &str| {
        let file = fs::File::options()
            .append(true)
            .create(true)
            .open(dir.join(name));
        file.unwrap().set_len(1 << 36).unwrap()
    };
    create_huge_file("huge");
    for line in [
        "gate init --data new --witness http://127.0.0.1:1 --witness-key huge",
        "gate spend 1 USD a --idempotency-key a --manifest huge",
        "gate pay https://seller.invalid --manifest huge",
        "gate mcp --token-file huge",
        "gate status --url http://127.0.0.1:1 --token-file huge",
    ] {
        run_command_line(dir, line)
            .assert_exit_status(2)
            .assert_output_contains("huge: ");
    }
    for name in ["agent.token", "issuer.key", "policy.toml", "gate.toml"] {
        create_huge_file(&format!("gate-data/{name}"));
        run_command_line(dir, "gate check")
            .assert_exit_status(2)
            .assert_output_contains(name)
            .assert_output_contains("larger than the limit");
    }
}
