//! Checks the two artifacts that the seller does not sign: a buyer's claim, and a settlement binding.

use alloy_primitives::eip191_hash_message;

use super::{ArtifactReport, ArtifactVerifier, Check};
use crate::{
    artifacts::{
        Artifact, Malformed, SignerId,
        binding::{BindingReceipt, RecordedSettlement, check_action_ref},
        claim::Claim,
        id::{Identifier, format_amount},
        schema,
        settlements::SettlementIndex,
    },
    evm::U256,
};

impl ArtifactVerifier {
    pub(super) fn verify_claim(&self, artifact: &Artifact) -> Result<ArtifactReport, Malformed> {
        let claim = Claim::from_json(&artifact.json)?;
        let signer = claim
            .signature
            .recover(&eip191_hash_message(claim.claim_id.to_string()));
        if signer != Some(claim.buyer_address) {
            return Ok(ArtifactReport::new(
                artifact.kind,
                Check::failed("the claim is not signed by its `buyerAddress`"),
            ));
        }
        let buyer = SignerId::Account(claim.buyer_address);
        let authorization = if self.signers.iter().any(|key| key.is_same_signer(&buyer)) {
            Check::passed("the buyer is a key that was given")
        } else if !self.signers.is_empty() {
            Check::failed("the buyer is none of the keys that were given")
        } else if self.any_buyer {
            Check::passed("the signer is the buyer, so the claim is no evidence from the seller")
        } else {
            Check::failed("anyone can sign a claim, and neither its buyer nor its kind was given")
        };
        let settlement = match &self.settlements {
            Some(index) => check_buyer_payment(index, &claim),
            None => Check::not_checked("no settlements were given"),
        };
        let (digest, mut statement) = (Some(claim.digest()), claim.content);
        statement["claimId"] = claim.claim_id.to_string().into();
        Ok(ArtifactReport {
            digest,
            signer: Some(buyer.to_string()),
            authorization,
            settlement,
            delivery: Check::not_checked(format!(
                "\"{}\" is only what the buyer says",
                claim.delivered
            )),
            not_bound: vec![
                "the seller's agreement",
                "the network",
                "the amount",
                "the resource",
                "that its settlement paid for this",
            ],
            statement,
            ..ArtifactReport::new(artifact.kind, Check::passed("EIP-191"))
        })
    }

    pub(super) fn verify_binding(&self, artifact: &Artifact) -> Result<ArtifactReport, Malformed> {
        let receipt = BindingReceipt::from_json(&artifact.json)?;
        let signer = self.signers.iter().find(|key| receipt.is_signed_by(key));
        let mut report = ArtifactReport::new(
            artifact.kind,
            match signer {
                Some(_) => Check::passed("ES256"),
                None if self.signers.is_empty() => {
                    Check::not_checked("the receipt names no key, and none was given")
                }
                None => Check::failed("the signature does not verify under any key that was given"),
            },
        );
        report.digest = Some(receipt.digest());
        report.delivery = Check::not_checked("a binding binds no content");
        report.not_bound = vec![
            "the payer",
            "the resource",
            "the content",
            "the seller's agreement",
        ];
        if let Some(signer) = signer {
            report.signer = Some(signer.to_string());
            report.authorization = Check::passed("the signer is a key that was given");
        }
        match &artifact.record {
            None => report.settlement = Check::not_checked("the settlement record was not given"),
            Some(record) => {
                let action = Check::from_result(
                    check_action_ref(record),
                    "`actionRef` is the hash of the action",
                );
                let binding = Check::from_result(
                    receipt.check_binding(record),
                    "the receipt names this record's digest",
                );
                report.settlement = match (
                    &self.settlements,
                    schema::deserialize_object(&record["settlement"]),
                ) {
                    _ if !binding.is_passed() => binding.clone(),
                    (None, _) => Check::not_checked("no settlements were given"),
                    (_, Err(_)) => {
                        Check::not_checked("the record names no transaction, payee and amount")
                    }
                    (Some(index), Ok(recorded)) => check_recorded_settlement(index, &recorded),
                };
                report.checks = vec![("actionRef", action), ("binding", binding)];
            }
        }
        report.statement = receipt.signed;
        Ok(report)
    }
}

fn check_buyer_payment(index: &SettlementIndex, claim: &Claim) -> Check {
    let (buyer, seller) = (
        Identifier::Address(claim.buyer_address),
        Identifier::Address(claim.seller_address),
    );
    let in_transaction = index
        .find_in_transaction(&claim.settlement_ref)
        .iter()
        .map(|&settlement_index| index.get(settlement_index));
    let buyer_settlements: Vec<_> = in_transaction
        .filter(|settlement| settlement.payer == buyer)
        .collect();
    match buyer_settlements
        .iter()
        .any(|settlement| settlement.payee.as_ref() == Some(&seller))
    {
        true => Check::passed("in that transaction the buyer paid the seller"),
        false if buyer_settlements.is_empty() => {
            Check::failed("no settlement that was given is the buyer's in that transaction")
        }
        false => {
            Check::not_checked("in that transaction the buyer paid, but not the seller directly")
        }
    }
}

fn check_recorded_settlement(index: &SettlementIndex, recorded: &RecordedSettlement) -> Check {
    let (asset, payee) = (
        Identifier::new(&recorded.asset),
        Some(Identifier::new(&recorded.pay_to)),
    );
    let in_transaction = index
        .find_in_transaction(&recorded.tx_digest)
        .iter()
        .map(|&settlement_index| index.get(settlement_index));
    let in_transaction: Vec<_> = in_transaction
        .filter(|settlement| *settlement.network == recorded.network && settlement.asset == asset)
        .collect();
    let mut received = in_transaction
        .iter()
        .filter(|settlement| settlement.payee == payee);
    let total = received.try_fold(U256::ZERO, |total, settlement| {
        total.checked_add(settlement.amount.as_ref()?.parse().ok()?)
    });
    match total.filter(|total| !total.is_zero()) {
        Some(total) if total.to_string() == recorded.amount => {
            Check::passed("that transaction settled this amount to the payee")
        }
        Some(total) => Check::failed(format!(
            "that transaction settled {} to the payee",
            format_amount(total, &recorded.network, &recorded.asset)
        )),
        None if in_transaction.is_empty() => {
            Check::failed("no settlement that was given is in that transaction")
        }
        None => Check::not_checked("that transaction settles to others, who may have forwarded it"),
    }
}
