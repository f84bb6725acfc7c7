//! The CSV export.

use std::fs;

use serde_json::json;

use crate::support::{
    gate::{ServedGate, build_order_json, init_gate},
    paying::{MockSeller, PayingGate, build_paid_response},
    run_witness,
};

#[test]
fn each_attempt_is_exported_as_a_row_with_formulas_escaped() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[("= \"ask\"", "= \"allow\"")]);
    let gate = ServedGate::start(dir.path());
    let order_for_payee = |payee: &str| {
        let mut order = build_order_json(payee, 400);
        order["payee"] = json!(payee);
        order
    };
    let first = gate
        .call("agent", "/spend", &order_for_payee("=cmd|' /C calc'!A0"))
        .1;
    let closed_ms =
        gate.call("operator", "/checkpoints", &json!({})).1["claims"]["endMs"].to_string();
    gate.call(
        "agent",
        "/spend",
        &order_for_payee("Müller, \"Söhne\"; @SUM(1)"),
    );
    gate.call("adapter", "/decisions", &order_for_payee(" -1+1"));
    gate.run("export --format csv --out running.csv")
        .assert_exit_status(0);
    drop(gate);
    let export = |name: &str, flags: &[&str]| {
        run_witness(
            dir.path(),
            ["gate", "export", "--format", "csv", "--out", name]
                .iter()
                .chain(flags),
        )
        .assert_exit_status(0);
        fs::read_to_string(dir.path().join(name)).unwrap()
    };
    let text = export("stopped.csv", &[]);
    assert_eq!(
        text,
        fs::read_to_string(dir.path().join("running.csv")).unwrap()
    );

    let rows = Vec::from_iter(
        text.split_terminator("\r\n")
            .map(|row| row.split_once(',').unwrap().1),
    );
    let ids = ["ref", "receiptHash"]
        .map(|member| first[member].as_str().unwrap())
        .join(",");
    assert_eq!(
        rows[0],
        "agent,payee,host,amount,currency,outcome,ref,receipt"
    );
    assert_eq!(
        rows[1],
        format!("agent,'=cmd|' /C calc'!A0,,4.00,USD,settled,{ids}")
    );
    assert!(
        rows[2].starts_with("agent,\"Müller, \"\"Söhne\"\";' @SUM(1)\",,4.00,"),
        "{text}"
    );
    assert_eq!(rows[3..], ["agent,' -1+1,,4.00,USD,allowed,,"]);
    let counts =
        ["--to", "--from"].map(|flag| export(&flag[2..], &[flag, &closed_ms]).lines().count());
    assert_eq!(counts, [2, 3]);
}

#[test]
fn a_purchases_row_names_its_host() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(build_paid_response(payment.settle(&chain), json!({})))
    });
    gate.pay(json!({"url": seller.url}));
    gate.run("gate export --format csv --out all.csv")
        .assert_exit_status(0);
    let text = fs::read_to_string(gate.path().join("all.csv")).unwrap();
    assert!(
        text.contains(",127.0.0.1,0.001,USDC,settled,eip155:84532/"),
        "{text}"
    );
}
