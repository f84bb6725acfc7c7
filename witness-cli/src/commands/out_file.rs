//! Writes `--out` files. An existing file is never overwritten.

use std::{
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use cedulon_storage::{disk, disk::Access};

/// Checks that `path` can be created, before a payment or a long operation starts.
pub(super) fn check_creatable(path: &Path) -> anyhow::Result<()> {
    ensure!(
        path.symlink_metadata().is_err(),
        "{}: the file exists, and is never overwritten",
        path.display()
    );
    Ok(disk::create_temp_file(path, Access::Private).map(drop)?)
}

/// Streams into a temporary file, which is renamed to `path` once it is complete.
pub(super) fn write_atomically(
    path: &Path,
    access: Access,
    write_contents: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut file = BufWriter::new(disk::create_temp_file(path, access)?);
    write_contents(&mut file).with_context(|| path.display().to_string())?;
    let file = file
        .into_inner()
        .map_err(|error| disk::with_path_context(path)(error.into_error()))?;
    Ok(disk::persist_temp_file(file, path)?)
}
