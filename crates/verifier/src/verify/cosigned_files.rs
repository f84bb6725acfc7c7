//! The `.tlog-proof` files beside a proof. Each contains a cosigned tree head and the entry's
//! inclusion path.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use cedulon_core::tlog::EntryProof;
use cedulon_storage::{disk, disk::Access};

use super::{MAX_FILE_BYTES, Refutation, VerifyError};

const EXTENSION: &str = "tlog-proof";

/// The files that store the cosignatures of one proof: `NAME.tlog-proof`, `NAME~2.tlog-proof`, and
/// so on.
///
/// No file is ever replaced. Each may satisfy a quorum that the others do not, and an older
/// ML-DSA-44 cosignature is stronger evidence.
#[derive(Debug, Clone)]
pub struct CosignedFiles {
    /// The path without the extension.
    stem: PathBuf,
}

impl CosignedFiles {
    /// Returns the file set for the proof at `proof`. Only the extension `.scitt` is stripped, so
    /// that `invoice.1` and `invoice.2` share no file.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::NameTaken`] if `proof` has the extension `.tlog-proof`.
    pub fn for_proof(proof: &Path) -> Result<Self, VerifyError> {
        let stem = match proof.extension().and_then(|extension| extension.to_str()) {
            Some(EXTENSION) => return Err(VerifyError::NameTaken(proof.into())),
            Some("scitt") => proof.with_extension(""),
            _ => proof.into(),
        };
        Ok(Self { stem })
    }

    /// Returns the path of the oldest file that passes `check`, and the result of `check`.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::NoCosignatures`] if there is no file, or else the most informative
    /// error of the files.
    pub fn find_first_valid<T>(
        &self,
        check: impl Fn(&EntryProof) -> Result<T, VerifyError>,
    ) -> Result<(PathBuf, T), VerifyError> {
        let first_path = Some(self.build_path(1)).filter(|path| path.exists());
        let later_paths = (2..).map(|number| self.build_path(number));
        let mut errors = Vec::new();
        for path in (first_path.into_iter()).chain(later_paths.take_while(|path| path.exists())) {
            match read_entry_proof(&path).and_then(|proof| check(&proof)) {
                Ok(value) => return Ok((path, value)),
                Err(error) => errors.push(error),
            }
        }
        // A file without the quorum was saved for another policy, so any other error is more
        // informative.
        let is_quorum_error = |error: &VerifyError| matches!(error, VerifyError::Refuted(cause) if matches!(**cause, Refutation::Quorum(_)));
        let cause = errors.into_iter().min_by_key(is_quorum_error);
        Err(cause.unwrap_or_else(|| VerifyError::NoCosignatures(self.build_path(1))))
    }

    /// Saves `proof` under the first unused name, and returns the path.
    ///
    /// # Errors
    ///
    /// Returns [`VerifyError::Disk`] if the file cannot be written.
    pub fn add(&self, proof: &EntryProof) -> Result<PathBuf, VerifyError> {
        let (text, mut number) = (proof.to_string(), 1);
        loop {
            let path = self.build_path(number);
            match disk::create(&path, text.as_bytes(), Access::Shared) {
                Err(error) if error.cause.kind() == ErrorKind::AlreadyExists => number += 1,
                created => return Ok(created.map(|()| path)?),
            }
        }
    }

    fn build_path(&self, number: u64) -> PathBuf {
        let mut path = self.stem.clone().into_os_string();
        path.push(match number {
            1 => format!(".{EXTENSION}"),
            _ => format!("~{number}.{EXTENSION}"),
        });
        path.into()
    }
}

fn read_entry_proof(path: &Path) -> Result<EntryProof, VerifyError> {
    let parsed = disk::read_text(path, MAX_FILE_BYTES)?.parse();
    parsed.map_err(|cause| VerifyError::NotCosignatures(path.into(), cause))
}
