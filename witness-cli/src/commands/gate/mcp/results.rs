//! Converts the gate's responses to tool results. A denial is a tool error rather than a protocol
//! error, so that the model can read it.

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_issuer::{Budget, GateClientError, ProofState, State};
use cedulon_witness::x402::pay::{PayError, PurchaseResult};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::json;

/// The page size for large bodies, small enough for a model's context.
pub(super) const PAGE_BYTES: u64 = 24 << 10;
/// The largest body that is inlined in a purchase's result, which hosts receive both as text and as
/// structured content.
pub(super) const INLINE_BYTES: u64 = 8 << 10;

pub(super) fn from_budget(budget: Budget) -> CallToolResult {
    build_result(&budget, false, budget.summary())
}

/// Returns the result of a spend or of an attempt lookup.
pub(super) fn from_attempt(purchase: PurchaseResult) -> CallToolResult {
    let is_aborted = purchase
        .attempt
        .as_ref()
        .is_some_and(|attempt| attempt.state == State::Aborted);
    match (&purchase.attempt, &purchase.content) {
        (Some(attempt), None) => build_result(attempt, is_aborted, [attempt.summary()]),
        _ => build_result(&purchase, is_aborted, summarize_purchase(&purchase)),
    }
}

/// Adds the receipt's proof, or when it is due, to the result of looking an attempt up.
pub(super) fn with_proof(mut result: CallToolResult, proof: Option<ProofState>) -> CallToolResult {
    let (name, value) = match proof {
        Some(ProofState::Ready(proof)) => ("proofBase64", json!(STANDARD.encode(proof.to_bytes()))),
        Some(ProofState::Due(due)) => ("proofDue", json!(due)),
        None => return result,
    };
    result
        .content
        .push(ContentBlock::text(json!({name: value}).to_string()));
    if let Some(structure) = &mut result.structured_content {
        structure[name] = value;
    }
    result
}

pub(super) fn from_purchase(mut purchase: PurchaseResult) -> CallToolResult {
    // The seller's signed artifacts would only fill the model's context; `receipt` has them.
    if let Some(attempt) = &mut purchase.attempt {
        (attempt.evidence)
            .retain(|name, _| ["delivery", "sellerChecks", "chain"].contains(&name.as_str()));
    }
    build_result(
        &purchase,
        !purchase.delivered,
        summarize_purchase(&purchase),
    )
}

pub(super) fn in_progress() -> CallToolResult {
    let detail = "the purchase is still under way; call pay again with the same arguments to collect it, which pays nothing more";
    CallToolResult::structured(json!({"inProgress": true, "detail": detail}))
}

/// Returns the page at `offset`. `bytes` is one byte longer than a page if more content follows.
pub(super) fn from_page(mut bytes: Vec<u8>, offset: u64) -> CallToolResult {
    let read_count = bytes.len();
    bytes.truncate(PAGE_BYTES as usize);
    // A page that would end inside a character ends before it.
    if let Err(error) = str::from_utf8(&bytes)
        && error.error_len().is_none()
        && read_count > bytes.len()
    {
        bytes.truncate(error.valid_up_to());
    }
    let next = match read_count > bytes.len() {
        true => format!(
            "The next page is at offset {}.",
            offset + bytes.len() as u64
        ),
        false => "That is the last page.".into(),
    };
    let (page, encoding_note) = match String::from_utf8(bytes) {
        Ok(text) => (text, ""),
        Err(binary) => (
            STANDARD.encode(binary.as_bytes()),
            "This page is in base64. ",
        ),
    };
    // With a structured result too, a host would get the page twice.
    CallToolResult::success(vec![
        ContentBlock::text(page),
        ContentBlock::text(format!("{encoding_note}{next}")),
    ])
}

/// Returns the result for `error`. `retry_advice` is appended if the gate returned no decision.
pub(super) fn from_error(error: &anyhow::Error, retry_advice: &str) -> CallToolResult {
    let denial = error.downcast_ref().and_then(|error| match error {
        GateClientError::Rejected(problem) if problem.title == PayError::CONTENT_UNAVAILABLE => {
            Some(problem)
        }
        error => GateClientError::denial(error),
    });
    CallToolResult::structured_error(match (denial, error.downcast_ref::<serde_json::Error>()) {
        (Some(denial), _) => {
            json!({"code": denial.title, "detail": denial.detail, "retryAfter": denial.retry_after, "approval": denial.approval})
        }
        (_, Some(cause)) => json!({"code": "malformed-request", "detail": cause.to_string()}),
        _ => json!({"code": "engine-unavailable", "detail": format!("{error}; {retry_advice}")}),
    })
}

fn summarize_purchase(purchase: &PurchaseResult) -> impl Iterator<Item = String> {
    let stored_content = (purchase.content.as_ref())
        .filter(|content| content.text.is_none() && content.base64.is_none());
    let download_hint = stored_content.map(|content| {
        format!(
            "The content has {} bytes. Read it with the content tool and its id.",
            content.bytes
        )
    });
    purchase
        .attempt
        .iter()
        .map(|attempt| attempt.summary())
        .chain(download_hint)
}

/// Returns `value` as structured content and as JSON text, followed by the human-readable `lines`.
fn build_result(
    value: &impl Serialize,
    is_error: bool,
    lines: impl IntoIterator<Item = String>,
) -> CallToolResult {
    let mut result = match is_error {
        true => CallToolResult::structured_error(json!(value)),
        false => CallToolResult::structured(json!(value)),
    };
    result
        .content
        .extend(lines.into_iter().map(ContentBlock::text));
    result
}
