//! Checks a store's derived data against its statements, and the statements against the admission
//! rules.

use std::path::Path;

use cedulon_core::format::Signer;

use super::{
    backends,
    directory::{DataDirectory, KEY_FILE, PUBLIC_KEY_FILE},
    store::check::{FsckError, FsckInconsistency, FsckReport},
};

/// Checks the log in `dir` or in `database`, and returns a report. With `rebuild`, all derived data
/// is regenerated if the statements are valid. `progress` receives the completed and total work.
///
/// A data directory must not be in use. A database may be.
///
/// # Errors
///
/// Returns [`FsckError`] for the first inconsistency, or if the store cannot be read.
pub fn fsck(
    dir: &Path,
    database: Option<&str>,
    rebuild: bool,
    mut progress: impl FnMut(u64, u64),
) -> Result<FsckReport, FsckError> {
    let directory = DataDirectory(dir);
    let backend = backends::select_backend(dir, database);
    backend.require_no_other_log()?;
    let report = backend.fsck(rebuild, &mut progress)?;
    // A backup has no key, and the machine that checks a database needs none.
    if directory.contains(KEY_FILE)? {
        let key = directory.read_key(KEY_FILE);
        if key
            .map_err(|error| FsckInconsistency::permanent(None, error))?
            .public_key()
            != report.key
        {
            let cause = format!(
                "the log is valid, but {KEY_FILE} is not its current key, {}; copy that key there",
                report.key
            );
            return Err(FsckInconsistency::permanent(None, cause).into());
        }
        if rebuild {
            directory.write_public_key(PUBLIC_KEY_FILE, &report.key.to_pem())?;
        }
    }
    if directory.contains(PUBLIC_KEY_FILE)?
        && !directory.file_equals(PUBLIC_KEY_FILE, &report.key.to_pem())
    {
        let cause = format!("{PUBLIC_KEY_FILE} is not the log's current key");
        return Err(FsckInconsistency::rebuildable(None, cause).into());
    }
    Ok(report)
}
