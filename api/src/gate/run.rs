//! Runs the gate of a data directory, as `witness gate serve` does.

use std::{io, sync::mpsc, thread};

use cedulon_issuer::{Folder, GateDirectoryError, GateError};
use cedulon_witness::issuer::{GateOptions, RunningGate, StartError};

use super::{
    routes::DRAIN_TIMEOUT,
    service::{Service, SharedState},
};
use crate::{
    Certificate, Endpoint, ListenConfig, ListenError, RunningServer, endpoint::is_loopback,
};

/// The options of [`run`] that the data directory does not contain.
#[derive(Clone, Default)]
pub struct Options {
    /// The listen address. A non-loopback address requires TLS or a reverse proxy.
    pub listen: ListenConfig,
    /// The options of the gate itself.
    pub gate: GateOptions,
}

/// An error from starting or serving a gate.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The data directory is unusable.
    #[error(transparent)]
    Directory(#[from] GateDirectoryError),
    /// The gate failed to start.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The address is not loopback, and clients would send their tokens unencrypted.
    #[error(
        "{0} is not a loopback address, and the tokens would cross the network unencrypted; pass --tls-cert and --tls-key, or --behind-proxy if only a TLS proxy can connect"
    )]
    NotLoopback(String),
    /// The listener failed to start.
    #[error(transparent)]
    Listen(#[from] ListenError),
    /// The HTTP server failed.
    #[error(transparent)]
    Server(#[from] io::Error),
    /// The gate stopped because of an error.
    #[error(transparent)]
    Gate(#[from] GateError),
}

/// Serves `service` on `endpoint` with one worker per core, and returns the running server.
///
/// # Errors
///
/// Fails if the server cannot start, or if `endpoint` is not loopback, has no certificate and is
/// not behind a proxy.
pub fn serve(service: Service, endpoint: impl Into<Endpoint>) -> Result<RunningServer, ServeError> {
    start_server(SharedState::new(service), endpoint.into())
}

fn start_server(mut state: SharedState, endpoint: Endpoint) -> Result<RunningServer, ServeError> {
    check_exposure(&endpoint)?;
    state.is_https = endpoint.certificate.is_some();
    Ok(RunningServer::start(endpoint, state)?)
}

/// Serves the gate in `directory` until SIGINT or SIGTERM, and returns after draining its payments.
/// SIGHUP reloads the policy and the certificate.
///
/// # Errors
///
/// Fails if the gate or the server cannot start, or if either stops because of an error.
pub fn run(directory: &Folder, options: Options) -> Result<(), ServeError> {
    let config = directory.config()?;
    let credentials = directory.load_credentials()?;
    // If this gate is already running, report its lock rather than its address as in use.
    drop(directory.lock().map_err(GateDirectoryError::from)?);
    let endpoint = options.listen.bind()?;
    check_exposure(&endpoint)?;
    let running_gate = RunningGate::start(directory, options.gate)?;
    let gate = &running_gate.gate;
    let state = SharedState::new(Service {
        gate: gate.clone(),
        credentials,
        folder: Some(directory.clone()),
        simulated_rail: running_gate.simulated_rail.clone(),
        purchases: running_gate.purchases.clone(),
    });
    // A certificate does not cover a loopback address, so local commands get a separate port.
    let certificate = endpoint.certificate.clone();
    let local_server = (certificate.is_some() || !is_loopback(endpoint.listener.local_addr()?))
        .then(|| {
            start_server(
                state.clone(),
                ListenConfig::from_address("127.0.0.1:0").bind()?,
            )
        })
        .transpose()?;
    let running = start_server(state, endpoint)?;
    let _announcement = directory.publish_url(&local_server.as_ref().unwrap_or(&running).url())?;

    let (exit_sender, exit_receiver) = mpsc::channel();
    let (stopped, stop_sender) = (gate.stop_signal(), exit_sender.clone());
    thread::spawn(move || {
        let _ = stop_sender.send(Err(GateError::Stopped(stopped.wait().clone()).into()));
    });
    let (reloadable_gate, directory) = (gate.clone(), directory.clone());
    thread::spawn(move || {
        let (issuer, policy_hash) = (reloadable_gate.issuer(), reloadable_gate.policy().hash());
        let log_ready = |running: &RunningServer| {
            tracing::info!(url = running.url(), %issuer, %policy_hash, simulated_rail = config.simulated_rail, "listening");
        };
        let result = running.serve_until_signal(log_ready, || {
            match directory.reload(&reloadable_gate) {
                Ok(policy_hash) => tracing::info!(%policy_hash, "reloaded the policy"),
                Err(error) => tracing::error!(%error, "failed to reload the policy; the previous policy remains in force"),
            }
            certificate.iter().for_each(Certificate::reload_and_log);
        });
        drop((local_server, reloadable_gate));
        let _ = exit_sender.send(result.map_err(ServeError::from));
    });
    exit_receiver.recv().map_err(io::Error::other)??;
    // The server has drained its requests, but a payment continues after its client disconnects.
    gate.drain(DRAIN_TIMEOUT).wait()?;
    Ok(())
}

fn check_exposure(endpoint: &Endpoint) -> Result<(), ServeError> {
    let address = endpoint.listener.local_addr()?;
    let is_safe = is_loopback(address) || endpoint.certificate.is_some() || endpoint.behind_proxy;
    is_safe
        .then_some(())
        .ok_or_else(|| ServeError::NotLoopback(address.ip().to_string()))
}
