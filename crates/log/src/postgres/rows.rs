//! Converts between entries and rows. A batch is sent as column arrays, so that one SQL statement
//! writes it.

use cedulon_core::format::Hash;
use postgres::{
    Row,
    types::{ToSql, Type},
};

use crate::{
    error::LogError,
    store::{Entry, batch::Batch},
};

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// A `FROM` item over the arrays of [`BatchColumns::entry_parameters`].
pub(super) const NEW_ENTRIES: &str = "unnest($1, $2, $3, $4, $5, $6, $7, $8) AS new (idx, registered_ms, time_check, subject_tag, issuer_tag, id, nodes, statement)";

#[derive(Default)]
pub(super) struct BatchColumns<'a> {
    indexes: Vec<i64>,
    times: Vec<i64>,
    time_checks: Vec<i64>,
    subject_tags: Vec<i64>,
    issuer_tags: Vec<i64>,
    ids: Vec<Vec<u8>>,
    nodes: Vec<Vec<u8>>,
    statements: Vec<&'a [u8]>,
    keys: Vec<&'a [u8]>,
    key_indexes: Vec<i64>,
}

impl<'a> BatchColumns<'a> {
    pub(super) fn from_batch(batch: &'a Batch) -> Self {
        let mut columns = Self::default();
        for ((statement, time_ms), index) in batch
            .statements
            .iter()
            .zip(&batch.times_ms)
            .zip(batch.start..)
        {
            columns.indexes.push(index.cast_signed());
            columns.times.push(time_ms.cast_signed());
            columns
                .time_checks
                .push(compute_time_checksum(index, *time_ms));
            columns
                .subject_tags
                .push(compute_tag(statement.subject().as_bytes()));
            columns
                .issuer_tags
                .push(compute_tag(statement.iss().as_bytes()));
            columns.ids.push(statement.id().0.to_vec());
            columns.nodes.push(
                batch
                    .nodes_completed_by(index)
                    .flat_map(|(_, hash)| hash.0)
                    .collect(),
            );
            columns.statements.push(statement.bytes());
        }
        (columns.keys, columns.key_indexes) = batch
            .keys
            .iter()
            .map(|(key, index)| (&key.0[..], index.cast_signed()))
            .unzip();
        columns
    }

    pub(super) fn entry_parameters(&self) -> [Parameter<'_>; 8] {
        [
            (&self.indexes, Type::INT8_ARRAY),
            (&self.times, Type::INT8_ARRAY),
            (&self.time_checks, Type::INT8_ARRAY),
            (&self.subject_tags, Type::INT8_ARRAY),
            (&self.issuer_tags, Type::INT8_ARRAY),
            (&self.ids, Type::BYTEA_ARRAY),
            (&self.nodes, Type::BYTEA_ARRAY),
            (&self.statements, Type::BYTEA_ARRAY),
        ]
    }

    pub(super) fn key_parameters(&self) -> [Parameter<'_>; 2] {
        [
            (&self.keys, Type::BYTEA_ARRAY),
            (&self.key_indexes, Type::INT8_ARRAY),
        ]
    }
}

/// Returns the 64-bit hash by which a subject or an issuer is indexed. A search verifies each match
/// against its statement.
pub(super) fn compute_tag(key: &[u8]) -> i64 {
    let digest = Hash::of(key);
    i64::from_be_bytes(std::array::from_fn(|offset| digest.0[offset]))
}

fn compute_time_checksum(index: u64, registered_ms: u64) -> i64 {
    compute_tag([index.to_be_bytes(), registered_ms.to_be_bytes()].as_flattened())
}

/// The columns that [`decode_entry`] reads, after the index.
pub(super) const ENTRY_COLUMNS: &str = "registered_ms, time_check, statement";

/// Decodes an entry row. The Merkle tree does not cover timestamps, so each has its own checksum.
pub(super) fn decode_entry(row: &Row) -> Result<Entry, LogError> {
    let (index, registered_ms) = (get_u64(row, 0)?, get_u64(row, 1)?);
    match row.try_get::<_, i64>(2)? == compute_time_checksum(index, registered_ms) {
        true => Ok(Entry {
            registered_ms,
            statement: row.try_get(3)?,
        }),
        false => Err(LogError::CorruptEntry(index)),
    }
}

pub(super) fn get_u64(row: &Row, column: usize) -> Result<u64, LogError> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}
