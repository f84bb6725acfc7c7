//! The directory that stores a witness's responses and proofs of forks.

use std::{
    io,
    path::{Path, PathBuf},
};

use cedulon_books::bounded;
use cedulon_core::{
    clock,
    format::{Hash, Lookahead, PublicKey, cbor},
    misbehaviour::SignedPage,
    scitt::{
        Fork, History, HistoryError, HistoryPageError, MAX_PROOF_BYTES, Statement, StatementError,
    },
    tlog::{ConsistencyProof, NoteError},
};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};

const MAX_HISTORY_BYTES: u64 = 4 << 30;
/// A witness ends a page soon after it passes 1 MiB.
const MAX_PAGE_BYTES: usize = 8 << 20;
const HISTORY_PREFIX: &str = "history-";
const REJECTED_SUFFIX: &str = "-refused.cbor";
const COSIGNED_PREFIX: &str = "cosigned-";
const FORK_PREFIX: &str = "fork-epoch-";

/// An error in reading or writing a [`SavedFolder`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SavedError {
    /// A file operation failed.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The directory contains no history of this key, or none at all.
    #[error("{}: no saved history{}", .0.display(), .1.map(|key| format!(" of {key}")).unwrap_or_default())]
    NoHistory(PathBuf, Option<PublicKey>),
    /// A history file is malformed.
    #[error("{}: not a signed history: {}", .0.display(), .1)]
    InvalidHistory(PathBuf, #[source] StatementError),
    /// A cosigned tree head file is malformed.
    #[error("{}: {}", .0.display(), .1)]
    InvalidTreeHead(PathBuf, #[source] NoteError),
}

/// The directory that `witness audit --save` writes, and `--history` reads.
///
/// Each file is durable, and only its owner can read it, since a fork proof can contain an epoch's
/// totals. No file replaces another: a history is named by its fetch time, and the other files by
/// their hashes.
#[derive(Debug, Clone)]
pub struct SavedFolder(PathBuf);

impl SavedFolder {
    /// Returns a handle for the directory at `path`, which is created on the first write.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Returns the subdirectory for the witness with `key`, in an audit with several witnesses.
    pub(super) fn for_witness(&self, key: &PublicKey) -> Self {
        Self(self.0.join(key.to_string().replace("did:key:", "witness-")))
    }

    /// Whether an audit with several witnesses saved a subdirectory for the witness with `key`.
    pub fn has_witness_directory(&self, key: &PublicKey) -> bool {
        self.for_witness(key).0.is_dir()
    }

    /// Saves a witness's `response` about `issuer`. A rejected response is saved too, since it is
    /// evidence against the witness.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn save_history(
        &self,
        issuer: &PublicKey,
        response: Result<&History, &HistoryError>,
    ) -> Result<(), SavedError> {
        // The name uses the client's time. With the witness's time, one response could hide
        // another.
        let (pages, request_time_ms, suffix) = match response {
            Ok(history) => (&history.pages, history.asked_ms, ".cbor"),
            Err(error) => (&error.pages, None, REJECTED_SUFFIX),
        };
        let time_ms = request_time_ms.unwrap_or_else(clock::now_ms);
        let path = (self.0).join(format!(
            "{}{time_ms:020}{suffix}",
            format_history_prefix(issuer)
        ));
        self.write_file(&path, &pages.concat())?;
        if response.is_err() {
            tracing::warn!("the rejected response is saved in {}", path.display());
        }
        Ok(())
    }

    /// Saves the proof of `fork` at [`Self::fork_path`].
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be written.
    pub fn save_fork(&self, fork: &Fork) -> Result<(), SavedError> {
        self.write_file(&self.fork_path(fork), fork.bytes())
    }

    /// Returns the path of the proof of `fork`.
    pub fn fork_path(&self, fork: &Fork) -> PathBuf {
        let (epoch, hash) = (fork.offered().epoch, Hash::of(fork.bytes()).to_string());
        self.0.join(format!("{FORK_PREFIX}{epoch}-{hash:.16}.cbor"))
    }

    pub(super) fn save_cosigned(&self, proof: &ConsistencyProof) -> Result<(), SavedError> {
        let (text, size) = (proof.to_string(), proof.old_size);
        let hash = Hash::of(text.as_bytes()).to_string();
        let path = (self.0).join(format!("{COSIGNED_PREFIX}{size}-{hash:.16}.txt"));
        self.write_file(&path, text.as_bytes())
    }

    fn write_file(&self, path: &Path, contents: &[u8]) -> Result<(), SavedError> {
        disk::create_dir(&self.0)?;
        Ok(disk::replace(path, contents, Access::Private)?)
    }

    pub(super) fn read_cosigned_heads(&self) -> Result<Vec<ConsistencyProof>, SavedError> {
        let read = |file: PathBuf| {
            let text = disk::read_text(&file, MAX_PROOF_BYTES)?;
            text.parse()
                .map_err(|cause| SavedError::InvalidTreeHead(file, cause))
        };
        self.list_files(COSIGNED_PREFIX)?
            .into_iter()
            .map(read)
            .collect()
    }

    /// Returns the latest history of each of `issuers`. The directory is listed once for all.
    pub(super) fn read_histories(
        &self,
        witness_keys: &[PublicKey],
        issuers: impl Iterator<Item = PublicKey>,
    ) -> Result<Vec<Result<History, HistoryError>>, SavedError> {
        let sorted_files = self.list_files(HISTORY_PREFIX)?;
        // Version 0.1.0 saved no tree head from before the history. It saved a stale response as
        // rejected instead.
        let known_recent = self.list_files(&format!("{COSIGNED_PREFIX}0-"))?.is_empty();
        let read_latest = |issuer| {
            let prefix = format_history_prefix(&issuer);
            let start = sorted_files.partition_point(|file| get_file_name(file) < prefix.as_str());
            let latest = (sorted_files[start..].iter())
                .take_while(|file| get_file_name(file).starts_with(&prefix))
                .last()
                .ok_or_else(|| SavedError::NoHistory(self.0.clone(), Some(issuer)))?;
            let asked_ms = get_file_name(latest)
                .get(prefix.len()..prefix.len() + 20)
                .and_then(|ms| ms.parse().ok());
            let history = Self::verify_history(latest, read_pages(latest)?, witness_keys, issuer);
            Ok(history.map(|history| History {
                asked_ms,
                known_recent,
                ..history
            }))
        };
        issuers.map(read_latest).collect()
    }

    /// Verifies the `pages` from `file` again, under whichever of `witness_keys` signed them.
    fn verify_history(
        file: &Path,
        pages: Vec<Vec<u8>>,
        witness_keys: &[PublicKey],
        issuer: PublicKey,
    ) -> Result<History, HistoryError> {
        let signer = pages
            .first()
            .and_then(|page| Some(*Statement::parse(page).ok()?.issuer()));
        let witness = signer
            .filter(|key| witness_keys.contains(key))
            .unwrap_or(witness_keys[0]);
        match History::verify(pages, witness, issuer) {
            // A replayed response verifies; only the client that sent the request could detect the
            // replay.
            Ok(History { pages, .. }) if is_rejected_response(file) => Err(HistoryError {
                page: 1,
                cause: HistoryPageError::Rule("it was rejected when it was fetched"),
                pages,
            }),
            checked => checked,
        }
    }

    /// Returns the pages of every history in the directory, for a monitor to compare with the log.
    /// If the path is a file, returns its pages.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read or is not a signed history, or if there is no history.
    pub fn read_signed_pages(&self, witness: &PublicKey) -> Result<Vec<SignedPage>, SavedError> {
        if self.has_witness_directory(witness) {
            return self.for_witness(witness).read_signed_pages(witness);
        }
        let mut signed = Vec::new();
        for file in self.list_files(if self.0.is_dir() { HISTORY_PREFIX } else { "" })? {
            for page in read_pages(&file)? {
                let parsed = SignedPage::verify_all(&page);
                // A rejected response may contain anything, and must not prevent checking the
                // others.
                let is_signed =
                    || Statement::verify(&page).is_ok_and(|page| page.issuer() == witness);
                if file != self.0 && is_rejected_response(&file) && !(parsed.is_ok() && is_signed())
                {
                    let file = file.display();
                    tracing::warn!(
                        "{file}: passing over a response that is not a history signed by this witness"
                    );
                    break;
                }
                signed.extend(
                    parsed.map_err(|cause| SavedError::InvalidHistory(file.clone(), cause))?,
                );
            }
        }
        match signed.is_empty() {
            true => Err(SavedError::NoHistory(self.0.clone(), None)),
            false => Ok(signed),
        }
    }

    /// Whether `file` is a saved response or proof in this directory, and so is not part of the
    /// books.
    pub(super) fn contains_file(&self, file: &Path) -> bool {
        let canonicalize = |path: &Path| path.canonicalize().ok();
        let prefixes = [HISTORY_PREFIX, FORK_PREFIX, COSIGNED_PREFIX];
        prefixes
            .iter()
            .any(|prefix| get_file_name(file).starts_with(prefix))
            && canonicalize(file)
                .zip(canonicalize(&self.0))
                .is_some_and(|(file, directory)| file.starts_with(directory))
    }

    /// Returns the files whose names start with `prefix`, sorted by name.
    fn list_files(&self, prefix: &str) -> Result<Vec<PathBuf>, DiskError> {
        let mut files = cedulon_books::list_files(&self.0)?;
        files.retain(|file| get_file_name(file).starts_with(prefix));
        files.sort_by(|a, b| get_file_name(a).cmp(get_file_name(b)));
        Ok(files)
    }
}

/// Returns the pages in the file at `path`. Stops after the first item that is not a statement, so
/// that an invalid file is not read to its end.
fn read_pages(path: &Path) -> Result<Vec<Vec<u8>>, DiskError> {
    let read = || -> io::Result<_> {
        let mut input = Lookahead::new(bounded::open(path, MAX_HISTORY_BYTES)?);
        let mut pages = Vec::new();
        loop {
            let buffered = input.peek(MAX_PAGE_BYTES)?;
            if buffered.is_empty() && !pages.is_empty() {
                return Ok(pages);
            }
            let page = cbor::split_sequence(buffered)
                .next()
                .and_then(Result::ok)
                .unwrap_or(buffered)
                .to_vec();
            let is_statement = Statement::parse(input.advance(page.len())).is_ok();
            pages.push(page);
            if !is_statement {
                return Ok(pages);
            }
        }
    };
    read().map_err(disk::with_path_context(path))
}

fn get_file_name(file: &Path) -> &str {
    (file.file_name().and_then(|name| name.to_str())).unwrap_or_default()
}

fn is_rejected_response(file: &Path) -> bool {
    get_file_name(file).ends_with(REJECTED_SUFFIX)
}

fn format_history_prefix(issuer: &PublicKey) -> String {
    let key = issuer.to_string();
    format!("{HISTORY_PREFIX}{}-", key.trim_start_matches("did:key:"))
}
