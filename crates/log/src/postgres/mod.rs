//! The PostgreSQL store, which any number of replicas can share.

mod backend;
mod connection;
mod conninfo;
mod fsck;
mod read;
mod rows;
mod schema;
mod session;
mod store;
mod tls;
mod url;

pub(super) use self::backend::PostgresBackend;
pub use self::conninfo::ConninfoError;
