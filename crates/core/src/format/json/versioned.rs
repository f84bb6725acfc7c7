//! JSON files with a format version.

use serde::{Deserialize, de::DeserializeOwned};

/// An error from parsing a versioned JSON file.
#[derive(Debug, thiserror::Error)]
pub enum VersionedError {
    /// The file is corrupt or has another format.
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    /// A newer release wrote the file.
    #[error("its format is version {0}, which needs a newer release")]
    UnsupportedVersion(u32),
}

/// Parses an object whose `version` is at most `max_version`. A higher version is rejected
/// regardless of the content.
pub fn parse_versioned<T: DeserializeOwned>(
    text: &str,
    max_version: u32,
) -> Result<T, VersionedError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_str::<Versioned>(text)?.version {
        version if version > max_version => Err(VersionedError::UnsupportedVersion(version)),
        _ => Ok(serde_json::from_str(text)?),
    }
}
