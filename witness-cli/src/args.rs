//! Argument types that several commands share: KEY, a private key file, TIME and DURATION.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, bail};
use cedulon_client::Client;
use cedulon_core::{
    clock,
    format::{KeyError, PublicKey, Signer},
};
use cedulon_storage::{disk, pkcs11};
use jiff::Timestamp;
use witness_api::ListenConfig;

const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

/// The flags that select where a witness stores its log.
#[derive(clap::Args)]
pub(crate) struct StorageFlags {
    /// The data directory
    #[arg(long, value_name = "DIR", default_value = "./witness-data")]
    pub data: PathBuf,
    /// The PostgreSQL database that stores the log; the data directory then contains only the key
    #[arg(
        long,
        value_name = "URL",
        env = "WITNESS_DATABASE",
        hide_env_values = true
    )]
    pub database: Option<String>,
}

/// The TLS and proxy flags of a service that accepts remote connections.
#[derive(clap::Args)]
pub(crate) struct TransportFlags {
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Only a reverse proxy connects, and it appends each client's address to X-Forwarded-For
    #[arg(long)]
    behind_proxy: bool,
}

impl TransportFlags {
    pub(crate) fn into_listen_config(self, address: String) -> ListenConfig {
        ListenConfig {
            address,
            tls: self.tls_cert.zip(self.tls_key),
            behind_proxy: self.behind_proxy,
        }
    }
}

/// The flags of a command that queries a witness.
#[derive(clap::Args)]
pub(crate) struct PinnedWitness {
    /// The witness's address
    #[arg(long, value_name = "URL", env = "WITNESS_URL", hide_env_values = true)]
    witness: String,
    /// The witness's public key
    #[arg(long, value_name = "KEY", env = "WITNESS_KEY", hide_env_values = true)]
    witness_key: String,
}

impl PinnedWitness {
    pub(crate) fn create_client(&self) -> anyhow::Result<Client> {
        Ok(Client::new(
            &self.witness,
            load_public_key("--witness-key", &self.witness_key)?,
        )?)
    }
}

/// Parses a KEY: a did:key, an SPKI in PEM or base64, or a file that contains one of those.
///
/// Call this in `run`, not as a clap parser: clap prints a rejected value, which may be a private
/// key.
pub(crate) fn load_public_key(flag: &str, arg: &str) -> anyhow::Result<PublicKey> {
    load_key(flag, arg)
}

/// [`load_public_key`] for any type of key.
pub(crate) fn load_key<K: FromStr<Err = KeyError>>(flag: &str, arg: &str) -> anyhow::Result<K> {
    let path = Path::new(arg);
    match arg.parse() {
        Ok(key) => Ok(key),
        Err(_) if path.exists() => read_text(path, MAX_KEY_FILE_BYTES)?
            .parse()
            .with_context(|| format!("{flag} {arg}")),
        Err(error @ (KeyError::NotPublic | KeyError::Unsupported)) => {
            bail!("{flag}: no such file, and {error}")
        }
        Err(error) => bail!("{flag}: {error}"),
    }
}

/// [`load_public_key`] for an optional flag.
pub(crate) fn load_optional_key(
    flag: &str,
    arg: &Option<String>,
) -> anyhow::Result<Option<PublicKey>> {
    arg.as_ref()
        .map(|arg| load_public_key(flag, arg))
        .transpose()
}

/// Returns the signer for the private key in the file at `path`, or on the token that the file
/// identifies.
pub(crate) fn load_signer(path: &Path) -> anyhow::Result<Arc<dyn Signer>> {
    Ok(pkcs11::open_key_file(path)?)
}

/// Parses a TIME into POSIX milliseconds: RFC 3339, a date (UTC), or a number of milliseconds.
pub(crate) fn parse_time_ms(text: &str) -> Result<u64, String> {
    let instant = match (text.parse(), text.len()) {
        (Ok(ms), _) => return Ok(ms),
        (_, ..=10) => format!("{text}T00:00:00Z").parse(),
        _ => text.parse::<Timestamp>(),
    };
    let ms = instant
        .ok()
        .and_then(|instant| u64::try_from(instant.as_millisecond()).ok());
    ms.ok_or_else(|| "give a date (2027-01-31), a time with its zone (2027-01-31T09:00:00Z), or POSIX milliseconds".into())
}

/// Parses a DURATION such as `500ms`, `30s`, `1h30m` or `7d` into milliseconds.
pub(crate) fn parse_duration_ms(text: &str) -> Result<u64, String> {
    clock::parse_duration(text)
        .ok_or_else(|| "give a duration with its unit, such as 500ms, 30s, 1h30m or 7d".into())
}

/// Returns the contents of a file of at most `limit` bytes.
pub(crate) fn read_bytes(path: &Path, limit: u64) -> anyhow::Result<Vec<u8>> {
    Ok(disk::read(path, limit)?)
}

/// Returns the text of a file of at most `limit` bytes.
pub(crate) fn read_text(path: &Path, limit: u64) -> anyhow::Result<String> {
    Ok(disk::read_text(path, limit)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_requires_a_time_zone() {
        for text in [
            "2023-11-15",
            "2023-11-15T00:00:00Z",
            "2023-11-15 01:00:00+01:00",
            "1700006400000",
        ] {
            assert_eq!(parse_time_ms(text), Ok(1_700_006_400_000), "{text}");
        }
        for text in ["2023-11-15T09:00:00", "15/11/2023", "1969-12-31", ""] {
            assert!(parse_time_ms(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_requires_a_unit() {
        assert_eq!(parse_duration_ms("1h30m"), Ok(5_400_000));
        assert_eq!(parse_duration_ms("2d"), Ok(172_800_000));
        assert!(parse_duration_ms("30").is_err() && parse_duration_ms("-1s").is_err());
    }
}
