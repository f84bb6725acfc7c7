//! Selects the storage backend.

use std::path::Path;

use super::{embedded::EmbeddedBackend, postgres::PostgresBackend, store::backend::StoreBackend};

/// Returns the PostgreSQL backend if a `database` URL is given, or else the embedded one in `dir`.
pub(super) fn select_backend<'a>(
    dir: &'a Path,
    database: Option<&'a str>,
) -> Box<dyn StoreBackend + 'a> {
    match database {
        Some(url) => Box::new(PostgresBackend { dir, url }),
        None => Box::new(EmbeddedBackend { dir }),
    }
}
