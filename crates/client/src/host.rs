//! The platform interfaces of a client. The client's verification logic performs no I/O itself.

use std::{any::Any, error::Error, path::PathBuf, time::Duration};

use cedulon_core::format::{PublicKey, SignError};

use super::HeadStoreError;

/// The network, clocks and random source for [`Client::with_host`](super::Client::with_host).
pub trait Host: Send + Sync {
    /// Sends one request without following redirects. A response with any status is `Ok`.
    fn send(&self, request: &HttpRequest<'_>)
    -> Result<HttpResponse, Box<dyn Error + Send + Sync>>;

    /// Blocks for `duration`.
    fn sleep(&self, duration: Duration);

    /// Returns the wall-clock time in POSIX milliseconds.
    fn now_ms(&self) -> u64;

    /// Returns the time since an arbitrary fixed instant, by a monotonic clock.
    fn elapsed(&self) -> Duration;

    /// Returns random bytes that the witness cannot predict.
    fn nonce(&self) -> Result<[u8; 16], SignError>;
}

/// An HTTP request to a witness.
#[derive(Debug)]
pub struct HttpRequest<'a> {
    /// The request URL.
    pub url: &'a str,
    /// The content type and body of a POST, or `None` for a GET.
    pub body: Option<(&'a str, &'a [u8])>,
    /// The timeout for the start of the response.
    pub response_timeout: Duration,
}

impl HttpRequest<'_> {
    /// The timeout for the complete request.
    pub const TIMEOUT: Duration = Duration::from_secs(20);
    /// The maximum size of a response. A bundle may contain 256 statements of 1 MiB.
    pub const MAX_RESPONSE_BYTES: u64 = 260 << 20;
}

/// An HTTP response from a witness.
#[derive(Debug, Clone)]
pub struct HttpResponse {
    /// The HTTP status.
    pub status: u16,
    /// The `Location` header.
    pub location: Option<String>,
    /// The `Retry-After` header.
    pub retry_after: Option<String>,
    /// The body.
    pub body: Vec<u8>,
}

/// Persistent storage for small named files, per witness.
pub trait HeadStore: Send + Sync {
    /// Returns the path and contents of the file `name`, if it exists.
    fn read(
        &self,
        witness: &PublicKey,
        name: &str,
    ) -> Result<Option<(PathBuf, Vec<u8>)>, HeadStoreError>;

    /// Replaces the file `name` atomically, and returns its path on success.
    fn write(&self, witness: &PublicKey, name: &str, text: &str) -> Option<PathBuf>;

    /// Returns whether [`Self::write`] would succeed.
    fn is_writable(&self, witness: &PublicKey) -> bool;

    /// Returns a guard that excludes other writers until it is dropped. With `None`, no head is
    /// written.
    fn lock(&self, _witness: &PublicKey) -> Option<Box<dyn Any>> {
        Some(Box::new(()))
    }

    /// Returns whether the store may contain files under another key. `false` saves a request.
    fn may_contain_other_keys(&self, _witness: &PublicKey) -> bool {
        true
    }
}
