//! Listen addresses and TLS certificates.

use std::{
    io,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use cedulon_storage::{disk, disk::DiskError};
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

const MAX_PEM_BYTES: u64 = 1 << 20;

/// A socket with its settings. A bare [`TcpListener`] converts to plain HTTP.
pub struct Endpoint {
    /// The bound socket.
    pub listener: TcpListener,
    /// The certificate for HTTPS, or `None` for plain HTTP.
    pub certificate: Option<Certificate>,
    /// Whether a client's address is the last one in `X-Forwarded-For`.
    pub behind_proxy: bool,
    /// How long the server waits for a client to send a request or read a response before it closes
    /// the connection.
    pub idle_timeout: Duration,
}

impl From<TcpListener> for Endpoint {
    fn from(listener: TcpListener) -> Self {
        Self {
            listener,
            certificate: None,
            behind_proxy: false,
            idle_timeout: Duration::from_secs(30),
        }
    }
}

/// A service's listen settings, as supplied by the operator.
#[derive(Debug, Clone, Default)]
pub struct ListenConfig {
    /// A host and a port.
    pub address: String,
    /// The PEM files of a certificate chain and of its key, for HTTPS.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// See [`Endpoint::behind_proxy`].
    pub behind_proxy: bool,
}

/// An error in binding a service's endpoint.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The address cannot be resolved or bound.
    #[error("cannot listen on {address}: {source}")]
    Address {
        /// The address.
        address: String,
        /// The underlying I/O error.
        source: io::Error,
    },
    /// The certificate cannot be used.
    #[error(transparent)]
    Tls(#[from] TlsError),
}

impl ListenConfig {
    /// Returns the settings for plain HTTP on `address`.
    pub fn from_address(address: &str) -> Self {
        Self {
            address: address.into(),
            ..Self::default()
        }
    }

    /// Returns whether `address` resolves only to loopback addresses.
    ///
    /// # Errors
    ///
    /// Returns [`ListenError::Address`] if `address` cannot be resolved.
    pub fn is_loopback(&self) -> Result<bool, ListenError> {
        Ok(self
            .address
            .to_socket_addrs()
            .map_err(|error| self.address_error(error))?
            .all(is_loopback))
    }

    /// Loads the certificate, binds the socket and returns the endpoint.
    ///
    /// # Errors
    ///
    /// Returns [`ListenError`] if the certificate is invalid or the address cannot be bound.
    pub fn bind(&self) -> Result<Endpoint, ListenError> {
        let certificate = self
            .tls
            .as_ref()
            .map(|(chain, key)| Certificate::load(chain, key));
        Ok(Endpoint {
            certificate: certificate.transpose()?,
            behind_proxy: self.behind_proxy,
            ..TcpListener::bind(&self.address)
                .map_err(|error| self.address_error(error))?
                .into()
        })
    }

    fn address_error(&self, source: io::Error) -> ListenError {
        let address = self.address.clone();
        ListenError::Address { address, source }
    }
}

pub(crate) fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// A certificate or its key cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A file cannot be read, or is too large.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// A file lacks the expected PEM block. The parser's error is omitted, because it could quote
    /// the private key.
    #[error("{}: the expected PEM block is missing or malformed", .0.display())]
    NotPem(PathBuf),
    /// The certificate does not match the private key.
    #[error("{}: the certificate does not match the private key: {source}", path.display())]
    Mismatch {
        /// The certificate's file.
        path: PathBuf,
        /// The rustls error.
        source: rustls::Error,
    },
}

/// A TLS certificate with its key, which can be renewed while it is in use.
#[derive(Debug, Clone)]
pub struct Certificate {
    chain: PathBuf,
    key: PathBuf,
    current: Arc<RwLock<Arc<CertifiedKey>>>,
}

impl Certificate {
    /// Returns the certificate in the PEM files `chain` and `key`.
    ///
    /// # Errors
    ///
    /// Returns [`TlsError`] if a file is unreadable or malformed, or the two do not match.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        Ok(Self {
            chain: chain.into(),
            key: key.into(),
            current: Arc::new(RwLock::new(read_certified_key(chain, key)?)),
        })
    }

    /// Reloads both files. Only new connections use the result.
    ///
    /// # Errors
    ///
    /// Fails like [`Self::load`], and retains the previous certificate.
    pub fn reload(&self) -> Result<(), TlsError> {
        *self.current.write() = read_certified_key(&self.chain, &self.key)?;
        Ok(())
    }

    /// Calls [`Self::reload`] and logs the result, for use in a signal handler.
    pub(crate) fn reload_and_log(&self) {
        match self.reload() {
            Ok(()) => tracing::info!("reloaded the certificate"),
            Err(error) => {
                tracing::error!(%error, "failed to reload the certificate; the previous one remains in use")
            }
        }
    }

    pub(crate) fn into_acceptor(self) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?;
        let mut config = builder
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self));
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

fn read_certified_key(chain_path: &Path, key_path: &Path) -> Result<Arc<CertifiedKey>, TlsError> {
    let [chain, key] = [chain_path, key_path].map(|path| disk::read_text(path, MAX_PEM_BYTES));
    let chain = CertificateDer::pem_slice_iter(chain?.as_bytes()).collect::<Result<_, _>>();
    let chain = chain.map_err(|_| TlsError::NotPem(chain_path.into()))?;
    let key = PrivateKeyDer::from_pem_slice(key?.as_bytes())
        .map_err(|_| TlsError::NotPem(key_path.into()))?;
    let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider());
    pair.map(Arc::new).map_err(|source| TlsError::Mismatch {
        path: chain_path.into(),
        source,
    })
}
