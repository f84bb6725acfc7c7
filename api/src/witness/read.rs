//! Receipts, statements, searches and histories.

use std::rc::Rc;

use actix_web::{HttpRequest, HttpResponse, http::header, web};
use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{HistoryPage, Issuer, wire},
};
use cedulon_log::Query;
use serde::Deserialize;

use super::{
    context::State,
    grouping::ReceiptBatcher,
    storage::{call_blocking, read_blocking},
};
use crate::failure::HttpError;

type HandlerResult = Result<HttpResponse, HttpError>;

pub(super) async fn get_receipt(request: HttpRequest) -> HandlerResult {
    let batcher = request.app_data::<Rc<ReceiptBatcher>>();
    let batcher = batcher
        .ok_or_else(|| HttpError::internal("the receipt batcher is missing from the app data"))?;
    let id = request.match_info().query("id");
    let receipt = batcher
        .read_receipt(parse_entry_id(id)?)
        .await?
        .ok_or_else(entry_not_found)?;
    Ok(HttpResponse::Ok()
        .content_type(wire::COSE)
        .insert_header((header::LOCATION, ["/entries/", id].concat()))
        .body(receipt))
}

pub(super) async fn get_statement(witness: State, id: web::Path<String>) -> HandlerResult {
    let id = parse_entry_id(&id)?;
    Ok(cose_response(
        read_blocking(&witness.log, move |log| log.read_transparent_statement(&id))
            .await?
            .ok_or_else(entry_not_found)?,
    ))
}

#[derive(Deserialize)]
pub(super) struct SearchQuery {
    subject: Option<String>,
    issuer: Option<String>,
    from: Option<u64>,
}

pub(super) async fn search_entries(
    witness: State,
    web::Query(search): web::Query<SearchQuery>,
) -> HandlerResult {
    let is_non_empty = |text: &String| !text.is_empty();
    let query = Query {
        subject: search.subject.filter(is_non_empty),
        issuer: search
            .issuer
            .filter(is_non_empty)
            .as_deref()
            .map(parse_issuer)
            .transpose()?,
    };
    Ok(HttpResponse::Ok().json(
        read_blocking(&witness.log, move |log| {
            log.search(&query, search.from.unwrap_or(0))
        })
        .await?,
    ))
}

#[derive(Deserialize)]
pub(super) struct HistoryQuery {
    nonce: String,
    from: Option<u64>,
    limit: Option<usize>,
    version: Option<u32>,
}

pub(super) async fn get_history(
    witness: State,
    did: web::Path<String>,
    query: web::Query<HistoryQuery>,
) -> HandlerResult {
    let (issuer, from) = (parse_issuer_key(&did)?, query.from.unwrap_or(0));
    let nonce = const_hex::decode(&query.nonce)
        .ok()
        .filter(|nonce| (1..=HistoryPage::MAX_NONCE_BYTES).contains(&nonce.len()));
    let nonce = nonce.ok_or_else(|| {
        HttpError::malformed(format_args!(
            "nonce must be 1 to {} bytes, in hex",
            HistoryPage::MAX_NONCE_BYTES
        ))
    })?;
    Ok(cose_response(
        call_blocking(&witness.log, move |log| {
            log.read_history_for_client(&issuer, &nonce, from, query.limit, query.version)
        })
        .await?,
    ))
}

#[derive(Deserialize)]
pub(super) struct ConsistencyQuery {
    from: u64,
    to: u64,
}

pub(super) async fn get_consistency_proof(
    witness: State,
    sizes: web::Query<ConsistencyQuery>,
) -> HandlerResult {
    let (receipt, size) = read_blocking(&witness.log, move |log| {
        Ok((log.prove_consistency(sizes.from, sizes.to)?, log.size()))
    })
    .await?;
    Ok(cose_response(receipt.ok_or_else(|| {
        HttpError::malformed(format_args!(
            "the sizes must satisfy 0 < from < to <= {size}, the size of the log"
        ))
    })?))
}

pub(super) fn cose_response(body: Vec<u8>) -> HttpResponse {
    HttpResponse::Ok().content_type(wire::COSE).body(body)
}

pub(super) fn parse_entry_id(text: &str) -> Result<Hash, HttpError> {
    text.parse()
        .map_err(|_| HttpError::new(404, "Not Found", "an entry id is 64 lowercase hex digits"))
}

/// Parses a `did:key`, or the URI of an enrolled issuer.
pub(super) fn parse_issuer(iss: &str) -> Result<Issuer, HttpError> {
    Issuer::from_claim(iss)
        .ok()
        .filter(|_| iss.contains(':'))
        .ok_or_else(|| {
            HttpError::malformed("an issuer is a did:key, for Ed25519 or P-256, or an enrolled URI")
        })
}

pub(super) fn parse_issuer_key(did: &str) -> Result<PublicKey, HttpError> {
    PublicKey::from_did(did)
        .map_err(|_| HttpError::malformed("an issuer is a did:key, for Ed25519 or P-256"))
}

pub(super) fn entry_not_found() -> HttpError {
    HttpError::new(404, "Not Found", "the log has no entry with this id")
}
