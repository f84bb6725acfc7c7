//! Delays signing after a restore, while an unrecorded authorization may still settle.
//!
//! Each token contract has its own set of used nonces. An unsettled authorization is not visible on
//! chain, so a second one with the same nonce could settle on another token.

use std::path::Path;

use cedulon_core::clock::{display_ms, now_ms};
use cedulon_issuer::{Denial, Reason};
use cedulon_storage::{stored, stored::StoredError};
use cedulon_x402::chain::ChainExtract;
use serde::{Deserialize, Serialize};

use super::config::RailConfig;

/// The last start from a restored backup. Persisted, so that a restart does not end the delay.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RestoreDelay {
    restored_ms: u64,
    /// The policy's `max_validity` at that start.
    max_validity_ms: u64,
}

impl RestoreDelay {
    /// Returns the delay stored at `path`, if any. If `is_restored`, first stores a new one.
    pub(super) fn open(
        path: &Path,
        is_restored: bool,
        config: &RailConfig,
    ) -> Result<Option<Self>, StoredError> {
        if is_restored {
            let delay = Self {
                restored_ms: now_ms(),
                max_validity_ms: config.max_validity_ms,
            };
            stored::write_record(path, &delay)?;
        }
        // The clock may have been ahead when the file was written.
        Ok(stored::read_record(path)?.map(|delay: Self| Self {
            restored_ms: delay.restored_ms.min(now_ms()),
            ..delay
        }))
    }

    /// Denies a new authorization if `config` has several tokens, and a previous authorization may
    /// have settled after the nonce lookup that began at `lookup_ms`.
    pub(super) fn check_expired(self, config: &RailConfig, lookup_ms: u64) -> Result<(), Denial> {
        let end_ms = (self.restored_ms)
            .saturating_add(self.max_validity_ms.max(config.max_validity_ms))
            .saturating_add(ChainExtract::CLOCK_TOLERANCE_MS);
        if lookup_ms >= end_ms || config.list_eip3009_assets().count() < 2 {
            return Ok(());
        }
        Err(Denial {
            retry_after_ms: Some(end_ms - lookup_ms),
            ..Reason::RestoreUnconfirmed.with_detail(format!(
                "the policy allows several tokens, so the gate signs no purchase until {}, when the \
                 authorizations from before its restore have expired",
                display_ms(end_ms)
            ))
        })
    }
}
