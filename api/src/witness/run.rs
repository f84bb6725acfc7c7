//! Runs the witness on a data directory, as `witness serve` does.

use std::{
    error::Error,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use cedulon_core::scitt::Policy;
use cedulon_log::{Log, LogError, Options};
use cedulon_storage::{disk, disk::DiskError};

use crate::{Certificate, ListenConfig, ListenError, RunningServer};

const MAX_POLICY_BYTES: u64 = 4 << 20;

/// An error in starting or running the witness service.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The policy file cannot be read.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The policy file is invalid.
    #[error("{}: {source}", path.display())]
    Policy {
        /// The file.
        path: PathBuf,
        /// The parse error.
        source: Box<dyn Error + Send + Sync>,
    },
    /// The address is reachable from other hosts, and no policy is configured.
    #[error(
        "{0} is not a loopback address, or is behind a proxy, so it needs --policy FILE: the default policy has no rate limit"
    )]
    NoPolicy(String),
    /// The endpoint cannot be bound.
    #[error(transparent)]
    Listen(#[from] ListenError),
    /// The log cannot be opened, or rejects the policy.
    #[error(transparent)]
    Log(#[from] LogError),
    /// The HTTP server failed.
    #[error(transparent)]
    Server(#[from] io::Error),
}

/// Serves the log in `data` under the policy in `policy_file`, and returns after SIGINT or SIGTERM.
/// SIGHUP reloads the policy and the certificate; if either fails, the previous one stays in use.
///
/// # Errors
///
/// Returns [`RunError`] if the policy is invalid or required, or the log or the server cannot
/// start.
pub fn run(
    data: &Path,
    mut options: Options,
    policy_file: Option<&Path>,
    listen: &ListenConfig,
) -> Result<(), RunError> {
    options.policy = policy_file.map(read_policy).transpose()?.or(options.policy);
    if options.policy.is_none() && (listen.behind_proxy || !listen.is_loopback()?) {
        return Err(RunError::NoPolicy(listen.address.clone()));
    }
    let endpoint = listen.bind()?;
    let (log, certificate) = (
        Arc::new(Log::open(data, options)?),
        endpoint.certificate.clone(),
    );
    let ready = |server: &RunningServer| {
        let (key, entries) = (log.key(), log.size());
        tracing::info!(url = server.url(), %key, origin = log.origin(), entries, data = %data.display(), "listening");
    };
    let reload = || {
        match policy_file.map(|path| Ok::<_, RunError>(log.set_policy(&read_policy(path)?)?)) {
            Some(Ok(_)) => tracing::info!("reloaded the policy"),
            Some(Err(error)) => {
                tracing::error!(%error, "failed to reload the policy; the previous one remains in force")
            }
            None => {}
        }
        certificate.iter().for_each(Certificate::reload_and_log);
    };
    Ok(super::serve(log.clone(), endpoint)?.serve_until_signal(ready, reload)?)
}

fn read_policy(path: &Path) -> Result<Policy, RunError> {
    Policy::from_toml(&disk::read_text(path, MAX_POLICY_BYTES)?).map_err(|cause| RunError::Policy {
        path: path.into(),
        source: cause.into(),
    })
}
