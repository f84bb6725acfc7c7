//! The syntax of libpq's URLs and keyword connection strings.

use std::{borrow::Cow, iter::Peekable, str::Chars};

use percent_encoding::percent_decode_str;

/// An invalid connection string. No message quotes a value, which may be a password.
#[derive(Debug, thiserror::Error)]
pub enum ConninfoError {
    /// The string is neither a URL nor a list of parameters.
    #[error(
        "the database address must be like postgres://USER:PASSWORD@HOST/NAME?sslmode=verify-full"
    )]
    Syntax,
    /// The named parameter is not supported.
    #[error("the connection parameter {0:?} is not supported")]
    Parameter(String),
    /// The value of the named parameter is invalid.
    #[error("the value of the connection parameter {0:?} is invalid or not supported")]
    ParameterValue(String),
    /// An unsupported parameter follows the password, so its name may be part of the password.
    #[error(
        "the connection parameter after the password is not supported; if it is part of the password, quote or percent-encode the password"
    )]
    ParameterAfterPassword,
    /// Only one of `sslcert` and `sslkey` is given.
    #[error("sslcert and sslkey must be given together")]
    IncompleteClientIdentity,
}

/// Returns each parameter's name and decoded value, in order.
pub(super) fn parse_parameters(text: &str) -> Result<Vec<(String, String)>, ConninfoError> {
    let url = (text.strip_prefix("postgres://")).or(text.strip_prefix("postgresql://"));
    let parameters = url.map_or_else(|| parse_keywords(text), parse_url);
    parameters.ok_or(ConninfoError::Syntax)
}

/// Parses what follows the scheme. Empty components are omitted.
fn parse_url(url: &str) -> Option<Vec<(String, String)>> {
    // An `@` after `/…?…=` is in a parameter. Otherwise the credentials may contain `/` and `?`.
    let reaches_query = |prefix: &str| {
        let query = prefix
            .split_once('/')
            .and_then(|(_, path)| path.split_once('?'));
        query.is_some_and(|(_, query)| query.contains('='))
    };
    let (credentials, rest) = (url.split_once('@'))
        .filter(|(prefix, _)| !reaches_query(prefix))
        .unwrap_or(("", url));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
    let addresses = addresses.split(',').map(split_host_and_port);
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let components = [
        ("user", user),
        ("password", password),
        ("host", hosts.as_str()),
        ("port", ports.as_str()),
        ("dbname", database),
    ];
    let components = components
        .into_iter()
        .filter(|(_, value)| !value.is_empty());
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let decode = |text| {
        percent_decode_str(text)
            .decode_utf8()
            .ok()
            .map(Cow::into_owned)
    };
    (components
        .map(Some)
        .chain(pairs.map(|pair| pair.split_once('='))))
    .map(|pair| pair.and_then(|(name, value)| Some((decode(name)?, decode(value)?))))
    .collect()
}

fn split_host_and_port(address: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Some(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']')? {
        (host, "") => Some((host, "")),
        (host, port) => Some((host, port.strip_prefix(':')?)),
    }
}

/// Parses `name = value` pairs. A value may be in single quotes, and a backslash escapes.
fn parse_keywords(text: &str) -> Option<Vec<(String, String)>> {
    let (mut parameters, mut characters) = (Vec::new(), text.chars().peekable());
    loop {
        skip_whitespace(&mut characters);
        if characters.peek().is_none() {
            return Some(parameters);
        }
        let is_in_name = |character: &char| *character != '=' && !character.is_whitespace();
        let name: String = std::iter::from_fn(|| characters.next_if(is_in_name)).collect();
        skip_whitespace(&mut characters);
        characters.next_if_eq(&'=')?;
        skip_whitespace(&mut characters);
        let (is_quoted, mut value) = (characters.next_if_eq(&'\'').is_some(), String::new());
        loop {
            match characters.next() {
                None if is_quoted => return None,
                None => break,
                Some('\'') if is_quoted => break,
                Some(character) if !is_quoted && character.is_whitespace() => break,
                Some('\\') => value.extend(characters.next()),
                Some(character) => value.push(character),
            }
        }
        parameters.push((name, value));
    }
}

fn skip_whitespace(characters: &mut Peekable<Chars<'_>>) {
    while characters
        .next_if(|character| character.is_whitespace())
        .is_some()
    {}
}
