//! The tree head and the tiles (c2sp.org/tlog-tiles), with cache headers for a CDN.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, ContentType},
};
use cedulon_core::tlog::{SignedHead, Tile};

use super::{context::State, storage::read_blocking};
use crate::failure::HttpError;

pub(super) async fn get_checkpoint(witness: State) -> Result<HttpResponse, HttpError> {
    Ok(signed_note_response(
        &read_blocking(&witness.log, |log| log.read_signed_head()).await?,
    ))
}

/// Serves a tile. An incomplete tile gets a 404, which, like every error, is never cached.
pub(super) async fn get_tile(
    witness: State,
    request: HttpRequest,
) -> Result<HttpResponse, HttpError> {
    let not_found = |detail| HttpError::new(404, "Not Found", detail);
    let tile = request.path().strip_prefix('/').and_then(Tile::from_path);
    let tile = tile.ok_or_else(|| not_found("a tile's path is /tile/LEVEL/NUMBER[.p/WIDTH]"))?;
    let body = read_blocking(&witness.log, move |log| log.read_tile(&tile)).await?;
    Ok(HttpResponse::Ok()
        .content_type(ContentType::octet_stream())
        .insert_header((CACHE_CONTROL, "public, max-age=31536000, immutable"))
        .insert_header((ACCESS_CONTROL_ALLOW_ORIGIN, "*"))
        .body(body.ok_or_else(|| not_found("the log does not have all of this tile yet"))?))
}

pub(super) fn signed_note_response(head: &SignedHead) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(ContentType::plaintext())
        .insert_header((CACHE_CONTROL, "public, max-age=1"))
        .insert_header((ACCESS_CONTROL_ALLOW_ORIGIN, "*"))
        .body(head.to_string())
}
