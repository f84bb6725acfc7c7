//! Blocking storage calls, with a timeout.

use std::{sync::Arc, time::Duration};

use actix_web::{rt::time::timeout, web};
use cedulon_core::scitt::wire::Problem;
use cedulon_log::{HistoryRequestError, Log, LogError, TreeHeadCheckError};

use crate::failure::HttpError;

/// Shorter than our client's timeout, so that the client receives the cause.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs `read`, which may block on a disk or a database, on a blocking thread.
pub(super) async fn read_blocking<T: Send + 'static>(
    log: &Arc<Log>,
    read: impl FnOnce(&Log) -> Result<T, LogError> + Send + 'static,
) -> Result<T, HttpError> {
    call_blocking(log, read).await
}

/// Like [`read_blocking`], for a `call` with any error type that converts to an HTTP error.
pub(super) async fn call_blocking<T: Send + 'static, E: Into<HttpError> + Send + 'static>(
    log: &Arc<Log>,
    call: impl FnOnce(&Log) -> Result<T, E> + Send + 'static,
) -> Result<T, HttpError> {
    let log = log.clone();
    let result = with_storage_timeout(web::block(move || call(&log))).await?;
    result.map_err(HttpError::internal)?.map_err(Into::into)
}

/// Also logs the error, because the response omits its details.
impl From<LogError> for HttpError {
    fn from(error: LogError) -> Self {
        if !error.is_already_logged() {
            tracing::error!(%error, "a read failed");
        }
        Self(error.to_problem())
    }
}

impl From<TreeHeadCheckError> for HttpError {
    fn from(error: TreeHeadCheckError) -> Self {
        match error {
            TreeHeadCheckError::Log(error) => error.into(),
            TreeHeadCheckError::InvalidTreeHead(_) => Self::malformed(error),
        }
    }
}

impl From<HistoryRequestError> for HttpError {
    fn from(error: HistoryRequestError) -> Self {
        match error {
            HistoryRequestError::Log(error) => error.into(),
            HistoryRequestError::UpgradeRequired { .. } => {
                Self(Problem::new(400, "Upgrade required", error))
            }
        }
    }
}

/// Awaits `work`, or returns a 503 error after [`STORAGE_TIMEOUT`]. The operation is not cancelled.
pub(super) async fn with_storage_timeout<T>(work: impl Future<Output = T>) -> Result<T, HttpError> {
    timeout(STORAGE_TIMEOUT, work).await.map_err(|_| {
        tracing::warn!("the storage did not respond within {:?}", STORAGE_TIMEOUT);
        storage_unavailable()
    })
}

pub(super) fn storage_unavailable() -> HttpError {
    let detail = "the witness's storage is not responding; it is safe to retry the request later";
    HttpError::with_retry_after(503, "Service Unavailable", detail, 5)
}
