//! The newest tree head of each witness, persisted in the state directory.

use std::{error::Error, path::PathBuf, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::{
    format::{
        Hash, PublicKey,
        json::{VersionedError, parse_versioned},
    },
    misbehaviour::Misbehaviour,
    scitt::SignedTree,
};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{HeadStore, HeadStoreError};

const HEAD_FILE: &str = "head.json";
const VERSION: u32 = 1;

/// Tracks the newest tree head of one witness. Without a writable store, the head is lost on drop.
pub(super) struct HeadTracker {
    store: Option<Arc<dyn HeadStore>>,
    witness: PublicKey,
    newest: Mutex<Option<SignedTree>>,
}

#[derive(Serialize, Deserialize)]
struct HeadFile {
    version: u32,
    /// The [`SignedTree`] in base64.
    head: String,
}

impl HeadTracker {
    pub(crate) fn new(store: Option<Arc<dyn HeadStore>>, witness: PublicKey) -> Self {
        Self {
            store,
            witness,
            newest: Mutex::default(),
        }
    }

    /// Returns a tracker for the key `witness` that uses the same store.
    pub(crate) fn for_witness(&self, witness: PublicKey) -> Self {
        Self::new(self.store.clone(), witness)
    }

    /// Returns whether the store is writable.
    pub(crate) fn is_persistent(&self) -> bool {
        (self.store.as_ref()).is_some_and(|store| store.is_writable(&self.witness))
    }

    /// Returns whether the store may contain files under another key.
    pub(crate) fn may_contain_other_keys(&self) -> bool {
        (self.store.as_ref()).is_some_and(|store| store.may_contain_other_keys(&self.witness))
    }

    /// Returns the newest head that this or any other process has stored.
    pub(crate) fn load_head(&self) -> Result<Option<SignedTree>, HeadStoreError> {
        Ok(self.lock_and_refresh()?.clone())
    }

    /// Replaces `expected` with `head`, which must be proven to extend it. Returns `false` if
    /// another head was stored concurrently: `head` must then be checked against that one.
    pub(crate) fn advance(
        &self,
        expected: Option<&SignedTree>,
        head: &SignedTree,
    ) -> Result<bool, HeadStoreError> {
        let lock = self
            .store
            .as_ref()
            .and_then(|store| store.lock(&self.witness));
        let mut newest = self.lock_and_refresh()?;
        if newest.as_ref() != expected {
            return Ok(false);
        }
        *newest = Some(head.clone());
        if let (Some(store), Some(_lock)) = (&self.store, lock) {
            let file = HeadFile {
                version: VERSION,
                head: STANDARD.encode(head.bytes()),
            };
            let text = serde_json::to_string(&file).unwrap_or_default() + "\n";
            // The client continues after a failed write; `is_persistent` reports that.
            store.write(&self.witness, HEAD_FILE, &text);
        }
        Ok(true)
    }

    /// Saves the proof of a fork, and returns its path on success.
    pub(crate) fn save_fork(&self, size: u64, proof: &Misbehaviour) -> Option<PathBuf> {
        let json = proof.to_json();
        let hash = Hash::of(json.as_bytes()).to_string();
        let name = format!("fork-{size}-{hash:.16}.json");
        self.store.as_ref()?.write(&self.witness, &name, &json)
    }

    fn lock_and_refresh(&self) -> Result<MutexGuard<'_, Option<SignedTree>>, HeadStoreError> {
        let mut newest = self.newest.lock();
        if let Some(store) = &self.store
            && let Some(stored) = read_head(&**store, &self.witness)?
            && newest
                .as_ref()
                .is_none_or(|cached| cached.size() < stored.size())
        {
            *newest = Some(stored);
        }
        Ok(newest)
    }
}

fn read_head(
    store: &dyn HeadStore,
    witness: &PublicKey,
) -> Result<Option<SignedTree>, HeadStoreError> {
    let Some((path, bytes)) = store.read(witness, HEAD_FILE)? else {
        return Ok(None);
    };
    let parse_head = || -> Result<_, Box<dyn Error + Send + Sync>> {
        let file: HeadFile = parse_versioned(str::from_utf8(&bytes)?, VERSION)?;
        Ok(SignedTree::verify(&STANDARD.decode(file.head)?, witness)?)
    };
    parse_head()
        .map(Some)
        .map_err(|cause| match cause.downcast_ref() {
            Some(&VersionedError::UnsupportedVersion(version)) => {
                HeadStoreError::Newer { path, version }
            }
            _ => HeadStoreError::Corrupt(path, cause),
        })
}
