//! The key files during a rotation of the issuer's key.
//!
//! The new key is durable before the books reference it, and the old one is deleted only once every
//! witness has retired it. After a crash, the books determine the signing key, and the files are
//! updated to match.

use std::{fs, sync::Arc};

use cedulon_core::format::{PublicKey, SecretKey, Signer};
use cedulon_storage::{disk, disk::Access};
use parking_lot::{Mutex, MutexGuard};

use super::{Folder, GateDirectoryError, ISSUER_KEY_FILE, read_secret};
use crate::gate::{Conflict, Gate, GateError};

const NEXT_KEY_FILE: &str = "issuer.key.next";
const OLD_KEY_FILE: &str = "issuer.key.old";

impl Folder {
    /// Rotates the key of `gate`, and returns the new key; see [`Gate::rotate`]. Uses
    /// `issuer.key.next` if that file exists. Blocks.
    ///
    /// # Errors
    ///
    /// Fails if the gate rejects the rotation, or a key file cannot be read or written.
    pub fn rotate(&self, gate: &Gate) -> Result<PublicKey, GateDirectoryError> {
        let guard = lock_key_files();
        if gate.is_handing_over() {
            return Err(GateError::from(Conflict::RotationInProgress).into());
        }
        self.reconcile_key_files_locked(gate, &guard)?;
        if !self.path(NEXT_KEY_FILE).exists() {
            let key = SecretKey::generate().map_err(self.with_file_context(NEXT_KEY_FILE))?;
            disk::create(
                &self.path(NEXT_KEY_FILE),
                key.to_pem().as_bytes(),
                Access::Private,
            )?;
        }
        gate.rotate(self.open_signer(NEXT_KEY_FILE)?).wait()?;
        self.reconcile_key_files_locked(gate, &guard)?;
        Ok(gate.issuer())
    }

    /// Updates `issuer.key` and `issuer.pub` to the signing key of `gate`, and deletes an old key
    /// that is no longer needed. Each step is idempotent.
    ///
    /// # Errors
    ///
    /// Fails if a key file cannot be read, written or deleted.
    pub fn reconcile_key_files(&self, gate: &Gate) -> Result<(), GateDirectoryError> {
        self.reconcile_key_files_locked(gate, &lock_key_files())
    }

    fn reconcile_key_files_locked(
        &self,
        gate: &Gate,
        _guard: &MutexGuard<'_, ()>,
    ) -> Result<(), GateDirectoryError> {
        let (next, old, current) = (
            self.path(NEXT_KEY_FILE),
            self.path(OLD_KEY_FILE),
            self.path(ISSUER_KEY_FILE),
        );
        if next.exists() && self.open_signer(NEXT_KEY_FILE)?.public_key() == gate.issuer() {
            disk::replace(&old, read_secret(&current)?.as_bytes(), Access::Private)?;
            disk::replace(
                &self.path("issuer.pub"),
                gate.issuer().to_pem().as_bytes(),
                Access::Shared,
            )?;
            fs::rename(&next, &current).map_err(disk::with_path_context(&next))?;
            disk::sync_dir(&self.0)?;
        }
        if old.exists() && !gate.is_handing_over() {
            fs::remove_file(&old).map_err(disk::with_path_context(&old))?;
        }
        Ok(())
    }

    pub(super) fn other_signers(&self) -> Result<Vec<Arc<dyn Signer>>, GateDirectoryError> {
        let names = [NEXT_KEY_FILE, OLD_KEY_FILE]
            .into_iter()
            .filter(|name| self.path(name).exists());
        names.map(|name| self.open_signer(name)).collect()
    }
}

/// Excludes other threads from the key files. The directory lock excludes other processes.
fn lock_key_files() -> MutexGuard<'static, ()> {
    static KEY_FILES: Mutex<()> = Mutex::new(());
    KEY_FILES.lock()
}
