//! Fetches the keys that sellers publish: did:web documents, DNS records and key directories.

use std::{
    io::{self, Read},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use cedulon_core::clock::now_ms;
use url::Url;

use super::{FileError, dns::DnsClient};
use crate::{
    artifacts::{
        Artifact, ArtifactKind, Lookups, VerifierConfig,
        delivery::{DeliveryReceipt, Directory},
        lookup::{LookupOutcome, LookupResult, derive_controllers_names, derive_did_web},
        offer_receipt::{Offer, Receipt, SellerSignature, Signed},
        origin::{is_secure, parse_origin},
    },
    fetch::{FetchError, FetchLimits, Fetcher, http::Request},
};

const MAX_RESPONSE_BYTES: u64 = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_EPOCHS: u64 = 64;
/// Artifacts determine which hosts are queried, so this bounds the requests that they can cause.
const MAX_HOSTS: usize = 1000;

/// Selects the lookups to perform and the hosts that they may reach.
#[derive(Debug, Clone, Default)]
pub struct LookupOptions {
    /// The did:web document of each resource's host.
    pub did_web: bool,
    /// The `_controllers` TXT records of each resource's host and registered domain.
    pub dns: bool,
    /// Referenced delivery receipts, and their issuers' key directories.
    pub delivery: bool,
    /// The DNS server to query instead of the system resolver.
    pub dns_server: Option<SocketAddr>,
    /// Hosts that may have private addresses.
    pub allowed_hosts: Vec<String>,
    /// A new, private file in which to save the results.
    pub save_to: Option<PathBuf>,
}

impl LookupOptions {
    /// Returns `true` if any lookup is requested.
    pub(super) fn is_enabled(&self) -> bool {
        self.did_web || self.dns || self.delivery
    }
}

/// A failure to fetch a document. The error is recorded as the lookup result and authorizes no key.
#[derive(Debug, thiserror::Error)]
enum DocumentError {
    #[error("the URL is not https")]
    Insecure,
    #[error("the server returned HTTP {0}")]
    Status(u16),
    #[error("the response exceeds the limit of {} bytes", MAX_RESPONSE_BYTES)]
    TooLarge,
    #[error("failed to read the response as text: {0}")]
    Body(#[from] io::Error),
    #[error(transparent)]
    Fetch(#[from] FetchError),
}

/// A blocking client that performs each lookup that artifacts need at most once.
pub(super) struct LookupClient<'a> {
    options: &'a LookupOptions,
    config: &'a VerifierConfig,
    fetcher: Fetcher,
    dns: Option<DnsClient>,
    results: Lookups,
}

impl<'a> LookupClient<'a> {
    pub(super) fn new(
        options: &'a LookupOptions,
        config: &'a VerifierConfig,
    ) -> Result<Self, FileError> {
        let dns = options.dns.then(|| DnsClient::new(options.dns_server));
        Ok(Self {
            dns: dns.transpose().map_err(FileError::Dns)?,
            fetcher: Fetcher::new(FetchLimits {
                allowed_hosts: options.allowed_hosts.clone(),
                idle_timeout: TIMEOUT,
                total_timeout: Some(TIMEOUT),
            }),
            options,
            config,
            results: Lookups::default(),
        })
    }

    /// Fetches the documents that could authorize `artifact`. Skips a malformed artifact.
    pub(super) fn look_up(&mut self, artifact: &Artifact) -> Result<(), FileError> {
        match artifact.kind {
            Some(ArtifactKind::Offer)
                if let Ok(offer) = Signed::<Offer>::from_envelope(&artifact.json) =>
            {
                self.look_up_host(&offer.payload.resource_url, &offer.proof);
            }
            Some(ArtifactKind::Receipt)
                if let Ok(receipt) = Signed::<Receipt>::from_envelope(&artifact.json) =>
            {
                self.look_up_host(&receipt.payload.resource_url, &receipt.proof);
            }
            Some(ArtifactKind::DeliveryReceipt) if self.options.delivery => {
                if let Some(receipt) = self.resolve_receipt(artifact) {
                    self.look_up_directory(&receipt);
                }
            }
            _ => {}
        }
        let results = &self.results;
        let hosts = [
            &results.did_documents,
            &results.controllers,
            &results.current_directories,
        ];
        let is_within_limit = hosts.iter().all(|responses| responses.len() <= MAX_HOSTS);
        is_within_limit
            .then_some(())
            .ok_or(FileError::TooManyHosts(MAX_HOSTS))
    }

    /// Returns all lookup results.
    pub(super) fn finish(self) -> Lookups {
        self.results
    }

    fn look_up_host(&mut self, resource: &str, proof: &SellerSignature) {
        let Ok(resource) = Url::parse(resource) else {
            return;
        };
        if let Some((did, url)) =
            derive_did_web(&resource, proof.kid()).filter(|_| self.options.did_web)
        {
            let entry = self.results.did_documents.entry(did);
            entry.or_insert_with(|| fetch_document(&self.fetcher, &url));
        }
        let Some(dns) = &self.dns else { return };
        for name in derive_controllers_names(&resource) {
            let entry = self.results.controllers.entry(name);
            entry.or_insert_with_key(|name| to_lookup_result(dns.query_txt(name)));
        }
    }

    /// Returns the receipt that `artifact` contains or references. A reference names no resource,
    /// so it is fetched only from an origin that the user configured.
    fn resolve_receipt(&mut self, artifact: &Artifact) -> Option<DeliveryReceipt> {
        let Some(reference) = artifact.parse_reference() else {
            return DeliveryReceipt::from_json(&artifact.json).ok();
        };
        let reference = reference.ok()?;
        let receipt_origin = parse_origin(&reference.receipt_url);
        let mut seller_origins = self
            .config
            .terms
            .iter()
            .map(|terms| parse_origin(&terms.resource_url));
        if !seller_origins.any(|seller| seller == receipt_origin)
            && !self.config.issuers.contains(&receipt_origin?)
        {
            return None;
        }
        let entry = self.results.receipts.entry(reference.receipt_url.clone());
        let document = entry.or_insert_with_key(|url| fetch_document(&self.fetcher, url));
        reference.resolve(document.text().ok()?.as_bytes()).ok()
    }

    fn look_up_directory(&mut self, receipt: &DeliveryReceipt) {
        let payload = receipt.payload();
        let issuer = &payload.issuer;
        let is_issuer_url = |url: &str| parse_origin(url).as_ref() == Some(issuer);
        if !is_issuer_url(&payload.resource_url) && !self.config.issuers.contains(issuer) {
            return;
        }
        let declared = self
            .config
            .terms
            .iter()
            .filter(|terms| terms.resource_url == payload.resource_url);
        let declared = declared
            .filter_map(|terms| terms.key_directory.clone())
            .find(|url| is_issuer_url(url));
        let stable_url =
            declared.unwrap_or_else(|| format!("{issuer}/.well-known/x402-receipt-keys"));

        let current = self.results.current_directories.entry(issuer.clone());
        let current = current.or_insert_with(|| fetch_document(&self.fetcher, &stable_url));
        let Ok(current) = current
            .parse_json()
            .and_then(|json| Directory::from_json(&json))
        else {
            return;
        };
        // Above `MAX_EPOCHS`, no epoch is fetched, and the receipt fails with a missing epoch.
        let epochs = payload.key_directory_epoch..current.epoch().epoch;
        if epochs.end.saturating_sub(epochs.start) <= MAX_EPOCHS {
            let archive = self
                .results
                .archived_directories
                .entry(issuer.clone())
                .or_default();
            for epoch in epochs {
                let url = format!("{stable_url}/epoch/{epoch}");
                let response = archive
                    .entry(epoch)
                    .or_insert_with(|| fetch_document(&self.fetcher, &url));
                if response.text().is_err() {
                    break;
                }
            }
        }
    }
}

fn fetch_document(fetcher: &Fetcher, url: &str) -> LookupResult {
    let fetch = || {
        is_secure(url)
            .then_some(())
            .ok_or(DocumentError::Insecure)?;
        let response = fetcher.send(
            Request::get(url)
                .body(&[][..])
                .or(Err(FetchError::BadUrl))?,
        )?;
        if response.status() != 200 {
            return Err(DocumentError::Status(response.status().as_u16()));
        }
        let text = io::read_to_string(response.into_body().take(MAX_RESPONSE_BYTES + 1))?;
        (text.len() as u64 <= MAX_RESPONSE_BYTES)
            .then_some(text)
            .ok_or(DocumentError::TooLarge)
    };
    to_lookup_result(fetch())
}

fn to_lookup_result(result: Result<String, impl ToString>) -> LookupResult {
    LookupResult {
        fetched_at_ms: now_ms(),
        outcome: result.map_or_else(
            |error| LookupOutcome::Error(error.to_string()),
            LookupOutcome::Text,
        ),
    }
}
