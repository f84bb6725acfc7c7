//! Recognizes requests for payment in protocols that the gate does not implement.

use cedulon_x402::fetch::{
    StreamedResponse,
    http::{
        HeaderMap,
        header::{CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE},
    },
};
use serde_json::Value;

use super::{
    SellerRequest,
    peek::{is_event_stream, peek_first_event, peek_json},
};

/// A payment protocol that the gate does not implement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "the seller requests payment through {0}, which is not supported; the gate pays only x402 terms in an HTTP 402"
)]
pub(super) struct UnsupportedProtocol(&'static str);

const MPP: UnsupportedProtocol = UnsupportedProtocol("the Machine Payments Protocol (MPP)");
const MPP_OVER_MCP: UnsupportedProtocol =
    UnsupportedProtocol("the MCP transport of the Machine Payments Protocol (MPP)");
const X402_OVER_MCP: UnsupportedProtocol =
    UnsupportedProtocol("x402's MCP transport (a paid MCP tool)");
const L402: UnsupportedProtocol = UnsupportedProtocol("L402");

/// Returns `response`, whose status is not 402, unless its body is an MCP server's request for payment.
/// Such a server responds with 200, so the status alone would suggest free content.
pub(super) fn reject_mcp_payment_request(
    request: &SellerRequest,
    response: StreamedResponse,
) -> Result<StreamedResponse, UnsupportedProtocol> {
    let is_json_rpc = (request.to_http(None))
        .is_some_and(|request| memchr::memmem::find(request.body(), b"\"jsonrpc\"").is_some());
    let headers = response.headers();
    let is_buffered_json = headers.contains_key(CONTENT_LENGTH)
        && (headers.get(CONTENT_TYPE))
            .is_some_and(|value| value.as_bytes().starts_with(b"application/json"));
    let (response, message) = match is_event_stream(headers) {
        true if is_json_rpc => peek_first_event(response),
        false if is_json_rpc || is_buffered_json => peek_json(response),
        // Any other stream is forwarded without delay.
        _ => return Ok(response),
    };
    detect_in_json_rpc(&message).map_or(Ok(response), Err)
}

/// Returns the protocol of a 402 that has these `headers` and `body`, and no x402 terms.
pub(super) fn detect_protocol(headers: &HeaderMap, body: &Value) -> Option<UnsupportedProtocol> {
    let challenges = headers.get_all(WWW_AUTHENTICATE).into_iter();
    challenges
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .filter_map(|challenge| challenge.trim_ascii().split(|byte| *byte == b' ').next())
        .find_map(|scheme| match &scheme.to_ascii_lowercase()[..] {
            b"payment" => Some(MPP),
            b"l402" | b"lsat" => Some(L402),
            _ => None,
        })
        .or_else(|| detect_in_json_rpc(body))
}

/// Returns the protocol in which a JSON-RPC response, or a batch, requests payment.
fn detect_in_json_rpc(message: &Value) -> Option<UnsupportedProtocol> {
    if let Value::Array(batch) = message {
        return batch.iter().find_map(detect_in_json_rpc);
    }
    message.get("jsonrpc")?;
    let (error, result) = (&message["error"], &message["result"]);
    let (data, metadata) = (&error["data"], &result["_meta"]);
    let has_terms = |json: &Value| json.get("x402Version").is_some() && json["accepts"].is_array();
    let mut text_blocks = (result["content"].as_array().into_iter().flatten())
        .filter_map(|block| serde_json::from_str(block["text"].as_str()?).ok());
    let is_x402_result = result["isError"] == true
        && (has_terms(&result["structuredContent"])
            || (metadata.as_object()).is_some_and(|members| members.values().any(has_terms))
            || text_blocks.any(|json: Value| has_terms(&json)));
    if is_x402_result || has_terms(data) || has_terms(&data["x402"]) {
        return Some(X402_OVER_MCP);
    }
    // MCP also uses -32042 for URL elicitation, which has no `challenges`.
    let is_mpp = metadata.get("org.paymentauth/payment-required").is_some()
        || error["code"] == -32042 && data["challenges"].is_array();
    (is_mpp.then_some(MPP_OVER_MCP)).or((error["code"] == 402).then_some(X402_OVER_MCP))
}
