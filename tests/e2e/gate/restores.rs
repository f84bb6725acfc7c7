//! A gate whose books are restored on a machine that has no record of them.

use std::{fs, path::Path, process::Command};

use cedulon_core::{
    clock::{display_ms, now_ms},
    format::SecretKey,
};
use cedulon_issuer::{Order, Reason};
use cedulon_storage::journal::SimulatedDisk;
use serde_json::json;

use super::{
    commands::run_command_line,
    copies::copy_gate_to_new_machine,
    fixture::{self, GateFixture, HOUR, denial_reason, get_open_epoch, spend},
};
use crate::support::{
    ProcessOutput,
    gate::{ServedGate, add_agents, build_order_json, init_gate, wait_until},
    paying::{MockSeller, PayingGate, build_paid_response},
};

const SERVE_COMMAND: &str = "gate serve --listen 127.0.0.1:0";

fn copy_gate_data(source: &Path, destination: &Path) {
    let source = source.join("gate-data");
    ProcessOutput::capture(Command::new("cp").arg("-a").arg(source).arg(destination))
        .assert_exit_status(0);
}

fn copy_to_new_machine(fixture: &GateFixture) -> GateFixture {
    fixture
        .with_disks(SimulatedDisk::after_restart)
        .with_new_state_directory()
}

#[test]
fn a_restored_gate_gives_an_adapter_the_same_nonce_even_across_a_rotation() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    let snapshot = copy_to_new_machine(&fixture);
    gate.rotate(std::sync::Arc::new(SecretKey::from_seed([7; 32])))
        .wait()
        .unwrap();
    let (original, _) = gate
        .decide(fixture::build_order("wire-1", 5))
        .wait()
        .unwrap();

    let restored = snapshot.start();
    restored.set_paused(None, false, None).wait().unwrap();
    let (repeated, _) = restored
        .decide(fixture::build_order("wire-1", 5))
        .wait()
        .unwrap();
    assert_eq!(repeated.request.nonce, original.request.nonce);
}

#[test]
fn no_two_attempts_share_a_derived_nonce() {
    let gate_fixtures = [GateFixture::new(&[]), GateFixture::new(&[])];
    let mut nonces = std::collections::BTreeSet::new();
    for fixture in &gate_fixtures {
        let gate = fixture.start();
        gate.add_agent("other").wait().unwrap();
        for agent in [None, Some("other".to_owned())] {
            let order = Order {
                agent,
                ..fixture::build_order("key", 1)
            };
            let (decided, _) = gate.decide(order.clone()).wait().unwrap();
            let first = spend(&gate, order.clone()).unwrap().request.nonce;
            let supersedes = Some(first.clone());
            let second = spend(
                &gate,
                Order {
                    supersedes,
                    ..order
                },
            )
            .unwrap();
            nonces.extend([decided.request.nonce, first, second.request.nonce]);
        }
    }
    assert_eq!(nonces.len(), 12);
}

#[test]
fn a_derived_nonce_that_another_order_chose_is_rejected() {
    let fixture = GateFixture::new(&[]);
    let snapshot = copy_to_new_machine(&fixture);
    let (original, _) = fixture
        .start()
        .decide(fixture::build_order("a", 1))
        .wait()
        .unwrap();
    let (gate, nonce) = (snapshot.start(), Some(original.request.nonce));
    spend(
        &gate,
        Order {
            nonce,
            ..fixture::build_order("b", 1)
        },
    )
    .unwrap();
    assert_eq!(
        denial_reason(gate.decide(fixture::build_order("a", 1)).wait()),
        Some(Reason::ReplayNonce)
    );
}

#[test]
fn a_restored_gate_pays_nothing_for_a_revoked_agent_until_it_is_resumed() {
    let original = tempfile::tempdir().unwrap();
    init_gate(original.path(), &[], &[]);
    add_agents(original.path(), &["fired"]);
    let gate = ServedGate::start(original.path());
    let (machine, token) = (
        copy_gate_to_new_machine(original.path()),
        gate.read_token("fired"),
    );
    gate.run("agent revoke fired").assert_exit_status(0);
    drop(gate);

    // Neither a restart nor a resume of the stopped gate ends the pause.
    drop(ServedGate::start(machine.path()));
    run_command_line(machine.path(), "gate resume")
        .assert_exit_status(2)
        .assert_output_contains("start it");
    let gate = ServedGate::start(machine.path());
    for (role, path) in [(&*token, "/spend"), ("adapter", "/decisions")] {
        assert_eq!(
            gate.call_for_outcome(role, path, &build_order_json(1, 1)),
            "restore-unconfirmed"
        );
    }
    let last_record_ms = gate.get_status()["restore"]["lastRecordMs"]
        .as_u64()
        .unwrap();
    gate.run("status")
        .assert_exit_status(0)
        .assert_output_contains("active agents are agent, fired");
    gate.run("agent revoke fired").assert_exit_status(0);
    gate.run("resume")
        .assert_exit_status(0)
        .assert_output_contains(&display_ms(last_record_ms).to_string())
        .assert_output_contains("active agents are agent.");
    drop(gate);
    let gate = ServedGate::start(machine.path());
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(1, 1)),
        "settled"
    );
}

#[test]
fn the_latest_books_can_replace_an_unconfirmed_old_copy() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start();
    let snapshot = copy_to_new_machine(&fixture);
    let paid = spend(&gate, fixture::build_order(1, 1)).unwrap();
    drop(gate);
    fixture.advance_time(2 * HOUR);
    assert_eq!(
        get_open_epoch(&snapshot.start()),
        1,
        "the old copy signed a checkpoint"
    );

    let mut latest = snapshot.clone();
    latest.books = fixture.books.clone();
    assert_eq!(
        spend(&latest.start(), fixture::build_order(1, 1)).unwrap(),
        paid
    );
}

#[test]
fn the_wallets_payments_in_the_gap_count_against_the_budget() {
    for has_watch_file in [true, false] {
        let (mut gate, chain) = PayingGate::start_on_chain(&[]);
        let seller_chain = chain.clone();
        let seller = MockSeller::start_with_default_terms(move |_, payment| {
            Some(build_paid_response(
                payment.settle(&seller_chain),
                json!({}),
            ))
        });
        wait_until(|| gate.path().join("gate-data/wallet-watch.json").exists());
        gate.pay(json!({"url": seller.url, "idempotencyKey": "in-the-snapshot"}));
        gate.crash();
        let mut restored = gate.copy_to_new_machine();
        restored.resumes_after_start = false;
        if !has_watch_file {
            fs::remove_file(restored.path().join("gate-data/wallet-watch.json")).unwrap();
        }
        // More than the 100 unreceipted payments that the status lists.
        let paid_seconds = now_ms() / 1000 + 1;
        for _ in 0..111 {
            let parties = (gate.wallet, crate::support::x402::payee_address());
            chain.ledger().transfer(paid_seconds, parties, 9000, None);
        }

        restored.start(&chain.url);
        restored.crash_and_restart();
        restored.run("gate resume").assert_exit_status(0);
        let budget = restored.served().get_status()["budget"]["currencies"]["USDC"].clone();
        assert_eq!([&budget["spent"], &budget["left"]], ["1000000", "0"]);
    }
}

#[test]
fn an_old_copy_does_not_start_with_another_state_directory() {
    let [original, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    init_gate(original.path(), &[], &[]);
    let gate = ServedGate::start(original.path());
    copy_gate_data(original.path(), copy.path());
    run_command_line(copy.path(), SERVE_COMMAND)
        .assert_exit_status(2)
        .assert_output_contains("another process is running a gate");
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json(1, 1)),
        "settled"
    );
    drop(gate);
    // The first rejection must not erase the path that proves that the copy is stale.
    for _ in 0..2 {
        run_command_line(copy.path(), SERVE_COMMAND)
            .assert_exit_status(2)
            .assert_output_contains("an old or shortened copy");
    }
}
