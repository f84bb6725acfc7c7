//! An HTTP client for untrusted URLs.

mod address_rule;
mod decoding;
#[cfg(test)]
mod tests;

use std::{io::Read, net::IpAddr, time::Duration};

pub use address_rule::is_allowed_host;
use address_rule::may_connect;
use cedulon_client::{net, net::ProxySettings};
pub use ureq::http;
use ureq::{
    Agent,
    config::Config,
    unversioned::{
        resolver::{ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// A response with a streaming body, from which any gzip, deflate or Brotli coding is removed.
pub type StreamedResponse = http::Response<Box<dyn Read + Send>>;

/// The address allowlist and timeouts of a [`Fetcher`].
#[derive(Debug, Clone)]
pub struct FetchLimits {
    /// Hosts that may have private addresses.
    pub allowed_hosts: Vec<String>,
    /// The timeout for each read or write.
    pub idle_timeout: Duration,
    /// The optional timeout for the entire request.
    pub total_timeout: Option<Duration>,
}

/// A blocking HTTP client that enforces [`FetchLimits`], follows no redirect and never retries a
/// request. Sends https through the proxy in `HTTPS_PROXY`, unless `NO_PROXY` names the host.
#[derive(Debug)]
pub struct Fetcher {
    direct: Agent,
    proxied: Option<(Agent, GuardedResolver, ProxySettings)>,
}

/// A request that received no response. No variant quotes the URL's path, query or password.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// Nothing was sent.
    #[error("not an http or https URL")]
    BadUrl,
    /// The address rule rejected the host; nothing was sent.
    #[error("{host} has the address {address}, which is not public, and the host is not allowed")]
    Rejected {
        /// The URL's host.
        host: String,
        /// The resolved address.
        address: IpAddr,
    },
    /// The request may or may not have arrived.
    #[error("no response: {0}")]
    NoResponse(#[source] ureq::Error),
}

impl Fetcher {
    /// Creates a fetcher that enforces `limits`.
    pub fn new(limits: FetchLimits) -> Self {
        let config = || {
            net::build_config(limits.idle_timeout)
                .timeout_global(limits.total_timeout)
                .timeout_resolve(Some(CONNECT_TIMEOUT))
                .timeout_connect(Some(CONNECT_TIMEOUT.min(limits.idle_timeout)))
                .timeout_per_read(Some(limits.idle_timeout))
                .timeout_per_write(Some(limits.idle_timeout))
                // A range, a digest and an ETag all refer to the encoded bytes, so they are valid
                // for the caller's bytes only if the server applies no coding.
                .accept_encoding("identity")
                .allow_non_standard_methods(true)
                .max_idle_connections(64)
                .max_idle_connections_per_host(16)
        };
        let guard = || GuardedResolver {
            allowed_hosts: limits.allowed_hosts.clone(),
            address_cache: net::CachingResolver::default(),
        };
        Self {
            direct: Agent::with_parts(config().build(), DefaultConnector::default(), guard()),
            // The proxy itself usually has a private address, so its agent is not guarded.
            proxied: ProxySettings::from_environment()
                .map(|settings| (net::build_agent(config()), guard(), settings)),
        }
    }

    /// Returns `true` if the environment configures a proxy.
    pub fn has_proxy(&self) -> bool {
        self.proxied.is_some()
    }

    /// Sends `request` once, and returns the response for any status, including a redirect.
    ///
    /// # Errors
    ///
    /// Returns [`FetchError`] if the URL or its address is rejected, or no response arrives.
    pub fn send(&self, request: http::Request<&[u8]>) -> Result<StreamedResponse, FetchError> {
        let agent = self.select_agent(request.uri())?;
        let method = request.method().clone();
        let result = match request.body() {
            [] if request.method().is_safe() => agent.run(request.map(drop)),
            _ => agent.run(request),
        };
        let response = result
            .map_err(FetchError::from_ureq)?
            .map(|body| Box::new(body.into_reader()) as _);
        Ok(decoding::decode_response(&method, response))
    }

    fn select_agent(&self, uri: &http::Uri) -> Result<&Agent, FetchError> {
        match (uri.scheme_str(), &self.proxied) {
            (_, Some((agent, guard, settings))) if settings.applies_to(uri) => {
                // The proxy resolves the name again. Reject a name that resolves locally to a
                // private address, and leave a name that does not resolve locally to the proxy.
                let resolved = guard.resolve(uri, self.direct.config(), NextTimeout::default());
                match resolved.map_err(FetchError::from_ureq) {
                    Err(rejection @ FetchError::Rejected { .. }) => Err(rejection),
                    _ => Ok(agent),
                }
            }
            (Some("http" | "https"), _) => Ok(&self.direct),
            _ => Err(FetchError::BadUrl),
        }
    }
}

impl FetchError {
    fn from_ureq(error: ureq::Error) -> Self {
        match error {
            ureq::Error::BadUri(_) => Self::BadUrl,
            ureq::Error::Other(cause) => match cause.downcast() {
                Ok(rejection) => *rejection,
                Err(cause) => Self::NoResponse(ureq::Error::Other(cause)),
            },
            error => Self::NoResponse(error),
        }
    }
}

/// Checks the same addresses that the connector then uses, which prevents DNS rebinding.
#[derive(Debug)]
struct GuardedResolver {
    allowed_hosts: Vec<String>,
    address_cache: net::CachingResolver,
}

impl Resolver for GuardedResolver {
    fn resolve(
        &self,
        uri: &http::Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let addresses = self.address_cache.resolve(uri, config, timeout)?;
        let host = uri.host().unwrap_or_default();
        let rejected_address =
            (addresses.iter()).find(|&&address| !may_connect(host, address, &self.allowed_hosts));
        match rejected_address {
            None => Ok(addresses),
            Some(address) => Err(ureq::Error::Other(Box::new(FetchError::Rejected {
                host: host.to_owned(),
                address: address.ip(),
            }))),
        }
    }
}
