use cedulon_core::scitt::{Issuer, Statement};

use crate::error::LogError;

/// A logged statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The statement's bytes, whose SHA-256 is the entry id.
    pub statement: Vec<u8>,
    /// The registration time, in POSIX milliseconds.
    pub registered_ms: u64,
}

impl Entry {
    /// Parses the statement. `index` is the entry's index, for the error.
    pub(crate) fn parse(&self, index: u64) -> Result<Statement, LogError> {
        Statement::parse(&self.statement).map_err(|_| LogError::CorruptEntry(index))
    }
}

/// A search filter. If neither field is set, every entry matches.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// The statement's `sub`.
    pub subject: Option<String>,
    /// The statement's `iss`.
    pub issuer: Option<Issuer>,
}

impl Query {
    pub(crate) fn matches(&self, statement: &Statement) -> bool {
        (self.subject.as_ref()).is_none_or(|subject| subject == statement.subject())
            && (self.issuer.as_ref()).is_none_or(|issuer| issuer == statement.iss())
    }
}
