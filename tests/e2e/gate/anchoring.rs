//! The gate and its witness.

use std::{fs, net::TcpListener};

use cedulon_client::Client;
use cedulon_core::format::Signer;
use cedulon_issuer::{AnchoringStatus, Books, BooksExportError, ExportPeriod, Gate, GateError};
use cedulon_storage::journal::SimulatedDisk;
use cedulon_verifier::audit::Suppression;

use super::fixture::*;
use crate::support::{
    self, build_witness_command,
    gate::{ServedGate, init_gate, wait_until},
    run_witness,
    witness::{Service, Witness},
};

fn get_anchoring_status(gate: &Gate) -> AnchoringStatus {
    gate.get_status().wait().unwrap().anchoring.unwrap()
}

fn close_and_anchor(gate: &Gate) {
    gate.close_epoch().wait().unwrap();
    wait_until(|| get_anchoring_status(gate).waiting_epochs == 0);
}

/// Restarts the witness in `dir` at its previous `url`.
pub(super) fn restart_witness(dir: &std::path::Path, url: &str) -> Service {
    Service::start(build_witness_command(dir).args([
        "serve",
        "--listen",
        url.trim_start_matches("http://"),
    ]))
}

#[test]
fn a_witness_outage_delays_only_anchoring() {
    let (dir, mut fixture) = (tempfile::tempdir().unwrap(), GateFixture::new(&[]));
    let witness = Witness::start(dir.path(), &[]);
    let url = witness.url.clone();
    fixture.witness = Some(witness.client());
    drop((fixture.start(), witness));
    let gate = fixture.start();
    for hour in 1..=3 {
        spend(&gate, build_order(hour, 1)).unwrap();
        fixture.advance_time(HOUR);
        wait_until(|| get_open_epoch(&gate) == hour + 1);
    }
    wait_until(|| get_anchoring_status(&gate).last_error.is_some());
    assert_eq!(
        (
            get_anchoring_status(&gate).waiting_epochs,
            get_anchoring_status(&gate).lag_ms
        ),
        (3, 2 * HOUR)
    );

    let _witness = restart_witness(dir.path(), &url);
    wait_until(|| {
        get_anchoring_status(&gate).anchored_epoch == 3
            && get_anchoring_status(&gate).last_error.is_none()
    });
    assert_eq!(fixture.audit(&gate).suppression, Suppression::RuledOut);
}

#[test]
fn an_unresponsive_witness_does_not_block_startup() {
    let (unresponsive_listener, mut fixture) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        GateFixture::new(&[]),
    );
    drop(fixture.start());
    let url = format!("http://{}", unresponsive_listener.local_addr().unwrap());
    fixture.witness = Some(Client::new(&url, fixture.rail.public_key()).unwrap());
    let gate = fixture.start();
    spend(&gate, build_order(1, 1)).unwrap();
    assert_eq!(
        get_anchoring_status(&gate).last_error,
        None,
        "the first request must still be pending"
    );
}

#[test]
fn books_restored_from_a_backup_stop_the_gate_before_a_fork() {
    let (dir, mut fixture) = (tempfile::tempdir().unwrap(), GateFixture::new(&[]));
    let witness = Witness::start(dir.path(), &[]);
    let (client, url) = (witness.client(), witness.url.clone());
    fixture.witness = Some(client.clone());
    let gate = fixture.start();
    close_and_anchor(&gate);
    // Each backup runs once on its machine, so only the witness can detect that it is stale.
    let backups = [(); 2].map(|()| {
        fixture
            .with_disks(SimulatedDisk::after_restart)
            .with_new_state_directory()
    });
    for backup in &backups {
        backup.start().set_paused(None, false, None).wait().unwrap();
    }
    spend(&gate, build_order(1, 1)).unwrap();
    close_and_anchor(&gate);
    drop(gate);
    fixture.advance_time(HOUR);
    let is_rejected = |fixture: &GateFixture| {
        let started = Gate::start(fixture.books.clone(), fixture.build_settings());
        let stopped = started.map(|gate| GateError::Stopped(gate.stop_signal().wait().clone()));
        stopped
            .unwrap_or_else(|error| error)
            .to_string()
            .contains("has an epoch 2")
    };
    assert!(is_rejected(&backups[0]));

    // With the witness down, the stale books run, and even sign their own epoch 2.
    drop(witness);
    let stale = backups[1].start();
    assert_eq!(get_open_epoch(&stale), 3);
    let witness = restart_witness(dir.path(), &url);
    assert!(
        stale
            .stop_signal()
            .wait()
            .to_string()
            .contains("has an epoch 2")
    );
    assert!(matches!(
        spend(&stale, build_order(2, 1)),
        Err(GateError::Stopped(_))
    ));
    assert!(
        client
            .fetch_history(&stale.issuer(), 0)
            .unwrap()
            .evidence
            .is_empty()
    );

    drop((stale, witness));
    assert!(
        backups.iter().all(is_rejected),
        "the rejection must persist while the witness is down"
    );
    let books = Books::open(
        backups[1].books.clone(),
        fixture.key.public_key(),
        fixture.build_settings().policy,
    )
    .unwrap();
    let Err(BooksExportError::Behind(anchored_to)) = books.export(ExportPeriod::default()) else {
        panic!("the fork was exported")
    };
    assert_eq!(
        books
            .export(ExportPeriod {
                from_ms: None,
                to_ms: Some(anchored_to)
            })
            .unwrap()
            .summary
            .last_epoch,
        1
    );
}

#[test]
fn a_new_witness_receives_the_complete_checkpoint_chain() {
    let mut fixture = GateFixture::new(&[]);
    for epoch in 1..=2 {
        let dir = tempfile::tempdir().unwrap();
        let witness = Witness::start(dir.path(), &[]);
        fixture.witness = Some(witness.client());
        let gate = fixture.start();
        close_and_anchor(&gate);
        assert_eq!(
            witness
                .client()
                .fetch_history(&gate.issuer(), 0)
                .unwrap()
                .epochs
                .len(),
            epoch
        );
    }
}

#[test]
fn anchoring_with_three_witnesses_tolerates_one_outage() {
    let directories = [(); 4].map(|()| tempfile::tempdir().unwrap());
    let dir = directories[3].path();
    let [a, b, c] = [0, 1, 2].map(|index| Witness::start(directories[index].path(), &[]));
    init_gate(dir, &a.append_witness_flags(&[]), &[]);
    let settings = dir.join("gate-data/gate.toml");
    let format_table = |instance: &Witness| {
        format!(
            "[[witness]]\nurl = \"{}\"\nkey = \"{}\"\n",
            instance.url, instance.key
        )
    };
    let initial_settings = fs::read_to_string(&settings).unwrap();
    fs::write(
        &settings,
        format!(
            "{initial_settings}\n{}{}",
            format_table(&b),
            format_table(&b)
        ),
    )
    .unwrap();
    run_witness(dir, ["gate", "check"])
        .assert_exit_status(2)
        .assert_output_contains("each key once");
    fs::write(
        &settings,
        format!(
            "{initial_settings}\n{}{}",
            format_table(&b),
            format_table(&c)
        ),
    )
    .unwrap();

    drop(a);
    let gate = ServedGate::start(dir);
    assert_eq!(
        gate.call("agent", "/spend", &support::gate::build_order_json(1, 1))
            .0,
        200
    );
    run_witness(dir, ["gate", "close"]).assert_exit_status(0);
    wait_until(|| gate.get_status()["anchoring"]["anchoredEpoch"] == 1);
    let proof = fs::read_dir(dir.join("gate-data/anchors")).unwrap().next();
    let proof = proof.unwrap().unwrap().path().display().to_string();
    for key in [b.key, c.key] {
        run_witness(dir, ["verify", &proof, "--witness-key", &key.to_string()])
            .assert_exit_status(0);
    }

    drop(b);
    run_witness(dir, ["gate", "close"]).assert_exit_status(0);
    wait_until(|| gate.get_status()["anchoring"]["witnesses"][2]["anchoredEpoch"] == 2);
    assert_eq!(gate.get_status()["anchoring"]["waitingEpochs"], 1);
}
