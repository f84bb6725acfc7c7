//! The handlers that modify the witness's state.

use std::{rc::Rc, time::Instant};

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{self, HeaderName, HeaderValue},
    web,
};
use cedulon_core::{
    format::cbor,
    scitt::{
        wire,
        wire::{Problem, RegisteredEntry},
    },
};
use cedulon_log::{Registration, RegistrationError};

use super::{
    context::{ServiceState, State},
    grouping::SubmissionBatcher,
    storage::{call_blocking, with_storage_timeout},
};
use crate::{body, failure::HttpError};

/// Large enough for a tree head that is sent as a history page.
const MAX_TREE_HEAD_BYTES: usize = 64 << 10;
const STATEMENT: &str = "application/scitt-statement+cose";

/// Microsoft's `scitt submit` requires this header, and accepts any value.
static TRANSACTION_ID: HeaderName = HeaderName::from_static("x-ms-ccf-transaction-id");

pub(super) async fn register_statement(
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, HttpError> {
    let (witness, submissions) = request
        .app_data::<State>()
        .zip(request.app_data::<Rc<SubmissionBatcher>>())
        .ok_or_else(|| HttpError::internal("the witness state is missing from the app data"))?;
    let client = witness.flood.admit(&request)?;
    let statement = body::read_body(
        &request,
        payload,
        &[wire::COSE, STATEMENT],
        witness.log.statement_limit(),
    )
    .await?;
    let start = Instant::now();
    let outcome = submissions.register(statement).await?;
    witness.metrics.record_registration_time(start.elapsed());
    witness
        .flood
        .record_rejections(client, std::slice::from_ref(&outcome));
    let RegisteredEntry { id, receipt } = witness.record_outcome(outcome)?;
    Ok(HttpResponse::Created()
        .content_type(HeaderValue::from_static(wire::COSE))
        .insert_header((
            header::LOCATION,
            ["/entries/", const_hex::Buffer::<32>::new().format(&id.0)].concat(),
        ))
        .insert_header((TRANSACTION_ID.clone(), HeaderValue::from_static("0.0")))
        .body(receipt))
}

pub(super) async fn register_batch(
    witness: State,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, HttpError> {
    let client = witness.flood.admit(&request)?;
    let permits = witness.flood.acquire_batch_permits(client)?;
    let body = body::read_body(
        &request,
        payload,
        &[wire::CBOR_SEQUENCE, wire::COSE],
        wire::MAX_BATCH_BYTES,
    )
    .await?;
    let response_body = web::block(move || {
        let outcomes = witness.log.register_all(&split_batch(&body)?);
        drop(permits);
        witness.flood.record_rejections(client, &outcomes);
        if !outcomes.is_empty()
            && outcomes.iter().all(|outcome| {
                matches!(
                    outcome,
                    Err(RegistrationError::Busy | RegistrationError::Failed(_))
                )
            })
        {
            witness.record_outcome(outcomes[0].clone())?;
        }
        Ok::<_, HttpError>(
            outcomes
                .into_iter()
                .map(|outcome| wire::encode_result(&witness.record_outcome(outcome)))
                .collect::<Vec<_>>()
                .concat(),
        )
    });
    Ok(HttpResponse::Ok().content_type(wire::CBOR_SEQUENCE).body(
        with_storage_timeout(response_body)
            .await?
            .map_err(HttpError::internal)??,
    ))
}

/// Checks a tree head that a client has stored against the log.
pub(super) async fn check_tree_head(
    witness: State,
    request: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, HttpError> {
    let client = witness.flood.admit(&request)?;
    let head = body::read_body(&request, payload, &[wire::COSE], MAX_TREE_HEAD_BYTES).await?;
    witness.flood.add_penalty(client, 1);
    match call_blocking(&witness.log, move |log| log.check_tree_head(&head)).await? {
        true => Ok(HttpResponse::NoContent().finish()),
        false => Err(HttpError::new(
            409,
            "Inconsistent",
            "the log does not extend this tree head, so the witness signs nothing until it does",
        )),
    }
}

fn split_batch(body: &[u8]) -> Result<Vec<&[u8]>, HttpError> {
    let mut statements = Vec::new();
    for item in cbor::split_sequence(body) {
        if statements.len() == wire::MAX_BATCH_STATEMENTS {
            return Err(HttpError::new(
                413,
                "Payload Too Large",
                format_args!(
                    "a batch has at most {} statements",
                    wire::MAX_BATCH_STATEMENTS
                ),
            ));
        }
        let statement = item.map_err(|error| {
            HttpError::malformed(format_args!(
                "item {} of the batch: {error}",
                statements.len() + 1
            ))
        })?;
        statements.push(statement);
    }
    Ok(statements)
}

impl ServiceState {
    /// Counts and logs `outcome`, and converts a rejection to problem details.
    fn record_outcome(&self, outcome: Registration) -> Result<RegisteredEntry, Problem> {
        self.metrics.count_outcome(&outcome);
        match &outcome {
            Err(RegistrationError::Failed(error)) if !error.is_already_logged() => {
                tracing::error!(%error, "a registration failed")
            }
            Err(RegistrationError::Fork { kind, evidence, .. }) => {
                tracing::warn!(kind = kind.title(), %evidence, "rejected a fork")
            }
            _ => {}
        }
        outcome.map_err(|rejection| rejection.to_problem())
    }
}
