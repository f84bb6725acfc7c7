//! The read queries, each with as few round trips as possible.

use std::ops::{Range, RangeInclusive};

use cedulon_core::format::{
    Hash, PublicKey, merkle,
    merkle::{Frontier, Node},
};
use foldhash::HashMap;
use postgres::{Row, types::Type};

use super::{
    rows::{ENTRY_COLUMNS, compute_tag, decode_entry, get_u64},
    session::Session,
};
use crate::{
    error::{DatabaseError, LogError},
    store::{Entry, EntryLocation, Order, Query, StoreReader, Tip, key::LookupKey},
};

/// A SQL expression for the first setting under which a commit could be lost, or NULL. It is
/// evaluated with every tree head, because settings can change at any time.
const UNSAFE_SETTING: &str = "CASE
    WHEN current_setting('fsync', true) = 'off' THEN 'fsync is off'
    WHEN current_setting('full_page_writes', true) = 'off' THEN 'full_page_writes is off'
    WHEN current_setting('synchronous_commit', true) = 'off' THEN 'synchronous_commit is off'
    WHEN current_setting('synchronous_commit', true) = 'local' AND current_setting('synchronous_standby_names', true) <> ''
        THEN 'synchronous_commit is local, so the standbys are not waited for'
    END";
const HAS_STANDBYS: &str = "coalesce(current_setting('synchronous_standby_names', true), '') <> ''";

/// Returns the tip, and whether there are synchronous standbys, which may not have it yet.
/// `locking` is the query's locking clause.
pub(super) fn query_tip(session: &impl Session, locking: &str) -> Result<(Tip, bool), LogError> {
    let sql = format!(
        "SELECT size, time_ms, peaks, standing, rules_at, {UNSAFE_SETTING}, {HAS_STANDBYS} FROM witness_head {locking}"
    );
    let row = session
        .query(&sql, &[])?
        .pop()
        .ok_or(LogError::CorruptTreeHead)?;
    if let Some(setting) = row.try_get(5)? {
        return Err(DatabaseError::NotDurable(setting).into());
    }
    let peaks = row.try_get::<_, &[u8]>(2)?.chunks(32).map(Hash::from_slice);
    let peaks = peaks
        .collect::<Option<_>>()
        .ok_or(LogError::CorruptTreeHead)?;
    let tip = Tip {
        frontier: Frontier::new(get_u64(&row, 0)?, peaks).ok_or(LogError::CorruptTreeHead)?,
        time_ms: get_u64(&row, 1)?,
        status: row.try_get::<_, &str>(3)?.parse()?,
        rule_changes_end: get_u64(&row, 4)?,
    };
    Ok((tip, row.try_get(6)?))
}

/// Selects the index and `columns` of each entry in `range`. A missing entry is an error.
pub(super) fn select_range(
    session: &impl Session,
    columns: &str,
    range: Range<u64>,
) -> Result<Vec<Row>, LogError> {
    let [start, end] = [range.start, range.end].map(u64::cast_signed);
    let rows = session.query(
        &format!(
            "SELECT idx, {columns} FROM witness_entries WHERE idx >= $1 AND idx < $2 ORDER BY idx"
        ),
        &[(&start, Type::INT8), (&end, Type::INT8)],
    )?;
    let mut row_indexes = rows.iter().map(|row| get_u64(row, 0).ok());
    match range
        .into_iter()
        .find(|index| row_indexes.next() != Some(Some(*index)))
    {
        Some(missing) => Err(LogError::CorruptEntry(missing)),
        None => Ok(rows),
    }
}

/// Selects the index and `columns` of the entries at `indexes`, and returns the rows by index.
fn select_by_index(
    session: &impl Session,
    columns: &str,
    indexes: impl Iterator<Item = u64>,
) -> Result<HashMap<u64, Row>, LogError> {
    let mut indexes = Vec::from_iter(indexes.map(u64::cast_signed));
    if indexes.is_empty() {
        return Ok(HashMap::default());
    }
    indexes.sort_unstable();
    indexes.dedup();
    let sql = format!("SELECT idx, {columns} FROM witness_entries WHERE idx = ANY($1)");
    let rows = session.query(&sql, &[(&indexes, Type::INT8_ARRAY)])?;
    rows.into_iter()
        .map(|row| Ok((get_u64(&row, 0)?, row)))
        .collect()
}

/// Runs `sql` with `keys`. For each key, returns `read` applied to the row whose first column is
/// that key.
fn select_by_key<T: Copy>(
    session: &impl Session,
    sql: &str,
    keys: Vec<&[u8]>,
    read: impl Fn(&Row) -> Result<T, LogError>,
) -> Result<Vec<Option<T>>, LogError> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let rows = session.query(sql, &[(&keys, Type::BYTEA_ARRAY)])?;
    let values = rows.iter().map(|row| Ok((row.try_get(0)?, read(row)?)));
    let values: HashMap<&[u8], T> = values.collect::<Result<_, LogError>>()?;
    Ok(keys.iter().map(|key| values.get(key).copied()).collect())
}

/// Decodes a row of [`ENTRY_COLUMNS`] and the id, and verifies the id.
fn decode_verified_entry(row: &Row) -> Result<Entry, LogError> {
    let (entry, id) = (decode_entry(row)?, row.try_get::<_, &[u8]>(4)?);
    match Hash::of(&entry.statement).0 == id {
        true => Ok(entry),
        false => Err(LogError::CorruptEntry(get_u64(row, 0)?)),
    }
}

/// Decodes the lookup key in `column`, and the entry index in `column + 1`.
fn decode_lookup_key(row: &Row, column: usize) -> Result<(LookupKey, u64), LogError> {
    let (key, index) = (
        row.try_get::<_, &[u8]>(column)?.try_into(),
        get_u64(row, column + 1)?,
    );
    Ok((
        LookupKey(key.map_err(|_| LogError::CorruptEntry(index))?),
        index,
    ))
}

impl<S: Session> StoreReader for S {
    fn read_tip(&self) -> Result<Tip, LogError> {
        let (tip, has_standbys) = query_tip(self, "")?;
        if has_standbys {
            self.await_standbys(tip.frontier.size())?;
        }
        Ok(tip)
    }

    fn find_indexes(&self, ids: &[Hash]) -> Result<Vec<Option<u64>>, LogError> {
        let sql = "SELECT id, idx FROM witness_entries WHERE id = ANY($1)";
        let ids = ids.iter().map(|id| &id.0[..]).collect();
        select_by_key(self, sql, ids, |row| get_u64(row, 1))
    }

    fn locate(&self, ids: &[Hash], size: u64) -> Result<Vec<Option<EntryLocation>>, LogError> {
        let mut indexes = self.find_indexes(ids)?;
        indexes
            .iter_mut()
            .for_each(|index| *index = index.filter(|index| *index < size));
        let siblings = |index| Node { level: 0, index }.siblings(size);
        let nodes = Vec::from_iter(indexes.iter().flatten().copied().flat_map(siblings));
        let mut hashes = self.read_nodes(&nodes)?.into_iter();
        let mut located = |index| {
            (
                index,
                hashes.by_ref().take(siblings(index).count()).collect(),
            )
        };
        Ok(indexes
            .into_iter()
            .map(|index| index.map(&mut located))
            .collect())
    }

    fn read_ids(&self, range: Range<u64>) -> Result<Vec<Hash>, LogError> {
        let id = |row: &Row| {
            Hash::from_slice(row.try_get(1)?).ok_or(LogError::CorruptEntry(get_u64(row, 0)?))
        };
        select_range(self, "id", range)?.iter().map(id).collect()
    }

    fn read_entries(&self, range: Range<u64>) -> Result<Vec<Entry>, LogError> {
        let rows = select_range(self, &format!("{ENTRY_COLUMNS}, id"), range)?;
        rows.iter().map(decode_verified_entry).collect()
    }

    fn read_entries_at(&self, indexes: &[u64]) -> Result<Vec<Entry>, LogError> {
        let rows = select_by_index(
            self,
            &format!("{ENTRY_COLUMNS}, id"),
            indexes.iter().copied(),
        )?;
        let entry =
            |index| decode_verified_entry(rows.get(index).ok_or(LogError::CorruptEntry(*index))?);
        indexes.iter().map(entry).collect()
    }

    fn read_nodes(&self, nodes: &[Node]) -> Result<Vec<Hash>, LogError> {
        let rows = select_by_index(
            self,
            "id || nodes",
            nodes.iter().map(|node| node.last_leaf()),
        )?;
        let hash = |node: &Node| {
            let missing = || LogError::CorruptEntry(node.last_leaf());
            let column: &[u8] = rows
                .get(&node.last_leaf())
                .ok_or_else(missing)?
                .try_get(1)?;
            let stored = column
                .chunks(32)
                .nth(node.level as usize)
                .and_then(Hash::from_slice);
            Ok(match (node.level, stored.ok_or_else(missing)?) {
                (0, id) => merkle::leaf_hash(&id.0),
                (_, hash) => hash,
            })
        };
        nodes.iter().map(hash).collect()
    }

    fn look_up_all(&self, keys: &[LookupKey]) -> Result<Vec<Option<u64>>, LogError> {
        let sql = "SELECT mark, idx FROM witness_marks WHERE mark = ANY($1)";
        let keys = keys.iter().map(|key| &key.0[..]).collect();
        select_by_key(self, sql, keys, |row| get_u64(row, 1))
    }

    fn scan(
        &self,
        range: RangeInclusive<LookupKey>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(LookupKey, u64)>, LogError> {
        let direction = match order {
            Order::Ascending => "ASC",
            Order::Descending => "DESC",
        };
        let (start, end) = (&range.start().0[..], &range.end().0[..]);
        let rows = self.query(
            &format!("SELECT mark, idx FROM witness_marks WHERE mark BETWEEN $1 AND $2 ORDER BY mark {direction} LIMIT {limit}"),
            &[(&start, Type::BYTEA), (&end, Type::BYTEA)],
        )?;
        rows.iter().map(|row| decode_lookup_key(row, 0)).collect()
    }

    fn read_stream_bounds(
        &self,
        issuers: &[PublicKey],
    ) -> Result<Vec<Option<(u64, u64)>>, LogError> {
        // Each stream's keys lie between the key of its epoch 0 and that of the maximum epoch.
        let epochs = r"FROM witness_marks WHERE mark BETWEEN zero AND substr(zero, 1, 33) || '\xffffffffffffffff00'::bytea ORDER BY mark";
        let sql = format!(
            "SELECT zero, first.mark, last.idx FROM unnest($1) AS zero,
            LATERAL (SELECT mark {epochs} LIMIT 1) AS first, LATERAL (SELECT idx {epochs} DESC LIMIT 1) AS last"
        );
        let zeros = Vec::from_iter(issuers.iter().map(|issuer| LookupKey::epoch(issuer, 0)));
        let bounds =
            |row: &Row| decode_lookup_key(row, 1).map(|(first, last)| (first.number(), last));
        select_by_key(
            self,
            &sql,
            zeros.iter().map(|key| &key.0[..]).collect(),
            bounds,
        )
    }

    fn find_candidates(
        &self,
        query: &Query,
        from: u64,
        limit: usize,
    ) -> Result<Vec<u64>, LogError> {
        let (column, tag) = match (&query.subject, &query.issuer) {
            (Some(subject), _) => ("subject_tag", compute_tag(subject.as_bytes())),
            (_, Some(issuer)) => ("issuer_tag", compute_tag(issuer.as_bytes())),
            _ => ("0", 0),
        };
        let from = i64::try_from(from).unwrap_or(i64::MAX);
        let rows = self.query(
            &format!("SELECT idx FROM witness_entries WHERE {column} = $1 AND idx >= $2 ORDER BY idx LIMIT {limit}"),
            &[(&tag, Type::INT8), (&from, Type::INT8)],
        )?;
        rows.iter().map(|row| get_u64(row, 0)).collect()
    }
}
