//! Checks a delivery receipt, at each of the draft's five levels.

use cedulon_core::format::Hash;
use serde_json::Value;

use super::{
    ArtifactReport, ArtifactVerifier, Check,
    content::check_delivered_content,
    observed::{compare_payer, compare_price, find_settle_mismatch},
};
use crate::artifacts::{
    Artifact, ArtifactKind,
    delivery::{DeliveryAlgorithm, DeliveryReceipt, Payload},
    id::{Identifier, is_same_id},
    offer_receipt::{Receipt, Signed},
    origin::parse_origin,
    schema,
    settlements::SignedPayment,
    verify::CountedReceipt,
};

const KIND: Option<ArtifactKind> = Some(ArtifactKind::DeliveryReceipt);

impl ArtifactVerifier {
    pub(super) fn verify_delivery_receipt(&self, artifact: &Artifact) -> ArtifactReport {
        let receipt = match self.resolve_receipt(artifact) {
            Ok(receipt) => receipt,
            Err(integrity) => {
                let mut report = ArtifactReport::new(KIND, integrity.clone());
                report.digest = artifact.digest().ok();
                let skipped = ["authentic", "trusted", "settlement", "delivery"]
                    .map(|level| (level, report.delivery.clone()));
                report.checks = [("integrity", integrity)]
                    .into_iter()
                    .chain(skipped)
                    .collect();
                return report;
            }
        };
        let payload = receipt.payload();
        let authentic = self.check_authentic_level(&receipt);
        let mut report = ArtifactReport {
            digest: Some(receipt.digest()),
            signer: authentic.is_passed().then(|| payload.issuer.clone()),
            authorization: self.check_trusted_level(&receipt),
            delivery: check_delivered_content(payload, artifact),
            not_bound: vec![
                "the request's headers and body",
                "that the content is right",
                "who operates the payee",
            ],
            statement: schema::to_json(payload),
            ..ArtifactReport::new(KIND, authentic)
        };
        report.not_bound.extend(
            payload
                .log_index
                .is_none()
                .then_some("which of its transaction's settlements it is about"),
        );

        let payment = SignedPayment {
            network: &payload.network,
            payer: &payload.payer,
            issued_at: payload.issued_at,
            transaction: &payload.transaction,
            log_index: payload.log_index,
            terms: Some([&payload.asset, &payload.pay_to, &payload.amount]),
            commitment: None,
        };
        let link = self.link_settlement(&payment, &mut report);
        let settle = artifact.settle.as_deref();
        let companion = settle.and_then(|settle| {
            Signed::<Receipt>::from_envelope(
                &settle["extensions"]["offer-receipt"]["info"]["receipt"],
            )
            .ok()
        });
        let contradiction =
            settle.and_then(|settle| find_contradiction(payload, settle, companion.as_ref()));
        report.settlement = contradiction.unwrap_or(report.settlement);
        let terms = self.check_accepted_terms(payload, settle);
        let settlement_level = if terms.is_failed() {
            terms
        } else if report.settlement.is_failed() || report.settlement.is_passed() {
            report.settlement.clone()
        } else if terms.is_passed() && settle.is_some() {
            Check::passed("the receipt matches the settle response and the observed terms")
        } else {
            Check::not_checked(
                "this needs the settle response and the terms, or the settlement itself",
            )
        };

        report.checks = vec![
            ("integrity", Check::passed("the receipt is well formed")),
            ("authentic", report.signature.clone()),
            ("trusted", report.authorization.clone()),
            ("settlement", settlement_level),
            ("delivery", report.delivery.clone()),
        ];
        let format_log_id = |index| {
            format!(
                "{}/{}/{index}",
                payload.network,
                Identifier::new(&payload.transaction)
            )
        };
        report.counted = Some(CountedReceipt {
            link,
            payment: payload
                .log_index
                .map(|index| Hash::of(format_log_id(index).as_bytes())),
            companion: companion.map(|receipt| receipt.digest()),
        });
        let mut report = report.finalize();
        report.ok &= self.third_party || report.checks.iter().all(|(_, level)| level.is_passed());
        report
    }

    /// Returns the inline or referenced receipt, or its `integrity` check if it is unavailable.
    fn resolve_receipt(&self, artifact: &Artifact) -> Result<DeliveryReceipt, Check> {
        let malformed = |cause| ArtifactReport::malformed(KIND, cause).signature;
        let Some(reference) = artifact.parse_reference() else {
            return DeliveryReceipt::from_json(&artifact.json).map_err(malformed);
        };
        let reference = reference.map_err(malformed)?;
        let document = match (
            self.documents.get(&reference.digest),
            self.lookups.receipts.get(&reference.receipt_url),
        ) {
            (Some(saved), _) => saved.as_slice(),
            (None, Some(response)) => (response.text().map(str::as_bytes))
                .map_err(|cause| Check::failed(format!("failed to fetch the receipt: {cause}")))?,
            (None, None) => {
                return Err(Check::not_checked(
                    "this is a reference, and no document with its digest was given or looked up",
                ));
            }
        };
        reference.resolve(document).map_err(malformed)
    }

    fn check_authentic_level(&self, receipt: &DeliveryReceipt) -> Check {
        let Some(directory) = self.issuers.find_referenced_epoch(receipt) else {
            let epoch = receipt.payload().key_directory_epoch;
            return Check::not_checked(format!(
                "the receipt's keys are in epoch {epoch} of the issuer's directory, which was not given or looked up"
            ));
        };
        let message = receipt.payload().signing_input();
        for entry in receipt
            .signatures()
            .iter()
            .filter(|entry| self.verification_path.covers(entry.alg))
        {
            let key = directory
                .find_key(&entry.kid)
                .filter(|key| key.alg == entry.alg);
            if !key.is_some_and(|key| {
                key.alg
                    .verifies(&key.public_key, message.as_bytes(), &entry.signature)
            }) {
                return Check::failed(format!(
                    "the {} signature does not verify under key {}",
                    entry.alg, entry.kid
                ));
            }
        }
        Check::passed(match self.verification_path {
            DeliveryAlgorithm::Ed25519 => {
                "session path: ML-DSA was not checked, so this is no long-term evidence"
            }
            _ => "archival path: every signature verifies",
        })
    }

    fn check_trusted_level(&self, receipt: &DeliveryReceipt) -> Check {
        let Payload {
            issuer,
            resource_url,
            ..
        } = receipt.payload();
        if parse_origin(resource_url).as_ref() != Some(issuer)
            && !self.accepted_issuers.contains(issuer)
        {
            return Check::failed(
                "the issuer is not the resource's origin, and was not accepted for others",
            );
        }
        match self
            .issuers
            .check_trust(receipt, self.verification_path, self.at_ms / 1000)
        {
            Some(Ok(basis)) => Check::passed(basis),
            Some(Err(cause)) => Check::failed(cause.to_string()),
            None => Check::not_checked("no key directory of this issuer was given or looked up"),
        }
    }

    fn check_accepted_terms(&self, payload: &Payload, settle: Option<&Value>) -> Check {
        let settled_amount = settle.and_then(|settle| settle["amount"].as_str());
        self.check_against_terms(&payload.resource_url, |terms| {
            // In schemes other than `exact`, the settle response may state less than the quote.
            let amount = settled_amount
                .filter(|_| terms.scheme != "exact")
                .unwrap_or(&terms.amount);
            let mut comparison = compare_price(
                terms,
                [
                    &payload.scheme,
                    &payload.network,
                    &payload.asset,
                    &payload.pay_to,
                ],
            );
            comparison.extend([
                ("amount", payload.amount == amount),
                compare_payer(terms, &payload.payer),
                (
                    "method",
                    terms
                        .method
                        .as_ref()
                        .is_none_or(|method| *method == payload.method),
                ),
                (
                    "paymentId",
                    terms.payment_id.is_none() || terms.payment_id == payload.payment_id,
                ),
            ]);
            comparison
        })
    }
}

fn find_contradiction(
    payload: &Payload,
    settle: &Value,
    companion: Option<&Signed<Receipt>>,
) -> Option<Check> {
    if settle
        .get("amount")
        .is_some_and(|amount| *amount != payload.amount)
    {
        return Some(Check::failed("the settle response differs in amount"));
    }
    let is_other_payment = companion
        .map(|signed| &signed.payload)
        .is_some_and(|receipt| {
            receipt.network != payload.network
                || !is_same_id(&receipt.payer, &payload.payer)
                || !(receipt.transaction.is_empty()
                    || is_same_id(&receipt.transaction, &payload.transaction))
        });
    match is_other_payment {
        true => Some(Check::failed(
            "the plain receipt in the same response is for another payment",
        )),
        false => find_settle_mismatch(
            settle,
            [&payload.network, &payload.payer, &payload.transaction],
        ),
    }
}
