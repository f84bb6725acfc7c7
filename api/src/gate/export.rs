//! Handlers that serve exports and policies to the operator and auditors.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use actix_web::{
    HttpRequest, HttpResponse,
    body::{BodySize, MessageBody},
    rt::task::spawn_blocking,
    web::{self, Bytes, Query},
};
use cedulon_core::scitt::wire::CBOR_SEQUENCE;
use cedulon_issuer::{BooksExport, ExportFormat, ExportPeriod, Folder, Gate, GateBooksError};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::{
    service::{HandlerResult, READER_ROLES, State},
    wire,
};
use crate::failure::HttpError;

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum FormatParameter {
    #[default]
    Cose,
    Json,
    Csv,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportQuery {
    from: Option<u64>,
    to: Option<u64>,
    #[serde(default)]
    format: FormatParameter,
    #[serde(default)]
    open: bool,
}

impl ExportQuery {
    fn period(&self) -> ExportPeriod {
        ExportPeriod {
            from_ms: self.from,
            to_ms: self.to,
        }
    }

    async fn create_export(&self, service: &State) -> Result<BooksExport, HttpError> {
        let export = match self.open {
            true => service.gate.export_with_open_epoch(self.period()),
            false => service.gate.export(self.period()),
        };
        Ok(export.await?)
    }
}

pub(super) async fn get_summary(service: State, request: HttpRequest) -> HandlerResult {
    let query = authorize_and_parse_query(&service, &request)?;
    Ok(HttpResponse::Ok().json(query.create_export(&service).await?.summary))
}

pub(super) async fn get_export(service: State, request: HttpRequest) -> HandlerResult {
    let query = authorize_and_parse_query(&service, &request)?;
    let (media_type, export_format) = match query.format {
        FormatParameter::Cose => (CBOR_SEQUENCE, ExportFormat::Cose),
        FormatParameter::Json => ("application/jsonl", ExportFormat::Json),
        FormatParameter::Csv => return stream_csv(&service, query.period()).await,
    };
    Ok(stream_response(
        media_type,
        query.create_export(&service).await?.encode(export_format),
    ))
}

pub(super) async fn stream_csv(service: &State, period: ExportPeriod) -> HandlerResult {
    Ok(stream_response(
        "text/csv; charset=utf-8",
        service.gate.export_csv(period).await?.lines(),
    ))
}

fn stream_response(
    media_type: &str,
    parts: impl Iterator<Item = Result<Vec<u8>, GateBooksError>> + Send + 'static,
) -> HttpResponse {
    let (chunks, body) = mpsc::channel(4);
    spawn_blocking(move || {
        let mut parts = parts.peekable();
        while parts.peek().is_some() && chunks.blocking_send(next_chunk(&mut parts)).is_ok() {}
    });
    HttpResponse::Ok()
        .content_type(media_type)
        .body(ChunkedBody(body))
}

pub(super) async fn get_extract(service: State, request: HttpRequest) -> HandlerResult {
    let query = authorize_and_parse_query(&service, &request)?;
    let export = query.create_export(&service).await?;
    let rail = service.simulated_rail.clone();
    let rail = rail.ok_or_else(|| {
        HttpError::new(
            404,
            "no-simulated-rail",
            "this gate's simulated rail is disabled",
        )
    })?;
    let (from_ms, to_ms) = query.period().resolve_bounds(&export.summary);
    let json = web::block(move || {
        rail.extract(from_ms, to_ms)
            .map(|extract| extract.to_json())
    });
    let json = json
        .await
        .map_err(HttpError::internal)?
        .map_err(HttpError::internal)?;
    Ok(HttpResponse::Ok().content_type(wire::JSON).body(json))
}

pub(super) async fn get_policies(service: State, request: HttpRequest) -> HandlerResult {
    service.authorize(&request, READER_ROLES)?;
    Ok(HttpResponse::Ok().json(
        service
            .run_with_directory(|directory: &Folder, _: &Gate| directory.read_policy_documents())
            .await?,
    ))
}

fn authorize_and_parse_query(
    service: &State,
    request: &HttpRequest,
) -> Result<ExportQuery, HttpError> {
    service.authorize(request, READER_ROLES)?;
    let query = Query::<ExportQuery>::from_query(request.query_string());
    Ok(query.map_err(wire::malformed_request)?.into_inner())
}

fn next_chunk(
    objects: &mut impl Iterator<Item = Result<Vec<u8>, GateBooksError>>,
) -> Result<Bytes, GateBooksError> {
    let mut chunk = Vec::with_capacity(2 * CHUNK_BYTES);
    while chunk.len() < CHUNK_BYTES
        && let Some(object) = objects.next()
    {
        chunk.extend(object.inspect_err(|error| tracing::error!(%error, "an export failed"))?);
    }
    Ok(chunk.into())
}

/// A streamed body. An error aborts the connection, so that a client cannot mistake a truncated
/// export for a complete one.
struct ChunkedBody(mpsc::Receiver<Result<Bytes, GateBooksError>>);

impl MessageBody for ChunkedBody {
    type Error = GateBooksError;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, GateBooksError>>> {
        self.0.poll_recv(context)
    }
}
