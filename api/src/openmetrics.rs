//! The response to `GET /metrics`.

use actix_web::HttpResponse;
use prometheus_client::{encoding::text, registry::Registry};

use crate::failure::HttpError;

pub(crate) fn encode_response(registry: &Registry) -> Result<HttpResponse, HttpError> {
    let mut body = String::new();
    text::encode(&mut body, registry).map_err(HttpError::internal)?;
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(HttpResponse::Ok().content_type(media_type).body(body))
}
