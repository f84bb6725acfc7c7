//! The configuration that all outgoing HTTP requests share.

mod proxy;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use parking_lot::Mutex;
pub use proxy::ProxySettings;
use ureq::{
    Agent,
    config::{Config, ConfigBuilder},
    http::{
        HeaderMap, Uri,
        header::RETRY_AFTER,
        uri::{Authority, Scheme},
    },
    tls::{RootCerts, TlsConfig},
    typestate::AgentScope,
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

const ADDRESS_CACHE_TTL: Duration = Duration::from_secs(2);
const MAX_CACHED_HOSTS: usize = 64;

/// Returns settings that trust the platform's root certificates, apply the proxy rule, follow
/// no redirect and treat no status as an error.
pub fn build_config(timeout: Duration) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .tls_config(tls.build())
        .user_agent(concat!("cedulon-witness/", env!("CARGO_PKG_VERSION")));
    match ProxySettings::from_environment() {
        Some(settings) => config.middleware(settings),
        None => config,
    }
}

/// Returns the delay that a `Retry-After` header requests, in seconds or as an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(Duration::try_from(date.duration_since(Timestamp::now())).unwrap_or_default())
}

/// Returns an HTTP agent that uses `config` and caches DNS results.
pub fn build_agent(config: ConfigBuilder<AgentScope>) -> Agent {
    Agent::with_parts(
        config.build(),
        DefaultConnector::default(),
        CachingResolver::default(),
    )
}

/// Caches DNS results, because ureq spawns a resolver thread for each request, even on an open
/// connection.
#[derive(Debug, Default)]
pub struct CachingResolver(Mutex<HashMap<Origin, (Instant, ResolvedSocketAddrs)>>);

type Origin = (Option<Scheme>, Option<Authority>);

impl Resolver for CachingResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let origin = (uri.scheme().cloned(), uri.authority().cloned());
        if let Some((resolved_at, addresses)) = self.0.lock().get(&origin)
            && resolved_at.elapsed() < ADDRESS_CACHE_TTL
        {
            return Ok(addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        let mut cache = self.0.lock();
        if cache.len() >= MAX_CACHED_HOSTS {
            cache.clear();
        }
        cache.insert(origin, (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_parsed_as_seconds_or_as_a_date() {
        let parse_value = |value: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            parse_retry_after(&headers).map(|delay| delay.as_secs())
        };
        assert_eq!(parse_value("30"), Some(30));
        assert_eq!(parse_value("Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
        assert!(parse_value("Fri, 01 Jan 2100 00:00:00 GMT") > Some(86_400));
        assert_eq!([parse_value("-1"), parse_value("soon")], [None, None]);
    }

    fn resolve_first_address(resolver: &CachingResolver, uri: &str) -> String {
        let addresses = resolver.resolve(
            &uri.parse().unwrap(),
            &Config::default(),
            NextTimeout::default(),
        );
        addresses.unwrap()[0].to_string()
    }

    #[test]
    fn addresses_are_cached_per_origin() {
        let resolver = CachingResolver::default();
        let resolve = |uri| resolve_first_address(&resolver, uri);
        for _ in 0..2 {
            assert_eq!(resolve("http://127.0.0.1/a"), "127.0.0.1:80");
            assert_eq!(resolve("https://127.0.0.1/a"), "127.0.0.1:443");
            assert_eq!(resolve("http://127.0.0.2/a"), "127.0.0.2:80");
        }
    }

    #[test]
    fn the_address_cache_is_bounded() {
        let resolver = CachingResolver::default();
        for port in 1..200 {
            assert_eq!(
                resolve_first_address(&resolver, &format!("http://127.0.0.1:{port}")),
                format!("127.0.0.1:{port}")
            );
        }
        assert!(resolver.0.lock().len() <= MAX_CACHED_HOSTS);
    }
}
