//! Series of audits, each of which continues from the previous one.

mod boundaries;
mod follower_state;
mod many_keys;
mod overlaps;
mod plans;
mod scenario;
mod split_property;

use cedulon_core::format::{Hash, json};
use cedulon_verifier::audit::{Carried, PolicyDocument, Report};
use serde_json::{Value, json};

const MINUTE: u64 = 60_000;

/// Returns the state that follows `previous`, after a round trip through JSON.
fn carry_forward(previous: Option<&Report>) -> Option<Carried> {
    let carried = previous.map_or_else(Carried::default, |report| report.to_carried().unwrap());
    serde_json::from_value(json!(carried)).unwrap()
}

/// Returns a policy that allows `limit` US cents in `window_ms`.
fn create_policy(limit: u64, window_ms: u64) -> Value {
    let limit = limit.to_string();
    json!({
        "salt": "00",
        "currencies": {"USD": {"perPayment": limit, "perWindow": limit, "windowMs": window_ms}},
    })
}

fn hash_policy(policy: &Value) -> String {
    Hash::of(&json::encode_canonical(policy)).to_string()
}

fn parse_policies(policies: &[Value]) -> Vec<PolicyDocument> {
    PolicyDocument::read_all(&json!(policies).to_string()).unwrap()
}
