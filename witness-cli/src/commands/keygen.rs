use std::{io::ErrorKind, path::PathBuf};

use anyhow::anyhow;
use cedulon_core::format::{SecretKey, Signer};
use cedulon_storage::{disk, disk::Access};
use serde_json::json;

use crate::{ExitStatus, output::OutputFormat};

/// Generate an Ed25519 private key, and print its public key as a did:key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness keygen --out issuer.key > issuer.pub")]
pub(crate) struct Args {
    /// Where to write the key, as PKCS#8 PEM with mode 0600
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let key = SecretKey::generate()?;
        disk::create(&self.out, key.to_pem().as_bytes(), Access::Private).map_err(|error| {
            match error.cause.kind() {
                ErrorKind::AlreadyExists => anyhow!(
                    "{}: the file exists, and a key is never overwritten",
                    self.out.display()
                ),
                _ => error.into(),
            }
        })?;
        let public_key = key.public_key();
        let report =
            json!({"key": public_key, "publicKeyPem": public_key.to_pem(), "file": self.out});
        self.format
            .print_outcome(true, &report, |out| out.write_line(public_key))
    }
}
