//! Checks the database within one snapshot, or rebuilds its derived columns within one transaction.

use r2d2::ManageConnection;

use super::{
    connection::Connector,
    read::{query_tip, select_range},
    rows::{BatchColumns, ENTRY_COLUMNS, NEW_ENTRIES, decode_entry, get_u64},
    schema,
    session::{Session, Transaction},
};
use crate::{
    error::LogError,
    store::{
        StoreReader,
        check::{CHUNK_ENTRIES, Checker, FsckError, FsckInconsistency, FsckReport},
    },
};

const ROW_DIFFERS: &str = "old.idx = new.idx AND (old.subject_tag, old.issuer_tag, old.id, old.nodes) <> (new.subject_tag, new.issuer_tag, new.id, new.nodes)";

pub(super) fn fsck(
    url: &str,
    rebuild: bool,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<FsckReport, FsckError> {
    let connector = Connector::new(url)?;
    schema::prepare_schema(
        &mut connector.connect().map_err(LogError::from)?.client,
        false,
    )?;
    let (begin, locking) = match rebuild {
        true => ("BEGIN", "FOR UPDATE"),
        false => ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ""),
    };
    let log = Transaction::begin(&connector.build_pool(1), begin)?;
    let (tip, _) = query_tip(&log, locking)?;
    let size = tip.frontier.size();
    if rebuild {
        log.query("DELETE FROM witness_marks", &[])?;
    }

    let (mut checker, mut derived_error) = (Checker::default(), None);
    let mut record_error = |entry, cause| {
        _ = derived_error.get_or_insert(FsckInconsistency::rebuildable(entry, cause))
    };
    let (mut last_ms, mut min_rule_changes_end, mut keys_confirmed) = (0, 0, 0);
    let read = |range| {
        select_range(&log, ENTRY_COLUMNS, range)?
            .iter()
            .map(decode_entry)
            .collect::<Result<Vec<_>, _>>()
    };
    for start in (0..size).step_by(CHUNK_ENTRIES) {
        let entries = match read(start..size.min(start + CHUNK_ENTRIES as u64)) {
            Err(LogError::CorruptEntry(index)) => {
                let cause = "its row is missing, or its timestamp is corrupt";
                return Err(FsckInconsistency::permanent(Some(index), cause).into());
            }
            entries => entries?,
        };
        let read_entry = |index| Ok(read(index..index + 1)?.swap_remove(0));
        let batch = checker.check_entries(&entries, read_entry, |_| Ok(()))?;
        last_ms = batch.time_ms;
        if batch.changes_rules() {
            min_rule_changes_end = start + 1;
        }

        let columns = BatchColumns::from_batch(&batch);
        if rebuild {
            let set = "subject_tag = new.subject_tag, issuer_tag = new.issuer_tag, id = new.id, nodes = new.nodes";
            let update = format!(
                "UPDATE witness_entries AS old SET {set} FROM {NEW_ENTRIES} WHERE {ROW_DIFFERS}"
            );
            log.query(&update, &columns.entry_parameters())?;
            let insert =
                "INSERT INTO witness_marks SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING";
            log.query(insert, &columns.key_parameters())?;
        }
        let differing = format!(
            "SELECT old.idx FROM witness_entries AS old, {NEW_ENTRIES} WHERE {ROW_DIFFERS} ORDER BY 1 LIMIT 1"
        );
        if let Some(row) = log.query(&differing, &columns.entry_parameters())?.first() {
            record_error(
                Some(get_u64(row, 0)?),
                "its id, tags or tree hashes do not match its statement",
            );
        }
        let stored = log.look_up_all(&Vec::from_iter(batch.keys.keys().copied()))?;
        for (&index, first) in batch.keys.values().zip(stored) {
            keys_confirmed += u64::from(first == Some(index));
            if first.is_none_or(|first| first > index) {
                record_error(Some(index), "its lookup key is missing or wrong");
            }
        }
        progress(checker.frontier.size(), size);
    }

    let count = |table| {
        let rows = log.query(&format!("SELECT count(*) FROM {table}"), &[])?;
        rows.first().map_or(Ok(0), |row| get_u64(row, 0))
    };
    if rebuild {
        log.query(
            &format!("UPDATE witness_head SET time_ms = {last_ms}, rules_at = size"),
            &[],
        )?;
    } else if tip.time_ms != last_ms || tip.rule_changes_end < min_rule_changes_end {
        record_error(None, "the tree head's row does not describe the entries");
    }
    if count("witness_marks")? != keys_confirmed {
        record_error(None, "there are lookup keys that no entry has");
    }
    if checker.frontier != tip.frontier || count("witness_entries")? != size {
        let entry = derived_error.and_then(|error| error.entry);
        let cause = "the entries do not produce the database's tree head";
        return Err(FsckInconsistency::permanent(entry, cause).into());
    }
    derived_error.map_or(Ok(()), Err)?;
    log.commit()?;
    Ok(checker.report()?)
}
