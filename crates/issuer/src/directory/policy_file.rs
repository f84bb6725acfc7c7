//! Loads `policy.toml`, at startup and on reload.
//!
//! A rejected reload leaves the previous policy in force, and so does a restart while the file is
//! unchanged. Any other invalid file aborts startup, since its author may have intended lower
//! limits.

use std::{error::Error, fs, io::ErrorKind};

use cedulon_core::format::{Hash, json::parse_versioned};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Folder, GateDirectoryError, MAX_FILE_BYTES, POLICY_FILE, read_text};
use crate::{gate::Gate, policy::Policy};

const FALLBACK_FILE: &str = "policy-fallback.json";
const FALLBACK_VERSION: u32 = 1;
const RAILS_WITH_RULES: [&str; 1] = ["x402"];

/// The record of a rejected reload.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PolicyFallback {
    version: u32,
    /// The hash of the rejected file's text; `None` if the file was unreadable.
    rejected_hash: Option<Hash>,
    /// The TOML text of the policy that stayed in force.
    policy: String,
}

impl Folder {
    /// Returns the parsed `policy.toml`, without the fallback that [`Self::settings`] applies.
    ///
    /// # Errors
    ///
    /// Fails if the file is unreadable or invalid.
    pub fn read_policy(&self) -> Result<Policy, GateDirectoryError> {
        self.parse_policy(&read_text(&self.path(POLICY_FILE))?)
    }

    /// Reloads the policy, activates it on `gate`, and returns its hash. Blocks.
    ///
    /// # Errors
    ///
    /// Fails if the file is unreadable or invalid. The gate then continues under the previous
    /// policy, across restarts too.
    pub fn reload(&self, gate: &Gate) -> Result<Hash, GateDirectoryError> {
        // Otherwise a rejected reload could reinstate the policy that a concurrent one replaced.
        static RELOAD_LOCK: Mutex<()> = Mutex::new(());
        let _guard = RELOAD_LOCK.lock();
        let (file_hash, parsed) = self.read_policy_with_hash();
        let checked = parsed.and_then(|policy| {
            gate.check_policy(&policy)
                .map_err(self.with_file_context(POLICY_FILE))?;
            Ok(policy)
        });
        match checked {
            Ok(policy) => {
                let policy_hash = policy.hash();
                self.archive_policy(&policy)?;
                gate.set_policy(policy).wait()?;
                self.remove_fallback();
                Ok(policy_hash)
            }
            Err(error) => {
                let current = Policy::clone(&gate.policy()).with_file_error(error.to_string());
                if let Err(error) = self.write_fallback(file_hash, &current) {
                    tracing::error!(%error, "an invalid policy.toml will stop the next start");
                }
                gate.set_policy(current).wait()?;
                Err(error)
            }
        }
    }

    /// Returns the policy in `policy.toml`. If a reload has rejected that file, and it does not
    /// parse or `validate` rejects it, returns the policy that stayed in force.
    pub(super) fn load_policy<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        validate: impl FnOnce(&Policy) -> Result<(), E>,
    ) -> Result<Policy, GateDirectoryError> {
        let (file_hash, parsed) = self.read_policy_with_hash();
        let fallback = self.read_fallback()?;
        let Some(fallback) = fallback.filter(|fallback| fallback.rejected_hash == file_hash) else {
            return parsed;
        };
        let file_error = match parsed {
            Ok(policy) => match validate(&policy) {
                Ok(()) => return Ok(policy),
                Err(error) => error.into().to_string(),
            },
            Err(error) => error.to_string(),
        };
        tracing::warn!(
            file_error,
            "using the policy that was in force when a reload rejected policy.toml"
        );
        let policy: Policy = fallback
            .policy
            .parse()
            .map_err(self.with_file_context(FALLBACK_FILE))?;
        Ok(policy.with_file_error(file_error))
    }

    /// Deletes the record of a rejected reload, once a newer policy is in force.
    pub(super) fn remove_fallback(&self) {
        let path = self.path(FALLBACK_FILE);
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!(%error, "failed to delete {}", path.display());
        }
    }

    fn read_policy_with_hash(&self) -> (Option<Hash>, Result<Policy, GateDirectoryError>) {
        match read_text(&self.path(POLICY_FILE)) {
            Ok(text) => (Some(Hash::of(text.as_bytes())), self.parse_policy(&text)),
            Err(error) => (None, Err(error)),
        }
    }

    fn parse_policy(&self, text: &str) -> Result<Policy, GateDirectoryError> {
        let policy: Policy = text.parse().map_err(self.with_file_context(POLICY_FILE))?;
        if let Some(name) = policy.rails().find(|name| !RAILS_WITH_RULES.contains(name)) {
            return Err(self.with_file_context(POLICY_FILE)(format!(
                "[rails.{name}]: no rail of this name has rules"
            )));
        }
        Ok(policy)
    }

    fn read_fallback(&self) -> Result<Option<PolicyFallback>, GateDirectoryError> {
        // JSON escapes at most double the size of TOML text.
        match disk::read_text(&self.path(FALLBACK_FILE), 3 * MAX_FILE_BYTES) {
            Err(error) if error.cause.kind() == ErrorKind::NotFound => Ok(None),
            text => parse_versioned(&text?, FALLBACK_VERSION)
                .map(Some)
                .map_err(self.with_file_context(FALLBACK_FILE)),
        }
    }

    fn write_fallback(
        &self,
        rejected_hash: Option<Hash>,
        policy: &Policy,
    ) -> Result<(), DiskError> {
        let fallback = serde_json::json!(PolicyFallback {
            version: FALLBACK_VERSION,
            rejected_hash,
            policy: policy.source().into(),
        });
        disk::replace(
            &self.path(FALLBACK_FILE),
            fallback.to_string().as_bytes(),
            Access::Private,
        )
    }
}
