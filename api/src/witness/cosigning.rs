//! The routes on which this witness cosigns other logs (c2sp.org/tlog-witness).

use actix_web::{HttpRequest, HttpResponse, http::header::ContentType, web};
use cedulon_core::tlog::ConsistencyProof;
use cedulon_log::cosigning::CosignError;

use super::{context::State, tiles};
use crate::{body, failure::HttpError};

/// Large enough for the 16 post-quantum signatures that a note may carry.
const MAX_REQUEST_BYTES: usize = 128 << 10;

pub(super) async fn add_checkpoint(
    witness: State,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, HttpError> {
    let body = body::read_body(&request, payload, &[], MAX_REQUEST_BYTES).await?;
    let text = str::from_utf8(&body).map_err(HttpError::malformed)?;
    let extension: ConsistencyProof = text.parse().map_err(HttpError::malformed)?;
    let outcome = web::block(move || match witness.log.cosigner() {
        Some(cosigner) => cosigner.cosign(&extension),
        None => Err(CosignError::UnknownLog),
    });
    let rejection = match outcome.await.map_err(HttpError::internal)? {
        Ok(line) => {
            return Ok(HttpResponse::Ok()
                .content_type(ContentType::plaintext())
                .body(line));
        }
        Err(rejection) => rejection,
    };
    Err(match rejection {
        CosignError::SizeMismatch(size) => {
            let mut conflict = HttpResponse::Conflict();
            return Ok(conflict
                .content_type("text/x.tlog.size")
                .body(format!("{size}\n")));
        }
        CosignError::UnknownLog => HttpError::new(404, "Not Found", rejection),
        CosignError::Unsigned => HttpError::new(403, "Forbidden", rejection),
        CosignError::OldSizeTooLarge => HttpError::malformed(rejection),
        CosignError::Inconsistent => HttpError::new(422, "Inconsistent", rejection),
        CosignError::Failed(error) => HttpError::internal(error),
    })
}

pub(super) async fn get_cosigned_head(
    witness: State,
    origin_hash: web::Path<String>,
) -> Result<HttpResponse, HttpError> {
    // The lookup may block on an fsync of the same log's head.
    let head = web::block(move || {
        let cosigner = witness.log.cosigner()?;
        cosigner.read_latest_head(&origin_hash.parse().ok()?)
    });
    let detail = "this service has cosigned no log whose origin has this SHA-256";
    let head = head.await.map_err(HttpError::internal)?;
    Ok(tiles::signed_note_response(
        &head.ok_or_else(|| HttpError::new(404, "Not Found", detail))?,
    ))
}
