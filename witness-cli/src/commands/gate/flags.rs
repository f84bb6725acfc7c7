//! The flags that several subcommands share.

use std::{path::PathBuf, time::Duration};

use cedulon_issuer::{Controls, Folder, GateClient, GateRole};

/// The `--data` flag.
#[derive(clap::Args, Clone)]
pub(super) struct Data {
    /// The gate's data directory
    #[arg(long = "data", value_name = "DIR", default_value = "./gate-data")]
    pub dir: PathBuf,
}

/// The flags of a command that calls a running gate.
#[derive(clap::Args, Clone)]
pub(super) struct Connection {
    #[command(flatten)]
    pub data: Data,
    /// The gate's address [default: the one in DIR/gate.url]
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
    /// The file that contains the bearer token [default: the one in DIR that the command needs]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// The flags for payment attributes that a policy may require.
#[derive(clap::Args)]
pub(super) struct PaymentFlags {
    /// The name of the requesting tool
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// The seller's Trade Manifest
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// If approval is required, wait this long for the decision, up to 1h
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = crate::args::parse_duration_ms)]
    wait: u64,
}

impl Data {
    pub(super) fn directory(&self) -> Folder {
        Folder::new(&self.dir)
    }
}

impl Connection {
    pub(super) fn create_client(&self, role: GateRole) -> anyhow::Result<GateClient> {
        let url = self
            .url
            .clone()
            .map_or_else(|| self.data.directory().read_url(), Ok)?;
        self.create_client_for_url(&url, role)
    }

    /// Returns controls for the running gate, or for the books in its directory if it is stopped.
    pub(super) fn open_controls(&self) -> anyhow::Result<Controls> {
        let stopped = self
            .url
            .is_none()
            .then(|| Controls::open_stopped(&self.data.directory()));
        (stopped.transpose()?.flatten())
            .map_or_else(|| Ok(self.create_client(GateRole::Operator)?.into()), Ok)
    }

    pub(super) fn create_client_for_url(
        &self,
        url: &str,
        role: GateRole,
    ) -> anyhow::Result<GateClient> {
        let default = || self.data.directory().token_path(role);
        Ok(GateClient::with_token_file(
            url,
            &self.token_file.clone().unwrap_or_else(default),
        )?)
    }
}

impl PaymentFlags {
    /// Returns the agent's client, with `--wait` as its approval timeout.
    pub(super) fn create_client(&self, connection: &Connection) -> anyhow::Result<GateClient> {
        Ok(connection
            .create_client(GateRole::Agent)?
            .with_approval_timeout(Duration::from_millis(self.wait)))
    }

    /// Reads the manifest file, and returns its bytes in hex.
    pub(super) fn read_manifest_hex(&self) -> anyhow::Result<Option<String>> {
        let manifest = self.manifest.as_deref().map(cedulon_books::read_manifest);
        Ok(manifest
            .transpose()?
            .map(|manifest| const_hex::encode(manifest.bytes())))
    }
}
