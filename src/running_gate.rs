//! Starts the gate of a data directory, with its rails, wallet watch and alerts.

use std::sync::Arc;

use cedulon_issuer::{Folder, Gate, GateDirectoryError, Rail, SimulatedRail};
use cedulon_x402::chain::RpcError;

use crate::{
    watch::{self, WatchError},
    x402::pay::{Buyer, Purchases, SetupError, check_startable},
};

/// The options of [`RunningGate::start`] that the data directory does not contain.
#[derive(Clone, Default)]
pub struct GateOptions {
    /// Rails in addition to those that the directory configures.
    pub rails: Vec<Arc<dyn Rail>>,
    /// The URL to which alerts are posted.
    pub webhook: Option<String>,
    /// The URL of the RPC node that x402 payments are checked against.
    pub rpc_url: Option<String>,
    /// See [`Settings::trust_clock`](cedulon_issuer::Settings::trust_clock).
    pub trust_clock: bool,
}

/// An error from [`RunningGate::start`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The data directory is unusable or locked, or its gate failed to start.
    #[error(transparent)]
    Directory(#[from] GateDirectoryError),
    /// The x402 rail failed to initialize.
    #[error(transparent)]
    Buyer(#[from] SetupError),
    /// The wallet watch or alerting failed to start.
    #[error(transparent)]
    Watch(#[from] WatchError),
}

/// A gate with its rails, wallet watch and alerts: `witness gate serve` without the HTTP server.
///
/// The data directory stays locked until the last reference to `gate` is dropped. Call
/// [`Gate::drain`] before that, to let payments finish.
pub struct RunningGate {
    /// The x402 purchase service, if the policy has `[rails.x402]`.
    pub purchases: Option<Arc<Purchases>>,
    /// The gate.
    pub gate: Arc<Gate>,
    /// The simulated rail, if `gate.toml` enables it.
    pub simulated_rail: Option<Arc<SimulatedRail>>,
}

impl RunningGate {
    /// Starts and returns the gate in `directory`. Blocks until it accepts requests.
    ///
    /// With the x402 rail, a payment from the wallet that bypasses the gate stops spending. Each
    /// warning, approval request and paid but undelivered purchase is logged, and posted to
    /// `options.webhook`.
    ///
    /// # Errors
    ///
    /// Fails if `directory` is locked or has an invalid file, [`Gate::start`] fails,
    /// `options.webhook` is invalid, or the policy has `[rails.x402]` and `options.rpc_url` is
    /// missing, invalid or on another network.
    pub fn start(directory: &Folder, options: GateOptions) -> Result<Self, StartError> {
        let config = directory.config()?;
        let mut settings =
            directory.load_settings(&config, |policy| check_startable(directory, policy))?;
        (settings.rails, settings.trust_clock) = (options.rails, options.trust_clock);
        let lock = directory.lock().map_err(GateDirectoryError::from)?;
        let simulated_rail = directory.simulated_rail(&config, &lock)?.map(Arc::new);
        if let Some(rail) = &simulated_rail {
            settings.rails.push(rail.clone());
        }
        let buyer =
            Buyer::open(directory, &settings.policy, options.rpc_url.as_deref())?.map(Arc::new);
        if let Some(buyer) = &buyer {
            match buyer.check_node() {
                Err(error @ RpcError::OtherNetwork { .. }) => {
                    return Err(SetupError::from(error).into());
                }
                Err(error) => {
                    tracing::warn!(%error, "no seller is paid until the RPC node responds")
                }
                Ok(()) => tracing::info!(wallet = %buyer.address(), "paying over x402"),
            }
            settings.rails.push(buyer.clone());
        }
        if config.witnesses.is_empty() {
            tracing::warn!(
                "no witness is configured, so no audit can rule out a second set of books"
            );
        }
        let gate = Arc::new(directory.start(settings, &lock)?.with_directory_lock(lock));
        let purchases = buyer.map(|buyer| Purchases::open(gate.clone(), buyer, directory, &config));
        let purchases = purchases.transpose().map_err(GateDirectoryError::from)?;
        watch::start(
            &gate,
            purchases.as_ref(),
            directory,
            options.webhook.as_deref(),
        )?;
        Ok(Self {
            purchases,
            gate,
            simulated_rail,
        })
    }
}
