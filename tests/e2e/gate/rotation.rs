//! Rotation of the issuer key.

use std::{fs, path::Path, sync::Arc};

use cedulon_core::{
    clock::{display_ms, now_ms},
    format::{SecretKey, Signer},
};
use cedulon_issuer::Gate;
use serde_json::{Value, json};

use super::{
    anchoring::restart_witness,
    fixture::{self, GateFixture},
};
use crate::support::{
    ProcessOutput,
    gate::{ServedGate, add_agents, build_order_json, export_and_audit, init_gate, wait_until},
    run_witness,
    witness::Witness,
};

fn list_key_files(dir: &Path) -> Vec<String> {
    let files = fs::read_dir(dir.join("gate-data")).unwrap();
    let mut names =
        Vec::from_iter(files.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| name.starts_with("issuer.key"));
    names.sort();
    names
}

#[test]
fn a_rotation_preserves_gate_state_and_auditability() {
    let dir = tempfile::tempdir().unwrap();
    let server = Witness::start(dir.path(), &[]);
    init_gate(dir.path(), &server.append_witness_flags(&[]), &[]);
    add_agents(dir.path(), &["a"]);
    let gate = ServedGate::start(dir.path());
    let first = gate.call("a", "/spend", &build_order_json(1, 400));
    ProcessOutput::capture(
        std::process::Command::new("cp")
            .args(["-a", "gate-data", "copy"])
            .current_dir(&dir),
    )
    .assert_exit_status(0);
    let old_key = gate.get_status()["issuer"].clone();

    let rotated = gate.run("rotate --json").assert_exit_status(0).parse_json();
    assert_eq!(rotated["retiredIssuers"], json!([old_key]));
    assert_eq!(
        export_and_audit(dir.path(), &[])["suppression"],
        "ruled-out"
    );
    assert_eq!(gate.call("a", "/spend", &build_order_json(1, 400)), first);
    assert_eq!(
        gate.call_for_outcome("a", "/spend", &build_order_json(2, 101)),
        "limit-cumulative"
    );
    assert_eq!(
        gate.call_for_outcome("a", "/spend", &build_order_json(2, 100)),
        "settled"
    );
    let report = gate.close_and_audit();
    assert_eq!(
        (&report["suppression"], &report["counts"]["matched"]),
        (&json!("ruled-out"), &json!(2))
    );
    assert_eq!(
        export_and_audit(dir.path(), &["--format", "json"])["counts"]["matched"],
        2
    );

    // A receipt's proof verifies under the key that signed the receipt.
    gate.run(&format!(
        "prove {} --out first.proof",
        first.1["request"]["nonce"].as_str().unwrap()
    ))
    .assert_exit_status(0);
    let pins = [
        "--witness-key",
        "witness-data/witness.pub",
        "--issuer-key",
        old_key.as_str().unwrap(),
    ];
    run_witness(dir.path(), ["verify", "first.proof"].iter().chain(&pins)).assert_exit_status(0);

    gate.run("rotate").assert_exit_status(0);
    wait_until(|| list_key_files(dir.path()) == ["issuer.key"]);
    drop(gate);
    run_witness(
        dir.path(),
        ["gate", "serve", "--data", "copy", "--listen", "127.0.0.1:0"],
    )
    .assert_exit_status(2)
    .assert_output_contains("old or shortened copy");
    let gate = ServedGate::start(dir.path());
    gate.call("operator", "/checkpoints", &json!({}));
    let since = display_ms(now_ms());
    gate.call("agent", "/spend", &build_order_json(3, 1));
    assert_eq!(gate.close_and_audit()["suppression"], "ruled-out");
    assert_eq!(
        export_and_audit(dir.path(), &["--from", &since])["suppression"],
        "ruled-out"
    );
}

#[test]
fn a_rotation_reaches_a_witness_that_was_down_through_a_crash() {
    let [dir, second_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [first, second] =
        [&dir, &second_dir].map(|directory| Witness::start(directory.path(), &[]));
    init_gate(dir.path(), &first.append_witness_flags(&[]), &[]);
    let (settings, url, key) = (
        dir.path().join("gate-data/gate.toml"),
        second.url.clone(),
        second.key,
    );
    fs::write(
        &settings,
        fs::read_to_string(&settings).unwrap()
            + &format!("[[witness]]\nurl = '{url}'\nkey = '{key}'\n"),
    )
    .unwrap();
    let gate = ServedGate::start(dir.path());
    gate.call("agent", "/spend", &build_order_json(1, 1));
    let client = second.client();
    drop(second);
    let old_key = gate.get_status()["issuer"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(gate.call("operator", "/rotation", &json!({})).0, 200);
    assert_eq!(
        gate.call_for_outcome("operator", "/rotation", &json!({})),
        "conflict"
    );
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(2, 1)),
        "settled"
    );
    drop(gate);

    // Simulate a crash before the key files were renamed.
    let path = |name| dir.path().join("gate-data").join(name);
    fs::rename(path("issuer.key"), path("issuer.key.next")).unwrap();
    fs::rename(path("issuer.key.old"), path("issuer.key")).unwrap();
    let gate = ServedGate::start(dir.path());
    assert_eq!(list_key_files(dir.path()), ["issuer.key", "issuer.key.old"]);
    let _second = restart_witness(second_dir.path(), &url);
    wait_until(|| list_key_files(dir.path()) == ["issuer.key"]);
    for history in [client, first.client()].map(|client| client.fetch_history(&old_key, 0).unwrap())
    {
        assert!(history.revoked_ms.is_some() && history.epochs.len() == 1);
        assert_eq!(json!(history.successor), gate.get_status()["issuer"]);
    }
    assert_eq!(gate.close_and_audit()["suppression"], "ruled-out");
    assert_eq!(gate.get_status()["anchoring"]["lastError"], Value::Null);
}

#[test]
fn a_rotation_is_atomic_under_a_power_cut_at_any_step() {
    let new_signer: Arc<dyn Signer> = Arc::new(SecretKey::generate().unwrap());
    for step in 0.. {
        let fixture = GateFixture::new(&[]);
        let gate = fixture.start();
        fixture::spend(&gate, fixture::build_order(1, 100)).unwrap();
        fixture.books.fail_after(step);
        let rotated = gate.rotate(new_signer.clone()).wait();
        drop(gate);
        let fixture = fixture.with_disks(|disk| disk.after_power_cut(step));
        let mut settings = fixture.build_settings();
        settings.other_signers.push(new_signer.clone());
        let gate = Gate::start(fixture.books.clone(), settings).unwrap();
        let receipt = fixture::spend(&gate, fixture::build_order(2, 100))
            .unwrap()
            .receipt
            .unwrap();
        receipt.verify(&gate.issuer()).unwrap();
        assert_eq!(fixture::get_remaining_budget(&gate), 800);
        if rotated.is_ok() {
            return assert!(step > 0 && gate.issuer() == new_signer.public_key());
        }
    }
}
