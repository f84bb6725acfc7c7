//! The keys that a resource's host publishes, in a did:web document or in DNS.

use std::collections::BTreeMap;

use cedulon_core::clock::display_ms;
use serde_json::Value;
use url::Url;

use super::{LookupResult, Lookups};
use crate::artifacts::{
    SignerId,
    origin::is_secure,
    schema::{Malformed, require},
};

/// The keys in each lookup response, parsed once, by DID or DNS name.
#[derive(Debug, Default)]
pub(crate) struct PublishedKeys(BTreeMap<String, KeyListing>);

#[derive(Debug)]
pub(crate) struct KeyListing {
    /// The name and time of the lookup.
    pub source: String,
    pub keys: Result<Vec<SignerId>, Malformed>,
    /// Whether DNS reported that this name has no `_controllers` record.
    has_no_record: bool,
}

impl PublishedKeys {
    pub(crate) fn new(lookups: &Lookups) -> Self {
        let build_listing =
            |name: &String, source_kind, response: &LookupResult, keys, has_no_record| {
                let source = format!(
                    "{name} ({source_kind} of {})",
                    display_ms(response.fetched_at_ms)
                );
                (
                    name.clone(),
                    KeyListing {
                        source,
                        keys,
                        has_no_record,
                    },
                )
            };
        let documents = lookups.did_documents.iter().map(|(did, response)| {
            let keys = response
                .parse_json()
                .and_then(|json| parse_document_keys(did, &json));
            build_listing(did, "document", response, keys, false)
        });
        let records = lookups.controllers.iter().map(|(name, response)| {
            let keys = response.text().map(parse_controllers);
            let has_no_record = response
                .text()
                .is_ok_and(|text| parse_v1_records(text).next().is_none());
            build_listing(
                name,
                "TXT, without DNSSEC, as",
                response,
                keys,
                has_no_record,
            )
        });
        Self(documents.chain(records).collect())
    }

    /// Returns the key listings for the host of `resource`.
    pub(crate) fn find_listings(&self, resource: &str, kid: Option<&str>) -> Vec<&KeyListing> {
        let url = (!self.0.is_empty()).then(|| Url::parse(resource).ok());
        let Some(url) = url.flatten() else {
            return Vec::new();
        };
        let document = derive_did_web(&url, kid).and_then(|(did, _)| self.0.get(&did));
        let mut listings = Vec::from_iter(document);
        // The registered domain's records apply only if DNS reported that the host has none.
        for records in derive_controllers_names(&url).map_while(|name| self.0.get(&name)) {
            listings.push(records);
            if !records.has_no_record {
                break;
            }
        }
        listings
    }
}

/// Returns the did:web whose keys may sign for `resource`, and the URL of its document.
///
/// The DID is the host's root DID, unless `kid` names one whose path is a prefix of the resource's.
/// A DID elsewhere on the host could belong to another tenant, and anyone can publish one on
/// another host.
pub(crate) fn derive_did_web(resource: &Url, kid: Option<&str>) -> Option<(String, String)> {
    let authority = &resource[url::Position::BeforeHost..url::Position::AfterPort];
    let scheme = match resource.scheme() {
        scheme if is_secure(resource.as_str()) => scheme,
        "http" => "https",
        _ => return None,
    };
    let root_did = format!("did:web:{}", authority.replace(':', "%3A"));
    let kid_did = kid.and_then(|kid| kid.split('#').next());
    let did_path = kid_did.and_then(|did| did.strip_prefix(&root_did)?.strip_prefix(':'));
    let did_path = did_path.map(|did_path| did_path.replace(':', "/"));
    Some(match (kid_did, did_path) {
        (Some(did), Some(did_path)) if resource.path().starts_with(&format!("/{did_path}/")) => (
            did.into(),
            format!("{scheme}://{authority}/{did_path}/did.json"),
        ),
        _ => (
            root_did,
            format!("{scheme}://{authority}/.well-known/did.json"),
        ),
    })
}

/// Returns the `_controllers` DNS names for the host of `resource` and for its registered domain,
/// whose owner also controls the host's DNS. The Public Suffix List separates a hosting provider's
/// tenants.
pub(crate) fn derive_controllers_names(resource: &Url) -> impl Iterator<Item = String> {
    let host = resource.domain().map(|host| host.trim_end_matches('.'));
    let registered = host
        .and_then(psl::domain_str)
        .filter(|&domain| Some(domain) != host);
    let domains = host.into_iter().chain(registered);
    domains.map(|domain| format!("_controllers.{domain}"))
}

fn parse_document_keys(did: &str, document: &Value) -> Result<Vec<SignerId>, Malformed> {
    require(document["id"] == did, "the document belongs to another DID")?;
    let methods = document["verificationMethod"]
        .as_array()
        .into_iter()
        .flatten();
    // A JWS is verified against each key, so the key count is bounded.
    require(
        methods.clone().count() <= 256,
        "the document lists more than 256 keys",
    )?;
    let keys = methods.filter_map(|method| {
        let text = |name: &str| method[name].as_str();
        SignerId::from_jwk(&method["publicKeyJwk"])
            .or_else(|| SignerId::from_multibase(text("publicKeyMultibase")?))
            .or_else(|| SignerId::from_caip10(text("blockchainAccountId")?))
    });
    Ok(keys.collect())
}

/// Returns the tags of each `v=1` record.
fn parse_v1_records(records: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    records.lines().filter_map(|record| {
        let mut tags = record.split(';').map(str::trim);
        (tags.next() == Some("v=1")).then_some(tags)
    })
}

fn parse_controllers(records: &str) -> Vec<SignerId> {
    let tags = parse_v1_records(records).flatten();
    tags.filter_map(|tag| SignerId::from_did(tag.strip_prefix("controller=")?))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn did_path_must_be_a_prefix_of_the_resource_path() {
        let resource = Url::parse("http://user@shop.example:8080/ann/report?q").unwrap();
        let document = |kid| derive_did_web(&resource, Some(kid)).unwrap().1;
        assert_eq!(
            document("did:web:shop.example%3A8080:ann#key"),
            "https://shop.example:8080/ann/did.json"
        );
        for kid in [
            "did:web:shop.example%3A8080#key",
            "did:web:shop.example%3A8080:bob#key",
            "did:web:shop.example%3A8080:an",
            "did:web:shop.example%3A8080:bob:..:ann",
            "did:web:shop.example%3A80801:ann",
            "did:web:other.example:ann",
        ] {
            assert_eq!(
                document(kid),
                "https://shop.example:8080/.well-known/did.json"
            );
        }
    }

    #[test]
    fn dns_lookup_stops_at_the_registered_domain() {
        let names = |url| derive_controllers_names(&Url::parse(url).unwrap()).collect::<Vec<_>>();
        assert_eq!(
            names("https://a.api.shop.co.uk./"),
            ["_controllers.a.api.shop.co.uk", "_controllers.shop.co.uk"]
        );
        assert_eq!(
            names("https://shop.github.io/"),
            ["_controllers.shop.github.io"]
        );
        assert!(names("https://192.0.2.1/").is_empty());
    }
}
