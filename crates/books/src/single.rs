//! Reads exactly one manifest, receipt or countersignature from a file in any format of books.

use std::path::{Path, PathBuf};

use cedulon_core::objects::{Countersignature, Manifest, Object, Signed, SpendReceipt};

use super::{BooksError, EntryError, ObjectLocation, Reader};

/// An error in reading exactly one object of a kind from a file.
#[derive(Debug, thiserror::Error)]
pub enum SingleObjectError {
    /// The file cannot be read as books.
    #[error(transparent)]
    Books(#[from] BooksError),
    /// An object in the file is malformed.
    #[error("{0}: {1}")]
    Malformed(ObjectLocation, #[source] EntryError),
    /// The file contains no such object.
    #[error("{}: it holds no {}", .0.display(), .1)]
    NotFound(PathBuf, &'static str),
    /// The file contains several different such objects.
    #[error("{}: it holds more than one {}; give a file with one, or a receipt's --nonce", .0.display(), .1)]
    Ambiguous(PathBuf, &'static str),
}

/// Returns the only Trade Manifest in the file at `path`.
///
/// # Errors
///
/// Fails if the file is unreadable or malformed, or does not contain exactly one manifest.
pub fn read_manifest(path: &Path) -> Result<Signed<Manifest>, SingleObjectError> {
    read_single(path, "Trade Manifest", |object| match object {
        Object::Manifest(manifest) => Some(manifest),
        _ => None,
    })
}

/// Returns the only Spend Receipt in the file at `path`, or the one with `nonce`.
///
/// # Errors
///
/// Fails if the file is unreadable or malformed, or does not contain exactly one such receipt.
pub fn read_receipt(
    path: &Path,
    nonce: Option<&str>,
) -> Result<Signed<SpendReceipt>, SingleObjectError> {
    let kind = nonce.map_or("Spend Receipt", |_| "Spend Receipt with that nonce");
    read_single(path, kind, |object| match object {
        Object::Receipt(receipt) if nonce.is_none_or(|nonce| nonce == receipt.claims().nonce) => {
            Some(receipt)
        }
        _ => None,
    })
}

/// Returns the only countersignature in the file at `path`, alone or attached to a receipt.
///
/// # Errors
///
/// Fails if the file is unreadable or malformed, or does not contain exactly one countersignature.
pub fn read_countersignature(path: &Path) -> Result<Signed<Countersignature>, SingleObjectError> {
    read_single(path, "countersignature", |object| match object {
        Object::Countersignature(countersignature) => Some(countersignature),
        _ => None,
    })
}

fn read_single<T: PartialEq>(
    path: &Path,
    kind: &'static str,
    select: impl Fn(Object) -> Option<T>,
) -> Result<T, SingleObjectError> {
    let mut result = None;
    for entry in Reader::open(path)? {
        let entry = entry?;
        let to_error = |cause| SingleObjectError::Malformed(entry.location.clone(), cause);
        let presented = entry.decode().map_err(to_error)?;
        let attached = presented.countersignature.map(|signed| *signed).transpose();
        let attached = attached.map_err(|cause| to_error(cause.into()))?;
        let objects = [presented.object]
            .into_iter()
            .chain(attached.map(Object::Countersignature));
        for selected in objects.filter_map(&select) {
            if result
                .as_ref()
                .is_some_and(|previous| *previous != selected)
            {
                return Err(SingleObjectError::Ambiguous(path.into(), kind));
            }
            result = Some(selected);
        }
    }
    result.ok_or_else(|| SingleObjectError::NotFound(path.into(), kind))
}
