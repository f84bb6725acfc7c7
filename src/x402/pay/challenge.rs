//! Parses a seller's 402 response, in x402 version 2 or 1, and its payment options.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::format::json::as_safe_integer;
use cedulon_issuer::Units;
use cedulon_x402::{
    artifacts::{decode_header, parse_sellers_json},
    evm::{Address, Network, UnsupportedToken, WalletKey, parse_address},
    fetch::{StreamedResponse, http::HeaderMap},
};
use serde_json::{Value, json};

use super::{
    authorization::Authorization,
    config::{RailConfig, Token},
    peek::MAX_JSON_BYTES,
    unsupported::{UnsupportedProtocol, detect_protocol},
};

const MAX_DEPTH: usize = 64;
const MAX_REPORTED_REASONS: usize = 4;
const MAX_QUOTED_CHARS: usize = 80;
/// The SDK's default, used if the seller omits `maxTimeoutSeconds`.
const DEFAULT_VALIDITY_SECONDS: u64 = 300;

/// The reason why the gate cannot pay a 402, or one entry of its `accepts`. The string values come
/// from the seller.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum TermsError {
    #[error("the 402 contains no valid x402 terms")]
    Unreadable,
    #[error(transparent)]
    Protocol(UnsupportedProtocol),
    #[error("x402 version {0} is not supported")]
    Version(String),
    #[error("the 402 lists no payment option")]
    Empty,
    #[error("the {field} {given} is not supported, only {supported}")]
    Unsupported {
        field: &'static str,
        given: String,
        supported: &'static str,
    },
    #[error("the network {0} is not the policy's, {1}")]
    Network(String, Network),
    #[error("the asset {0} is not among the policy's")]
    Asset(String),
    #[error(transparent)]
    Token(UnsupportedToken),
    #[error(
        "Circle Gateway's batched payments are not supported, since the chain does not show them"
    )]
    CircleGateway,
    #[error("the seller gives the token's {member} as {given}, but it is {known:?}")]
    Domain {
        member: &'static str,
        given: String,
        known: String,
    },
    #[error("the seller's {member}, {given}, is not {expected}")]
    Member {
        member: &'static str,
        given: String,
        expected: &'static str,
    },
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    Multiple(Vec<TermsError>),
}

/// The JSON of a 402.
pub(super) struct Challenge {
    pub json: Value,
    is_version_1: bool,
}

/// One entry of `accepts` that the gate is able to pay.
pub(super) struct Price {
    pub entry: Value,
    pub asset: Address,
    pub token: Token,
    pub pay_to: Address,
    pub amount: Units,
    /// The seller's `maxTimeoutSeconds`, capped at the policy's `max_validity`.
    pub validity_seconds: u64,
    /// Whether the seller settles before it processes the request, so that a failure is still paid
    /// for.
    pub is_upfront: bool,
}

impl Challenge {
    pub(super) fn from_response(response: StreamedResponse) -> Result<Self, TermsError> {
        let (head, body) = response.into_parts();
        // The body is read even if it is not needed, so that the connection can be reused.
        let mut bytes = Vec::new();
        let _ = body.take(MAX_JSON_BYTES).read_to_end(&mut bytes);
        let json = parse_payment_required(&head.headers, &bytes).unwrap_or_default();
        if json["x402Version"].is_null() {
            let protocol = detect_protocol(&head.headers, &json);
            return Err(protocol.map_or(TermsError::Unreadable, TermsError::Protocol));
        }
        match parse_integer(&json["x402Version"]) {
            Some(version @ (1 | 2)) => Ok(Self {
                json,
                is_version_1: version == 1,
            }),
            _ => Err(TermsError::Version(quote_value(&json["x402Version"]))),
        }
    }

    /// Selects a payment option. Prefers one that satisfies `is_allowed`, then one that is not
    /// upfront, then the first in the seller's order.
    pub(super) fn select_price(
        &self,
        config: &RailConfig,
        is_allowed: impl Fn(&Price) -> bool,
    ) -> Result<Price, TermsError> {
        let mut reasons = Vec::new();
        let entries = self.json["accepts"].as_array().into_iter().flatten();
        let prices = entries.filter_map(|entry| {
            let price = Price::from_entry(entry, config);
            price
                .map_err(|reason| {
                    if reasons.len() < MAX_REPORTED_REASONS && !reasons.contains(&reason) {
                        reasons.push(reason);
                    }
                })
                .ok()
        });
        let best = prices.min_by_key(|price| (!is_allowed(price), price.is_upfront));
        best.ok_or(if reasons.is_empty() {
            TermsError::Empty
        } else {
            TermsError::Multiple(reasons)
        })
    }

    /// Signs `authorization`, and returns the name and value of the header that carries it.
    pub(super) fn sign_payment_header(
        &self,
        price: &Price,
        authorization: &Authorization,
        wallet: &WalletKey,
    ) -> (&'static str, String) {
        let signature = wallet.sign(&authorization.compute_digest(&price.token.domain));
        let payload = json!({"signature": signature, "authorization": authorization.to_json()});
        if self.is_version_1 {
            let network = &price.entry["network"];
            let payment = json!({"x402Version": 1, "scheme": "exact", "network": network, "payload": payload});
            return ("x-payment", STANDARD.encode(payment.to_string()));
        }
        let mut payment = json!({"x402Version": 2, "accepted": price.entry, "payload": payload});
        for member in ["resource", "extensions"] {
            if let Some(value) = self.json.get(member) {
                payment[member] = value.clone();
            }
        }
        if let Some(Value::Object(info)) =
            payment.pointer_mut("/extensions/payment-identifier/info")
        {
            info.insert("id".into(), json!(authorization.reference.nonce));
        }
        ("payment-signature", STANDARD.encode(payment.to_string()))
    }
}

impl Price {
    pub(super) fn from_entry(entry: &Value, config: &RailConfig) -> Result<Self, TermsError> {
        let extra = &entry["extra"];
        let unsupported = |field, given, supported| {
            Err(TermsError::Unsupported {
                field,
                given: quote_value(given),
                supported,
            })
        };
        if entry["scheme"] != "exact" {
            return unsupported("scheme", &entry["scheme"], "\"exact\"");
        }
        if parse_json_string(&entry["network"]) != Some(config.network) {
            return Err(TermsError::Network(
                quote_value(&entry["network"]),
                config.network,
            ));
        }
        let (method, flow) = (&extra["assetTransferMethod"], &extra["paymentFlow"]);
        if !method.is_null() && method != "eip3009" {
            return unsupported("transfer method", method, "\"eip3009\"");
        }
        if !flow.is_null() && flow != "authorization" && flow != "upfront" {
            return unsupported("paymentFlow", flow, "\"authorization\" and \"upfront\"");
        }
        if extra["name"] == "GatewayWalletBatched" {
            return Err(TermsError::CircleGateway);
        }
        let token = parse_json_string(&entry["asset"])
            .and_then(|asset: Address| config.tokens.get_key_value(&asset));
        let (&asset, token) =
            token.ok_or_else(|| TermsError::Asset(quote_value(&entry["asset"])))?;
        config
            .network
            .check_payable(asset)
            .map_err(TermsError::Token)?;
        for (member, known) in [
            ("name", &token.domain.name),
            ("version", &token.domain.version),
        ] {
            let given = &extra[member];
            if !given.is_null() && coerce_to_string(given).as_ref() != Some(known) {
                return Err(TermsError::Domain {
                    member,
                    given: quote_value(given),
                    known: known.clone(),
                });
            }
        }

        let invalid_member = |member, expected| TermsError::Member {
            member,
            given: quote_value(&entry[member]),
            expected,
        };
        let amount_member = if entry.get("amount").is_some() {
            "amount"
        } else {
            "maxAmountRequired"
        };
        let amount = coerce_to_string(&entry[amount_member]).and_then(|digits| digits.parse().ok());
        let pay_to = entry["payTo"]
            .as_str()
            .and_then(|text| parse_address(text).ok());
        let seconds = match &entry["maxTimeoutSeconds"] {
            Value::Null => Some(DEFAULT_VALIDITY_SECONDS),
            seconds => parse_integer(seconds).filter(|seconds| *seconds > 0),
        };
        let seconds =
            seconds.ok_or_else(|| invalid_member("maxTimeoutSeconds", "a positive integer"))?;
        Ok(Self {
            entry: entry.clone(),
            asset,
            token: token.clone(),
            pay_to: pay_to
                .ok_or_else(|| invalid_member("payTo", "an address with a valid checksum"))?,
            amount: amount.ok_or_else(|| {
                invalid_member(amount_member, "an integer number of atomic units")
            })?,
            validity_seconds: seconds.min(config.max_validity_ms / 1000),
            is_upfront: flow == "upfront",
        })
    }
}

/// Returns the JSON of a 402: from its header, or in version 1 from `body`.
pub(super) fn parse_payment_required(headers: &HeaderMap, body: &[u8]) -> Option<Value> {
    parse_json_header(headers, "payment-required")
        .or_else(|| parse_sellers_json(body).ok().filter(is_within_depth_limit))
}

/// Returns the JSON in the x402 header `name`.
pub(super) fn parse_json_header(headers: &HeaderMap, name: &str) -> Option<Value> {
    decode_header(str::from_utf8(headers.get(name)?.as_bytes()).ok()?)
        .ok()
        .filter(is_within_depth_limit)
}

/// Returns whether `json` is at most [`MAX_DEPTH`] levels deep. The value is stored inside other
/// JSON, which must stay within the parser's depth limit.
fn is_within_depth_limit(json: &Value) -> bool {
    fn compute_depth(value: &Value) -> usize {
        let child_depth = match value {
            Value::Array(items) => items.iter().map(compute_depth).max(),
            Value::Object(members) => members.values().map(compute_depth).max(),
            _ => None,
        };
        child_depth.map_or(0, |child_depth| child_depth + 1)
    }
    compute_depth(json) <= MAX_DEPTH
}

/// Returns a string as is, or an integer as decimal digits. Sellers in other languages write `90.0`
/// or `"90"`.
fn coerce_to_string(value: &Value) -> Option<String> {
    (value.as_str().map(str::to_owned)).or_else(|| Some(as_safe_integer(value)?.to_string()))
}

fn parse_integer(value: &Value) -> Option<u64> {
    coerce_to_string(value)?.parse().ok()
}

pub(super) fn parse_json_string<T: std::str::FromStr>(text: &Value) -> Option<T> {
    text.as_str()?.parse().ok()
}

/// Returns the first [`MAX_QUOTED_CHARS`] characters of a seller's `value`, for messages to the
/// agent and the operator.
pub(super) fn quote_value(value: &Value) -> String {
    value.to_string().chars().take(MAX_QUOTED_CHARS).collect()
}
