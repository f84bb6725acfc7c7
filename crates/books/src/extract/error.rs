use std::io;

use cedulon_core::{
    clock::display_ms,
    format::{
        SignError,
        json::{JsonError, StreamError},
    },
};

use crate::settlement::ShapeError;

/// An error in reading or signing an extract.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExtractError {
    /// The file cannot be read, or is too large.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is not I-JSON.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// The JSON is not an extract.
    #[error(
        "missing-extract-body: an extract is a JSON object with a `body`; a plain export of settlements is not one"
    )]
    NoBody,
    /// A member of the body is missing or has the wrong type.
    #[error("{fault}-extract-{name}: {name} must be {rule}")]
    Member {
        /// `missing` or `malformed`, as the protocol names the error.
        fault: &'static str,
        /// The member's name.
        name: &'static str,
        /// The requirement that the member violates.
        rule: &'static str,
    },
    /// The window does not end after it starts.
    #[error("the window must end after it starts")]
    EmptyWindow,
    /// The window has not ended.
    #[error("the window ends at {}, so its payments are not all known yet", cedulon_core::clock::display_ms(*.0))]
    NotEnded(u64),
    /// The clock skew tolerance exceeds the maximum that an audit accepts.
    #[error(
        "the clock allowance is at most 5m; for a rail that books payments later, audit with --booking-lag"
    )]
    ClockSkewTooLarge,
    /// A row has the wrong shape.
    #[error("line {line}: {fault}")]
    Row {
        /// The line on which the row starts.
        line: u64,
        /// The row's error.
        #[source]
        fault: ShapeError,
    },
    /// A row to be signed has a malformed amount.
    #[error("the row {reference:?} has the amount {amount:?}, which is not minor units")]
    Amount {
        /// The row's ref.
        reference: String,
        /// The row's amount.
        amount: String,
    },
    /// A row to be signed lies outside the window.
    #[error("the row {reference:?} has the time {}, which is outside the window", display_ms(*timestamp_ms))]
    OutsideWindow {
        /// The row's ref.
        reference: String,
        /// The row's time.
        timestamp_ms: u64,
    },
    /// The signer failed.
    #[error(transparent)]
    Sign(#[from] SignError),
}

impl From<StreamError> for ExtractError {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Io(error) => error.into(),
            StreamError::Json(error) => error.into(),
        }
    }
}
