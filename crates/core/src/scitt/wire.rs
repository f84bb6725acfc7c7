//! The HTTP bodies, other than statements and receipts, that the service and its client share.

use serde::{Deserialize, Serialize};

use super::Issuer;
use crate::format::{
    Hash, cbor,
    cbor::{DecodeMode, Fields, Value},
};

/// The maximum number of statements in a batch.
pub const MAX_BATCH_STATEMENTS: usize = 1024;
/// The maximum body size of a batch.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// The media type of one statement or receipt.
pub const COSE: &str = "application/cose";
/// The media type of a batch and of its results.
pub const CBOR_SEQUENCE: &str = "application/cbor-seq";
/// The media type of RFC 9290 problem details.
pub const CONCISE_PROBLEM: &str = "application/concise-problem-details+cbor";

/// A registered statement's entry id and inclusion receipt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegisteredEntry {
    /// The entry id.
    pub id: Hash,
    /// An RFC 9942 inclusion receipt.
    pub receipt: Vec<u8>,
}

/// An error response.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{status} {title}: {detail}")]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// A stable name, such as `Equivocation`.
    pub title: String,
    /// A human-readable description.
    pub detail: String,
    /// The id of the evidence entry, for a fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Hash>,
    /// The number of seconds to wait before retrying the same request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u64>,
    /// The id of the pending approval request, for a gate's denial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

/// One page of a search.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SearchPage {
    /// The matches, oldest first.
    pub entries: Vec<SearchMatch>,
    /// The start index of the next page, which may be set even if this page is not full.
    pub next: Option<u64>,
}

/// An entry that matches a search.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SearchMatch {
    /// The entry id.
    pub id: Hash,
    /// The entry's index.
    pub index: u64,
    /// The statement's issuer.
    pub issuer: Issuer,
}

const TITLE: i64 = -1;
const DETAIL: i64 = -2;
const STATUS: i64 = 1;
const ID: i64 = 2;
const RECEIPT: i64 = 3;
const RETRY_AFTER: i64 = 4;

impl Problem {
    /// Creates a problem without evidence or a retry delay.
    pub fn new(status: u16, title: &str, detail: impl ToString) -> Self {
        Self {
            status,
            title: title.into(),
            detail: detail.to_string(),
            evidence: None,
            retry_after: None,
            approval: None,
        }
    }

    /// Returns the RFC 9290 body, with the title and the detail.
    pub fn to_concise(&self) -> Vec<u8> {
        Value::from_labelled([
            (TITLE, (&self.title).into()),
            (DETAIL, (&self.detail).into()),
        ])
        .encode()
    }

    /// Parses an RFC 9290 body.
    pub fn from_concise(status: u16, body: &[u8]) -> Option<Self> {
        Self::from_fields(
            status,
            Fields::from_value(&cbor::decode(body, DecodeMode::Lenient).ok()?, "").ok()?,
        )
    }

    fn from_fields(status: u16, fields: Fields<'_, '_>) -> Option<Self> {
        Some(Self::new(
            status,
            fields.get(TITLE)?.as_text()?,
            fields.get(DETAIL)?.as_text()?,
        ))
    }
}

/// Encodes one item of a batch response.
pub fn encode_result(result: &Result<RegisteredEntry, Problem>) -> Vec<u8> {
    match result {
        Ok(RegisteredEntry { id, receipt }) => cbor::encode_with(48 + receipt.len(), |encoder| {
            encoder
                .map(3)?
                .i64(STATUS)?
                .u16(201)?
                .i64(ID)?
                .bytes(&id.0)?
                .i64(RECEIPT)?
                .bytes(receipt)
                .map(drop)
        }),
        Err(problem) => {
            let required_members = [
                (STATUS, u64::from(problem.status).into()),
                (TITLE, (&problem.title).into()),
                (DETAIL, (&problem.detail).into()),
            ];
            let evidence = problem.evidence.as_ref().map(|id| (ID, id.into()));
            let retry_after = problem
                .retry_after
                .map(|seconds| (RETRY_AFTER, seconds.into()));
            Value::from_labelled(
                required_members
                    .into_iter()
                    .chain(evidence)
                    .chain(retry_after),
            )
            .encode()
        }
    }
}

/// Decodes a batch response, or returns `None` if it is malformed.
pub fn decode_results(mut body: &[u8]) -> Option<Vec<Result<RegisteredEntry, Problem>>> {
    let mut results = Vec::new();
    while !body.is_empty() {
        let (item, len) = cbor::decode_prefix(body, DecodeMode::Deterministic).ok()?;
        let fields = Fields::from_value(&item, "").ok()?;
        let id = fields.get(ID).and_then(Value::as_hash);
        results.push(match fields.get(STATUS)?.as_uint()?.try_into().ok()? {
            201 => Ok(RegisteredEntry {
                id: id?,
                receipt: fields.get(RECEIPT)?.as_bytes()?.to_vec(),
            }),
            status => Err(Problem {
                evidence: id,
                retry_after: fields.get(RETRY_AFTER).and_then(Value::as_uint),
                ..Problem::from_fields(status, fields)?
            }),
        });
        body = &body[len..];
    }
    Some(results)
}
