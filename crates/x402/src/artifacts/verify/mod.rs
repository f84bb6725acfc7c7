//! Verifies artifacts against the user's trust configuration. Performs no I/O and reads no clock.

mod authority;
mod claim_and_binding;
mod content;
mod delivery;
mod observed;
mod offer_receipt;
#[cfg(feature = "http")]
mod paid;
mod report;

use cedulon_core::format::Hash;
use foldhash::{HashMap, HashSet};
#[cfg(feature = "http")]
pub use paid::check_paid_response;
pub(super) use report::CountedReceipt;
pub use report::{ArtifactReport, Check, CheckOutcome};
use serde_json::Value;

use super::{
    Artifact, ArtifactKind, Lookups, PaymentTerms, Settlements, SignerId,
    delivery::{DeliveryAlgorithm, GovernancePin, KeyDirectories},
    id::Identifier,
    lookup::PublishedKeys,
    origin::strip_query,
    schema,
    settlements::{Link, LinkKind, SettlementIndex, SignedPayment},
};

/// The relying party's trust anchors and evidence, other than the artifacts.
#[derive(Debug)]
#[non_exhaustive]
pub struct VerifierConfig {
    /// The evaluation time.
    pub at_ms: u64,
    /// Keys that may sign for any resource.
    pub signers: Vec<SignerId>,
    /// Terms that the relying party observed. The payee's key may sign for the resource, and
    /// settlements to other payees are excluded.
    pub terms: Vec<PaymentTerms>,
    /// The keys and documents that the resources' hosts publish.
    pub lookups: Lookups,
    /// Where known, the settlements to link receipts to.
    pub settlements: Option<Settlements>,
    /// The seller's accounts. A receipt names no payee, so if both `payees` and `terms` are empty,
    /// it can be linked to a payment to any account.
    pub payees: Vec<String>,
    /// The maximum time between `issuedAt` and a settlement, for a receipt that identifies none.
    pub window_ms: u64,
    /// Epochs of key directories. An epoch is trusted only under a pin, or in a chain to a current
    /// one.
    pub directories: Vec<Value>,
    /// Trusted governance keys.
    pub pins: Vec<GovernancePin>,
    /// Origins that may issue delivery receipts for others' resources.
    pub issuers: Vec<String>,
    /// Saved documents that references name.
    pub documents: Vec<Vec<u8>>,
    /// Check only the Ed25519 signature of delivery receipts, which is no long-term evidence.
    pub session_path: bool,
    /// Pass a delivery receipt whose settlement or content was not given.
    pub third_party: bool,
    /// If `signers` is empty, accept a claim from any buyer. Anyone can sign a claim, so such a
    /// result is no evidence about a seller.
    pub any_buyer: bool,
}

impl VerifierConfig {
    /// The default of [`window_ms`](Self::window_ms).
    pub const DEFAULT_WINDOW_MS: u64 = 60_000;

    /// Returns a configuration that trusts nothing and evaluates artifacts at `at_ms`.
    pub fn new(at_ms: u64) -> Self {
        Self {
            at_ms,
            signers: Vec::new(),
            terms: Vec::new(),
            lookups: Lookups::default(),
            settlements: None,
            payees: Vec::new(),
            window_ms: Self::DEFAULT_WINDOW_MS,
            directories: Vec::new(),
            pins: Vec::new(),
            issuers: Vec::new(),
            documents: Vec::new(),
            session_path: false,
            third_party: false,
            any_buyer: false,
        }
    }
}

/// Verifies artifacts. Indexes its [`VerifierConfig`] once, and can be shared between threads.
#[derive(Debug)]
pub struct ArtifactVerifier {
    at_ms: u64,
    signers: Vec<SignerId>,
    /// By resource, without its query.
    terms: HashMap<String, Vec<PaymentTerms>>,
    published: PublishedKeys,
    settlements: Option<SettlementIndex>,
    issuers: KeyDirectories,
    accepted_issuers: Vec<String>,
    documents: HashMap<Hash, Vec<u8>>,
    lookups: Lookups,
    verification_path: DeliveryAlgorithm,
    third_party: bool,
    any_buyer: bool,
}

impl ArtifactVerifier {
    /// Returns a verifier that trusts only what `config` specifies.
    pub fn new(config: VerifierConfig) -> Self {
        let quoted_payees = config.terms.iter().map(|terms| &terms.pay_to);
        let payees = quoted_payees
            .chain(&config.payees)
            .map(|payee| Identifier::new(payee))
            .collect();
        let mut terms = HashMap::<_, Vec<_>>::default();
        let mut seen = HashSet::default();
        for quote in config.terms.iter().filter(|&quote| seen.insert(quote)) {
            let resource = strip_query(&quote.resource_url).to_owned();
            terms.entry(resource).or_default().push(quote.clone());
        }

        let (lookups, mut issuers) = (config.lookups, KeyDirectories::default());
        config.pins.into_iter().for_each(|pin| issuers.add_pin(pin));
        for directory in config.directories {
            let origin = directory["issuer"].as_str().unwrap_or_default().to_owned();
            issuers.add(&origin, Ok(directory), false);
        }
        for (origin, response) in &lookups.current_directories {
            issuers.add(origin, response.parse_json(), true);
        }
        for (origin, archive) in &lookups.archived_directories {
            archive
                .values()
                .for_each(|response| issuers.add(origin, response.parse_json(), false));
        }

        let documents = config.documents.into_iter();
        let build_index =
            |settlements| SettlementIndex::new(settlements, &payees, config.window_ms);
        Self {
            at_ms: config.at_ms,
            signers: config.signers,
            terms,
            published: PublishedKeys::new(&lookups),
            settlements: config.settlements.map(build_index),
            issuers,
            accepted_issuers: config.issuers,
            documents: documents.map(|bytes| (Hash::of(&bytes), bytes)).collect(),
            lookups,
            verification_path: match config.session_path {
                true => DeliveryAlgorithm::Ed25519,
                false => DeliveryAlgorithm::MlDsa65,
            },
            third_party: config.third_party,
            any_buyer: config.any_buyer,
        }
    }

    /// Returns a report on what `artifact` proves.
    pub fn verify(&self, artifact: &Artifact) -> ArtifactReport {
        let report = match artifact.kind {
            None => {
                return ArtifactReport::malformed(None, "the message carries no signed artifact");
            }
            Some(ArtifactKind::DeliveryReceipt) => return self.verify_delivery_receipt(artifact),
            Some(ArtifactKind::Offer) => self.verify_offer(artifact),
            Some(ArtifactKind::Receipt) => self.verify_receipt(artifact),
            Some(ArtifactKind::DeliveryClaim) => self.verify_claim(artifact),
            Some(ArtifactKind::SettlementBinding) => self.verify_binding(artifact),
        };
        report.map_or_else(
            |cause| ArtifactReport::malformed(artifact.kind, cause),
            ArtifactReport::finalize,
        )
    }

    /// Links `payment` to the known settlements, and sets the settlement fields of `report`.
    fn link_settlement(
        &self,
        payment: &SignedPayment<'_>,
        report: &mut ArtifactReport,
    ) -> Option<Link> {
        let Some(index) = &self.settlements else {
            report.settlement = Check::not_checked("no settlements were given");
            return None;
        };
        let link = index.link_payment(payment);
        report.candidates = Some(link.as_ref().map_or(0, |link| link.candidates));
        report.settlement = match link
            .as_ref()
            .map(|link| (link.kind, link.candidates, link.span.start))
        {
            Err(cause) if index.is_limited_to_payees => {
                Check::failed(format!("{cause}, among those to the known payees"))
            }
            Err(&cause) => Check::failed(cause),
            Ok((LinkKind::Identified, 1, settlement_index)) => {
                report.linked_to = Some(schema::to_json(index.get(settlement_index)));
                Check::passed("the receipt identifies exactly one of the settlements")
            }
            Ok((LinkKind::Identified, count, _)) => Check::not_checked(format!(
                "the signed fields match {count} settlements equally"
            )),
            Ok((LinkKind::ByTime, count, _)) => Check::not_checked(format!(
                "the receipt identifies no settlement; its payer and time match {count}"
            )),
            Ok((LinkKind::Unproven(reason), ..)) => Check::not_checked(reason),
        };
        link.ok()
    }
}
