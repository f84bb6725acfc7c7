//! Metadata routes: the witness's policy, keys, health, metrics and OpenAPI document.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{self, ContentType},
    web,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cedulon_core::{
    format::{PublicKey, cbor::Value},
    scitt::Statement,
};
use serde_json::json;

use super::{context::State, read::cose_response, storage::read_blocking};
use crate::{
    failure::{HttpError, prefers_json},
    openmetrics,
};

const CBOR: &str = "application/cbor";

pub(super) async fn get_policy(
    witness: State,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let transparent = read_blocking(&witness.log, |log| log.read_policy()).await?;
    let mut response = match prefers_json(&request) {
        true => HttpResponse::Ok().content_type(ContentType::json()).body(
            Statement::parse(&transparent)
                .map_err(HttpError::internal)?
                .payload()
                .to_vec(),
        ),
        false => cose_response(transparent),
    };
    response
        .headers_mut()
        .insert(header::VARY, header::ACCEPT.into());
    Ok(response)
}

/// Returns the COSE key set, with the current key first.
pub(super) async fn get_keys(witness: State) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(CBOR)
        .body(Value::array(witness.log.keys().iter().rev().map(PublicKey::to_cose_key)).encode())
}

pub(super) async fn get_key(
    witness: State,
    kid: web::Path<String>,
) -> Result<HttpResponse, HttpError> {
    let key = witness
        .log
        .keys()
        .iter()
        .find(|key| *kid == URL_SAFE_NO_PAD.encode(key.thumbprint().0));
    let key = key.ok_or_else(|| {
        HttpError::new(
            404,
            "No such key",
            "a kid is a key's RFC 9679 thumbprint, in unpadded base64url",
        )
    })?;
    Ok(HttpResponse::Ok()
        .content_type(CBOR)
        .body(key.to_cose_key().encode()))
}

pub(super) async fn get_health(witness: State) -> Result<HttpResponse, HttpError> {
    let log = &witness.log;
    let head = read_blocking(log, |log| {
        log.halt_reason().map_or_else(|| log.read_head(), Err)
    })
    .await?;
    Ok(HttpResponse::Ok().json(json!({"status": "ok", "origin": log.origin(), "key": log.key(), "treeSize": head.size(), "root": head.tree().root()})))
}

pub(super) async fn get_metrics(witness: State) -> Result<HttpResponse, HttpError> {
    openmetrics::encode_response(&witness.metrics.build_registry(&witness.log))
}

pub(super) async fn get_openapi() -> HttpResponse {
    HttpResponse::Ok()
        .content_type(ContentType::json())
        .body(include_str!("../../openapi.json"))
}
