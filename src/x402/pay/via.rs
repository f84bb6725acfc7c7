//! The rules of `/via/SCHEME/HOST/PATH`: which headers are forwarded, and which are for the gate.
//!
//! The client is a stock HTTP client that sends the agent's token with every request. That token
//! must not reach a seller, and a seller must not be able to direct the client to another origin or
//! to another path of the gate.

use std::collections::HashSet;

use cedulon_issuer::{ContentHead, Denial, Reason};
use cedulon_x402::fetch::http::{HeaderMap, Method, header::CONNECTION};
use memchr::memmem;
use url::{Position, Url};

use super::{PurchaseOrder, RequestBody, RetryRule, SellerRequest};

const PATH_PREFIX: &str = "/via/";
/// Bounds one rewritten `Link` value, since each relative target expands to the seller's URL.
const MAX_LINK_BYTES: usize = 32 << 10;
/// Headers that apply to one connection, in either direction. A name that ends in `-` is a prefix.
const HOP_BY_HOP: &[&str] = &[
    "connection",
    "content-length",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "proxy-",
    "gate-",
];
/// Request headers that are addressed to the gate, or that its own HTTP client sets.
const NOT_FOR_SELLER: &[&str] = &[
    "accept-encoding",
    "authorization",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "http2-settings",
    "x-forwarded-",
];
/// Response headers with which a seller could redirect the client, or act on the gate's origin.
const NOT_FOR_CLIENT: &[&str] = &[
    "access-control-",
    "alt-svc",
    "clear-site-data",
    "content-security-policy",
    "location",
    "nel",
    "refresh",
    "report-to",
    "reporting-endpoints",
    "service-worker-allowed",
    "set-cookie",
    "set-cookie2",
    "strict-transport-security",
];

/// Returns the order for a request to `/via` that was authenticated with `token`. The caller sets
/// the order's `agent` and `token_hash`.
///
/// # Errors
///
/// Returns `malformed-request` if `path_and_query` names no seller, if it or `body` contains
/// `token`, or if a header for the gate is invalid.
pub fn parse_order(
    method: Method,
    path_and_query: &str,
    headers: &HeaderMap,
    body: RequestBody,
    token: &[u8],
) -> Result<PurchaseOrder, Denial> {
    let (scheme, target) = (path_and_query.strip_prefix(PATH_PREFIX))
        .and_then(|suffix| suffix.split_once('/'))
        .ok_or_else(|| {
            Reason::MalformedRequest.with_detail("the path must be /via/SCHEME/HOST/PATH")
        })?;
    let contains_token = |bytes: &[u8]| memmem::find(bytes, token).is_some();
    Reason::MalformedRequest.deny_unless(
        !contains_token(target.as_bytes()) && !contains_token(&body),
        || "the URL or the body contains the gate's token, which must not reach a seller",
    )?;
    let connection_values = headers.get_all(CONNECTION).iter();
    let options = parse_connection_options(connection_values.map(|value| value.as_bytes()));
    let forwarded_headers = (headers.iter())
        .filter(|(name, value)| {
            is_forwarded(name.as_str(), NOT_FOR_SELLER, &options)
                && !contains_token(value.as_bytes())
        })
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let reject_header = |name: &str, cause: &dyn std::fmt::Display| {
        Reason::MalformedRequest.with_detail(format!("the header {name} is invalid: {cause}"))
    };
    let read_header = |name: &str| {
        let value = (headers.get(name)).map(|value| String::from_utf8(value.as_bytes().into()));
        value
            .transpose()
            .map_err(|error| reject_header(name, &error))
    };
    let max_amount = read_header("gate-max-amount")?.map(|amount| amount.parse());
    let url = format!("{scheme}://{target}");
    Ok(PurchaseOrder {
        request: SellerRequest::from_parts(method, &url, forwarded_headers, body)?,
        retry_rule: read_header("idempotency-key")?
            .map_or(RetryRule::UntilHandedOver, RetryRule::ByKey),
        max_amount: (max_amount.transpose())
            .map_err(|error| reject_header("gate-max-amount", &error))?,
        tool: read_header("gate-tool")?,
        manifest: None,
        agent: None,
        token_hash: None,
    })
}

/// Returns the headers of the response from `seller_url` that the client receives. Each `Link`
/// target becomes a `/via` URL at `gate_origin`, such as `http://127.0.0.1:8931`.
pub fn filter_response_headers(
    head: &ContentHead,
    seller_url: &Url,
    gate_origin: &str,
) -> Vec<(String, String)> {
    let connection_headers = head.headers.iter().filter(|(name, _)| name == "connection");
    let options = parse_connection_options(connection_headers.map(|(_, value)| value.as_bytes()));
    (head.headers.iter())
        .filter(|(name, _)| is_forwarded(name, NOT_FOR_CLIENT, &options))
        .filter_map(|(name, value)| {
            let value = match name.as_str() {
                "link" => rewrite_links(value, seller_url, gate_origin)?,
                _ => value.clone(),
            };
            Some((name.clone(), value))
        })
        .collect()
}

/// Returns the header names that `Connection` values list (RFC 9110, section 7.6.1), in lowercase.
fn parse_connection_options<'a>(values: impl Iterator<Item = &'a [u8]>) -> HashSet<Vec<u8>> {
    values
        .flat_map(|value| value.split(|byte| *byte == b','))
        .map(|name| name.trim_ascii().to_ascii_lowercase())
        .collect()
}

fn is_forwarded(name: &str, excluded: &[&str], connection_options: &HashSet<Vec<u8>>) -> bool {
    let matches_name =
        |pattern: &&str| name == *pattern || pattern.ends_with('-') && name.starts_with(pattern);
    !HOP_BY_HOP.iter().chain(excluded).any(matches_name)
        && !connection_options.contains(name.as_bytes())
}

/// Rewrites a `Link` value (RFC 8288, section 3). Returns `None` if no link remains.
fn rewrite_links(value: &str, seller_url: &Url, gate_origin: &str) -> Option<String> {
    let (mut links, mut remainder, mut total_bytes) = (Vec::new(), value, 0);
    while let Some((target, suffix)) = (remainder.trim_start_matches([' ', '\t', ',']))
        .strip_prefix('<')
        .and_then(|link| link.split_once('>'))
    {
        let parameters;
        (parameters, remainder) = suffix.split_at(find_unquoted_comma(suffix));
        // A client that ignores quoting would read a target inside a parameter as another link.
        if let Some(path) = build_via_path(target, seller_url)
            && !parameters.contains(['<', '>'])
        {
            let link = format!("<{gate_origin}{path}>{}", parameters.trim_end());
            total_bytes += link.len();
            if total_bytes > MAX_LINK_BYTES {
                break;
            }
            links.push(link);
        }
    }
    (!links.is_empty()).then(|| links.join(", "))
}

/// Returns the offset of the first comma outside a quoted string, or the length of `text`.
fn find_unquoted_comma(text: &str) -> usize {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_separator = |byte: u8| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = is_quoted && !is_escaped && byte == b'\\';
        byte == b',' && !is_quoted
    };
    text.bytes().position(is_separator).unwrap_or(text.len())
}

fn build_via_path(target: &str, seller_url: &Url) -> Option<String> {
    let url = seller_url.join(target).ok()?;
    // A client would resolve the host `..` as a dot segment.
    let is_valid = matches!(url.scheme(), "http" | "https") && !url.host_str()?.starts_with('.');
    is_valid.then(|| {
        format!(
            "{PATH_PREFIX}{}/{}",
            url.scheme(),
            &url[Position::BeforeHost..]
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_link_target_stays_under_via() {
        let seller_url = Url::parse("https://seller.example/v1/items?page=1").unwrap();
        for (value, expected) in [
            (
                "<?page=2>; rel=\"next\", <https://seller.example:8443/a,b>; rel=last",
                "<G/via/https/seller.example/v1/items?page=2>; rel=\"next\", \
                 <G/via/https/seller.example:8443/a,b>; rel=last",
            ),
            (
                r#"</spend>; title="a, \", b",<//user:secret@other.example>"#,
                r#"<G/via/https/seller.example/spend>; title="a, \", b", <G/via/https/other.example/>"#,
            ),
            (r"<../../%2e%2e/..\pay>", "<G/via/https/seller.example/pay>"),
            (
                "<javascript:alert(1)>, <http://../pay>, <mailto:a@seller.example>",
                "",
            ),
            ("<a>; title=\", <https://other.example>; rel=next\"", ""),
            ("https://other.example; rel=next", ""),
            ("<https://other.example", ""),
        ] {
            let links = rewrite_links(value, &seller_url, "G");
            assert_eq!(links.unwrap_or_default(), expected, "{value}");
        }
    }
}
