//! The database schema and its migrations.

use backon::{BlockingRetryable, ConstantBuilder};
use postgres::{Client, error::SqlState};

use crate::error::{DatabaseError, LogError};

/// Migration n produces version n + 1. A released migration never changes.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

/// Checks the schema. With `may_change`, it first creates or upgrades the tables.
pub(super) fn prepare_schema(client: &mut Client, may_change: bool) -> Result<(), LogError> {
    // Replicas that start together race for each migration. The losers retry and find it applied.
    let found = (|| apply_migrations(client, may_change))
        .retry(ConstantBuilder::new().with_max_times(4))
        .sleep(drop)
        .when(|error| error.code().is_some_and(is_lost_race))
        .call()?;
    let known = MIGRATIONS.len();
    if found > known {
        return Err(DatabaseError::Version { found, known }.into());
    }
    let unlogged = "SELECT 1 FROM pg_class WHERE relname LIKE 'witness\\_%' AND relpersistence <> 'p' AND pg_table_is_visible(oid)";
    match client.query_typed(unlogged, &[])?.is_empty() {
        true => Ok(()),
        false => Err(DatabaseError::NotDurable("a table is unlogged".into()).into()),
    }
}

/// Applies the pending migrations if `may_change` is set, and returns the version before them.
fn apply_migrations(client: &mut Client, may_change: bool) -> Result<usize, postgres::Error> {
    // Check first, so that a role without the CREATE privilege can run an existing log.
    let is_absent = "SELECT 1 WHERE to_regclass('witness_schema') IS NULL";
    if may_change && !client.query_typed(is_absent, &[])?.is_empty() {
        client.batch_execute("CREATE TABLE witness_schema (version bigint PRIMARY KEY)")?;
    }
    let current_version = client
        .query_typed("SELECT 1 FROM witness_schema", &[])?
        .len();
    for (migration, version) in MIGRATIONS
        .iter()
        .zip(1..)
        .skip(current_version)
        .filter(|_| may_change)
    {
        // Statements that are sent together are one transaction.
        client.batch_execute(&format!(
            "INSERT INTO witness_schema VALUES ({version}); {migration}"
        ))?;
    }
    Ok(current_version)
}

fn is_lost_race(code: &SqlState) -> bool {
    [
        SqlState::UNIQUE_VIOLATION,
        SqlState::DUPLICATE_TABLE,
        SqlState::DUPLICATE_OBJECT,
        SqlState::T_R_SERIALIZATION_FAILURE,
    ]
    .contains(code)
}
