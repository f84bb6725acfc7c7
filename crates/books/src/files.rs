//! Lists the files of books in a directory.

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
};

use cedulon_storage::disk::DiskError;
use walkdir::{DirEntry, WalkDir};

/// Returns `path` if it is a file, or else the non-hidden files under it at any depth, sorted by
/// name.
///
/// # Errors
///
/// Fails if a directory cannot be read, or symbolic links form a loop.
pub fn list_files(path: &Path) -> Result<Vec<PathBuf>, DiskError> {
    let is_visible = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_hidden = name.starts_with('.') || ["Thumbs.db", "desktop.ini"].contains(&&*name);
        entry.depth() == 0 || !is_hidden
    };
    let mut files = Vec::new();
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(is_visible) {
        let entry = entry.map_err(|error| DiskError {
            path: error.path().unwrap_or(path).into(),
            cause: (error.into_io_error()).unwrap_or_else(|| io::Error::other("links form a loop")),
        })?;
        if !entry.file_type().is_dir() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Returns the files that `paths` name, without duplicates. Proofs and salts in a directory are
/// excluded.
pub fn list_input_files(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>, DiskError> {
    let mut all_files = Vec::new();
    let is_proof_or_salts = |file: &Path| {
        let name = file.to_string_lossy();
        [".scitt", ".tlog-proof", ".salts.json"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
    };
    for path in paths.iter().map(AsRef::as_ref) {
        let mut path_files = list_files(path)?;
        path_files.retain(|file| file == path || !is_proof_or_salts(file));
        if path_files.is_empty() {
            return Err(cedulon_storage::disk::with_path_context(path)(
                io::Error::other("the directory has no files"),
            ));
        }
        all_files.extend(path_files);
    }
    let mut seen = HashSet::new();
    all_files.retain(|file| seen.insert(std::path::absolute(file).ok()));
    Ok(all_files)
}
