//! Cosigns other logs. The cosigner's directory contains its keys and the last head that it signed
//! for each log. The state directory has a copy of those heads, so that restoring a backup loses
//! none.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use cedulon_core::{
    clock,
    format::{Hash, Signer, random_bytes},
    tlog::{ConsistencyProof, KeyRole, MlDsaCosigner, NoteKey, SignedHead},
};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock},
    state::{StateDirectory, StateRole},
};
use parking_lot::Mutex;
use rayon::prelude::*;
use zeroize::Zeroizing;

use super::lists::FollowedLogs;
use crate::{
    directory::DataDirectory,
    error::{Corruption, LogError},
    options::Options,
};

/// Cosigns the tree heads of the logs that it follows, but never two inconsistent views of one log.
pub struct Cosigner {
    secret: Arc<dyn Signer>,
    key: NoteKey,
    ml_dsa: MlDsaCosigner,
    logs: FollowedLogs,
    /// The directories in which the last heads are stored.
    dirs: Vec<PathBuf>,
    /// The last head of each log, by the SHA-256 of its origin. An unlisted log is retained, in
    /// case it is listed again.
    latest: Mutex<HashMap<Hash, Arc<Mutex<Option<StoredHead>>>>>,
    _locks: Vec<DirectoryLock>,
}

/// The reason why a tree head was not cosigned.
#[derive(Debug, thiserror::Error)]
pub enum CosignError {
    /// The head's origin is not listed.
    #[error("this service does not cosign that log")]
    UnknownLog,
    /// The head has no valid signature by its log.
    #[error(
        "the tree head has no valid signature by a listed key of its log, or has an invalid one"
    )]
    Unsigned,
    /// The request's old size exceeds its tree size.
    #[error("the old size exceeds the tree head's size")]
    OldSizeTooLarge,
    /// The old size differs from that of the last cosigned head, which is the value.
    #[error("the last tree head cosigned has {}", cedulon_core::tlog::format_entry_count(*.0))]
    SizeMismatch(u64),
    /// The consistency proof is invalid.
    #[error("the tree head is not shown to extend the last one cosigned")]
    Inconsistent,
    /// Signing or storing the head failed.
    #[error(transparent)]
    Failed(#[from] LogError),
}

/// The last cosigned head of one log.
#[derive(Clone, Copy)]
struct StoredHead {
    size: u64,
    root: Hash,
    /// The Unix time, in seconds, of the cosignature in the head's file.
    timestamp: u64,
}

const KEY_FILE: &str = "cosigner.key";
const ML_DSA_KEY_FILE: &str = "cosigner-ml-dsa.key";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Anyone can replay a public head, so an unchanged tree is rewritten at most once per interval.
const REWRITE_INTERVAL_SECONDS: u64 = 600;

impl Cosigner {
    /// Opens the cosigner `name` in `dir`, or creates one with new keys.
    pub(crate) fn open(
        dir: &Path,
        state: Option<&StateDirectory>,
        name: &str,
        options: &Options,
    ) -> Result<Self, LogError> {
        let mut locks = vec![DirectoryLock::acquire(dir)?];
        let secret = DataDirectory(dir).read_or_create_key(KEY_FILE)?;
        let key = NoteKey::new(name, KeyRole::Cosigner, secret.public_key());
        let mut dirs = vec![dir.to_owned()];
        if let Some(state) = state {
            dirs.push(state.ensure_dir(StateRole::Witness, &secret.public_key())?);
            locks.push(DirectoryLock::acquire(&dirs[1])?);
        }
        let mut stored = Vec::new();
        for dir in &dirs {
            stored.extend(read_heads(dir, &key)?);
        }
        // Sort by size, so that the larger of a log's two stored heads wins in the map.
        stored.sort_by_key(|(_, head)| head.size);
        let latest = stored
            .into_iter()
            .map(|(origin, head)| (origin, Arc::new(Some(head).into())));
        Ok(Self {
            ml_dsa: open_ml_dsa_key(&dir.join(ML_DSA_KEY_FILE), name)?,
            logs: FollowedLogs::open(dir, &options.cosigned_logs, options.list_refresh)?,
            latest: Mutex::new(latest.collect()),
            secret,
            key,
            dirs,
            _locks: locks,
        })
    }

    /// Returns the Ed25519 and ML-DSA-44 public keys, for trust policies.
    pub fn keys(&self) -> [&NoteKey; 2] {
        [&self.key, self.ml_dsa.key()]
    }

    /// Returns the last cosigned head of the log whose origin hashes to `origin`.
    pub fn read_latest_head(&self, origin: &Hash) -> Option<SignedHead> {
        let heads = self
            .dirs
            .iter()
            .map(|dir| read_head(dir, origin, &self.key));
        heads
            .flatten()
            .map(|(head, _)| head)
            .max_by_key(SignedHead::size)
    }

    /// Stores the head in `request` durably, and returns its cosignature lines.
    ///
    /// # Errors
    ///
    /// Returns [`CosignError`] if the log is unknown, a signature or the proof is invalid, the old
    /// size is not the stored one, or signing or storage fails.
    pub fn cosign(&self, request: &ConsistencyProof) -> Result<String, CosignError> {
        let mut head = request.head.clone();
        let origin = Hash::of(head.origin().as_bytes());
        let keys = self.logs.keys(&origin);
        if keys.is_empty() {
            return Err(CosignError::UnknownLog);
        }
        let signed: Result<Vec<_>, _> = keys
            .iter()
            .map(|key| head.verify_signature_time(key))
            .collect();
        if !signed.is_ok_and(|signed| signed.iter().any(Option::is_some)) {
            return Err(CosignError::Unsigned);
        }
        head.retain_signatures(&keys);
        if request.old_size > head.size() {
            return Err(CosignError::OldSizeTooLarge);
        }

        // The lock spans the check and the write, or a slow request could roll the file back.
        let latest = self.latest.lock().entry(origin).or_default().clone();
        let mut latest = latest.lock();
        let (size, root) = latest.map_or((0, Hash::default()), |old| (old.size, old.root));
        if request.old_size != size {
            return Err(CosignError::SizeMismatch(size));
        }
        if !request.extends(root) {
            tracing::warn!(%head, old_size = size, "rejected a signed tree head that is not shown to extend the last one");
            return Err(CosignError::Inconsistent);
        }
        let timestamp = clock::now_ms() / 1000;
        let lines = head.cosign(self.key.name(), timestamp, &self.secret);
        let mut lines = lines.map_err(LogError::from)?;
        lines.extend(self.ml_dsa.cosign(&head, timestamp));

        if latest.is_none_or(|old| {
            head.size() > size || timestamp > old.timestamp + REWRITE_INTERVAL_SECONDS
        }) {
            let (size, root) = (head.size(), head.root());
            let note = format!("{head}{lines}");
            for dir in &self.dirs {
                let stored = disk::replace(
                    &head_file_path(dir, &origin),
                    note.as_bytes(),
                    Access::Shared,
                );
                stored.map_err(LogError::from)?;
                // The monitoring endpoint serves the first file even if the second write fails.
                // Timestamp 0 makes the next request rewrite both.
                *latest = Some(StoredHead {
                    size,
                    root,
                    timestamp: 0,
                });
            }
            *latest = Some(StoredHead {
                size,
                root,
                timestamp,
            });
        }
        Ok(lines)
    }
}

fn open_ml_dsa_key(path: &Path, name: &str) -> Result<MlDsaCosigner, LogError> {
    if !path.exists() {
        let pem = MlDsaCosigner::from_seed(name, random_bytes()?).to_pem();
        disk::create(path, pem.as_bytes(), Access::Private)?;
    }
    let pem = Zeroizing::new(disk::read_text(path, MAX_FILE_BYTES)?);
    MlDsaCosigner::from_pem(name, &pem).map_err(|_| Corruption::NotMlDsaKey.with_path(path))
}

fn head_file_path(dir: &Path, origin: &Hash) -> PathBuf {
    dir.join(format!("{origin}.head"))
}

/// Reads every log's head in `dir`, including those of logs that are no longer listed.
fn read_heads(dir: &Path, key: &NoteKey) -> Result<Vec<(Hash, StoredHead)>, LogError> {
    let mut origins = Vec::<Hash>::new();
    for file in fs::read_dir(dir).map_err(disk::with_path_context(dir))? {
        let name = file.map_err(disk::with_path_context(dir))?.file_name();
        origins.extend(
            name.to_str()
                .and_then(|name| name.strip_suffix(".head")?.parse::<Hash>().ok()),
        );
    }
    let read = |origin| {
        let (head, timestamp) = read_head(dir, &origin, key)?;
        let (size, root) = (head.size(), head.root());
        Ok((
            origin,
            StoredHead {
                size,
                root,
                timestamp,
            },
        ))
    };
    origins.into_par_iter().map(read).collect()
}

/// Returns one log's head in `dir` and its cosignature timestamp. Fails unless `key` cosigned it.
fn read_head(dir: &Path, origin: &Hash, key: &NoteKey) -> Result<(SignedHead, u64), LogError> {
    let path = head_file_path(dir, origin);
    let head = disk::read_text(&path, MAX_FILE_BYTES)?
        .parse::<SignedHead>()
        .ok();
    let head = head.filter(|head| Hash::of(head.origin().as_bytes()) == *origin);
    let cosigned = head.and_then(|head| {
        head.verify_signature_time(key)
            .ok()?
            .map(|timestamp| (head, timestamp))
    });
    cosigned.ok_or_else(|| Corruption::NotCosigned.with_path(&path))
}
