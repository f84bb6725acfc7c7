//! Origins and other parts of URLs.

use url::{Host, Url};

/// Returns the `scheme://host[:port]` of `url`.
pub(super) fn parse_origin(url: &str) -> Option<String> {
    let origin = Url::parse(url).ok()?.origin();
    origin.is_tuple().then(|| origin.ascii_serialization())
}

pub(super) fn is_origin(text: &str) -> bool {
    parse_origin(text).as_deref() == Some(text)
}

/// Returns `true` if a response from `url` is authenticated: by TLS, or because the host is
/// loopback.
pub(super) fn is_secure(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match (url.scheme(), url.host()) {
        ("https", _) | ("http", Some(Host::Domain("localhost"))) => true,
        ("http", Some(Host::Ipv4(address))) => address.is_loopback(),
        ("http", Some(Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    })
}

pub(super) fn strip_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}
