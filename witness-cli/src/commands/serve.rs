use std::{path::PathBuf, time::Duration};

use cedulon_log::Options;

use crate::{ExitStatus, args, cosigning, output};

/// Run the witness
///
/// In an empty directory it creates a new key and log, and writes the public key to
/// DIR/witness.pub. It stores its latest tree head in the state directory, and does not serve an
/// older copy of the log. SIGHUP reloads the policy file and the certificate.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness serve
  witness serve --data /var/lib/witness --listen 0.0.0.0:8930 --policy policy.toml")]
pub(crate) struct Args {
    #[command(flatten)]
    storage: args::StorageFlags,
    /// Where to listen. Any address but loopback needs --policy, and so does --behind-proxy
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8930")]
    listen: String,
    /// The registration policy, in TOML. Without it, the log retains its current policy, but has no
    /// rate limits
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// With --database, log the policy even though a later one has replaced it
    #[arg(long, requires = "policy")]
    revert_policy: bool,
    /// The log's name, fixed at the first start [default: derived from the key]
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// Start a new log with a new key, although the state directory records another under this
    /// --origin
    #[arg(long, requires = "origin")]
    new_log: bool,
    /// Collect cosignatures from the `witness` lines of this trust policy (c2sp.org/tlog-policy).
    /// After a start, nothing is signed until its quorum has confirmed the log
    #[arg(long, value_name = "FILE")]
    cosigners: Option<PathBuf>,
    /// The minimum time between requests to a cosigner, to stay within its daily quota
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval, requires = "cosigners")]
    cosign_interval: Duration,
    /// Cosign the logs of this trust policy or logs/v0 list, with the keys in DIR/cosigner*.vkey. A
    /// list may be an https address. Repeat it for several
    #[arg(long, value_name = "FILE|URL")]
    cosign_logs: Vec<String>,
    /// How often to reload those addresses. A file is reloaded whenever it changes
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_interval, requires = "cosign_logs")]
    list_refresh: Duration,
    /// Store the tree head in this file too, in addition to the state directory
    #[arg(long, value_name = "FILE")]
    tree_head: Option<PathBuf>,
    #[command(flatten)]
    transport: args::TransportFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        output::enable_service_logging();
        let args::StorageFlags { data, database } = self.storage;
        let options = Options {
            origin: self.origin,
            new_log: self.new_log,
            database,
            revert_policy: self.revert_policy,
            tree_head_file: self.tree_head,
            cosigners: self
                .cosigners
                .as_deref()
                .map(cosigning::read_trust_policy)
                .transpose()?,
            cosign_interval: self.cosign_interval,
            cosigned_logs: self.cosign_logs,
            list_refresh: self.list_refresh,
            ..Options::default()
        };
        witness_api::witness::run(
            &data,
            options,
            self.policy.as_deref(),
            &self.transport.into_listen_config(self.listen),
        )?;
        Ok(ExitStatus::Passed)
    }
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    match args::parse_duration_ms(text)? {
        ms @ 1000..=604_800_000 => Ok(Duration::from_millis(ms)),
        _ => Err("give a duration from 1s to 7d".into()),
    }
}
