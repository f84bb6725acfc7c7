//! An immutable file of index entries, sorted by digest.

use std::{array, path::Path, sync::Arc};

use cedulon_storage::{
    disk::{self, Access},
    run::{self, Record, Records, RunError, RunFile, RunWriter},
};
use itertools::{EitherOrBoth, Itertools};

/// A digest, or the value that it maps to.
pub(super) type Field = [u8; 12];

/// A digest and its value, as big-endian words.
type Entry = Record<3>;

/// A run's file name, entry count and the first entry of each page, as stored in the snapshot.
pub(super) type RunSummary = (String, u64, Vec<Entry>);

pub(super) struct Run {
    /// The file name, which also seeds the checksums.
    pub name: String,
    pub entries: run::Run<3>,
}

impl Run {
    pub(super) fn open(dir: &Path, summary: RunSummary) -> Result<Self, RunError> {
        let (name, entry_count, first_entries) = summary;
        let file = RunFile::open(&dir.join(&name), name.as_bytes())?;
        let entries = run::Run::from_parts(file, entry_count, first_entries)?;
        Ok(Self { name, entries })
    }

    pub(super) fn to_summary(&self) -> RunSummary {
        let first_entries = self.entries.first_records().into();
        (
            self.name.clone(),
            self.entries.record_count(),
            first_entries,
        )
    }

    /// Writes and syncs a run of the digests and values in `newest` and in `older`, which is
    /// ordered newest first. For duplicate digests, the newer value is retained.
    pub(super) fn merge<'a>(
        dir: &Path,
        name: String,
        newest: impl IntoIterator<Item = (&'a Field, &'a Field)>,
        older: &[Arc<Self>],
    ) -> Result<Self, RunError> {
        let newest = (newest.into_iter()).map(|(digest, value)| pack_entry(digest, value));
        let mut merged: Records<'_, 3> = Box::new(newest.sorted_unstable().map(Ok));
        // An error sorts first.
        let get_digest = |entry: &Result<Entry, RunError>| {
            entry.as_ref().ok().map(|[high, low, _]| (*high, low >> 32))
        };
        for run in older {
            let joined = merged.merge_join_by(run.entries.scan(), move |newer, older| {
                get_digest(newer).cmp(&get_digest(older))
            });
            merged = Box::new(joined.map(EitherOrBoth::into_left));
        }
        let path = dir.join(&name);
        let staged = disk::create_temp_file(&path, Access::Private)?;
        let size = RunWriter::new(staged.as_file(), &path, name.as_bytes()).write_run(merged)?;
        disk::persist_temp_file(staged, &path)?;
        let entries = run::Run::load(&RunFile::open(&path, name.as_bytes())?, 0, size, false)?;
        Ok(Self { name, entries })
    }

    /// Returns the value of `digest`. A corrupt page is an error, since it could hide a paid
    /// idempotency key.
    pub(super) fn get(&self, digest: &Field) -> Result<Option<Field>, RunError> {
        let range = pack_entry(digest, &[0; 12])..=pack_entry(digest, &[u8::MAX; 12]);
        // Only the range's last page can contain `digest`, so a reverse search reads one page.
        let entry = self.entries.find_records(&range).next_back().transpose()?;
        Ok(entry.map(|[_, high, low]| {
            let [_, _, _, _, value @ ..] = (u128::from(high) << 64 | u128::from(low)).to_be_bytes();
            value
        }))
    }
}

fn pack_entry(digest: &Field, value: &Field) -> Entry {
    let fields = [*digest, *value];
    let (words, _) = fields.as_flattened().as_chunks();
    array::from_fn(|index| u64::from_be_bytes(words[index]))
}
