//! Translates libpq's connection parameters into settings for the driver and for TLS.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf};

use postgres::{
    Config,
    config::{Host, SslMode},
};

use super::conninfo::{self, ConninfoError};

/// The settings for server and client authentication.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct TlsSettings {
    /// `sslrootcert`. Without it, the system's authorities are trusted.
    pub authorities: Option<PathBuf>,
    /// Whether hostname verification is skipped, as for `verify-ca`.
    pub accepts_any_name: bool,
    /// `sslcert` and `sslkey`.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether `ssl_min_protocol_version` excludes TLS 1.2.
    pub requires_tls13: bool,
}

/// Where libpq looks for the server's socket on Debian and Red Hat, if no host is given.
const DEFAULT_SOCKET_DIRECTORY: &str = "/var/run/postgresql";
const MAX_NAME_LENGTH: usize = 32;

const TLS_PARAMETERS: [&str; 5] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "ssl_min_protocol_version",
];
const DRIVER_PARAMETERS: [&str; 17] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
    "application_name",
    "channel_binding",
    "sslnegotiation",
    "load_balance_hosts",
    "connect_timeout",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
];
/// Parameters of libpq that select credentials or add a check, so that ignoring them is unsafe.
const UNSUPPORTED_PARAMETERS: [&str; 7] = [
    "passfile",
    "service",
    "require_auth",
    "requirepeer",
    "sslpassword",
    "sslcrl",
    "sslcrldir",
];

type Parameters = BTreeMap<String, String>;

/// Returns the driver's settings, and those of TLS if it is used. `default_password` applies if
/// `url` has no password.
pub(super) fn parse(
    url: &str,
    default_password: Option<&[u8]>,
) -> Result<(Config, Option<TlsSettings>), ConninfoError> {
    let mut parameters = collect_parameters(url.trim())?;
    let [mode, authorities, certificate, key, min_version] =
        TLS_PARAMETERS.map(|name| parameters.remove(name));
    let driver_text: Vec<_> = (parameters
        .iter()
        .map(|(name, value)| format_pair(name, value)))
    .collect();
    let mut config: Config = (driver_text.join(" ").parse()).map_err(|_| ConninfoError::Syntax)?;
    if let (None, Some(password)) = (config.get_password(), default_password) {
        config.password(password);
    }
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host_path(DEFAULT_SOCKET_DIRECTORY);
    }
    let is_local = config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
    let has_tls_files = authorities.is_some() || certificate.is_some();
    let authorities = authorities.filter(|name| name != "system");
    // Unlike in libpq, no mode skips certificate verification or falls back to plaintext. If all
    // public authorities are trusted, the hostname is always verified, since nothing else
    // identifies the server.
    let any_name = match mode.as_deref().unwrap_or("prefer") {
        "disable" => None,
        "allow" | "prefer" if is_local && !has_tls_files => None,
        "require" | "verify-ca" => Some(authorities.is_some()),
        "allow" | "prefer" | "verify-full" => Some(false),
        _ => return Err(ConninfoError::ParameterValue("sslmode".into())),
    };
    config.ssl_mode(any_name.map_or(SslMode::Disable, |_| SslMode::Require));
    if certificate.is_some() != key.is_some() {
        return Err(ConninfoError::IncompleteClientIdentity);
    }
    let tls = any_name.map(|any_name| TlsSettings {
        authorities: authorities.map(PathBuf::from),
        accepts_any_name: any_name,
        identity: certificate.map(PathBuf::from).zip(key.map(PathBuf::from)),
        requires_tls13: min_version.is_some_and(|version| version == "TLSv1.3"),
    });
    Ok((config, tls))
}

/// Returns the parameters that have an effect, under the driver's names. As in libpq, the last
/// value of a name applies, and an empty value selects the default.
fn collect_parameters(url: &str) -> Result<Parameters, ConninfoError> {
    let (mut parameters, mut follows_password) = (Parameters::new(), false);
    let mut fallback_application_name = None;
    for (name, value) in conninfo::parse_parameters(url)? {
        let (name, value) = match (name.as_str(), value.as_str()) {
            ("keepalives_count", value) => ("keepalives_retries", value),
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            pair => pair,
        };
        if name == "fallback_application_name" {
            fallback_application_name = Some(value.to_owned());
        } else if value.is_empty() {
            parameters.remove(name);
        } else if has_effect(name, value, follows_password)? {
            parameters.insert(name.into(), value.into());
        }
        follows_password = name == "password";
    }
    if let Some(name) = fallback_application_name {
        parameters.entry("application_name".into()).or_insert(name);
    }
    Ok(parameters)
}

/// Returns false for a parameter that is safe to ignore.
///
/// No error quotes a value. An unknown name is not quoted if it could be the rest of a password
/// with an unescaped separator.
fn has_effect(name: &str, value: &str, follows_password: bool) -> Result<bool, ConninfoError> {
    let invalid_value = || ConninfoError::ParameterValue(name.into());
    let check_value = |values: &[&str]| {
        values
            .contains(&value)
            .then_some(())
            .ok_or_else(invalid_value)
    };
    match name {
        "sslmode" | "sslrootcert" | "sslcert" | "sslkey" => Ok(true),
        "ssl_min_protocol_version" => {
            check_value(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]).map(|()| true)
        }
        _ if DRIVER_PARAMETERS.contains(&name) => {
            let parsed = format_pair(name, value).parse::<Config>();
            parsed.map(|_| true).map_err(|_| invalid_value())
        }
        // The driver always uses UTF-8, and the connector always selects a writable server.
        "client_encoding" | "target_session_attrs" => Ok(false),
        // TLS is never compressed, and GSSAPI is never used.
        "sslcompression" | "krbsrvname" | "gsslib" | "gssdelegation" => Ok(false),
        "gssencmode" => check_value(&["disable", "prefer"]).map(|()| false),
        "sslsni" => check_value(&["0", "1"]).map(|()| false),
        "sslcertmode" => check_value(&["allow"]).map(|()| false),
        "requiressl" => check_value(&["0"]).map(|()| false),
        "ssl_max_protocol_version" => check_value(&["TLSv1.3"]).map(|()| false),
        "replication" => check_value(&["0", "false", "off", "no"]).map(|()| false),
        "min_protocol_version" => check_value(&["3.0"]).map(|()| false),
        "max_protocol_version" => check_value(&["3.0", "3.2", "latest"]).map(|()| false),
        _ if UNSUPPORTED_PARAMETERS.contains(&name) => Err(ConninfoError::Parameter(name.into())),
        _ if follows_password => Err(ConninfoError::ParameterAfterPassword),
        _ if name.len() <= MAX_NAME_LENGTH
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') =>
        {
            Err(ConninfoError::Parameter(name.into()))
        }
        _ => Err(ConninfoError::Syntax),
    }
}

/// Formats one parameter of a keyword connection string.
fn format_pair(name: &str, value: &str) -> String {
    format!(
        "{name}='{}'",
        value.replace('\\', "\\\\").replace('\'', "\\'")
    )
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_connection_string_formats_yield_the_same_settings() {
        for url in [
            "postgresql://me:a?sslmode=disable@db.example/log?sslrootcert=/my%20c+a.pem&sslmode=verify-ca&application_name=w&sslcert=c&sslkey=k\n",
            "host=db.example sslmode=verify-ca password='a?sslmode=disable' sslrootcert='/my c+a.pem' application_name=w sslcert=c sslkey=k",
        ] {
            let (config, tls) = parse(url, None).unwrap();
            assert_eq!(config.get_password(), Some(&b"a?sslmode=disable"[..]));
            assert_eq!(config.get_application_name(), Some("w"));
            let expected = TlsSettings {
                authorities: Some("/my c+a.pem".into()),
                accepts_any_name: true,
                identity: Some(("c".into(), "k".into())),
                requires_tls13: false,
            };
            assert_eq!(tls, Some(expected));
        }
    }

    #[test]
    fn the_hostname_is_verified_unless_a_private_ca_is_configured() {
        for (address, any_name) in [
            ("localhost", None),
            ("db.example?sslmode=disable", None),
            ("db.example", Some(false)),
            ("db.example?sslmode=allow", Some(false)),
            ("db.example?sslmode=verify-ca", Some(false)),
            ("db.example?sslmode=require&sslrootcert=system", Some(false)),
            ("db.example?sslmode=require&sslrootcert=ca", Some(true)),
            ("db.example?sslmode=verify-full&sslrootcert=ca", Some(false)),
            ("localhost?sslrootcert=ca", Some(false)),
        ] {
            let (_, tls) = parse(&format!("postgres://{address}"), None).unwrap();
            assert_eq!(tls.map(|tls| tls.accepts_any_name), any_name, "{address}");
        }
    }

    #[test]
    fn sslcert_without_sslkey_is_rejected() {
        assert!(parse("postgres://db?sslcert=c", None).is_err());
    }

    #[test]
    fn urls_that_psql_accepts_are_accepted() {
        for url in [
            "postgresql://me@db:5433/log?client_encoding=utf8&gssencmode=disable&sslsni=1",
            "postgresql://me@db:5433/log?keepalives_count=3&target_session_attrs=primary&",
            "postgresql://me@db:5433/log?ssl=true&sslcompression=0&options=",
            "postgresql://db/log?application_name=a@b&port=5433&user=me",
            "postgresql://me:a/b'c%5C@other:1/log?host=db&port=5433",
            "host = db\tport= 5433 user ='me' dbname=log fallback_application_name=w",
        ] {
            let (config, _) = parse(url, None).unwrap();
            assert_eq!(config.get_hosts(), [Host::Tcp("db".into())], "{url}");
            assert_eq!(config.get_ports(), [5433], "{url}");
            assert_eq!(
                (config.get_user(), config.get_dbname()),
                (Some("me"), Some("log"))
            );
        }
        let (config, _) = parse("postgres://[::1]:7,db/log", None).unwrap();
        assert_eq!(config.get_ports(), [7, 5432]);
        let (config, _) = parse("postgres:///log", None).unwrap();
        assert_eq!(
            config.get_hosts(),
            [Host::Unix(DEFAULT_SOCKET_DIRECTORY.into())]
        );
    }

    #[test]
    fn an_error_names_the_parameter_without_quoting_secrets() {
        for (query, expected) in [
            ("sslcrl=SECRET", "\"sslcrl\""),
            ("pgbouncer=SECRET", "\"pgbouncer\""),
            ("gssencmode=require", "\"gssencmode\""),
            ("sslmode=SECRET", "\"sslmode\""),
            ("port=SECRET", "\"port\""),
            ("password=a&SECRET=b", "after the password"),
        ] {
            let url = format!("postgres://me:SECRET@db/log?{query}");
            let error = parse(&url, None).unwrap_err().to_string();
            assert!(
                error.contains(expected) && !error.contains("SECRET"),
                "{error}"
            );
        }
    }

    #[test]
    fn the_default_password_applies_only_if_the_url_has_none() {
        for (url, expected) in [
            ("postgres://me@db", "default"),
            ("postgres://me:a'%5C@db", "a'\\"),
        ] {
            let (config, _) = parse(url, Some(b"default")).unwrap();
            assert_eq!(config.get_password(), Some(expected.as_bytes()));
        }
    }
}
