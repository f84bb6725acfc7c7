use cedulon_core::{clock::display_ms, format::Hash};

use super::{
    ArtifactReport, ArtifactVerifier, Check,
    observed::{compare_payer, compare_price, find_settle_mismatch},
};
use crate::{
    artifacts::{
        Artifact, ArtifactKind, Malformed, PaymentTerms,
        offer_receipt::{Commitment, Offer, Payload, Receipt, Signed},
        settlements::SignedPayment,
        verify::CountedReceipt,
    },
    evm::Word,
};

impl ArtifactVerifier {
    pub(super) fn verify_offer(&self, artifact: &Artifact) -> Result<ArtifactReport, Malformed> {
        let signed = Signed::<Offer>::from_envelope(&artifact.json)?;
        let offer = &signed.payload;
        let format_expiry = || display_ms(offer.valid_until * 1000);
        let unexpired = match offer.valid_until {
            0 => Check::passed("the offer never expires"),
            valid_until if self.at_ms / 1000 <= valid_until => {
                Check::passed(format!("the offer is valid until {}", format_expiry()))
            }
            _ => Check::failed(format!(
                "the offer expired at {}, so it shows only past terms",
                format_expiry()
            )),
        };
        let terms = self.check_against_terms(&offer.resource_url, |terms| {
            let mut comparison = compare_price(
                terms,
                [&offer.scheme, &offer.network, &offer.asset, &offer.pay_to],
            );
            comparison.push(("amount", terms.amount == offer.amount));
            comparison
        });
        let mut not_bound = vec![
            "a payment",
            "the payer",
            "the request's method and body",
            "the content",
        ];
        not_bound.extend((offer.valid_until == 0).then_some("a time"));
        Ok(ArtifactReport {
            digest: Some(signed.digest()),
            settlement: Check::not_checked("an offer is no evidence of payment"),
            delivery: Check::not_checked("an offer is no evidence of delivery"),
            checks: vec![("unexpired", unexpired), ("terms", terms)],
            not_bound,
            statement: offer.to_json(),
            ..self.check_seller_signature(ArtifactKind::Offer, &signed.proof, &offer.resource_url)
        })
    }

    pub(super) fn verify_receipt(&self, artifact: &Artifact) -> Result<ArtifactReport, Malformed> {
        let signed = Signed::<Receipt>::from_envelope(&artifact.json)?;
        let receipt = &signed.payload;
        let committed = receipt.commitment.as_ref().and_then(Commitment::hash);
        let mut report = ArtifactReport {
            digest: Some(signed.digest()),
            delivery: Check::not_checked("a receipt binds no content"),
            not_bound: vec![
                "the amount",
                "the asset",
                "the payee",
                "the offer",
                "the request's method and body",
                "the content",
            ],
            statement: receipt.to_json(),
            ..self.check_seller_signature(
                ArtifactKind::Receipt,
                &signed.proof,
                &receipt.resource_url,
            )
        };
        report.not_bound.extend(committed.is_none().then_some(
            match receipt.transaction.is_empty() {
                true => "which settlement it is about",
                false => "which of its transaction's settlements it is about",
            },
        ));
        if !report.signature.is_passed() {
            return Ok(report);
        }

        let salt = artifact.salt.as_ref().filter(|_| committed.is_some());
        let salt = match salt.map(|salt| salt.parse::<Word>()).transpose() {
            Ok(salt) => salt,
            Err(cause) => {
                report.settlement = Check::failed(format!(
                    "`authorizationSalt` is not 32 bytes of hex: {cause}"
                ));
                return Ok(report);
            }
        };
        let payment = SignedPayment {
            network: &receipt.network,
            payer: &receipt.payer,
            issued_at: receipt.issued_at,
            transaction: &receipt.transaction,
            commitment: receipt
                .commitment
                .as_ref()
                .map(|commitment| (commitment, salt)),
            ..SignedPayment::default()
        };
        let link = self.link_settlement(&payment, &mut report);
        let linked = link
            .as_ref()
            .zip(self.settlements.as_ref())
            .filter(|_| report.settlement.is_passed());
        let linked = linked.map(|(link, index)| index.get(link.span.start));
        let signed_payment = [payment.network, payment.payer, payment.transaction];
        if let Some(mismatch) = artifact
            .settle
            .as_ref()
            .and_then(|settle| find_settle_mismatch(settle, signed_payment))
        {
            report.settlement = mismatch;
        }

        let terms = self.check_against_terms(&receipt.resource_url, |terms| {
            let paid_as_quoted = linked.is_none_or(|settlement| {
                // Other schemes may settle less than they quote.
                let amount = settlement
                    .amount
                    .as_deref()
                    .filter(|_| terms.scheme != "exact");
                settlement.has_terms([&terms.asset, &terms.pay_to, amount.unwrap_or(&terms.amount)])
            });
            vec![
                ("network", terms.network == receipt.network),
                compare_payer(terms, &receipt.payer),
                (
                    "the nonce that it commits to",
                    matches_commitment(receipt, salt, terms) != Some(false),
                ),
                ("its settlement's asset, payee or amount", paid_as_quoted),
            ]
        });
        report.checks.push(("terms", terms));
        report.counted = Some(CountedReceipt {
            link,
            payment: committed.map(|hash| Hash(hash.0)),
            companion: None,
        });
        Ok(report)
    }
}

/// Returns whether `receipt` commits to the payment in `terms`, or `None` if that is undecidable.
fn matches_commitment(receipt: &Receipt, salt: Option<Word>, terms: &PaymentTerms) -> Option<bool> {
    let commitment = receipt.commitment.as_ref()?;
    let (asset, payer) = (terms.asset.parse().ok()?, receipt.payer.parse().ok()?);
    let expected = Commitment::eip3009(asset, payer, terms.nonce?, salt?);
    (commitment.method == expected.method).then(|| commitment.hash() == expected.hash())
}
