//! The checks that a buyer makes on a seller's artifacts, right after paying.

use serde_json::Value;

use super::{ArtifactReport, ArtifactVerifier, VerifierConfig};
use crate::artifacts::{
    Artifact, ArtifactKind, Message, PaymentTerms, SignerId, delivery::BodyDigest,
};

/// The seller chooses how many artifacts to send, and each costs a signature check.
const MAX_ARTIFACTS: usize = 16;

/// Checks the offer for `terms` in the 402's JSON, and the receipts in the payment's response.
///
/// The payee's key and `signers` are authorized. `at_ms` is the arrival time of the 402. A response
/// with no receipt yields a report whose `kind` is `None`.
pub fn check_paid_response(
    terms: PaymentTerms,
    signers: &[SignerId],
    (challenge, at_ms): (&Value, u64),
    (status, headers, body): (Option<u16>, &[(&str, &str)], Option<BodyDigest>),
) -> Vec<ArtifactReport> {
    let verifier = ArtifactVerifier::new(VerifierConfig {
        terms: vec![terms],
        signers: signers.into(),
        ..VerifierConfig::new(at_ms)
    });
    let verify = |artifacts: &[Artifact]| -> Vec<_> {
        artifacts
            .iter()
            .take(MAX_ARTIFACTS)
            .map(|artifact| verifier.verify(artifact))
            .collect()
    };

    let mut quoted = Message::default();
    quoted.add_offers(challenge);
    let mut reports = verify(&quoted.artifacts);
    // Offers for other payment options are reported only if none matches `terms`.
    let is_for_terms = |report: &ArtifactReport| {
        (report.checks.iter()).any(|(name, check)| *name == "terms" && check.is_passed())
    };
    if reports.iter().any(is_for_terms) {
        reports.retain(is_for_terms);
    }

    let mut response = Message::default();
    match response.add_response(status, headers, body) {
        Ok(()) => {
            response
                .artifacts
                .retain(|artifact| artifact.kind != Some(ArtifactKind::Offer));
            reports.extend(verify(&response.or_placeholder().artifacts));
        }
        Err(cause) => reports.push(ArtifactReport::malformed(None, cause)),
    }
    reports
}
