//! Finds who signed an offer or a receipt, and whether that key is authorized for the resource.

use super::{ArtifactReport, ArtifactVerifier, Check};
use crate::artifacts::{ArtifactKind, SignerId, offer_receipt::SellerSignature};

impl ArtifactVerifier {
    /// Returns a report with the signature and authorization checks of an offer or a receipt.
    pub(super) fn check_seller_signature(
        &self,
        kind: ArtifactKind,
        proof: &SellerSignature,
        resource: &str,
    ) -> ArtifactReport {
        let listings = self.published.find_listings(resource, proof.kid());
        let failed_lookups = || {
            listings.iter().filter_map(|listing| {
                Some(format!(
                    "{}: {}",
                    listing.source,
                    listing.keys.as_ref().err()?
                ))
            })
        };
        let signer = match proof {
            SellerSignature::Eip712 { signature, digest } => signature
                .recover(digest)
                .map(SignerId::Account)
                .ok_or_else(|| Check::failed("failed to recover a key from the signature")),
            SellerSignature::Jws(jws) => {
                let listed = listings
                    .iter()
                    .flat_map(|listing| listing.keys.iter().flatten());
                let is_key = |key: &SignerId| !matches!(key, SignerId::Account(_));
                let mut keys = match SignerId::from_did(&jws.kid).filter(is_key) {
                    Some(embedded_key) => vec![embedded_key],
                    None => self.signers.iter().chain(listed).copied().collect(),
                };
                keys.retain(is_key);
                let has_no_keys = keys.is_empty();
                keys.into_iter()
                    .find(|key| jws.is_signed_by(key))
                    .ok_or_else(|| match has_no_keys {
                        true => {
                            let reasons = [format!("no key is known for {}", jws.kid)].into_iter();
                            Check::not_checked(
                                reasons
                                    .chain(failed_lookups())
                                    .collect::<Vec<_>>()
                                    .join("; "),
                            )
                        }
                        false => Check::failed(
                            "the signature does not verify under any key known for its kid",
                        ),
                    })
            }
        };
        let signer = match signer {
            Ok(signer) => signer,
            Err(check) => return ArtifactReport::new(Some(kind), check),
        };
        let signature = Check::passed(match proof {
            SellerSignature::Eip712 { .. } => "EIP-712".into(),
            SellerSignature::Jws(jws) => format!("JWS, {}", jws.alg),
        });

        let is_signer = |key: &SignerId| key.is_same_signer(&signer);
        let is_payee = |payee: &str| {
            payee
                .parse()
                .is_ok_and(|payee| is_signer(&SignerId::Account(payee)))
        };
        let listed = listings
            .iter()
            .find(|listing| listing.keys.iter().flatten().any(is_signer));
        let authorization = if self.signers.iter().any(is_signer) {
            Check::passed("the signer is a key that was given")
        } else if self
            .find_terms(resource)
            .iter()
            .any(|terms| is_payee(&terms.pay_to))
        {
            Check::passed("the signer is the payTo key of the observed terms")
        } else if let Some(listing) = listed {
            Check::passed(format!("the signer is listed in {}", listing.source))
        } else if self.signers.is_empty() && self.terms.is_empty() && listings.is_empty() {
            Check::not_checked(
                "nothing was given that could authorize this key, and anyone can sign for any URL",
            )
        } else {
            // Recovery yields an account for any payload, so a modified payload appears to have an
            // unknown signer.
            let verdict = match proof {
                SellerSignature::Eip712 { .. } => {
                    "nothing authorizes this key: the signer is unknown, or the payload was changed"
                }
                SellerSignature::Jws(_) => "nothing authorizes this key",
            };
            let reasons = [verdict.to_owned()].into_iter().chain(failed_lookups());
            Check::failed(reasons.collect::<Vec<_>>().join("; "))
        };
        ArtifactReport {
            signer: Some(signer.to_string()),
            authorization,
            ..ArtifactReport::new(Some(kind), signature)
        }
    }
}
