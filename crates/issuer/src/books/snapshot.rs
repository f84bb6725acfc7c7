//! Snapshots, which let a startup replay only the tail of the journal.
//!
//! A snapshot is the ledger at one journal position, and the runs that index the attempts up to
//! that position. It contains only derived data. If it is missing, corrupt or of another version,
//! startup replays the complete journal and writes a new one.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use cedulon_core::format::Hash;
use cedulon_storage::{disk, disk::Access, journal::Journal};

use super::{
    error::GateBooksError,
    index::{Index, Table},
    ledger::Ledger,
    record,
    run::{Run, RunSummary},
};

const SNAPSHOT_FILE: &str = "snapshot";
const VERSION: u32 = 5;
const MAX_FILE_BYTES: u64 = 4 << 30;
/// A run is merged into the new one unless it is over this many times as large. A higher factor
/// leaves fewer runs for a lookup to read, and costs more writes.
const RUN_GROWTH_FACTOR: u64 = 4;

type Runs = Vec<Arc<Run>>;

/// The snapshot directory, and the schedule on which snapshots are written.
pub(super) struct Snapshots {
    dir: PathBuf,
    /// The journal's salt, which binds the files to it.
    salt: [u8; 16],
    /// The journal growth between two snapshots, which is the most that a startup replays.
    pub interval_bytes: u64,
    /// The journal offset at which the last snapshot was started.
    last_snapshot_offset: u64,
    save_thread: Option<JoinHandle<Result<Runs, GateBooksError>>>,
}

impl Snapshots {
    pub(super) fn new(dir: &Path, journal: &Journal) -> Self {
        Self {
            dir: dir.into(),
            salt: journal.salt(),
            interval_bytes: 32 << 20,
            last_snapshot_offset: 0,
            save_thread: None,
        }
    }

    /// Returns the saved ledger and runs, if they are readable and `is_usable` accepts the ledger.
    /// A snapshot that is ahead of the journal proves that the journal is an old copy.
    pub(super) fn load(
        &mut self,
        journal: &Journal,
        is_usable: impl Fn(&Ledger) -> bool,
    ) -> Result<Option<(Ledger, Runs)>, GateBooksError> {
        let Some((summaries, ledger)) = self.read_snapshot() else {
            return Ok(None);
        };
        if !ledger.position.is_in(journal)? {
            return Err(GateBooksError::OldCopy {
                proof: self.dir.join(SNAPSHOT_FILE),
            });
        }
        let runs = summaries
            .into_iter()
            .map(|run| Run::open(&self.dir, run).map(Arc::new));
        let runs = runs
            .collect::<Result<Runs, _>>()
            .ok()
            .filter(|_| is_usable(&ledger));
        if runs.is_some() {
            self.last_snapshot_offset = ledger.position.last.offset;
        }
        Ok(runs.map(|runs| (ledger, runs)))
    }

    /// Installs a completed snapshot, and starts the next if it is due. Everything in `ledger` must
    /// be durable in the journal.
    pub(super) fn save_if_due(&mut self, ledger: &Ledger, index: &mut Index) {
        if self
            .save_thread
            .as_ref()
            .is_some_and(JoinHandle::is_finished)
        {
            self.wait_for_save(index);
        }
        if self.save_thread.is_some() || !self.is_due(ledger) {
            return;
        }
        self.last_snapshot_offset = ledger.position.last.offset;
        let (dir, salt, ledger) = (self.dir.clone(), self.salt, record::encode(ledger));
        let (entries, runs) = index.start_saving();
        let thread = thread::Builder::new().name("snapshot".into());
        let spawned = thread.spawn(move || save_snapshot(&dir, &salt, &ledger, &entries, &runs));
        self.save_thread = spawned.inspect_err(log_save_failure).ok();
    }

    pub(super) fn is_due(&self, ledger: &Ledger) -> bool {
        ledger.position.last.offset - self.last_snapshot_offset >= self.interval_bytes
    }

    /// Waits for the snapshot in progress. If it fails, its entries remain in memory.
    pub(super) fn wait_for_save(&mut self, index: &mut Index) {
        match self
            .save_thread
            .take()
            .and_then(|saving| saving.join().ok())
        {
            Some(Ok(runs)) => index.finish_saving(runs),
            Some(Err(error)) => {
                self.discard_corrupt_run(&error);
                log_save_failure(&error);
            }
            None => {}
        }
    }

    /// Deletes the run that `error` reports as corrupt, so that the next startup rebuilds the
    /// snapshot. The file remains open in this process.
    pub(super) fn discard_corrupt_run(&self, error: &GateBooksError) {
        if let GateBooksError::IndexCorrupt(run) = error {
            let _ = fs::remove_file(run);
        }
    }

    fn read_snapshot(&self) -> Option<(Vec<RunSummary>, Ledger)> {
        let bytes = disk::read(&self.dir.join(SNAPSHOT_FILE), MAX_FILE_BYTES).ok()?;
        let (body, stored_checksum) = bytes.split_last_chunk()?;
        let mut decoder = minicbor::Decoder::new(body);
        let is_valid = compute_checksum(&self.salt, body).0 == *stored_checksum
            && decoder.u32().ok()? == VERSION;
        is_valid.then(|| decoder.decode().ok().zip(decoder.decode().ok()))?
    }
}

fn save_snapshot(
    dir: &Path,
    salt: &[u8; 16],
    ledger: &[u8],
    entries: &Table,
    runs: &[Arc<Run>],
) -> Result<Runs, GateBooksError> {
    disk::create_dir(dir)?;
    let mut size = entries.len() as u64;
    let is_small = |run: &&Arc<Run>| {
        let is_small = run.entries.record_count() <= RUN_GROWTH_FACTOR * size;
        size += run.entries.record_count();
        is_small
    };
    let (merged, retained) = runs.split_at(runs.iter().take_while(is_small).count());

    // A previous process may have left a run with this name, which the old snapshot may list.
    let name = format!("{}.run", &compute_checksum(salt, ledger).to_string()[..16]);
    let _ = fs::remove_file(dir.join(&name));
    let new_run = Arc::new(Run::merge(dir, name, entries, merged)?);
    let runs: Runs = [new_run]
        .into_iter()
        .chain(retained.iter().cloned())
        .collect();

    let summaries: Vec<_> = runs.iter().map(|run| run.to_summary()).collect();
    let mut bytes = [
        &record::encode(&VERSION),
        &record::encode(&summaries),
        ledger,
    ]
    .concat();
    bytes.extend(compute_checksum(salt, &bytes).0);
    disk::replace(&dir.join(SNAPSHOT_FILE), &bytes, Access::Private)?;

    for file in fs::read_dir(dir)
        .map_err(disk::with_path_context(dir))?
        .flatten()
    {
        let name = file.file_name();
        if name != SNAPSHOT_FILE && !runs.iter().any(|run| name == *run.name) {
            let _ = fs::remove_file(file.path());
        }
    }
    Ok(runs)
}

fn compute_checksum(salt: &[u8; 16], body: &[u8]) -> Hash {
    Hash::of_parts(&[salt, body])
}

fn log_save_failure(error: &impl std::fmt::Display) {
    tracing::warn!(%error, "cannot save a snapshot of the books; the next start will be slower");
}
