//! A working directory for `witness x402`, and builders of seller artifacts and chain logs.

use std::{fs, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_x402::{
    chain::{AUTHORIZATION_USED, TRANSFER},
    evm::{Address, KNOWN_TOKENS, U256, WalletKey, Word, keccak},
    offer_receipt::{Offer, Receipt, SellerKey},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ProcessOutput, run_witness};

pub(crate) const NETWORK: &str = "eip155:84532";
pub(crate) const ASSET: Address = KNOWN_TOKENS[1].address;
pub(crate) const PAYER: Address = Address::repeat_byte(0xaa);
pub(crate) const URL: &str = "https://seller.example/report";
pub(crate) const NOW: u64 = 1_700_000_000;

pub(crate) struct Workdir(pub TempDir);

impl Workdir {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn write_file(&self, name: &str, contents: impl ToString) -> &Self {
        fs::write(self.0.path().join(name), contents.to_string()).unwrap();
        self
    }

    /// Runs `witness x402` with the whitespace-separated `args`.
    pub(crate) fn run(&self, args: &str) -> ProcessOutput {
        run_witness(self.0.path(), format!("x402 {args}").split_whitespace())
    }

    /// Runs `verify`, asserts that it exits with `status`, and returns the report on the last
    /// artifact.
    #[track_caller]
    pub(crate) fn verify(&self, args: &str, status: i32) -> Value {
        let summary = self
            .run(&format!("verify --json {args}"))
            .assert_exit_status(status)
            .parse_json();
        summary["artifacts"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    }
}

pub(crate) fn word_from_u64(number: u64) -> Word {
    U256::from(number).into()
}

pub(crate) fn derive_test_wallet(number: u8) -> WalletKey {
    WalletKey::from_bytes(&[number; 32]).unwrap()
}

pub(crate) fn payee_address() -> Address {
    derive_test_wallet(2).address()
}

/// Returns one key for each signature format. The JWS keys have the given `kid`.
pub(crate) fn build_seller_keys(kid: &str) -> [SellerKey; 4] {
    [
        SellerKey::Eip712(derive_test_wallet(1)),
        SellerKey::EdDsa {
            kid: kid.into(),
            key: std::sync::Arc::new(super::derive_test_key(1)),
        },
        SellerKey::Es256 {
            kid: kid.into(),
            key: [1; 32][..].try_into().unwrap(),
        },
        SellerKey::Es256K {
            kid: kid.into(),
            key: derive_test_wallet(3),
        },
    ]
}

pub(crate) fn build_x402_offer(url: &str) -> Offer {
    Offer {
        resource_url: url.into(),
        scheme: "exact".into(),
        network: NETWORK.into(),
        asset: ASSET.to_string(),
        pay_to: payee_address().to_string(),
        amount: "1000".into(),
        valid_until: NOW + 60,
    }
}

pub(crate) fn build_x402_receipt(url: &str) -> Receipt {
    Receipt {
        network: NETWORK.into(),
        resource_url: url.into(),
        payer: PAYER.to_string(),
        issued_at: NOW,
        transaction: String::new(),
        commitment: None,
    }
}

/// Returns the JSON of a 402 response that quotes the terms of [`build_x402_offer`].
pub(crate) fn build_402_json(url: &str) -> Value {
    let accept = json!({"scheme": "exact", "network": NETWORK, "asset": ASSET.to_string(), "payTo": payee_address().to_string(), "amount": "1000"});
    json!({"x402Version": 2, "resource": {"url": url}, "accepts": [accept]})
}

pub(crate) fn build_settle_response(extensions: Value) -> Value {
    json!({"success": true, "network": NETWORK, "payer": PAYER, "transaction": derive_transaction_hash(1), "extensions": extensions})
}

pub(crate) fn encode_header_value(json: &Value) -> String {
    STANDARD.encode(json.to_string())
}

/// Returns a 200 response in the format that `curl -i` saves.
pub(crate) fn format_saved_response(settle: &Value, media_type: &str, body: &str) -> String {
    let settle = encode_header_value(settle);
    format!("HTTP/2 200 \r\ncontent-type: {media_type}\r\npayment-response: {settle}\r\n\r\n{body}")
}

pub(crate) fn derive_transaction_hash(block: u64) -> Word {
    keccak(format!("transaction {block}").as_bytes())
}

pub(crate) fn derive_test_nonce(block: u64, position: u64) -> Word {
    keccak(format!("nonce {block} {position}").as_bytes())
}

/// Returns the two logs of a settlement in the only transaction of `block`, mined `block` seconds
/// after [`NOW`].
pub(crate) fn build_settlement_logs(
    block: u64,
    position: u64,
    (from, to, value): (Address, Address, u64),
) -> [Value; 2] {
    let log = |index: u64, topic: Word, third_topic: Word, data: String| {
        json!({
            "address": format!("{ASSET:#x}"), "topics": [topic, from.into_word(), third_topic], "data": data,
            "blockNumber": format!("{block:#x}"), "blockHash": keccak(block.to_be_bytes()),
            "blockTimestamp": format!("{:#x}", NOW + block), "transactionHash": derive_transaction_hash(block),
            "transactionIndex": "0x0", "logIndex": format!("{:#x}", position * 2 + index), "removed": false,
        })
    };
    [
        log(
            0,
            *AUTHORIZATION_USED,
            derive_test_nonce(block, position),
            "0x".into(),
        ),
        log(
            1,
            *TRANSFER,
            to.into_word(),
            word_from_u64(value).to_string(),
        ),
    ]
}

/// Verifies a JSON Lines `file` of offers or receipts with the published SDK.
pub(crate) fn verify_with_sdk(kind: &str, file: &Path) -> ProcessOutput {
    let script = super::repository_path("target/interop/node/dist/verify.js");
    ProcessOutput::capture(Command::new("node").arg(script).arg(kind).arg(file))
}
