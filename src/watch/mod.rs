//! A running gate's background monitors: the wallet watch and alerts.

mod alerts;
mod wallet;

use std::{
    io,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use cedulon_client::webhook::WebhookError;
use cedulon_issuer::{Folder, Gate, GateBooksError, GateDirectoryError, GateError};
use cedulon_storage::stored::StoredError;
use cedulon_x402::chain::ChainExtractError;

use self::{alerts::Alerts, wallet::WalletWatch};
use crate::x402::pay::{PayError, Purchases};

/// Each poll of the wallet takes about seven requests to the node.
const WALLET_POLL_INTERVAL: Duration = Duration::from_secs(10);
const ALERT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// An error in starting or polling a watch.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WatchError {
    /// The watch's state file cannot be read or written.
    #[error(transparent)]
    Stored(#[from] StoredError),
    /// The webhook cannot be used.
    #[error(transparent)]
    Webhook(#[from] WebhookError),
    /// A call to the gate failed.
    #[error(transparent)]
    Gate(#[from] GateError),
    /// The books cannot be read.
    #[error(transparent)]
    Books(#[from] GateBooksError),
    /// The old key's file cannot be deleted.
    #[error(transparent)]
    Folder(#[from] GateDirectoryError),
    /// The query for the wallet's payments or balance failed.
    #[error(transparent)]
    Chain(#[from] ChainExtractError),
    /// The unmatched payments do not fit in memory.
    #[error(transparent)]
    Reconciliation(#[from] cedulon_verifier::audit::AuditError),
    /// A thread could not be spawned.
    #[error("failed to spawn a thread: {0}")]
    Thread(#[from] io::Error),
}

impl From<PayError> for WatchError {
    fn from(error: PayError) -> Self {
        match error {
            PayError::Gate(error) => error.into(),
            PayError::Node(error) => ChainExtractError::from(error).into(),
            PayError::Seller(_) | PayError::ContentUnavailable(_) => io::Error::other(error).into(),
        }
    }
}

/// Starts threads that monitor `gate`, whose data is in `directory`, and returns. They run until
/// `gate` is dropped.
///
/// With `purchases`, a payment from the wallet that bypasses the gate stops spending. Each new
/// [warning](cedulon_issuer::Status::warnings), approval request and paid but undelivered purchase
/// is logged and posted to `webhook`.
///
/// # Errors
///
/// Returns an error if the state files or the books cannot be read, `webhook` is invalid, or a
/// thread cannot be spawned.
pub(crate) fn start(
    gate: &Arc<Gate>,
    purchases: Option<&Arc<Purchases>>,
    directory: &Folder,
    webhook: Option<&str>,
) -> Result<(), WatchError> {
    let mut alerts = Alerts::open(gate, directory, webhook)?;
    let (purchases, directory) = (purchases.map(Arc::downgrade), directory.clone());
    if let Some(purchases) = purchases.clone() {
        let mut wallet = WalletWatch::open(gate, &directory)?;
        spawn_poller("wallet", gate, WALLET_POLL_INTERVAL, move |gate| {
            let result = purchases
                .upgrade()
                .map(|purchases| wallet.check(gate, purchases.buyer()));
            gate.set_wallet_error(result.and_then(Result::err).map(|error| error.to_string()));
        })?;
    }
    spawn_poller("alerts", gate, ALERT_POLL_INTERVAL, move |gate| {
        let purchases = purchases.as_ref().and_then(Weak::upgrade);
        let result = alerts.poll_warnings(gate, purchases.as_deref());
        if let Err(error) = result.and_then(|()| Ok(directory.reconcile_key_files(gate)?)) {
            tracing::warn!(%error, "failed to poll for alerts");
        }
    })
}

fn spawn_poller(
    name: &str,
    gate: &Arc<Gate>,
    interval: Duration,
    mut poll: impl FnMut(&Gate) + Send + 'static,
) -> Result<(), WatchError> {
    let gate = Arc::downgrade(gate);
    thread::Builder::new().name(name.into()).spawn(move || {
        while gate.upgrade().map(|gate| poll(&gate)).is_some() {
            thread::sleep(interval);
        }
    })?;
    Ok(())
}
