//! An auditor's plan on real components: three wallets on anvil and a bank account.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use cedulon_core::clock::now_ms;
use serde_json::{Value, json};

use crate::support::{
    ProcessOutput, build_witness_command, gate,
    gate::{ServedGate, wait_for_value, wait_until},
    paying::PayingGate,
    repository_path, run_witness,
    witness::{Service, Witness},
};

/// anvil and the SDK's seller, with a treasury wallet that has the entire initial balance.
struct MarketFixture {
    node: Option<Service>,
    rpc: String,
    /// Never started, because a running gate would report the transfers that fund the other
    /// wallets.
    treasury: PayingGate,
}

fn build_script_command(name: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(repository_path("target/interop/node/dist/market").join(name));
    node
}

impl MarketFixture {
    fn start() -> Self {
        let treasury = PayingGate::init(&[]);
        let node = Service::start(
            build_script_command("main.js").args(["--fund", &treasury.wallet.to_string()]),
        );
        let ready: Value = serde_json::from_str(&node.log()).unwrap();
        Self {
            rpc: ready["rpc"].as_str().unwrap().into(),
            node: Some(node),
            treasury,
        }
    }

    /// Transfers `units` from the wallet of `from`, bypassing its gate, and returns the transaction
    /// hash.
    fn transfer(&self, from: &PayingGate, to: &PayingGate, units: &str) -> String {
        let (key, to) = (
            from.path().join("gate-data/wallet.key"),
            to.wallet.to_string(),
        );
        let mut wallet = build_script_command("wallet.js");
        let run = ProcessOutput::capture(
            wallet
                .arg(&self.rpc)
                .arg(key)
                .args(["transfer", &to, units]),
        );
        run.assert_exit_status(0).stdout.trim().into()
    }

    fn fetch_block_time_ms(&self, tag: &str) -> u64 {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "eth_getBlockByNumber", "params": [tag, false]});
        let post = ureq::post(&self.rpc).content_type("application/json");
        let response = post.send(call.to_string()).unwrap().into_body();
        let response: Value = serde_json::from_reader(response.into_reader()).unwrap();
        let seconds = response["result"]["timestamp"].as_str().unwrap();
        u64::from_str_radix(&seconds[2..], 16).unwrap() * 1000
    }

    /// Chooses the end of the period that starts at `start_ms`, waits until that end is final, and
    /// returns it. All previous payments precede the period's last tenth, in which a payment could
    /// belong to the next period.
    fn end_period(&self, start_ms: u64) -> u64 {
        let reached_ms = self.fetch_block_time_ms("latest").max(now_ms());
        let end_ms = reached_ms + 1000 + (reached_ms - start_ms) / 8;
        wait_until(|| {
            thread::sleep(Duration::from_millis(200));
            self.fetch_block_time_ms("finalized").min(now_ms()) > end_ms
        });
        end_ms
    }
}

impl Drop for MarketFixture {
    /// Stops the process gracefully, because only then does it also stop anvil.
    fn drop(&mut self) {
        self.node.take().into_iter().for_each(Service::stop);
    }
}

/// Returns the lines of a plan's table that specify the issuer key and URL of the gate in `dir`.
fn format_books_source(gate: &ServedGate, dir: &Path) -> String {
    let [key, token] = ["issuer.pub", "auditor.token"].map(|name| dir.join("gate-data").join(name));
    let url = &gate.service.url;
    format!("issuer_keys = [{key:?}]\ngate = {{ url = {url:?}, token = {token:?} }}")
}

/// Returns each account's name, suppression status, matched payment count, and findings and
/// warnings.
fn summarize_accounts(run: &ProcessOutput) -> Vec<Value> {
    let result = |account: &Value| {
        let report = &account["report"];
        let lists = ["findings", "warnings"].map(|list| report[list].as_array().unwrap());
        let findings = lists
            .into_iter()
            .flatten()
            .map(|finding| [&finding["code"], &finding["id"]]);
        let (name, matched) = (&account["name"], &report["counts"]["matched"]);
        json!([
            name,
            report["suppression"],
            matched,
            Vec::from_iter(findings)
        ])
    };
    let report = run.parse_json();
    report["accounts"]
        .as_array()
        .unwrap()
        .iter()
        .map(result)
        .collect()
}

#[test]
fn multi_account_plan_detects_a_direct_transfer_in_its_second_period() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, market) = (dir.path(), MarketFixture::start());
    let log = Witness::start(dir, &[]);
    let mut plan = format!(
        "[[witnesses]]\nurl = {:?}\nkeys = ['{}']\n",
        log.url, log.key
    );
    let wallets = ["one", "two", "three"].map(|name| {
        let mut gate = PayingGate::init(&log.append_witness_flags(&[]));
        market.transfer(&market.treasury, &gate, "500000");
        gate.start(&market.rpc);
        plan += &format!(
            "[accounts.{name}]\naccount = '{}'\n{}\n\
             node = {{ network = 'base-sepolia', assets = ['USDC'], url = {:?} }}\n",
            gate.wallet,
            format_books_source(gate.served(), gate.path()),
            market.rpc,
        );
        gate
    });
    gate::init_gate(dir, &log.append_witness_flags(&[]), &[]);
    let bank = ServedGate::start(dir);
    plan += &format!(
        "[accounts.bank]\naccount = '1'\nrail = 'bank'\nbooking_lag = '1m'\n{}\n\
         [accounts.bank.export]\nfile = 'bank.csv'\ncurrency = 'USD'\noutgoing = 'negative'\n\
         columns = {{ ref = 'Reference', time = 'Date', amount = 'Amount' }}\n",
        format_books_source(&bank, dir),
    );
    fs::write(dir.join("audit.toml"), plan).unwrap();

    let start_ms = now_ms();
    let follow = "audit --plan audit.toml --follow --listen 127.0.0.1:0";
    let alerts = File::create(dir.join("alerts")).unwrap();
    let _follower = Service::start(
        build_witness_command(dir)
            .args(follow.split(' '))
            .stdout(alerts),
    );
    // A receipt has its block's timestamp, which has a resolution of one second.
    wait_until(|| market.fetch_block_time_ms("latest") > start_ms);

    let mut statement = String::from("Date;Reference;Amount\n");
    let mut spend = |key: &str| {
        let url = format!("{}/weather", market.node.as_ref().unwrap().url);
        for gate in &wallets {
            let (_, purchase) = gate.pay(json!({"url": url, "idempotencyKey": key}));
            assert_eq!(gate.wait_for_outcome(&purchase)["state"], "settled");
        }
        let (_, attempt) = bank.call("agent", "/spend", &gate::build_order_json(key, 250));
        let claims = &attempt["receipt"]["claims"];
        let time = jiff::Timestamp::from_millisecond(claims["timestampMs"].as_i64().unwrap());
        let reference = claims["x402PaymentRef"].as_str().unwrap();
        statement += &format!("{};{reference};-2,50\n", time.unwrap());
        fs::write(dir.join("bank.csv"), &statement).unwrap();
    };
    let audit = |from_ms: u64, to_ms: u64| {
        for gate in wallets.iter().map(PayingGate::served).chain([&bank]) {
            assert_eq!(gate.call("operator", "/checkpoints", &json!({})).0 / 100, 2);
            wait_until(|| gate.get_status()["anchoring"]["waitingEpochs"] == 0);
        }
        let command_line = format!("audit --plan audit.toml --json --from {from_ms} --to {to_ms}");
        run_witness(dir, command_line.split(' '))
    };
    let expected = |wallet_two_findings: Value| {
        [
            json!([
                "bank",
                "ruled-out",
                1,
                [["unauthenticated-extract", "settlements"]]
            ]),
            json!(["one", "ruled-out", 1, []]),
            json!(["three", "ruled-out", 1, []]),
            json!(["two", "ruled-out", 1, wallet_two_findings]),
        ]
    };

    spend("first");
    let middle_ms = market.end_period(start_ms);
    assert_eq!(
        summarize_accounts(&audit(start_ms, middle_ms).assert_exit_status(3)),
        expected(json!([]))
    );

    spend("second");
    let transaction = market.transfer(&wallets[1], &market.treasury, "7000");
    let reference = format!("eip155:84532/transfer/{transaction}/0");
    let second = audit(middle_ms, market.end_period(middle_ms)).assert_exit_status(1);
    let code = "settlement-without-receipt";
    assert_eq!(
        summarize_accounts(&second),
        expected(json!([[code, reference]]))
    );

    let read = || fs::read_to_string(dir.join("alerts")).unwrap();
    let alerts = wait_for_value(|| Some(read()).filter(|text| text.ends_with('\n')));
    let alert: Value = serde_json::from_str(alerts.lines().next().unwrap()).unwrap();
    assert_eq!(
        ["event", "account", "code", "id", "amount"].map(|name| &alert[name]),
        ["raised", "two", code, &reference, "7000"]
    );
    assert!(
        alerts.lines().all(|line| line.contains(&reference)),
        "{alerts}"
    );
}
