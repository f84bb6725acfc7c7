//! Saves the pages of a download, so that an interrupted one can resume.

use std::{
    fs,
    path::{Path, PathBuf},
};

use cedulon_storage::{
    disk, journal,
    journal::{Journal, JournalError, JournalFormat, JournalWriter, ScanItem},
};

use super::ChainExtractError;
use crate::chain::Logs;

const FORMAT: JournalFormat = JournalFormat {
    magic: *b"ceduchai",
    version: 1,
};

/// A journal whose first record identifies the download. Each later record is the cumulative step
/// count, as eight bytes, followed by the page's JSON.
pub(super) struct ResumeFile {
    path: PathBuf,
    writer: JournalWriter,
    /// The first record, until it is written with the first page.
    job: Option<String>,
    pub steps_done: u64,
}

impl ResumeFile {
    /// Opens or creates `path`, and adds its saved pages to `logs`.
    pub(super) fn open(path: &Path, job: &str, logs: &mut Logs) -> Result<Self, ChainExtractError> {
        let journal_error = |cause: JournalError| resume_error(path, cause);
        let name = path.file_name().and_then(|name| name.to_str());
        let name = name.ok_or_else(|| resume_error(path, "the file name is not valid UTF-8"))?;
        let backend = journal::open_file(&path.with_file_name("."), name, true)?;
        let mut scan = Journal::create(backend, FORMAT)
            .map_err(journal_error)?
            .scan(Journal::START);
        let mut steps_done = None;
        while let Some(item) = scan.next_item().map_err(journal_error)? {
            let ScanItem::Record { payload, .. } = item else {
                continue;
            };
            steps_done = Some(match (steps_done, payload.split_first_chunk()) {
                (None, _) if payload == job.as_bytes() => 0,
                (Some(_), Some((steps, json))) => {
                    logs.read(json).map_err(|cause| resume_error(path, cause))?;
                    u64::from_le_bytes(*steps)
                }
                _ => {
                    return Err(resume_error(
                        path,
                        "the file contains the progress of another extract",
                    ));
                }
            });
        }
        Ok(Self {
            job: steps_done.is_none().then(|| job.into()),
            path: path.into(),
            writer: scan.recover(b"").map_err(journal_error)?,
            steps_done: steps_done.unwrap_or(0),
        })
    }

    pub(super) fn append_page(
        &mut self,
        steps_done: u64,
        json: &str,
    ) -> Result<(), ChainExtractError> {
        if let Some(job) = self.job.take() {
            self.append(&[job.as_bytes()])?;
        }
        self.steps_done = steps_done;
        self.append(&[&steps_done.to_le_bytes(), json.as_bytes()])
    }

    /// Deletes the file, after its pages failed validation.
    pub(super) fn discard(self) -> Result<(), ChainExtractError> {
        Ok(fs::remove_file(&self.path).map_err(disk::with_path_context(&self.path))?)
    }

    fn append(&mut self, parts: &[&[u8]]) -> Result<(), ChainExtractError> {
        let written = self
            .writer
            .push(parts)
            .and_then(|_| self.writer.commit(b""));
        written.map_err(|cause| resume_error(&self.path, cause))
    }
}

fn resume_error(
    path: &Path,
    cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> ChainExtractError {
    ChainExtractError::Resume {
        path: path.into(),
        source: cause.into(),
    }
}
