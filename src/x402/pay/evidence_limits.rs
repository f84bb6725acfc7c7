//! Limits the size of the evidence that a seller controls.
//!
//! The gate stores at most 1 MiB for an attempt. These limits sum to less, so no response can make
//! it drop the terms, the delivery or the chain's transaction.

use cedulon_issuer::Evidence;
use serde_json::{Value, json};

const MAX_PAYMENT_REQUIRED_BYTES: usize = 384 << 10;
const MAX_MEMBER_BYTES: usize = 128 << 10;
const MAX_TERM_BYTES: usize = 1 << 10;
/// The members of an entry of `accepts` that define the payment.
pub(super) const TERM_MEMBERS: [&str; 6] = [
    "scheme",
    "network",
    "asset",
    "payTo",
    "amount",
    "maxAmountRequired",
];
const SETTLEMENT_MEMBERS: [&str; 5] = ["success", "transaction", "network", "payer", "errorReason"];

/// Reduces each oversized member of `evidence`, and sets `<member>Truncated` for it.
pub(super) fn truncate_evidence(mut evidence: Evidence) -> Evidence {
    let mut truncated_names = Vec::new();
    let accepted = (evidence.get("paymentPayload"))
        .map(|payment| select_members(&payment["accepted"], &TERM_MEMBERS));
    for (name, value) in &mut evidence {
        let byte_count = count_json_bytes(value);
        match name.as_str() {
            "paymentRequired" if byte_count > MAX_PAYMENT_REQUIRED_BYTES => {
                *value = select_members(value, &["x402Version"]);
                value["accepts"] = json!(accepted.as_slice());
            }
            _ if byte_count <= MAX_MEMBER_BYTES => continue,
            "paymentPayload" => value["accepted"] = json!(accepted),
            "paymentResponse" => *value = select_members(value, &SETTLEMENT_MEMBERS),
            "sellerChecks" => truncate_checks(value),
            _ => continue,
        }
        truncated_names.push(format!("{name}Truncated"));
    }
    evidence.extend(truncated_names.into_iter().map(|name| (name, true.into())));
    evidence
}

/// Retains the checks that fit, failures first.
fn truncate_checks(checks: &mut Value) {
    let Value::Array(checks) = checks else { return };
    checks.sort_by_key(|check| check["ok"] == true);
    let mut byte_count = 0;
    checks.retain(|check| {
        byte_count += count_json_bytes(check) + 1;
        byte_count <= MAX_MEMBER_BYTES
    });
}

fn select_members(object: &Value, names: &[&str]) -> Value {
    (names.iter())
        .filter_map(|&name| Some((name, object.get(name)?.clone())))
        .filter(|(_, value)| count_json_bytes(value) <= MAX_TERM_BYTES)
        .collect()
}

fn count_json_bytes(value: &Value) -> usize {
    value.to_string().len()
}
