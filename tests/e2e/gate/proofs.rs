//! Receipt proofs: one anchor per epoch proves each receipt in that epoch.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use cedulon_core::scitt::ReceiptProof;
use serde_json::Value;

use crate::support::{
    ProcessOutput, assert_no_file_contains,
    gate::{ServedGate, build_order_json, init_gate, wait_until},
    run_witness,
    witness::Witness,
};

fn run_command_line(dir: &Path, args: &str) -> ProcessOutput {
    run_witness(dir, args.split(' '))
}

fn verify_proof(dir: &Path, file: &str, issuer: &str) -> ProcessOutput {
    run_command_line(
        dir,
        &format!("verify {file} --witness-key witness-data/witness.pub --issuer-key {issuer}"),
    )
}

fn spend(gate: &ServedGate, key: impl ToString, amount: u64) -> String {
    let (status, attempt) = gate.call("agent", "/spend", &build_order_json(key, amount));
    assert_eq!(status, 200, "{attempt}");
    attempt["request"]["nonce"].as_str().unwrap().into()
}

fn close_and_anchor(dir: &Path, gate: &ServedGate) {
    run_command_line(dir, "gate close").assert_exit_status(0);
    wait_until(|| gate.get_status()["anchoring"]["waitingEpochs"] == 0);
}

#[test]
fn a_proof_issued_after_anchoring_discloses_only_its_own_receipt() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, server) = (dir.path(), Witness::start(dir.path(), &[]));
    init_gate(dir, &server.append_witness_flags(&[]), &[]);
    let gate = ServedGate::start(dir);
    let nonces = [111, 250, 333].map(|amount| spend(&gate, amount, amount));
    let prove = format!("gate prove {} --out proof", nonces[1]);
    run_command_line(dir, &prove)
        .assert_exit_status(1)
        .assert_output_contains("the open epoch closes at");
    let (status, due) = gate.call(
        "agent",
        &format!("/attempts/{}/proof", nonces[1]),
        &Value::Null,
    );
    assert!(status == 202 && due["dueMs"].is_u64(), "{due}");
    run_command_line(dir, "gate prove unknown --out proof")
        .assert_exit_status(2)
        .assert_output_contains("no such attempt");

    close_and_anchor(dir, &gate);
    run_command_line(dir, &prove).assert_exit_status(0);
    fs::remove_dir_all(dir.join("gate-data/anchors")).unwrap();
    let prove_again = format!("gate prove {} --out again", nonces[1]);
    let error_message = run_command_line(dir, &prove_again)
        .assert_exit_status(2)
        .stderr;
    let fetch_args = error_message.split('`').nth(1).unwrap().split(' ').skip(1);
    run_witness(
        dir,
        server.append_witness_flags(&Vec::from_iter(fetch_args)),
    )
    .assert_exit_status(0);
    run_command_line(dir, &prove_again).assert_exit_status(0);
    run_command_line(dir, "inspect again")
        .assert_exit_status(0)
        .assert_output_contains("receipt proof")
        .assert_output_contains("2.50 USD");
    assert_eq!(gate.close_and_audit()["suppression"], "ruled-out");
    drop((gate, server));

    let proof = dir.join("proof");
    assert_eq!(
        proof.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_no_file_contains(&proof, &[&nonces[0], &nonces[2]]);
    verify_proof(dir, "proof", "gate-data/issuer.pub")
        .assert_exit_status(0)
        .assert_output_contains("is in epoch 1 of its issuer's anchored books")
        .assert_output_contains("2.50 USD")
        .assert_output_contains("Not proven: that the books balance");
    verify_proof(dir, "proof", "gate-data/rail.pub").assert_exit_status(1);
    run_command_line(dir, "verify proof --witness-key witness-data/witness.pub")
        .assert_exit_status(2)
        .assert_output_contains("add --issuer-key");
    verify_proof(dir, "proof --object books", "gate-data/issuer.pub")
        .assert_exit_status(0)
        .assert_output_contains("found in");
    verify_proof(dir, "proof --object extract.json", "gate-data/issuer.pub").assert_exit_status(1);
}

#[test]
fn a_large_epoch_yields_proofs_with_a_valid_corrupt_or_missing_block_cache() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, server) = (dir.path(), Witness::start(dir.path(), &[]));
    init_gate(
        dir,
        &server.append_witness_flags(&[]),
        &[("payments = 30", "payments = 3000")],
    );
    let gate = &ServedGate::start(dir);
    spend(gate, "earlier", 1);
    close_and_anchor(dir, gate);
    let first = spend(gate, "first", 1);
    std::thread::scope(|scope| {
        for caller in 0..16 {
            scope.spawn(move || {
                (0..65).for_each(|number| drop(spend(gate, caller * 100 + number, 1)))
            });
        }
    });
    let last = spend(gate, "last", 1);
    close_and_anchor(dir, gate);

    let mut files = cedulon_books::list_files(&dir.join("gate-data/anchors")).unwrap();
    files.retain(|file| file.extension().unwrap() == "blocks");
    let [blocks] = &files[..] else {
        panic!("{files:?}")
    };
    let mut corrupt = fs::read(blocks).unwrap();
    corrupt[10] ^= 1;
    let changes: [&dyn Fn(); 3] = [&|| {}, &|| fs::write(blocks, &corrupt).unwrap(), &|| {
        fs::remove_file(blocks).unwrap()
    }];
    for change in changes {
        for (nonce, index) in [(&first, 1), (&last, 1042)] {
            change();
            run_command_line(dir, &format!("gate prove {nonce} --out proof")).assert_exit_status(0);
            verify_proof(dir, "proof", "gate-data/issuer.pub")
                .assert_exit_status(0)
                .assert_output_contains("epoch 2");
            let proof = ReceiptProof::parse(&fs::read(dir.join("proof")).unwrap()).unwrap();
            assert_eq!((proof.path.index, proof.path.size), (index, 1043));
            fs::remove_file(dir.join("proof")).unwrap();
        }
    }
}

#[test]
fn an_epoch_anchored_without_a_receipts_root_has_no_proofs() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, server) = (dir.path(), Witness::start(dir.path(), &[]));
    init_gate(dir, &[], &[]);
    let gate = ServedGate::start(dir);
    let nonce = spend(&gate, 1, 1);
    run_command_line(dir, &format!("gate prove {nonce} --out proof"))
        .assert_exit_status(2)
        .assert_output_contains("no witness");
    let closed = run_command_line(dir, "gate close --json")
        .assert_exit_status(0)
        .parse_json();
    drop(gate);
    fs::write(dir.join("checkpoint"), closed["coseHex"].as_str().unwrap()).unwrap();
    run_witness(
        dir,
        server.append_witness_flags(&["anchor", "checkpoint", "--key", "gate-data/issuer.key"]),
    )
    .assert_exit_status(0);

    let config = dir.join("gate-data/gate.toml");
    let table = format!(
        "\n[witness]\nurl = \"{}\"\nkey = \"{}\"\n",
        server.url, server.key
    );
    fs::write(&config, fs::read_to_string(&config).unwrap() + &table).unwrap();
    let gate = ServedGate::start(dir);
    let later = spend(&gate, 2, 1);
    close_and_anchor(dir, &gate);
    run_command_line(dir, &format!("gate prove {nonce} --out proof"))
        .assert_exit_status(2)
        .assert_output_contains("without a receipts root");
    run_command_line(dir, &format!("gate prove {later} --out proof")).assert_exit_status(0);
}
