//! Behaviour that all commands share.

use cedulon_core::format::Signer;

use crate::support::{
    build_witness_command, derive_test_key, repository_path, run_witness,
    witness::{Witness, sign_test_envelope},
    write_key,
};

#[test]
fn a_failed_command_reports_its_error_in_json() {
    let dir = tempfile::tempdir().unwrap();
    for arguments in ["inspect absent", "fsck --data absent", "x402 verify absent"] {
        let run =
            run_witness(dir.path(), arguments.split(' ').chain(["--json"])).assert_exit_status(2);
        let report = run.parse_json();
        assert_eq!(report["ok"], false, "{arguments}");
        assert_eq!(
            run.stderr,
            format!("error: {}\n", report["error"].as_str().unwrap())
        );
    }
}

#[test]
fn a_pem_argument_is_parsed_without_printing_a_private_key() {
    let dir = tempfile::tempdir().unwrap();
    let (public, secret) = (
        derive_test_key(1).public_key().to_pem(),
        derive_test_key(1).to_pem(),
    );
    std::fs::write(dir.path().join("proof"), "").unwrap();
    let verify = |pem| run_witness(dir.path(), ["verify", "proof", "--witness-key", pem]);
    verify(&public)
        .assert_exit_status(1)
        .assert_output_contains("NOT PROVEN");
    let run = verify(&secret)
        .assert_exit_status(2)
        .assert_output_contains("private");
    assert!(!run.stderr.contains(secret.lines().nth(1).unwrap()));
}

#[test]
fn human_readable_output_has_no_wrong_plural_or_null() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, log) = (
        dir.path(),
        Witness::start_with_command(build_witness_command(dir.path()), dir.path(), &[]),
    );
    write_key(dir, "issuer", 1);
    let pinned = format!("--witness-key {}", log.key);
    let run = |arguments: &str| run_witness(dir, arguments.split(' ')).assert_exit_status(0);
    run(&format!(
        "history issuer.pub --witness {} {pinned}",
        log.url
    ))
    .assert_output_contains("at 1 entry\n");
    run(&format!("monitor {} {pinned}", log.url))
        .assert_output_contains("at 1 entry.")
        .assert_output_contains(" 1 entry\n");
    log.stop();
    run("fsck").assert_output_contains("SOUND: 1 entry\n");
    run("backup --out copy");
    run("restore copy --data restored --key witness-data/witness.key")
        .assert_output_contains("Restored 1 entry to");

    let log = Witness::start_with_command(build_witness_command(dir), dir, &[]);
    let anchored = log
        .client()
        .register(&sign_test_envelope(&derive_test_key(1), 0))
        .unwrap();
    std::fs::write(dir.join("proof"), anchored.transparent_statement).unwrap();
    for arguments in [&format!("verify proof {pinned}"), "inspect proof"] {
        assert!(
            !run(arguments)
                .assert_output_contains("digest")
                .stdout
                .contains("null"),
            "{arguments}"
        );
    }
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let dir = tempfile::tempdir().unwrap();
    let printed = run_witness(dir.path(), ["demo"])
        .assert_exit_status(0)
        .stdout;
    let readme = std::fs::read_to_string(repository_path("README.md")).unwrap();
    let example = readme
        .split("```text\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next();
    for line in example.unwrap().lines().filter(|line| line.trim() != "…") {
        assert!(
            printed.lines().any(|printed_line| printed_line == line),
            "{line}"
        );
    }
    assert!(
        !printed.contains("operator"),
        "the term operator is reserved for whoever runs a witness"
    );
}
