//! An audit from files and a witness's URL, as `witness audit` runs it.

mod error;
mod files;
mod witnesses;

use std::{
    collections::HashSet, fs::Metadata, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc,
};

use cedulon_books::{
    Reader, SignedExtract, export,
    export::{Layout, SettlementExport},
};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
    state::StateDirectory,
};
pub use error::JobError;
use witnesses::Witnesses;
pub use witnesses::{WitnessSource, create_client};

use super::{
    carried::Carried,
    policy::PolicyDocument,
    report::Report,
    saved::SavedFolder,
    steps::LoadedEvidence,
    terms::{Evidence, Terms},
};

const MAX_POLICY_BYTES: u64 = 32 << 20;

/// The input sources and the output paths of an audit.
#[derive(Clone, Default)]
pub struct Job {
    /// Files or directories of receipts, checkpoints and manifests.
    pub books: Vec<PathBuf>,
    /// For each issuer key whose books start part-way, a file with the checkpoint before them.
    pub after: Vec<PathBuf>,
    /// Signed extracts of adjacent windows.
    pub extracts: Vec<PathBuf>,
    /// An unsigned export of the rail's rows.
    pub settlements: Option<PathBuf>,
    /// The layout of `settlements`.
    pub layout: Layout,
    /// Files or directories of the gate's policy documents.
    pub policies: Vec<PathBuf>,
    /// The state from the previous period's audit.
    pub carried: Option<Carried>,
    /// The source of the pinned witnesses' responses.
    pub witness: Option<WitnessSource>,
    /// The directory that persists the witness's tree heads, instead of the default state
    /// directory.
    pub state: Option<StateDirectory>,
    /// The directory in which to save the witness's responses and the proof of each fork.
    pub save: Option<SavedFolder>,
    /// The path of the HTML report, which only its owner can read.
    pub html: Option<PathBuf>,
    /// Files to exclude from a directory of books, such as keys.
    pub not_books: Vec<PathBuf>,
    /// A callback that receives the number of bytes of books read so far, and the total.
    pub progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

impl Job {
    /// Reads the files, queries the witnesses, runs the audit, saves the requested outputs, and
    /// returns the report.
    ///
    /// # Errors
    ///
    /// Fails if `terms` is invalid, an input cannot be read, or the only witness is unreachable. If
    /// an output cannot be written, [`JobError::SaveFailed`] contains the report.
    pub fn run(&self, terms: &Terms) -> Result<Report, JobError> {
        terms.validate()?;
        let witness_count = terms.list_witness_keys().len();
        let source_matches_keys = match &self.witness {
            None => witness_count == 0,
            Some(WitnessSource::Url(_)) => witness_count == 1,
            Some(WitnessSource::Urls(urls)) => witness_count == urls.len(),
            Some(WitnessSource::Saved(_)) => witness_count > 0,
        };
        if !source_matches_keys {
            return Err(JobError::WitnessSourceMismatch);
        }
        let books = files::read_entries(self.progress.as_deref(), self.list_book_files()?);
        let mut evidence = self.read_evidence()?;
        let extracts = self
            .extracts
            .iter()
            .map(|path| match SignedExtract::open(path) {
                Ok(extract) => Ok((path.display().to_string(), extract)),
                Err(cause) => Err(JobError::Extract(path.clone(), cause)),
            });
        let loaded = LoadedEvidence::new(terms, books, extracts, &mut evidence)?;
        let (source, state, save) = (
            self.witness.as_ref(),
            self.state.as_ref(),
            self.save.as_ref(),
        );
        let selections = loaded.compute_selections(&evidence)?;
        Witnesses {
            source,
            state,
            save,
        }
        .collect_responses(terms, &selections, &mut evidence)?;
        let report = loaded.evaluate(&evidence)?;
        match self.save_outputs(&report) {
            Ok(()) => Ok(report),
            Err(cause) => Err(JobError::SaveFailed {
                report: Box::new(report),
                cause: Box::new(cause),
            }),
        }
    }

    /// Reads all evidence except the books and the extracts, which the audit streams.
    fn read_evidence(&self) -> Result<Evidence, JobError> {
        let mut evidence = Evidence::default();
        if let Some(path) = &self.settlements {
            let export =
                export::open(path).and_then(|file| SettlementExport::read(file, &self.layout));
            let export = export.map_err(|cause| JobError::Export(path.clone(), cause))?;
            (evidence.settlements, evidence.incoming) = (Some(export.outgoing), export.incoming);
        }
        for path in &self.after {
            evidence.after.push(files::read_single_checkpoint(path)?);
        }
        for file in self.list_policy_files()? {
            let documents = PolicyDocument::read_all(&disk::read_text(&file, MAX_POLICY_BYTES)?);
            evidence
                .policies
                .extend(documents.map_err(|cause| JobError::Policy(file, cause))?);
        }
        if evidence.policies.is_empty() && !self.policies.is_empty() {
            return Err(JobError::NoPolicy);
        }
        evidence.carried.clone_from(&self.carried);
        Ok(evidence)
    }

    fn list_policy_files(&self) -> Result<Vec<PathBuf>, DiskError> {
        let files_by_path = self
            .policies
            .iter()
            .map(|path| cedulon_books::list_files(path));
        Ok(files_by_path.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn save_outputs(&self, report: &Report) -> Result<(), JobError> {
        if let Some(directory) = &self.save {
            report
                .forks
                .iter()
                .try_for_each(|fork| directory.save_fork(fork))?;
        }
        if let Some(path) = &self.html {
            disk::replace(path, report.to_html().as_bytes(), Access::Private)?;
        }
        Ok(())
    }

    /// Returns each file of books once, with its size. The job's other files are excluded from
    /// directories.
    fn list_book_files(&self) -> Result<Vec<(PathBuf, u64)>, JobError> {
        let get_file_id = |file: &Metadata| (file.dev(), file.ino());
        let find_file_id = |path: &PathBuf| path.metadata().ok().as_ref().map(get_file_id);
        let policies = self.list_policy_files()?;
        let non_book_files = (self.extracts.iter().chain(&self.settlements))
            .chain(self.after.iter().chain(&self.not_books).chain(&policies));
        let non_book_files: HashSet<_> = non_book_files.filter_map(find_file_id).collect();
        let saved_source = match &self.witness {
            Some(WitnessSource::Saved(directory)) => Some(directory),
            _ => None,
        };
        let html_file_id = self.html.as_ref().and_then(find_file_id);

        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for input_path in &self.books {
            for file in cedulon_books::list_files(input_path)? {
                let metadata = file.metadata().map_err(disk::with_path_context(&file))?;
                let id = get_file_id(&metadata);
                let is_saved = self
                    .save
                    .iter()
                    .chain(saved_source)
                    .any(|directory| directory.contains_file(&file));
                let is_html_report = Some(id) == html_file_id && Reader::open(&file).is_err();
                // One file may contain both the books and the rows.
                let contains_both =
                    file == *input_path && self.settlements.as_ref() == Some(input_path);
                if !is_saved
                    && !is_html_report
                    && (contains_both || !non_book_files.contains(&id))
                    && seen.insert(id)
                {
                    files.push((file, metadata.len()));
                }
            }
        }
        match html_file_id.is_some_and(|html_file_id| {
            seen.contains(&html_file_id) || non_book_files.contains(&html_file_id)
        }) {
            true => Err(JobError::WouldOverwrite),
            false => Ok(files),
        }
    }
}
