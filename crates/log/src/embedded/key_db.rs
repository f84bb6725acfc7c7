//! Stores the lookup keys of policies, evidence and key events in sled, with the tree up to which
//! they are complete. Epochs are too numerous for sled, and are in the lookup segments.

use std::{
    fs, io,
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{BlockingRetryable, ConstantBuilder};
use cedulon_core::format::{Hash, merkle::Frontier};
use cedulon_storage::{disk, disk::DiskError};
use siphasher::sip::SipHasher13;

use super::layout::KEYS_DIRECTORY;
use crate::{
    error::{LogError, TreeId},
    store::{Order, batch::Batch, key::LookupKey},
};

pub(super) struct KeyDb {
    db: sled::Db,
    path: PathBuf,
    /// Identifies the layout and the journal, so that a database for any other is rebuilt.
    progress_key: Vec<u8>,
}

/// The record that is written atomically with each batch of lookup keys.
struct Progress {
    /// The tree for which the lookup keys are complete.
    tree: TreeId,
    /// The sum of [`hash_record`] over all lookup keys, because sled can silently drop a corrupt
    /// page.
    checksum: u64,
}

const LAYOUT_VERSION: u8 = 3;
/// Progress is recorded every this many entries even without new keys, to bound the replay at
/// startup.
const PROGRESS_INTERVAL: u64 = 8192;
const CACHE_BYTES: u64 = 8 << 20;

impl KeyDb {
    /// Opens the lookup keys, and returns the tree for which they are complete.
    pub(super) fn open(dir: &Path, salt: [u8; 16]) -> Result<(Self, TreeId), LogError> {
        let path = dir.join(KEYS_DIRECTORY);
        Self::open_and_verify(&path, salt).or_else(|error| {
            tracing::warn!(%error, "the lookup keys are unusable; rebuilding them from the journal");
            fs::remove_dir_all(&path).map_err(disk::with_path_context(&path))?;
            Ok(Self::open_and_verify(&path, salt)?)
        })
    }

    /// Like [`Self::open`], but never creates or repairs the database.
    pub(super) fn open_existing(
        dir: &Path,
        salt: [u8; 16],
    ) -> Result<Option<(Self, TreeId)>, DiskError> {
        let path = dir.join(KEYS_DIRECTORY);
        path.exists()
            .then(|| Self::open_and_verify(&path, salt))
            .transpose()
    }

    /// Adds the lookup keys of a durable batch. An existing key retains its first entry index.
    pub(super) fn append(&self, batch: &Batch) -> Result<(), LogError> {
        let size = batch.frontier.size();
        let mut keys = iter_non_epoch_keys(batch).peekable();
        if keys.peek().is_none() && batch.start / PROGRESS_INTERVAL == size / PROGRESS_INTERVAL {
            return Ok(());
        }
        Ok(catch_sled_panic(&self.path, || {
            let mut progress = Progress::decode(
                &self
                    .db
                    .get(&self.progress_key)?
                    .ok_or_else(corruption_error)?,
            )?;
            if size <= progress.tree.size {
                return Ok(());
            }
            let mut writes = sled::Batch::default();
            for (key, index) in keys {
                if !self.db.contains_key(key.0)? {
                    let value = index.to_be_bytes();
                    progress.checksum = progress.checksum.wrapping_add(hash_record(&key.0, &value));
                    writes.insert(&key.0[..], &value[..]);
                }
            }
            progress.tree = TreeId::from(&batch.frontier.to_tree());
            writes.insert(&self.progress_key[..], progress.encode());
            self.db.apply_batch(writes)
        })?)
    }

    pub(super) fn get(&self, key: &LookupKey) -> Result<Option<u64>, LogError> {
        Ok(catch_sled_panic(&self.path, || {
            self.db
                .get(key.0)?
                .map(|index| decode_u64(&index))
                .transpose()
        })?)
    }

    pub(super) fn range(
        &self,
        range: RangeInclusive<LookupKey>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(LookupKey, u64)>, LogError> {
        let read = |pair: sled::Result<(sled::IVec, sled::IVec)>| {
            let (key, index) = pair?;
            Ok((
                LookupKey(key.as_ref().try_into().map_err(|_| corruption_error())?),
                decode_u64(&index)?,
            ))
        };
        let pairs = self.db.range(range.start().0..=range.end().0);
        Ok(catch_sled_panic(&self.path, || match order {
            Order::Ascending => pairs.take(limit).map(read).collect(),
            Order::Descending => pairs.rev().take(limit).map(read).collect(),
        })?)
    }

    /// Returns the number of lookup keys, or `None` if any is unreadable.
    pub(super) fn count(&self) -> Option<usize> {
        catch_sled_panic(&self.path, || {
            self.db
                .range([1]..)
                .try_fold(0, |count, pair| pair.map(|_| count + 1))
        })
        .ok()
    }

    fn open_and_verify(path: &Path, salt: [u8; 16]) -> Result<(Self, TreeId), DiskError> {
        let progress_key = [&[0, LAYOUT_VERSION][..], &salt].concat();
        catch_sled_panic(path, || {
            let db = open_db(path)?;
            if db.is_empty() {
                let tree = TreeId::from(&Frontier::default().to_tree());
                db.insert(&progress_key, Progress { tree, checksum: 0 }.encode())?;
            }
            let mismatch_error = || {
                sled::Error::Unsupported(
                    "the lookup keys belong to another log or another release".into(),
                )
            };
            let progress = Progress::decode(&db.get(&progress_key)?.ok_or_else(mismatch_error)?)?;
            let checksum = db.range([1]..).try_fold(0u64, |sum, record| {
                record.map(|(key, value)| sum.wrapping_add(hash_record(&key, &value)))
            })?;
            if checksum != progress.checksum {
                return Err(corruption_error());
            }
            Ok((
                Self {
                    db,
                    path: path.into(),
                    progress_key,
                },
                progress.tree,
            ))
        })
    }
}

impl Progress {
    fn encode(&self) -> Vec<u8> {
        let [size, checksum] = [self.tree.size, self.checksum].map(u64::to_be_bytes);
        [&size[..], &checksum, &self.tree.root.0].concat()
    }

    fn decode(bytes: &[u8]) -> sled::Result<Self> {
        let (numbers, root) = bytes.split_at_checked(16).ok_or_else(corruption_error)?;
        let (size, checksum) = (decode_u64(&numbers[..8])?, decode_u64(&numbers[8..])?);
        let root = Hash::from_slice(root).ok_or_else(corruption_error)?;
        let tree = TreeId { size, root };
        Ok(Self { tree, checksum })
    }
}

fn hash_record(key: &[u8], value: &[u8]) -> u64 {
    SipHasher13::new().hash(&[key, value].concat())
}

/// Returns the keys of `batch` that belong in this database.
pub(super) fn iter_non_epoch_keys(batch: &Batch) -> impl Iterator<Item = (&LookupKey, &u64)> {
    (batch.keys.iter()).filter(|(key, _)| key.issuer_of_epoch().is_none())
}

/// Runs `work`, and converts a panic to an error, because sled panics on some corrupt data.
fn catch_sled_panic<T>(
    path: &Path,
    work: impl FnOnce() -> sled::Result<T>,
) -> Result<T, DiskError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(corruption_error()))
        .map_err(|error| disk::with_path_context(path)(io::Error::from(error)))
}

fn open_db(path: &Path) -> sled::Result<sled::Db> {
    let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES);
    // sled's background threads briefly hold its lock after a previous handle is dropped.
    let backoff = ConstantBuilder::new().with_delay(Duration::from_millis(10));
    (|| config.open())
        .retry(backoff.with_max_times(100))
        .sleep(std::thread::sleep)
        .when(|error| error.to_string().contains("could not acquire lock"))
        .call()
}

fn decode_u64(bytes: &[u8]) -> sled::Result<u64> {
    bytes
        .try_into()
        .map(u64::from_be_bytes)
        .map_err(|_| corruption_error())
}

fn corruption_error() -> sled::Error {
    sled::Error::Unsupported(
        "the lookup keys are corrupt; `witness fsck --rebuild` repairs them".into(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sled_panic_becomes_an_error_that_suggests_a_rebuild() {
        let error =
            super::catch_sled_panic::<()>("marks".as_ref(), || panic!("as sled does")).unwrap_err();
        assert!(error.to_string().contains("fsck --rebuild"));
    }
}
