//! The subjects that represent a user's file in the log: each Cedulon object or x402 artifact in
//! the file, or else its hash. Anchoring, fetching and verification all read files through this
//! module.

#[cfg(feature = "os")]
mod files;
mod source;

use std::{collections::HashSet, path::PathBuf};

use cedulon_books::{BooksError, EntryError, ObjectLocation, Reader};
use cedulon_core::{
    format::Hash,
    objects::{Checkpoint, Object, Signed, SpendReceipt},
};
use cedulon_x402::{AnchorInput, InputError};

#[cfg(feature = "os")]
pub use self::files::{hash_file, read_all};
pub(crate) use self::source::{InMemoryFile, Source};

/// For a larger file only a prefix is read, to check that it contains no x402 artifacts.
const MAX_X402_BYTES: u64 = 256 << 20;
const PREFIX_BYTES: u64 = 64 << 10;

/// An error in reading the subjects of a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SubjectError {
    /// The file cannot be read.
    #[cfg(feature = "os")]
    #[error(transparent)]
    Disk(#[from] cedulon_storage::disk::DiskError),
    /// The file cannot be parsed as books.
    #[error(transparent)]
    Books(#[from] BooksError),
    /// An object in the file is corrupt.
    #[error("{0}: {1}")]
    Corrupt(ObjectLocation, #[source] EntryError),
    /// An x402 artifact in the file is malformed.
    #[error("{}: {cause}", .path.display())]
    Artifact {
        /// The path of the file.
        path: PathBuf,
        /// The line number and the parse error.
        #[source]
        cause: InputError,
    },
    /// The file contains x402 artifacts and exceeds the size limit.
    #[error("{}: x402 artifacts in a file larger than the limit of {MAX_X402_BYTES} bytes", .0.display())]
    TooLarge(PathBuf),
    /// The path is not a regular file. A pipe cannot be read twice, for format detection and for
    /// hashing.
    #[error("{}: not a regular file", .0.display())]
    NotAFile(PathBuf),
    /// The file is empty, as after a failed export. Its hash would prove nothing.
    #[error("{}: the file is empty", .0.display())]
    EmptyFile(PathBuf),
}

/// An object or a hash that can be anchored.
#[derive(Debug, Clone)]
pub struct Subject {
    /// The subject's file and its location in that file.
    pub(crate) location: String,
    pub(crate) content: SubjectContent,
    /// Whether the subject's file contains a checkpoint.
    is_from_books: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum SubjectContent {
    Receipt(Box<Signed<SpendReceipt>>),
    Checkpoint(Box<Signed<Checkpoint>>),
    /// The hash of a manifest, a Decision Token or a countersignature.
    Companion(Hash),
    /// The hash of anything else, which goes into a hash envelope.
    Digest(Hash),
    /// A hash that was given without its object.
    HashOrEntryId(Hash),
}

impl From<Signed<SpendReceipt>> for Subject {
    fn from(receipt: Signed<SpendReceipt>) -> Self {
        let location = format!("receipt {}", receipt.hash());
        let content = SubjectContent::Receipt(Box::new(receipt));
        Self::new(location, content)
    }
}

impl From<Signed<Checkpoint>> for Subject {
    fn from(checkpoint: Signed<Checkpoint>) -> Self {
        let location = format!("the checkpoint of epoch {}", checkpoint.claims().epoch);
        let content = SubjectContent::Checkpoint(Box::new(checkpoint));
        Self::new(location, content)
    }
}

/// Converts the SHA-256 of any data. For fetching a proof, the hash may also be an entry id.
impl From<Hash> for Subject {
    fn from(hash: Hash) -> Self {
        let (location, content) = (hash.to_string(), SubjectContent::HashOrEntryId(hash));
        Self::new(location, content)
    }
}

impl Subject {
    fn new(location: String, content: SubjectContent) -> Self {
        Self {
            location,
            content,
            is_from_books: false,
        }
    }

    /// Returns the `sub` of the subject's statement.
    pub fn hash(&self) -> Hash {
        match &self.content {
            SubjectContent::Receipt(receipt) => receipt.hash(),
            SubjectContent::Checkpoint(checkpoint) => checkpoint.hash(),
            SubjectContent::Companion(hash)
            | SubjectContent::Digest(hash)
            | SubjectContent::HashOrEntryId(hash) => *hash,
        }
    }

    /// Returns the COSE bytes of a receipt or a checkpoint.
    pub(crate) fn object_bytes(&self) -> Option<&[u8]> {
        match &self.content {
            SubjectContent::Receipt(receipt) => Some(receipt.bytes()),
            SubjectContent::Checkpoint(checkpoint) => Some(checkpoint.bytes()),
            _ => None,
        }
    }
}

/// Returns the subjects in `bytes`, the contents of a file called `name`.
///
/// # Errors
///
/// Returns a [`SubjectError`] if `bytes` is empty or contains a corrupt object.
pub fn parse_subjects(name: &str, bytes: &[u8]) -> Result<Vec<Subject>, SubjectError> {
    read_subjects(&InMemoryFile { name, bytes })
}

/// Returns the subjects of several files, in order and without duplicates.
pub fn merge_unique(by_file: Vec<Vec<Subject>>) -> Vec<Subject> {
    let (subjects, mut seen_hashes) = (by_file.into_iter().flatten(), HashSet::new());
    subjects
        .filter(|subject| seen_hashes.insert(subject.hash()))
        .collect()
}

/// Removes manifests, tokens and countersignatures from books, and returns their count. A public
/// manifest's hash reveals a price, so it is anchored only when given without receipts.
pub(crate) fn drop_companions(subjects: &mut Vec<Subject>) -> usize {
    let original_count = subjects.len();
    if subjects
        .iter()
        .any(|subject| subject.object_bytes().is_some())
    {
        subjects.retain(|subject| !matches!(subject.content, SubjectContent::Companion(_)));
    }
    original_count - subjects.len()
}

/// Removes the receipts that belong to books, and returns their count: those in a file with a
/// checkpoint, and those whose key signed one of the checkpoints. An entry for each would publish the
/// number of payments.
pub(crate) fn drop_receipts_of_books(subjects: &mut Vec<Subject>) -> usize {
    let checkpoint_kids: HashSet<_> = (subjects.iter())
        .filter_map(|subject| match &subject.content {
            SubjectContent::Checkpoint(checkpoint) => Some(checkpoint.kid()),
            _ => None,
        })
        .collect();
    let original_count = subjects.len();
    subjects.retain(|subject| match &subject.content {
        SubjectContent::Receipt(receipt) => {
            !subject.is_from_books && !checkpoint_kids.contains(&receipt.kid())
        }
        _ => true,
    });
    original_count - subjects.len()
}

fn read_subjects(file: &impl Source) -> Result<Vec<Subject>, SubjectError> {
    if file.size()? == 0 {
        return Err(SubjectError::EmptyFile(file.name().into()));
    }
    let mut subjects = match file.open_books() {
        Ok(reader) => read_books_subjects(reader),
        Err(BooksError::NotBooks(_)) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    };
    // Books may have a `receipts` member too, so x402 JSON can be mistaken for corrupt books.
    if !subjects.as_ref().is_ok_and(|subjects| !subjects.is_empty())
        && let Some(artifacts) = read_x402_subjects(file)?
    {
        subjects = Ok(artifacts);
    }
    let subjects = subjects?;
    if !subjects.is_empty() {
        return Ok(subjects);
    }
    let content = SubjectContent::Digest(file.compute_digest()?);
    Ok(vec![Subject::new(
        file.name().display().to_string(),
        content,
    )])
}

fn read_books_subjects(reader: Reader<'_>) -> Result<Vec<Subject>, SubjectError> {
    let mut subjects = Vec::new();
    for entry in reader {
        let entry = entry?;
        let content = match entry
            .decode()
            .map_err(|cause| SubjectError::Corrupt(entry.location.clone(), cause))?
            .object
        {
            Object::Receipt(receipt) => SubjectContent::Receipt(Box::new(receipt)),
            Object::Checkpoint(checkpoint) => SubjectContent::Checkpoint(Box::new(checkpoint)),
            other => SubjectContent::Companion(Hash::of(other.bytes())),
        };
        subjects.push(Subject::new(entry.location.to_string(), content));
    }
    let has_checkpoint =
        (subjects.iter()).any(|subject| matches!(subject.content, SubjectContent::Checkpoint(_)));
    for subject in &mut subjects {
        subject.is_from_books = has_checkpoint;
    }
    Ok(subjects)
}

/// Returns the signed artifacts in `file`, each hashed in its canonical encoding without the
/// enclosing JSON.
fn read_x402_subjects(file: &impl Source) -> Result<Option<Vec<Subject>>, SubjectError> {
    let (path, name) = (file.name(), file.name().display());
    if file.size()? > MAX_X402_BYTES {
        let prefix = file.read_prefix(PREFIX_BYTES)?;
        let prefix = String::from_utf8_lossy(&prefix);
        return match AnchorInput::new(prefix.as_bytes()).is_ok_and(|prefix| prefix.resembles_x402())
        {
            true => Err(SubjectError::TooLarge(path.into())),
            false => Ok(None),
        };
    }
    let bytes = file.read_contents(MAX_X402_BYTES)?;
    let Ok(input) = AnchorInput::new(&bytes) else {
        return Ok(None);
    };
    let digests = input
        .compute_digests()
        .map_err(|cause| SubjectError::Artifact {
            path: path.into(),
            cause,
        })?;
    let subjects = digests.into_iter().map(|(line, kind, digest)| {
        Subject::new(
            format!("{name}:{line} (x402 {kind})"),
            SubjectContent::Digest(digest),
        )
    });
    Ok(Some(Vec::from_iter(subjects)).filter(|subjects| !subjects.is_empty()))
}
