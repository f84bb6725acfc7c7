//! End-to-end payments on real components: anvil, the SDK's seller and facilitator, the gate, a
//! witness and the audit.

mod team;
mod via;

use std::{
    collections::BTreeMap,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::clock::now_ms;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    ProcessOutput,
    gate::wait_for_value,
    paying::PayingGate,
    read_json, repository_path, tls,
    witness::{Service, Witness},
};

struct MarketFixture {
    gate: PayingGate,
    witness: Witness,
    /// The chain, the facilitator and the seller.
    node: Option<Service>,
    seller_url: String,
    /// The URL of the same seller over TLS.
    tls_seller_url: String,
    rpc: String,
    _witness_dir: TempDir,
}

/// Decodes the authorization and the signature from a payment header.
fn decode_payload(header: &str) -> Value {
    serde_json::from_slice::<Value>(&STANDARD.decode(header).unwrap()).unwrap()["payload"].take()
}

fn build_script_command(name: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(repository_path(&format!(
        "target/interop/node/dist/market/{name}.js"
    )));
    command
}

impl MarketFixture {
    fn start() -> Self {
        let witness_dir = TempDir::new().unwrap();
        let witness = Witness::start(witness_dir.path(), &[]);
        let mut gate = PayingGate::init(&witness.append_witness_flags(&[]));
        gate.edit_policy("payments = 60", "payments = 6000");
        tls::write_certificates(gate.path());
        gate.env.push(("SSL_CERT_FILE", "ca.pem".into()));
        let node = Service::start(
            build_script_command("main")
                .args(["--fund", &gate.wallet.to_string(), "--tls"])
                .arg(gate.path()),
        );
        let ready: Value = serde_json::from_str(&node.log()).unwrap();
        let rpc = ready["rpc"].as_str().unwrap().to_owned();
        gate.start(&rpc);
        Self {
            gate,
            witness,
            seller_url: node.url.clone(),
            tls_seller_url: ready["tlsUrl"].as_str().unwrap().into(),
            node: Some(node),
            rpc,
            _witness_dir: witness_dir,
        }
    }

    fn pay(&self, path: &str) -> Value {
        self.gate
            .pay(json!({"url": format!("{}{path}", self.seller_url)}))
            .1
    }

    /// Returns one payment header for each distinct authorization that the seller has received for
    /// `path`.
    fn fetch_payment_headers(&self, path: &str) -> Vec<String> {
        let received = ureq::get(format!("{}/signatures", self.seller_url))
            .call()
            .unwrap()
            .body_mut()
            .read_to_vec()
            .unwrap();
        let received: Vec<Value> = serde_json::from_slice(&received).unwrap();
        received
            .iter()
            .filter(|request| request["path"] == path)
            .map(|request| request["header"].as_str().unwrap().to_owned())
            .map(|header| (decode_payload(&header).to_string(), header))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }

    /// Runs `wallet.js` with the gate's wallet key, bypassing the gate, and returns the transaction
    /// hash.
    fn run_wallet_script(&self, args: &[&str]) -> String {
        let key = self.gate.path().join("gate-data/wallet.key");
        ProcessOutput::capture(
            build_script_command("wallet")
                .arg(&self.rpc)
                .arg(key)
                .args(args),
        )
        .assert_exit_status(0)
        .stdout
        .trim()
        .into()
    }

    /// Closes the epoch, and audits all books against the chain and the witness. Returns the run
    /// and the extract's rows.
    fn audit(&self, name: &str) -> (ProcessOutput, Vec<Value>) {
        let gate = &self.gate;
        gate.run("gate close").assert_exit_status(0);
        let books = gate
            .run(&format!("gate export --out {name}.cbor --json"))
            .assert_exit_status(0)
            .parse_json();
        let scope = format!(
            "--account {} --from {} --to {}",
            gate.wallet, books["startMs"], books["endMs"]
        );
        let extract = format!("extract evm --asset USDC {scope} --key auditor --out {name}.json");
        wait_for_value(|| {
            Some(gate.run(&extract)).filter(|run| !run.stderr.contains("final only up to"))
        })
        .assert_exit_status(0);
        let audit = format!(
            "audit {name}.cbor --issuer-key gate-data/issuer.pub --extract {name}.json --rail-key auditor.pub --rail eip155:84532 {scope} --policy gate-data/policies --json {}",
            self.witness.append_witness_flags(&[]).join(" ")
        );
        let rows =
            read_json(&gate.path().join(format!("{name}.json")))["body"]["settlements"].take();
        (gate.run(&audit), serde_json::from_value(rows).unwrap())
    }

    #[track_caller]
    fn assert_unconditional_pass(&self, payments: usize) {
        let (run, rows) = self.audit("honest");
        let report = run.assert_exit_status(0).parse_json();
        assert_eq!(
            json!([report["guarantee"], report["suppression"], rows.len()]),
            json!(["unconditional", "ruled-out", payments])
        );
    }
}

impl Drop for MarketFixture {
    /// Stops the process gracefully, because only then does it also stop anvil.
    fn drop(&mut self) {
        self.node.take().into_iter().for_each(Service::stop);
    }
}

#[test]
fn audit_reports_only_the_direct_transfer_after_fifty_payments() {
    let market = MarketFixture::start();
    let seller = &market.seller_url;
    market
        .gate
        .run(&format!("gate pay {seller}/v1/weather"))
        .assert_exit_status(0)
        .assert_output_contains("SETTLED")
        .assert_output_contains("Lisbon");
    let post = format!(
        r#"gate pay {seller}/weather --body {{"city":"Porto"}} -H content-type:application/json"#
    );
    market
        .gate
        .run(&post)
        .assert_exit_status(0)
        .assert_output_contains("offer verifies")
        .assert_output_contains("receipt verifies")
        .assert_output_contains("Porto");
    thread::scope(|scope| {
        for agent in 0..4 {
            let market = &market;
            scope.spawn(move || {
                for purchase in 0..12 {
                    let response = market.pay(&format!("/weather?{agent}-{purchase}"));
                    let checks = &response["evidence"]["sellerChecks"];
                    let actual = json!([
                        response["state"],
                        response["delivered"],
                        checks[0]["ok"],
                        checks[1]["ok"]
                    ]);
                    assert_eq!(actual, json!(["settled", true, true, true]), "{response:#}");
                }
            });
        }
    });
    market.assert_unconditional_pass(50);

    let transaction = market.run_wallet_script(&[
        "transfer",
        "0x1111111111111111111111111111111111111111",
        "7000",
    ]);
    // Extend the window, because a row in its last tenth could belong to the next window.
    let opened_ms = market
        .gate
        .run("gate export --out so-far.cbor --json")
        .parse_json()["startMs"]
        .as_u64()
        .unwrap();
    thread::sleep(Duration::from_millis(1000 + (now_ms() - opened_ms) / 8));
    let report = market
        .audit("with-transfer")
        .0
        .assert_exit_status(1)
        .parse_json();
    let findings: Vec<_> = (report["findings"].as_array().unwrap().iter())
        .map(|finding| json!([finding["code"], finding["id"]]))
        .collect();
    assert_eq!(
        findings,
        [json!([
            "settlement-without-receipt",
            format!("eip155:84532/transfer/{transaction}/0")
        ])]
    );
}

#[test]
fn books_match_the_chain_after_each_seller_failure_or_gate_crash() {
    let mut market = MarketFixture::start();
    let cases = [
        ("verify-rejected", json!(402), "aborted"),
        ("handler-500", json!(500), "aborted"),
        ("settle-failed", json!(402), "aborted"),
        ("false-success", json!(200), "aborted"),
        ("settle-pending", json!(402), "settled"),
        ("settle-gateway-error", json!(402), "settled"),
        ("settle-connection-reset", json!(402), "settled"),
        ("settle-timeout", json!(502), "settled"),
        ("response-lost", Value::Null, "settled"),
    ]
    .map(|(name, status, state)| (format!("/failure/{name}"), status, state));
    let first_responses = cases.each_ref().map(|(path, status, _)| {
        let response = market.pay(path);
        assert_eq!(
            response["evidence"]["delivery"]["status"], *status,
            "{path}"
        );
        response
    });

    let killed = "/failure/slow-settle";
    let mut agent = market
        .gate
        .build_command(&format!("gate pay {}{killed}", market.seller_url))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for_value(|| market.fetch_payment_headers(killed).pop());
    market.gate.crash_and_restart();
    assert_eq!(agent.wait().unwrap().code(), Some(2));

    let outcomes = (cases.iter().zip(first_responses))
        .map(|((path, _, state), first_response)| (&**path, *state, first_response));
    for (path, state, first_response) in outcomes.chain([(killed, "settled", market.pay(killed))]) {
        assert_eq!(
            market.gate.wait_for_outcome(&first_response)["state"],
            state,
            "{path}"
        );
        // Repeating an aborted attempt would start a new attempt.
        if state == "settled" {
            assert_eq!(market.pay(path)["repeated"], true, "{path}");
        }
        assert_eq!(market.fetch_payment_headers(path).len(), 1, "{path}");
    }
    // Anyone who has seen a payment header can replay it.
    let header = &market.fetch_payment_headers("/failure/response-lost")[0];
    let replayed = ureq::get(format!("{}/weather", market.seller_url))
        .header("payment-signature", header)
        .call();
    assert!(matches!(replayed, Err(ureq::Error::StatusCode(402))));

    let response = market.pay("/failure/settle-failed?cancelled");
    market.run_wallet_script(&[
        "cancel",
        response["ref"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap(),
    ]);
    assert_eq!(
        market.gate.wait_for_outcome(&response)["reason"],
        "the authorization was cancelled"
    );
    market.assert_unconditional_pass(6);
}
