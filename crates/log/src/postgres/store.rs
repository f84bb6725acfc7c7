//! The write path. Each batch is one transaction. It locks the tree head's row, so that replicas
//! queue instead of redoing work, and its write is also a compare-and-swap on that row.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use backon::{BlockingRetryable, ConstantBuilder};
use cedulon_core::format::merkle::Node;
use postgres::{Row, types::Type};
use r2d2::ManageConnection;

use super::{
    connection::{Connector, Pool},
    read::query_tip,
    rows::{BatchColumns, NEW_ENTRIES, Parameter},
    schema,
    session::{Session, Transaction},
};
use crate::{
    error::{DatabaseError, LogError, StoreStatusError},
    store::{BuildBatch, Store, batch::Batch, status::StoreStatus},
};

const READER_POOL_SIZE: u32 = 8;
/// How many times a transaction is retried before the database is considered unavailable.
const MAX_RETRIES: usize = 2;

/// The timeouts abort the transaction of a stalled replica, so that the others can continue.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL lock_timeout = '3s';
    SET LOCAL statement_timeout = '10s'";

/// Terminates a session that holds the lock and has received only part of a request. No timeout
/// covers that.
const END_STALLED_WRITER: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_xid = (SELECT xmax FROM witness_head) AND state = 'active'
    AND wait_event = 'ClientRead' AND state_change < now() - interval '2 seconds'";

pub(super) struct PostgresStore {
    readers: Pool,
    /// The writer has a dedicated connection, so that reads cannot block it.
    writer: Pool,
    /// The number of entries that are known to be on the synchronous standbys.
    replicated_size: AtomicU64,
}

impl PostgresStore {
    /// Connects, and creates or upgrades the tables.
    pub(super) fn connect(url: &str) -> Result<Self, LogError> {
        let connector = Connector::new(url)?;
        schema::prepare_schema(&mut connector.connect()?.client, true)?;
        Ok(Self {
            readers: connector.build_pool(READER_POOL_SIZE),
            writer: connector.build_pool(1),
            replicated_size: 0.into(),
        })
    }

    fn try_append(&self, build: &mut BuildBatch<'_>) -> Result<Batch, LogError> {
        let transaction = Transaction::begin(&self.writer, BEGIN_WRITE)?;
        let (tip, has_standbys) = query_tip(&transaction, "FOR UPDATE")?;
        if has_standbys {
            self.await_standbys(tip.frontier.size())?;
        }
        let batch = build(&transaction, tip)?;
        if !batch.is_empty() {
            batch.recheck_ids()?;
            insert_batch(&transaction, &batch)?;
        }
        // Commit an empty batch too, which proves that the lock was held throughout.
        transaction.commit()?;
        self.replicated_size
            .fetch_max(batch.frontier.size(), SeqCst);
        Ok(batch)
    }
}

impl Store for PostgresStore {
    fn append(&self, build: &mut BuildBatch<'_>) -> Result<Batch, LogError> {
        let before_retry = |error: &LogError, _| {
            tracing::warn!(%error, "trying the transaction again");
            if (self.query(END_STALLED_WRITER, &[])).is_ok_and(|ended| !ended.is_empty()) {
                tracing::warn!("ended the transaction of a replica that had stalled");
            }
        };
        (|| self.try_append(build))
            .retry(ConstantBuilder::new().with_max_times(MAX_RETRIES))
            .sleep(drop)
            // The pool has already waited for a connection.
            .when(|error| matches!(error, LogError::Database(cause) if !matches!(cause, DatabaseError::Pool(_))))
            .notify(before_retry)
            .call()
    }

    fn swap_status(&self, old: StoreStatus, new: StoreStatus) -> Result<(), LogError> {
        let transaction = Transaction::begin(&self.readers, "BEGIN")?;
        let swapped = transaction.query(
            "UPDATE witness_head SET standing = $2 WHERE standing = $1 RETURNING one",
            &[
                (&old.to_string(), Type::TEXT),
                (&new.to_string(), Type::TEXT),
            ],
        )?;
        match swapped.is_empty() {
            true => Err(StoreStatusError::ConcurrentChange.into()),
            false => transaction.commit(),
        }
    }
}

impl Session for PostgresStore {
    fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, LogError> {
        Ok(self
            .readers
            .run(|client| client.query_typed(sql, parameters))?
            .1)
    }

    /// A restart or a cancelled wait can make a commit visible that no standby has confirmed. A new
    /// commit waits for the standbys, and therefore for all previous commits.
    fn await_standbys(&self, size: u64) -> Result<(), LogError> {
        if size > self.replicated_size.load(SeqCst) {
            let write = "BEGIN; SELECT pg_logical_emit_message(true, 'witness', '')";
            Transaction::begin(&self.readers, write)?.commit()?;
            self.replicated_size.fetch_max(size, SeqCst);
        }
        Ok(())
    }
}

/// Writes `batch` and advances the tree head in one SQL statement, if the head is still the one on
/// which `batch` was built.
fn insert_batch(transaction: &Transaction, batch: &Batch) -> Result<(), LogError> {
    let sql = format!(
        "WITH swapped AS (UPDATE witness_head SET size = $11, peaks = $12, time_ms = $13, rules_at = greatest(rules_at, $16)
            WHERE size = $14 AND peaks = $15 RETURNING one),
        entries AS (INSERT INTO witness_entries SELECT new.* FROM {NEW_ENTRIES}, swapped),
        marks AS (INSERT INTO witness_marks SELECT new.* FROM unnest($9, $10) AS new (mark, idx), swapped ON CONFLICT DO NOTHING)
        SELECT one FROM swapped"
    );
    let encode_peaks = |size| {
        let hashes = Node::peaks(size).filter_map(|node| batch.node(node));
        Vec::from_iter(hashes.flat_map(|hash| hash.0))
    };
    let (size, columns) = (batch.frontier.size(), BatchColumns::from_batch(batch));
    let rules_at = if batch.changes_rules() { size } else { 0 };
    let head: [Parameter<'_>; 6] = [
        (&size.cast_signed(), Type::INT8),
        (&encode_peaks(size), Type::BYTEA),
        (&batch.time_ms.cast_signed(), Type::INT8),
        (&batch.start.cast_signed(), Type::INT8),
        (&encode_peaks(batch.start), Type::BYTEA),
        (&rules_at.cast_signed(), Type::INT8),
    ];
    let parameters = [
        &columns.entry_parameters()[..],
        &columns.key_parameters(),
        &head,
    ]
    .concat();
    match transaction.query(&sql, &parameters)?.is_empty() {
        true => Err(DatabaseError::Conflict.into()),
        false => Ok(()),
    }
}
