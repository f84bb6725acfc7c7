//! `witness audit --plan`: three wallets and a bank account, for two consecutive periods.

use std::{fs, path::Path, thread, time::Duration};

use cedulon_core::clock::now_ms;
use cedulon_verifier::audit::Period;
use cedulon_witness::audit::Plan;
use cedulon_x402::evm::Address;
use serde_json::{Value, json};

use super::command::CaseDirectory;
use crate::support::{
    self, ProcessOutput, assert_no_file_contains,
    books::*,
    chain::{API_KEY, MockChain},
    gate::{self, ServedGate, wait_until},
    paying::{MockSeller, PayingGate, build_paid_response},
    run_witness,
    witness::Witness,
};

/// Starts a gate with funds on `chain`, and returns it with its account table for a plan.
pub(super) fn start_funded_gate(
    name: &str,
    chain: &MockChain,
    log: &Witness,
) -> (PayingGate, String) {
    let mut gate = PayingGate::init(&log.append_witness_flags(&[]));
    chain
        .ledger()
        .transfer(0, (Address::default(), gate.wallet), 1 << 40, None);
    gate.start(&chain.url);
    let data = gate.path().join("gate-data");
    let table = format!(
        "[accounts.{name}]\naccount = \"{}\"\nissuer_keys = [{:?}]\ngate = {{ url = {:?}, token = {:?} }}\n\
         node = {{ network = \"base-sepolia\", assets = [\"USDC\"], url = {:?} }}\n",
        gate.wallet.to_string().to_lowercase(),
        data.join("issuer.pub"),
        gate.served().service.url,
        data.join("auditor.token"),
        chain.url,
    );
    (gate, table)
}

pub(super) fn format_witness_table(log: &Witness) -> String {
    format!(
        "[[witnesses]]\nurl = {:?}\nkeys = [\"{}\"]\n",
        log.url, log.key
    )
}

pub(super) fn start_honest_seller(chain: &MockChain) -> MockSeller {
    let chain = chain.clone();
    MockSeller::start_with_default_terms(move |_, payment| {
        Some(build_paid_response(payment.settle(&chain), json!({})))
    })
}

pub(super) fn make_purchase(gate: &PayingGate, seller: &MockSeller, idempotency_key: &str) {
    let (_, purchase) = gate.pay(json!({"url": seller.url, "idempotencyKey": idempotency_key}));
    assert_eq!(gate.wait_for_outcome(&purchase)["state"], "settled");
}

fn summarize_accounts(run: &ProcessOutput) -> Vec<String> {
    let summarize_account = |account: &Value| {
        let codes =
            ["findings", "warnings"].map(|list| account["report"][list].as_array().cloned());
        let codes = codes
            .iter()
            .flatten()
            .flatten()
            .map(|finding| format!(" {}", finding["code"].as_str().unwrap()));
        format!(
            "{}:{}",
            account["name"].as_str().unwrap(),
            codes.collect::<String>()
        )
    };
    run.parse_json()["accounts"]
        .as_array()
        .unwrap()
        .iter()
        .map(summarize_account)
        .collect()
}

/// Sleeps until the next second boundary, and returns it in milliseconds.
fn wait_for_next_second() -> u64 {
    let ms = (now_ms() / 1000 + 1) * 1000;
    thread::sleep(Duration::from_millis(ms + 1 - now_ms().min(ms)));
    ms
}

#[test]
fn a_multi_account_plan_is_reproducible_offline_for_two_periods() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, chain) = (dir.path(), MockChain::start(now_ms() / 1000 - 3600));
    let (log, seller) = (Witness::start(dir, &[]), start_honest_seller(&chain));
    let wallets = ["a", "b", "c"].map(|name| start_funded_gate(name, &chain, &log));
    gate::init_gate(dir, &log.append_witness_flags(&[]), &[]);
    let bank = ServedGate::start(dir);
    let tables: String = wallets.iter().map(|(_, table)| &**table).collect();
    let plan = format!(
        r#"{}{tables}
        [accounts.bank]
        account = "1"
        rail = "bank"
        issuer_keys = ["gate-data/issuer.pub"]
        gate = {{ url = {:?}, token = "gate-data/auditor.token" }}
        booking_lag = "1h"
        export = {{ file = "{{period}}.csv", columns = {{ amount = "Sum" }}, currency = "USD", outgoing = "negative" }}"#,
        format_witness_table(&log),
        bank.service.url,
    );
    fs::write(dir.join("audit.toml"), plan).unwrap();

    // Ends the period that began at `start_ms`, in which the bank booked `rows`, and audits it.
    let close_period = |start_ms: u64, rows: &str| {
        let end_ms = wait_for_next_second();
        for gate in wallets.iter().map(|(gate, _)| gate.served()).chain([&bank]) {
            assert_eq!(gate.call("operator", "/checkpoints", &json!({})).0 / 100, 2);
            wait_until(|| gate.get_status()["anchoring"]["waitingEpochs"] == 0);
        }
        chain.ledger().mine_block(end_ms / 1000);
        let statement = dir.join(format!("{}.csv", Period { start_ms, end_ms }.label()));
        fs::write(statement, format!("ref;Sum;timestampMs\n{rows}")).unwrap();
        let arguments = format!("audit --plan audit.toml --json --from {start_ms} --to {end_ms}");
        (end_ms, run_witness(dir, arguments.split(' ')))
    };

    let start_ms = wait_for_next_second();
    wallets
        .iter()
        .for_each(|(gate, _)| make_purchase(gate, &seller, "first"));
    let (_, spent) = bank.call("agent", "/spend", &gate::build_order_json("rent", 250));
    let (middle_ms, first) = close_period(start_ms, "");
    let first = first.assert_exit_status(3);
    assert_eq!(
        summarize_accounts(&first),
        ["a:", "b:", "bank: unauthenticated-extract in-transit", "c:"]
    );
    assert_eq!(
        first.parse_json()["accounts"][0]["report"]["suppression"],
        "ruled-out"
    );

    make_purchase(&wallets[0].0, &seller, "second");
    chain.ledger().transfer(
        now_ms() / 1000,
        (wallets[1].0.wallet, Address::default()),
        7_000_000,
        None,
    );
    let reference = spent["receipt"]["claims"]["x402PaymentRef"]
        .as_str()
        .unwrap();
    let (_, second) = close_period(middle_ms, &format!("{reference};-2.50;{}", now_ms()));
    let second = second.assert_exit_status(1);
    assert_eq!(
        summarize_accounts(&second),
        [
            "a:",
            "b: settlement-without-receipt",
            "bank: unauthenticated-extract",
            "c:"
        ]
    );

    let tokens: Vec<_> = wallets
        .iter()
        .map(|(gate, _)| gate.served().read_token("auditor"))
        .collect();
    assert_no_file_contains(&dir.join("evidence"), &[API_KEY, &tokens[0]]);
    drop((wallets, bank, log));
    for (run, status) in [(first, 3), (second, 1)] {
        let evidence_directory =
            Path::new(run.parse_json()["evidence"].as_str().unwrap()).to_owned();
        let plan = evidence_directory.join("audit.toml");
        let repeated = run_witness(dir, ["audit", "--json", "--plan", plan.to_str().unwrap()]);
        assert_eq!(
            repeated.assert_exit_status(status).parse_json(),
            run.parse_json()
        );
        let page = fs::read_to_string(dir.join(evidence_directory).join("report.html")).unwrap();
        assert_eq!(
            page.contains("7.00 USDC is unaccounted for. 2 of 4 accounts"),
            status == 1
        );
    }
}

const FILE_ACCOUNT_TABLE: &str = r#"
[accounts.one]
account = "acct"
rail = "bank"
issuer_keys = ["issuer.pub"]
books = ["books.cbor"]
extracts = ["extract.json"]
rail_keys = ["rail.pub"]
no_witness = true
"#;

#[test]
fn a_plan_warns_of_a_skipped_period_until_it_is_audited() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    fixture.write_file("audit.toml", FILE_ACCOUNT_TABLE);
    let hour = |hour: u64| {
        let (from_ms, to_ms) = (START + hour * HOUR, START + (hour + 1) * HOUR);
        fixture.run(&format!(
            "audit --plan audit.toml --from {from_ms} --to {to_ms}"
        ))
    };
    hour(0).assert_exit_status(0);
    // An account's periods are linked by rail and account, not by table name.
    fixture.write_file(
        "audit.toml",
        FILE_ACCOUNT_TABLE.replace("accounts.one", "accounts.renamed"),
    );
    hour(2)
        .assert_exit_status(3)
        .assert_output_contains("period-skipped");
    hour(1).assert_exit_status(0);
    hour(2)
        .assert_exit_status(0)
        .assert_output_contains("-run-2");
    let entries = fs::read_dir(fixture.path("evidence")).unwrap().flatten();
    assert_eq!(entries.filter(|entry| entry.path().is_dir()).count(), 4);
}

#[test]
fn an_unauditable_account_fails_the_plan_without_stopping_other_accounts() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    support::write_key(&fixture.path(""), "other", 7);
    let absent = FILE_ACCOUNT_TABLE
        .replace("one", "two")
        .replace("acct", "other")
        .replace("issuer.pub", "other.pub")
        .replace("books.cbor", "{period}.cbor");
    fixture.write_file("audit.toml", format!("{FILE_ACCOUNT_TABLE}{absent}"));
    let run = fixture.run(&format!(
        "audit --plan audit.toml --json --from {START} --to {}",
        START + HOUR
    ));
    let report = run.assert_exit_status(2).parse_json();
    assert_eq!(
        (&report["ok"], &report["accounts"][0]["report"]["ok"]),
        (&json!(false), &json!(true))
    );
    let repeated = format!(
        "audit --plan {}/audit.toml",
        report["evidence"].as_str().unwrap()
    );
    fixture
        .run(&repeated)
        .assert_exit_status(2)
        .assert_output_contains("INCOMPLETE")
        .assert_output_contains(".cbor: No such file");
    fixture
        .run("audit --plan audit.toml --month 2023-11")
        .assert_output_contains("2023-11.cbor: No such file");
}

#[test]
fn an_invalid_plan_is_rejected_with_its_location_and_cause() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    for (plan, flags, cause) in [
        (
            FILE_ACCOUNT_TABLE.replace("rail_keys", "rail_key"),
            "",
            "audit.toml: line 8: unknown field `rail_key`",
        ),
        (
            format!("{FILE_ACCOUNT_TABLE}booking_lag = \"3\""),
            "",
            "line 10: give a duration",
        ),
        (
            FILE_ACCOUNT_TABLE.replace("extracts", "after"),
            "",
            "[accounts.one] needs either `node`",
        ),
        (
            FILE_ACCOUNT_TABLE.replace(".one", ".\"../x\""),
            "",
            "must be named with letters",
        ),
        (
            format!(
                "{FILE_ACCOUNT_TABLE}{}",
                FILE_ACCOUNT_TABLE.replace("one", "two")
            ),
            "",
            "shares an issuer key",
        ),
        (
            format!("version = 3{FILE_ACCOUNT_TABLE}"),
            "",
            "needs a newer release",
        ),
        (
            FILE_ACCOUNT_TABLE.into(),
            "--booking-lag 3d",
            "cannot be used with",
        ),
        (
            FILE_ACCOUNT_TABLE.into(),
            "--amounts minor",
            "cannot be used with",
        ),
    ] {
        fixture.write_file("audit.toml", plan);
        fixture
            .run(&format!("audit --plan audit.toml --month 2023-11 {flags}"))
            .assert_exit_status(2)
            .assert_output_contains(cause);
    }
    fixture
        .run("audit --plan audit.toml")
        .assert_exit_status(2)
        .assert_output_contains("--month");
}

#[test]
fn the_plan_template_is_valid_with_all_settings_uncommented() {
    let fixture = CaseDirectory::from_case(&AuditCase::honest());
    fixture
        .run("audit --new-plan new.toml")
        .assert_exit_status(0);
    fixture
        .run("audit --new-plan new.toml")
        .assert_exit_status(2)
        .assert_output_contains("never overwritten");
    for (name, number) in [
        ("witness", 3),
        ("wallet-issuer", 4),
        ("bank-issuer", 5),
        ("shop", 6),
        ("bank", 7),
    ] {
        support::write_key(&fixture.path(""), name, number);
    }
    let plan = fs::read_to_string(fixture.path("new.toml")).unwrap();
    let uncommented = plan.lines().map(|line| {
        line.strip_prefix("# ")
            .filter(|line| line.contains(" = "))
            .unwrap_or(line)
    });
    fixture
        .write_file("trust.txt", "quorum none\n")
        .write_file("all.toml", uncommented.collect::<Vec<_>>().join("\n"));
    for name in ["new.toml", "all.toml"] {
        Plan::open(&fixture.path(name)).unwrap();
    }
}
