//! Query execution, on any pooled connection or within one transaction.
//!
//! No query leaves a prepared statement or a setting on its connection, so a transaction-mode
//! pooler such as PgBouncer is supported.

use std::cell::RefCell;

use postgres::Row;

use super::{
    connection::{Pool, PooledConnection},
    rows::Parameter,
};
use crate::error::{DatabaseError, LogError};

/// Runs queries, each in one round trip.
pub(super) trait Session {
    fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, LogError>;

    /// Returns once the synchronous standbys have the first `size` entries.
    fn await_standbys(&self, _size: u64) -> Result<(), LogError> {
        Ok(())
    }
}

/// An open transaction, which is rolled back unless it is committed.
pub(super) struct Transaction {
    connection: RefCell<PooledConnection>,
    is_open: bool,
}

impl Transaction {
    /// Starts a transaction. `begin_sql` must start with `BEGIN`.
    pub(super) fn begin(pool: &Pool, begin_sql: &str) -> Result<Self, LogError> {
        // The server may be configured to suppress warnings, which `commit` needs.
        let sql = format!("{begin_sql}; SET LOCAL client_min_messages = warning");
        let (connection, ()) = pool.run(|client| client.batch_execute(&sql))?;
        Ok(Self {
            connection: RefCell::new(connection),
            is_open: true,
        })
    }

    /// Commits, and returns once the transaction is durable, including on the synchronous standbys.
    ///
    /// If the wait for the standbys is cancelled, PostgreSQL reports success with a warning that
    /// has no specific code and may be localised. Any warning therefore makes the commit uncertain.
    pub(super) fn commit(mut self) -> Result<(), LogError> {
        self.is_open = false;
        let connection = self.connection.get_mut();
        connection.warnings.try_iter().for_each(drop);
        connection.client.batch_execute("COMMIT")?;
        match connection.warnings.try_recv() {
            Ok(warning) => Err(DatabaseError::Unconfirmed(warning).into()),
            Err(_) => Ok(()),
        }
    }
}

impl Session for Transaction {
    fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, LogError> {
        Ok(self
            .connection
            .borrow_mut()
            .client
            .query_typed(sql, parameters)?)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.is_open {
            let _ = self.connection.get_mut().client.batch_execute("ROLLBACK");
        }
    }
}
