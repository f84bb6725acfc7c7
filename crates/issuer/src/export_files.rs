//! Saves an export, from a running gate or from the directory of a stopped one.

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use cedulon_core::clock::display_ms;
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};

use super::{
    books::{BooksExportError, ExportFormat, ExportPeriod, ExportSummary},
    client::{GateClient, GateClientError},
    directory::{Folder, GateDirectoryError},
    simulated_rail::{SimulatedRail, SimulatedRailError},
};

/// The output paths of an export. Each file is new, private, and renamed into place once complete.
pub struct ExportFiles {
    /// The file for the books.
    pub books: PathBuf,
    /// The encoding of the books.
    pub format: ExportFormat,
    /// The file for the simulated rail's extract, if requested.
    pub extract: Option<PathBuf>,
}

/// The reason why an export was not saved.
#[derive(Debug, thiserror::Error)]
pub enum ExportFilesError {
    /// The running gate rejected the request, or did not respond.
    #[error(transparent)]
    Client(#[from] GateClientError),
    /// The gate directory cannot be read.
    #[error(transparent)]
    Directory(#[from] GateDirectoryError),
    /// The period cannot be exported.
    #[error(transparent)]
    Export(#[from] BooksExportError),
    /// An extract was requested, and the gate has no simulated rail.
    #[error("this gate's simulated rail is off")]
    NoSimulatedRail,
    /// The simulated rail cannot make its extract.
    #[error(transparent)]
    Extract(#[from] SimulatedRailError),
    /// A file cannot be written, or its input stream failed.
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl ExportFiles {
    /// Returns the path for the checkpoint before the first epoch, if the export omits previous
    /// epochs.
    pub fn previous_checkpoint_path(&self) -> PathBuf {
        self.books.with_added_extension("after")
    }

    /// Exports from the files in `directory`, and returns the summary, or `None` if a running gate
    /// has locked it.
    ///
    /// # Errors
    ///
    /// Fails if the books are unreadable, `period` cannot be exported or a file cannot be written.
    pub fn save_from_directory(
        &self,
        directory: &Folder,
        period: ExportPeriod,
    ) -> Result<Option<ExportSummary>, ExportFilesError> {
        let config = directory.config()?;
        let Some(lock) = directory.lock_if_stopped()? else {
            return Ok(None);
        };
        let export = directory.open_books(&lock)?.export(period)?;
        if let Some(path) = &self.extract {
            let rail = directory.simulated_rail(&config, &lock)?;
            let (from_ms, to_ms) = period.resolve_bounds(&export.summary);
            let extract = rail
                .ok_or(ExportFilesError::NoSimulatedRail)?
                .extract(from_ms, to_ms)?;
            disk::create(path, &extract.to_json(), Access::Private)?;
        }
        write_new_file(&self.books, |file| {
            (export.encode(self.format))
                .try_for_each(|bytes| file.write_all(&bytes.map_err(io::Error::other)?))
        })?;
        Ok(Some(self.save_previous_checkpoint(export.summary)?))
    }

    /// Exports from a running gate, and returns the summary. `gate` must have the operator's token.
    ///
    /// # Errors
    ///
    /// Fails if a request fails or a file cannot be written.
    pub fn save_from_gate(
        &self,
        gate: &GateClient,
        period: ExportPeriod,
    ) -> Result<ExportSummary, ExportFilesError> {
        let summary = gate.export_summary(period, false)?;
        // With explicit bounds, an epoch that closes concurrently does not affect the export.
        let (from_ms, to_ms) = period.resolve_bounds(&summary);
        let period = ExportPeriod {
            from_ms: Some(from_ms),
            to_ms: Some(to_ms),
        };
        // Request the extract first, since the gate may not have one.
        if let Some(path) = &self.extract {
            let mut extract = gate.download_simulated_extract(period, false)?;
            write_new_file(path, |file| io::copy(&mut extract, file).map(drop))?;
        }
        let mut books = gate.export(period, false, self.format)?;
        write_new_file(&self.books, |file| io::copy(&mut books, file).map(drop))?;
        Ok(self.save_previous_checkpoint(summary)?)
    }

    /// Returns the arguments of `witness audit` for the export of `period` that `summary` describes.
    /// They include the witnesses and the simulated rail if `directory` has a valid `gate.toml`.
    pub fn build_audit_args(
        &self,
        summary: &ExportSummary,
        period: ExportPeriod,
        directory: Option<&Folder>,
    ) -> Vec<String> {
        let (from_ms, to_ms) = period.resolve_bounds(summary);
        let mut args = vec![self.books.display().to_string()];
        let mut add_flag =
            |flag: &str, value: &dyn Display| args.extend([flag.into(), value.to_string()]);
        add_flag("--issuer-key", &summary.issuer);
        add_flag("--from", &display_ms(from_ms));
        add_flag("--to", &display_ms(to_ms));
        for key in &summary.retired_issuers {
            add_flag("--issuer-key", key);
        }
        for key in &summary.manifest_keys {
            add_flag("--manifest-key", key);
        }
        if summary.after.is_some() {
            add_flag("--after", &self.previous_checkpoint_path().display());
        }
        if let Some(path) = &self.extract {
            add_flag("--extract", &path.display());
        }
        if let Some(directory) = directory
            && let Ok(config) = directory.config()
        {
            if self.extract.is_some() {
                add_flag("--rail-key", &directory.path("rail.pub").display());
                add_flag("--account", &config.payer());
                add_flag("--rail", &SimulatedRail::ID);
            }
            for witness in &config.witnesses {
                add_flag("--witness", &witness.url);
                add_flag("--witness-key", &witness.key);
            }
        }
        args
    }

    /// Writes the [CSV file](super::CsvExport) of `period` from the books in `directory`. Returns
    /// `None` if a running gate has locked them.
    ///
    /// # Errors
    ///
    /// Fails if the books are unreadable or `path` cannot be written.
    pub fn save_csv_from_directory(
        path: &Path,
        directory: &Folder,
        period: ExportPeriod,
    ) -> Result<Option<()>, ExportFilesError> {
        let Some(lock) = directory.lock_if_stopped()? else {
            return Ok(None);
        };
        let mut lines = directory.open_books(&lock)?.export_csv(period).lines();
        write_new_file(path, |file| {
            lines.try_for_each(|line| file.write_all(&line.map_err(io::Error::other)?))
        })?;
        Ok(Some(()))
    }

    /// Writes the CSV file of `period` from a running gate.
    ///
    /// # Errors
    ///
    /// Fails if the request fails or `path` cannot be written.
    pub fn save_csv_from_gate(
        path: &Path,
        gate: &GateClient,
        period: ExportPeriod,
    ) -> Result<(), ExportFilesError> {
        let mut table = gate.export_csv(period)?;
        Ok(write_new_file(path, |file| {
            io::copy(&mut table, file).map(drop)
        })?)
    }

    fn save_previous_checkpoint(&self, summary: ExportSummary) -> Result<ExportSummary, DiskError> {
        if let Some(after) = &summary.after {
            write_new_file(&self.previous_checkpoint_path(), |file| {
                file.write_all(&const_hex::decode(after).map_err(io::Error::other)?)
            })?;
        }
        Ok(summary)
    }
}

fn write_new_file(
    path: &Path,
    write_contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), DiskError> {
    let mut file = BufWriter::new(disk::create_temp_file(path, Access::Private)?);
    let written = write_contents(&mut file).and_then(|()| Ok(file.into_inner()?));
    disk::persist_temp_file(written.map_err(disk::with_path_context(path))?, path)
}
