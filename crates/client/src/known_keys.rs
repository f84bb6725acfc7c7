//! Trust on first use, for a client with no pinned key. As with ssh's `known_hosts`, the first key
//! that is seen for an address or an origin is recorded, and another is rejected.

use std::{io::ErrorKind, path::Path};

use cedulon_core::format::{
    Hash, PublicKey,
    json::{VersionedError, parse_versioned},
};
use cedulon_storage::{disk, disk::Access, state::StateDirectory};
use serde::{Deserialize, Serialize};

use super::{Client, ClientError, HeadStoreError, MAX_ROTATIONS};

const DIRECTORY: &str = "known-witnesses";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 64 << 10;

/// One file in [`DIRECTORY`], which is named for the hash of `name`.
#[derive(Serialize, Deserialize)]
struct KnownKey {
    version: u32,
    /// `url URL` or `origin ORIGIN`.
    name: String,
    key: PublicKey,
}

impl Client {
    /// Checks this client's key against those that `state` has for the witness's address and
    /// origin, and records it. A recorded key is replaced only by a successor that it has signed.
    pub(super) fn check_known_keys(&self, state: &StateDirectory) -> Result<(), ClientError> {
        self.update_known_keys(state, |known_key| self.is_successor_of(known_key))
    }

    /// Records a pinned key in place of any other, once the witness has signed a receipt with it.
    /// A failure is ignored, because a pinned client does not depend on the records.
    pub fn record_pinned_key(&self) {
        if let Some(state) = &self.pinned_key_state {
            let _ = self.update_known_keys(state, |_| true);
        }
    }

    /// Records this client's key in `state`, unless `may_replace` rejects a different recorded key.
    fn update_known_keys(
        &self,
        state: &StateDirectory,
        may_replace: impl Fn(PublicKey) -> bool,
    ) -> Result<(), ClientError> {
        let checkpoint = self.get("checkpoint")?;
        let checkpoint = String::from_utf8_lossy(&checkpoint);
        let origin = checkpoint
            .lines()
            .next()
            .filter(|origin| (1..=255).contains(&origin.len()));
        let origin = origin.ok_or(ClientError::Malformed("the checkpoint has no origin"))?;
        let url = self.http.format_url_without_credentials();

        let directory = state.path().join(DIRECTORY);
        let (mut updates, mut conflicts) = (Vec::new(), Vec::new());
        for name in [format!("url {url}"), format!("origin {origin}")] {
            let path = directory.join(format!(
                "{:.32}.json",
                Hash::of(name.as_bytes()).to_string()
            ));
            match read_known_key(&path)? {
                Some(known_key) if known_key == self.key => {}
                Some(known_key) if !may_replace(known_key) => conflicts.push((known_key, path)),
                _ => updates.push((name, path)),
            }
        }
        if let Some(&(known_key, _)) = conflicts.first() {
            return Err(ClientError::KeyChanged {
                known: known_key,
                presented: self.key,
                records: conflicts.into_iter().map(|(_, path)| path).collect(),
            });
        }
        for (name, path) in updates {
            let record = KnownKey {
                version: VERSION,
                name,
                key: self.key,
            };
            let text = serde_json::to_string(&record).unwrap_or_default() + "\n";
            // The client continues without a writable state directory; `persists_heads` reports
            // that.
            let _ = disk::create_dir(&directory)
                .and_then(|()| disk::replace(&path, text.as_bytes(), Access::Shared));
        }
        Ok(())
    }

    fn is_successor_of(&self, predecessor: PublicKey) -> bool {
        let mut key = predecessor;
        std::iter::from_fn(|| {
            key = self.fetch_succession(&key)?.successor()?;
            Some(key)
        })
        .take(MAX_ROTATIONS)
        .any(|successor| successor == self.key)
    }
}

fn read_known_key(path: &Path) -> Result<Option<PublicKey>, HeadStoreError> {
    let text = match disk::read_text(path, MAX_FILE_BYTES) {
        Ok(text) => text,
        Err(error)
            if matches!(
                error.cause.kind(),
                ErrorKind::NotFound | ErrorKind::NotADirectory
            ) =>
        {
            return Ok(None);
        }
        Err(error) => return Err(HeadStoreError::Unreadable(path.into(), error.cause)),
    };
    match parse_versioned::<KnownKey>(&text, VERSION) {
        Ok(record) => Ok(Some(record.key)),
        Err(VersionedError::UnsupportedVersion(version)) => Err(HeadStoreError::Newer {
            path: path.into(),
            version,
        }),
        Err(cause) => Err(HeadStoreError::Corrupt(path.into(), cause.into())),
    }
}
