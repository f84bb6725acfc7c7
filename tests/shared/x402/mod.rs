//! Tests every x402 vector, through the binary if the vector has a verdict.

mod chain;
mod delivery;
mod drafts;
mod extract;
mod pay;
mod sdk;

use serde_json::Value;

use crate::support::{read_json, shared_path};

fn load_vectors(name: &str) -> Value {
    read_json(&shared_path(&format!("vectors/{name}.json")))
}

fn expect_array(value: &Value) -> &[Value] {
    let items = value.as_array().unwrap();
    assert!(!items.is_empty());
    items
}

fn expect_str(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The `--at` argument for a time at which the captured offers were valid.
const CAPTURE_TIME_ARGUMENT: &str = "--at 2027-01-02T06:56:10Z";

/// Returns the `--settlements` argument for the captured chain of `sdk`.
fn format_settlements_argument(sdk: &str) -> String {
    let path = shared_path(&format!("vectors/x402/{sdk}/chain.json"));
    format!("--settlements {}", path.display())
}

/// Returns the content of a `--signer` file for a vector's `signer`.
fn format_signer_file(signer: &Value) -> String {
    let address = signer["address"].as_str();
    address.map_or_else(|| signer["publicJwk"].to_string(), str::to_owned)
}
