//! A real gate that pays over x402, and a mock seller on the mock chain.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::clock::now_ms;
use cedulon_x402::evm::{Address, Word};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    ProcessOutput,
    chain::{MockChain, USDC},
    gate::{ServedGate, wait_for_value},
    http::{self, MockResponse, Request},
    x402::{encode_header_value, payee_address},
};

/// `witness gate serve` in a temporary directory. Its policy allows any payee, and sellers on
/// 127.0.0.1.
pub(crate) struct PayingGate {
    served: Option<ServedGate>,
    pub wallet: Address,
    pub dir: TempDir,
    /// Environment variables for the next start.
    pub env: Vec<(&'static str, String)>,
    rpc_url: String,
    /// Whether the next start is followed by `gate resume`.
    pub resumes_after_start: bool,
}

impl PayingGate {
    /// Runs `gate init` with the additional `flags`. Does not start the gate.
    pub(crate) fn init(flags: &[String]) -> Self {
        let dir = TempDir::new().unwrap();
        let init = ["gate", "init", "--x402", "base-sepolia", "--json"].map(String::from);
        let init_report = super::run_witness(dir.path(), init.iter().chain(flags))
            .assert_exit_status(0)
            .parse_json();
        super::write_key(dir.path(), "auditor", 1);
        let gate = Self {
            served: None,
            wallet: init_report["wallet"].as_str().unwrap().parse().unwrap(),
            rpc_url: String::new(),
            env: Vec::new(),
            resumes_after_start: false,
            dir,
        };
        gate.edit_policy("new_payees = \"ask\"", "new_payees = \"allow\"");
        gate.edit_policy("allowed_hosts = []", "allowed_hosts = [\"127.0.0.1\"]");
        gate
    }

    /// Starts a gate with `edits` applied to its policy, on a new mock chain where its wallet is
    /// funded.
    pub(crate) fn start_on_chain(edits: &[(&str, &str)]) -> (Self, MockChain) {
        let (mut gate, chain) = (Self::init(&[]), MockChain::start(now_ms() / 1000 - 3600));
        chain
            .ledger()
            .transfer(0, (Address::default(), gate.wallet), 1 << 40, None);
        edits
            .iter()
            .for_each(|(from, to)| gate.edit_policy(from, to));
        gate.start(&chain.url);
        (gate, chain)
    }

    /// Copies the gate's data directory to a simulated machine with no stored state. Does not start
    /// the copy.
    pub(crate) fn copy_to_new_machine(&self) -> Self {
        let dir = TempDir::new().unwrap();
        ProcessOutput::capture(
            std::process::Command::new("cp")
                .arg("-a")
                .arg(self.path().join("gate-data"))
                .arg(dir.path()),
        )
        .assert_exit_status(0);
        // The other machine has no directory at the path that this file names.
        let _ = std::fs::remove_file(dir.path().join("gate-data/state-folder"));
        Self {
            served: None,
            resumes_after_start: true,
            wallet: self.wallet,
            rpc_url: String::new(),
            env: Vec::new(),
            dir,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn edit_policy(&self, from: &str, to: &str) {
        super::gate::edit_file(&self.path().join("gate-data/policy.toml"), &[(from, to)]);
    }

    pub(crate) fn start(&mut self, rpc_url: &str) {
        self.rpc_url = rpc_url.into();
        let mut witness = super::build_witness_command(self.path());
        witness.envs(self.env.clone());
        self.served = Some(ServedGate::start_with_command(
            witness,
            self.path(),
            &["--rpc", rpc_url],
        ));
        if std::mem::take(&mut self.resumes_after_start) {
            self.run("gate resume").assert_exit_status(0);
        }
    }

    pub(crate) fn served(&self) -> &ServedGate {
        self.served.as_ref().unwrap()
    }

    /// Kills the gate with SIGKILL.
    pub(crate) fn crash(&mut self) {
        self.served = None;
    }

    pub(crate) fn crash_and_restart(&mut self) {
        self.crash();
        self.start(&self.rpc_url.clone());
    }

    /// Returns a `witness` command with the whitespace-separated `args`, the gate's directory and
    /// its RPC URL.
    pub(crate) fn build_command(&self, args: &str) -> std::process::Command {
        let mut command = super::build_witness_command(self.path());
        command
            .args(args.split_whitespace())
            .env("WITNESS_RPC_URL", &self.rpc_url);
        command
    }

    pub(crate) fn run(&self, args: &str) -> ProcessOutput {
        ProcessOutput::capture(&mut self.build_command(args))
    }

    /// Sends `POST /pay`, and returns the status and the JSON body.
    pub(crate) fn pay(&self, purchase: Value) -> (u16, Value) {
        self.served().call("agent", "/pay", &purchase)
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        self.served().call("agent", path, &Value::Null).1
    }

    /// Waits until the gate has resolved the attempt in the `/pay` response `purchase`, and returns
    /// the attempt.
    #[track_caller]
    pub(crate) fn wait_for_outcome(&self, purchase: &Value) -> Value {
        let path = format!(
            "/attempts/{}",
            purchase["request"]["nonce"].as_str().unwrap()
        );
        wait_for_value(|| Some(self.get(&path)).filter(|attempt| attempt["state"] != "pending"))
    }
}

/// A payment payload that a [`MockSeller`] received.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ReceivedPayment(pub Value);

impl ReceivedPayment {
    pub(crate) fn parse_authorization_field<T: std::str::FromStr<Err: std::fmt::Debug>>(
        &self,
        name: &str,
    ) -> T {
        self.0["payload"]["authorization"][name]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Mines the payment on `chain`, and returns the transaction hash.
    pub(crate) fn settle(&self, chain: &MockChain) -> Word {
        let parties = (
            self.parse_authorization_field("from"),
            self.parse_authorization_field("to"),
        );
        chain.ledger().transfer(
            now_ms() / 1000,
            parties,
            self.parse_authorization_field("value"),
            Some(self.parse_authorization_field("nonce")),
        )
    }
}

pub(crate) struct MockSeller {
    pub url: String,
    received: Arc<Mutex<Vec<ReceivedPayment>>>,
}

impl MockSeller {
    /// Starts a seller that calls `unpaid_handler` for requests without a payment, and
    /// `paid_handler` for the others.
    pub(crate) fn start(
        unpaid_handler: impl Fn(&Request) -> MockResponse + Send + Sync + 'static,
        paid_handler: impl Fn(&Request, &ReceivedPayment) -> Option<MockResponse>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let server_payments = received.clone();
        let host = http::serve(move |request| {
            let Some(header) = ["payment-signature", "x-payment"]
                .iter()
                .find_map(|name| request.headers.get(*name))
            else {
                return Some(unpaid_handler(&request));
            };
            let payment =
                ReceivedPayment(serde_json::from_slice(&STANDARD.decode(header).unwrap()).unwrap());
            server_payments.lock().unwrap().push(payment.clone());
            paid_handler(&request, &payment)
        });
        Self {
            url: format!("http://{host}/goods"),
            received,
        }
    }

    /// Starts a seller that quotes [`default_payment_terms`].
    pub(crate) fn start_with_default_terms(
        paid_handler: impl Fn(&Request, &ReceivedPayment) -> Option<MockResponse>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::start(
            |_| build_402_response(json!([default_payment_terms()])),
            paid_handler,
        )
    }

    pub(crate) fn received_payments(&self) -> Vec<ReceivedPayment> {
        self.received.lock().unwrap().clone()
    }
}

/// Returns payment requirements for 1000 atomic units of USDC on Base Sepolia.
pub(crate) fn default_payment_terms() -> Value {
    json!({
        "scheme": "exact", "network": "eip155:84532", "amount": "1000", "asset": USDC.to_string(), "payTo": payee_address().to_string(),
        "maxTimeoutSeconds": 60, "extra": {"name": "USDC", "version": "2"},
    })
}

pub(crate) fn build_402_response(accepts: Value) -> MockResponse {
    MockResponse::new(402, "{}").with_header(
        "payment-required",
        encode_header_value(&json!({"x402Version": 2, "accepts": accepts})),
    )
}

/// Returns a 200 response whose `payment-response` header names `transaction` as the settlement.
pub(crate) fn build_paid_response(transaction: Word, extensions: Value) -> MockResponse {
    let settlement = json!({"success": true, "transaction": transaction, "network": "eip155:84532", "extensions": extensions});
    MockResponse::new(200, "the goods")
        .with_header("payment-response", encode_header_value(&settlement))
}
