//! Audits that pin three witnesses.

use cedulon_core::format::Signer;

use super::log::WitnessFixture;
use crate::support::{ProcessOutput, books::*, derive_test_key, run_witness};

/// Audits the honest books against `witnesses` in both orders, and then offline from the saved
/// histories. Asserts that each run exits with `status`.
fn audit_with_witnesses(witnesses: [&str; 3], status: i32) -> ProcessOutput {
    let dir = tempfile::tempdir().unwrap();
    let arguments = format!(
        "{} {ANY_DELAY}",
        AuditCase::honest().write_files(dir.path())
    );
    let run = |extra_arguments: String| {
        run_witness(
            dir.path(),
            format!("{arguments} {extra_arguments}").split_whitespace(),
        )
        .assert_exit_status(status)
    };
    let [a, b, c] = witnesses;
    run(format!("{c} {b} {a}"));
    let online = run(format!("{a} {b} {c} --save kept"));
    let keys = witnesses.map(|flags| flags.split_once(" --witness-key").unwrap().1);
    run(format!(
        "--history kept --witness-key {}",
        keys.join(" --witness-key ")
    ));
    online
}

#[test]
fn a_majority_of_witnesses_decides_unless_one_has_a_fork() {
    let (case, forked) = (
        AuditCase::honest(),
        AuditCase::with_receipts(|spends| spends[5].amount = "1".into()),
    );
    let logs = [
        &case.checkpoints[..],
        &case.checkpoints,
        &case.checkpoints[..2],
        &forked.checkpoints,
    ]
    .map(WitnessFixture::with_checkpoints);
    let [one, two, behind, conflicting] = logs
        .each_ref()
        .map(|log| log.witness.append_witness_flags(&[]).join(" "));
    let unreachable_witness = format!(
        "--witness http://127.0.0.1:1 --witness-key {}",
        derive_test_key(8).public_key()
    );
    let wrong_key = format!(
        "--witness {} --witness-key {}",
        logs[0].witness.url,
        derive_test_key(9).public_key()
    );

    for third in [&behind, &unreachable_witness, &wrong_key] {
        audit_with_witnesses([&one, &two, third], 0)
            .assert_output_contains("ruled-out")
            .assert_output_contains("witness-outvoted");
    }
    audit_with_witnesses([&one, &behind, &unreachable_witness], 3)
        .assert_output_contains("unchecked")
        .assert_output_contains("checkpoint-not-anchored");
    audit_with_witnesses([&one, &two, &conflicting], 1)
        .assert_output_contains("detected")
        .assert_output_contains("equivocation");

    // A witness that is listed twice does not get two votes.
    let dir = logs[0].dir.path();
    let arguments = format!("{} {ANY_DELAY} {one} {one} {behind}", case.write_files(dir));
    run_witness(dir, arguments.split(' '))
        .assert_exit_status(2)
        .assert_output_contains("its own key");
}
