//! The schemas of the MCP tools' arguments and results.

use std::{collections::BTreeMap, sync::Arc};

use rmcp::{model::JsonObject, schemars};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Spend {
    /// A unique name for this purchase. Use the same one to retry it: that never pays twice.
    idempotency_key: String,
    /// Whole minor units, in digits: "1250" is 12.50 USD.
    #[schemars(with = "String")]
    amount: Value,
    /// A currency that the budget tool lists, such as "USD".
    currency: String,
    /// Who is to be paid.
    payee: String,
    /// The tool or task that the payment is for, if the policy lists tools.
    #[serde(default, deserialize_with = "deserialize_optional")]
    tool: Option<String>,
    /// The coseHex of the seller's signed Trade Manifest, if it gave one.
    #[serde(default, deserialize_with = "deserialize_optional")]
    manifest: Option<String>,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Pay {
    /// The https URL to fetch.
    url: String,
    /// GET by default, or POST if there is a body.
    #[serde(default, deserialize_with = "deserialize_optional")]
    method: Option<String>,
    /// Headers for the seller, such as content-type.
    #[serde(default, deserialize_with = "deserialize_optional")]
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    headers: BTreeMap<String, String>,
    /// The request's body.
    #[serde(default, deserialize_with = "deserialize_optional")]
    body: Option<String>,
    /// A key is paid for at most once. Without one, the same request is a retry for ten minutes,
    /// and then a new purchase. Give a new key only to buy again on purpose, never to retry.
    #[serde(default, deserialize_with = "deserialize_optional")]
    idempotency_key: Option<String>,
    /// The most to pay, in atomic units: "10000" is 0.01 USDC.
    #[schemars(with = "Option<String>")]
    #[serde(default, deserialize_with = "deserialize_optional")]
    max_amount: Value,
    /// The tool or task that the payment is for, if the policy lists tools.
    #[serde(default, deserialize_with = "deserialize_optional")]
    tool: Option<String>,
    /// The coseHex of the seller's signed Trade Manifest, if it gave one.
    #[serde(default, deserialize_with = "deserialize_optional")]
    manifest: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Lookup {
    /// The request.nonce that spend or pay returned.
    pub nonce: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Page {
    /// The content.id that pay returned.
    pub id: String,
    /// The first byte to read: 0, and then the offset that the page before names.
    #[serde(default, deserialize_with = "deserialize_optional")]
    #[schemars(with = "Option<u64>")]
    pub offset: u64,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct Approval {
    /// The approval that a denial returned.
    pub id: String,
}

/// Treats null and `""` as an absent argument. Hosts whose models must supply every argument send those.
fn deserialize_optional<'de, D: Deserializer<'de>, T: de::DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    match Value::deserialize(deserializer)? {
        value if value.is_null() || value == "" => Ok(T::default()),
        value => serde_json::from_value(value).map_err(de::Error::custom),
    }
}

pub(super) fn build_approval_schema() -> Arc<JsonObject> {
    build_result_schema(json!({"state": {"enum": ["waiting", "approved", "refused"]}}))
}

pub(super) fn build_attempt_schema() -> Arc<JsonObject> {
    build_result_schema(json!({
        "state": {"enum": ["allowed", "pending", "settled", "aborted"], "description": "Absent if nothing was to be paid."},
        "request": {"type": "object", "description": "The amount in minor units, the currency, the payee and the nonce."},
        "reason": {"type": ["string", "null"], "description": "Why it was aborted, or is pending."},
        "receipt": {"type": ["object", "null"]},
        "proofBase64": {"type": "string", "description": "The file for `witness verify`, which shows the receipt in the anchored books."},
        "proofDue": {"type": "object", "description": "When there will be such a proof."},
        "inProgress": {"type": "boolean", "description": "Call pay again with the same arguments to collect the result."},
        "delivered": {"type": "boolean", "description": "The content is a complete response with a 2xx status."},
        "repeated": {"type": "boolean", "description": "This is an earlier call's result, and nothing more was paid."},
        "content": {"type": ["object", "null"], "description": "The seller's status, and its body in text or base64. If it has neither, read its id with the content tool."},
    }))
}

pub(super) fn build_budget_schema() -> Arc<JsonObject> {
    build_result_schema(json!({
        "currencies": {"type": "object", "description": "For each: perPayment, perWindow, spent, reserved and left in minor units, and windowMs."},
        "paymentsLeft": {"type": "integer"},
    }))
}

/// Returns the schema of an object with `members` and the members of an error.
fn build_result_schema(mut members: Value) -> Arc<JsonObject> {
    members["code"] = json!({"type": "string", "description": "Why the call failed."});
    members["detail"] = json!({"type": "string"});
    members["approval"] = json!({"type": ["string", "null"], "description": "The id for the approval tool, if a person has been asked."});
    members["retryAfter"] = json!({"type": ["integer", "null"], "description": "Seconds until waiting alone can help."});
    Arc::new(
        [
            ("type".into(), "object".into()),
            ("properties".into(), members),
        ]
        .into_iter()
        .collect(),
    )
}
