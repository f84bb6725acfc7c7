use std::{fmt, str::FromStr};

use cedulon_core::format::Hash;

use crate::error::{HeadSource, LogError, StaleLog, StoreStatusError, TreeId};

/// Whether a store is the one copy of its log that may be served. Two live copies would fork.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreStatus {
    Live,
    Backup,
    /// A restored backup that is not confirmed to be complete. It is served read-only.
    Unconfirmed,
    /// The target of the migration with this token, until the migration completes.
    Incoming(Hash),
    /// The source of the migration with this token.
    Moved(Hash),
    /// The store is missing this tree, which the witness's key signed. The status stops every
    /// replica.
    Behind(TreeId),
}

impl StoreStatus {
    /// Fails unless a store of `log_size` entries with this status may be served.
    pub(crate) fn require_live(self, log_size: u64) -> Result<(), LogError> {
        Err(match self {
            Self::Live => return Ok(()),
            Self::Backup => StoreStatusError::Backup.into(),
            Self::Unconfirmed => StoreStatusError::Unconfirmed.into(),
            Self::Incoming(_) => StoreStatusError::Incoming.into(),
            Self::Moved(_) => StoreStatusError::Moved.into(),
            Self::Behind(head) => LogError::Stale(StaleLog {
                head,
                head_source: HeadSource::Presented,
                log_size,
            }),
        })
    }
}

impl fmt::Display for StoreStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Live => f.write_str("live"),
            Self::Backup => f.write_str("backup"),
            Self::Unconfirmed => f.write_str("unconfirmed"),
            Self::Incoming(token) => write!(f, "incoming {token}"),
            Self::Moved(token) => write!(f, "moved {token}"),
            Self::Behind(TreeId { size, root }) => write!(f, "behind {size} {root}"),
        }
    }
}

impl FromStr for StoreStatus {
    type Err = StoreStatusError;

    fn from_str(text: &str) -> Result<Self, StoreStatusError> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["live"] => Some(Self::Live),
            ["backup"] => Some(Self::Backup),
            ["unconfirmed"] => Some(Self::Unconfirmed),
            ["incoming", token] => token.parse().ok().map(Self::Incoming),
            ["moved", token] => token.parse().ok().map(Self::Moved),
            ["behind", size, root] => (size.parse().ok().zip(root.parse().ok()))
                .map(|(size, root)| Self::Behind(TreeId { size, root })),
            _ => None,
        }
        .ok_or(StoreStatusError::Unknown)
    }
}
