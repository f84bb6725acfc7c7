use std::time::Duration;

use actix_web::{
    HttpRequest,
    http::header,
    rt::time::timeout,
    web::{Bytes, BytesMut, Payload},
};
use futures_util::StreamExt;

use crate::{connection::Connection, failure::HttpError};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads the request body. Fails if its type is not in `media_types`, it exceeds `limit` bytes, or
/// [`BODY_TIMEOUT`] expires. An empty `media_types` accepts any type.
pub(crate) async fn read_body(
    request: &HttpRequest,
    mut payload: Payload,
    media_types: &[&str],
    limit: usize,
) -> Result<Bytes, HttpError> {
    let header = |name| {
        request
            .headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let media_type = header(header::CONTENT_TYPE)
        .and_then(|value| value.split(';').next())
        .unwrap_or_default()
        .trim();
    let matches_type = |accepted: &&str| accepted.eq_ignore_ascii_case(media_type);
    if !media_types.is_empty() && !media_types.iter().any(matches_type) {
        return Err(HttpError::new(
            415,
            "Unsupported Media Type",
            format_args!("the Content-Type must be {}", media_types.join(" or ")),
        ));
    }
    let too_large = || {
        HttpError::new(
            413,
            "Payload Too Large",
            format_args!("the body must be at most {limit} bytes"),
        )
    };
    if header(header::CONTENT_LENGTH)
        .and_then(|length| length.parse::<usize>().ok())
        .is_some_and(|length| length > limit)
    {
        return Err(too_large());
    }
    // actix-web's own collector reserves 32 KiB for each body, and most are one small chunk.
    let collect = async {
        let mut body = BytesMut::new();
        while let Some(chunk) = payload.next().await {
            let chunk = chunk.map_err(HttpError::malformed)?;
            if body.len() + chunk.len() > limit {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    };
    let timeout_error = |_| {
        HttpError::new(
            408,
            "Request Timeout",
            format_args!("the body must arrive within {BODY_TIMEOUT:?}"),
        )
    };
    let _waiting = Connection::from_request(request).map(Connection::suspend_busy);
    timeout(BODY_TIMEOUT, collect)
        .await
        .map_err(timeout_error)?
}
