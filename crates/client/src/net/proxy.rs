//! The proxy rule of every HTTP client: https uses `HTTPS_PROXY`, or else `ALL_PROXY`, unless
//! `NO_PROXY` lists the host. Plain http is always direct.
//!
//! ureq's own rule prefers `ALL_PROXY`, ignores the URL's scheme, and supports no ports in
//! `NO_PROXY`.

use ureq::{
    Body, Proxy, RequestExt, SendBody,
    http::{Request, Response, Uri},
    middleware::{Middleware, MiddlewareNext},
};

/// The proxy variables of the environment.
#[derive(Debug)]
pub struct ProxySettings {
    proxy: Result<Proxy, InvalidProxyUrl>,
    no_proxy: String,
}

/// The message omits the variable's value, which may contain a password.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("{variable} is not an http, https, socks4, socks4a, socks5 or socks5h proxy URL")]
struct InvalidProxyUrl {
    variable: &'static str,
}

impl ProxySettings {
    /// Returns `None` if neither `HTTPS_PROXY` nor `ALL_PROXY` is set, in either letter case.
    pub fn from_environment() -> Option<Self> {
        let read_variable = |name: &'static str| {
            let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        };
        let (variable, url) = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]
            .into_iter()
            .find_map(read_variable)?;
        let no_proxy = ["NO_PROXY", "no_proxy"].into_iter().find_map(read_variable);
        Some(Self {
            proxy: Proxy::new(&url).or(Err(InvalidProxyUrl { variable })),
            no_proxy: no_proxy.map(|(_, value)| value).unwrap_or_default(),
        })
    }

    /// Returns whether a request to `uri` uses the proxy.
    pub fn applies_to(&self, uri: &Uri) -> bool {
        let port = uri.port_u16().unwrap_or(443);
        uri.scheme_str() == Some("https") && !self.is_exempt(uri.host().unwrap_or_default(), port)
    }

    /// Returns whether `NO_PROXY` is `*`, or lists `host` or a parent domain, alone or with `port`.
    fn is_exempt(&self, host: &str, port: u16) -> bool {
        let host = host.to_lowercase();
        let names = [
            format!(".{host}"),
            format!(".{host}:{port}"),
            format!(".{}", host.trim_matches(['[', ']'])),
        ];
        self.no_proxy
            .split([',', ' '])
            .filter(|entry| !entry.is_empty())
            .any(|entry| {
                let suffix = format!(".{}", entry.trim_start_matches(['*', '.']).to_lowercase());
                entry == "*" || names.iter().any(|name| name.ends_with(&suffix))
            })
    }
}

impl Middleware for ProxySettings {
    /// An invalid proxy URL fails the request, since a direct connection would bypass the proxy.
    fn handle(
        &self,
        request: Request<SendBody>,
        next: MiddlewareNext,
    ) -> Result<Response<Body>, ureq::Error> {
        if !self.applies_to(request.uri()) {
            return next.handle(request);
        }
        let proxy = self.proxy.clone().map_err(std::io::Error::other)?;
        let config = request.middleware_config();
        let config = config.ok_or(ureq::Error::ConnectionFailed)?;
        next.handle(config.proxy(Some(proxy)).build())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_by_host_domain_or_port() {
        for (no_proxy, applies) in [
            ("", true),
            ("*", false),
            ("a.example, API.shop.example", false),
            (".shop.example", false),
            ("shop.example:443", false),
            ("shop.example:8443", true),
            ("op.example", true),
        ] {
            let settings = ProxySettings {
                proxy: Ok(Proxy::new("http://127.0.0.1:1").unwrap()),
                no_proxy: no_proxy.into(),
            };
            assert_eq!(
                settings.applies_to(&Uri::from_static("https://api.shop.example/")),
                applies,
                "{no_proxy}"
            );
        }
    }
}
