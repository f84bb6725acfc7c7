//! Connections to the database, and pools of them.

use std::{
    env,
    ffi::OsStr,
    sync::mpsc::{self, Receiver},
    time::Duration,
};

use postgres::{Client, Config, config::TargetSessionAttrs, error::Severity};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{tls, url};
use crate::error::{DatabaseError, LogError};

/// How long a request waits for a connection before the database is considered unavailable.
const CHECKOUT_TIMEOUT: Duration = Duration::from_secs(2);
const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    pub client: Client,
    /// The server's warnings that have not been consumed yet.
    pub warnings: Receiver<String>,
}

#[derive(Clone)]
pub(super) struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
}

pub(super) struct Pool {
    pool: r2d2::Pool<Connector>,
    /// Dropped after `pool`, so that it holds the last handle.
    _closer: PoolCloser,
}

/// Closes a pool's connections on a separate thread. The driver blocks on its own runtime to close
/// one, which panics on a thread of another runtime, such as an HTTP worker that drops the log.
struct PoolCloser(Option<r2d2::Pool<Connector>>);

impl Drop for PoolCloser {
    fn drop(&mut self) {
        let pool = self.0.take();
        let _ = std::thread::Builder::new()
            .spawn(|| drop(pool))
            .map(std::thread::JoinHandle::join);
    }
}

pub(super) type PooledConnection = r2d2::PooledConnection<Connector>;

impl Connector {
    pub(super) fn new(url: &str) -> Result<Self, LogError> {
        let password = env::var_os("PGPASSWORD").filter(|password| !password.is_empty());
        let (mut config, tls) = url::parse(url, password.as_deref().map(OsStr::as_encoded_bytes))
            .map_err(DatabaseError::Url)?;
        // A standby lags, which would look like a database rollback.
        config
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(NETWORK_TIMEOUT)
            .tcp_user_timeout(NETWORK_TIMEOUT)
            .keepalives_idle(NETWORK_TIMEOUT);
        let tls = MakeRustlsConnect::new(tls::build_client_config(tls)?);
        Ok(Self { config, tls })
    }

    pub(super) fn build_pool(&self, size: u32) -> Pool {
        let pool = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(1))
            .test_on_check_out(false)
            .connection_timeout(CHECKOUT_TIMEOUT)
            .error_handler(Box::new(r2d2::NopErrorHandler));
        let pool = pool.build_unchecked(self.clone());
        Pool {
            _closer: PoolCloser(Some(pool.clone())),
            pool,
        }
    }
}

impl r2d2::ManageConnection for Connector {
    type Connection = Connection;
    type Error = DatabaseError;

    fn connect(&self) -> Result<Connection, DatabaseError> {
        let (mut config, (warning_sender, warnings)) = (self.config.clone(), mpsc::sync_channel(4));
        config.notice_callback(move |notice| {
            if notice.parsed_severity() == Some(Severity::Warning) {
                let _ = warning_sender.try_send(notice.message().into());
            }
        });
        let client = config.connect(self.tls.clone())?;
        Ok(Connection { client, warnings })
    }

    fn is_valid(&self, connection: &mut Connection) -> Result<(), DatabaseError> {
        Ok(connection.client.check_connection()?)
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.client.is_closed()
    }
}

impl Pool {
    /// Runs `work` on a pooled connection, and retries if that connection is dead. Probing each
    /// connection first would double the round trips.
    pub(super) fn run<T>(
        &self,
        work: impl Fn(&mut Client) -> Result<T, postgres::Error>,
    ) -> Result<(PooledConnection, T), DatabaseError> {
        let mut retries_left = self.pool.max_size();
        loop {
            let mut connection = self.pool.get()?;
            match work(&mut connection.client) {
                Ok(result) => return Ok((connection, result)),
                Err(_) if retries_left > 0 && connection.client.check_connection().is_err() => {
                    retries_left -= 1;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
