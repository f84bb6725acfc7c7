//! The evidence stored with an attempt, in the format that `witness x402 verify` reads.

mod preview;
#[cfg(test)]
mod preview_tests;
mod secrets;

use cedulon_issuer::{Evidence, PurchaseDetails};
use cedulon_x402::{
    artifacts::{ArtifactReport, PaymentTerms, SignerId, check_paid_response},
    chain::Event,
    evm::Network,
};
use serde_json::{Value, json};

use super::{
    SellerRequest,
    authorization::Authorization,
    challenge::{self, Challenge, Price, parse_json_string},
    evidence_limits::truncate_evidence,
    exchange::Delivery,
    redact::Redactor,
    request::REQUEST_HASH,
};

/// A request, the seller's 402 for it, and the payment that the gate chose.
pub(super) struct Exchange {
    pub request: SellerRequest,
    pub challenge: Challenge,
    pub price: Price,
    pub authorization: Authorization,
    /// When the 402 arrived.
    pub quoted_ms: u64,
}

impl Exchange {
    /// Returns the request, the 402 with its offers and, if `will_sign`, the authorization.
    pub(super) fn build_opening_evidence(&self, will_sign: bool) -> Evidence {
        let mut required = self.challenge.json.clone();
        // An extension's JSON Schema is most of a 402's bytes, and has no value as evidence.
        let extensions = required
            .get_mut("extensions")
            .and_then(Value::as_object_mut);
        for extension in extensions
            .into_iter()
            .flat_map(|extensions| extensions.values_mut())
            .filter_map(Value::as_object_mut)
        {
            extension.remove("schema");
        }
        let mut accepted = self.price.entry.clone();
        let mut request = json!({"method": self.request.method.as_str(), "url": self.request.url.as_str(), "headers": {}});
        let redactor = Redactor::for_url(&self.request.url, &self.price.entry);
        [&mut request, &mut required, &mut accepted]
            .into_iter()
            .for_each(|json| redactor.redact(json));
        let payment = json!({
            "x402Version": required["x402Version"],
            "accepted": accepted,
            "payload": {"authorization": self.authorization.to_json()},
        });
        let skipped_delivery = json!({"status": null, "sha256": null, "bytes": null, "error": "the chain shows that this purchase was paid before, so nothing was signed"});
        truncate_evidence(collect_non_null_members([
            (REQUEST_HASH, json!(self.request.hash())),
            ("request", request),
            ("paymentRequired", required),
            if will_sign {
                ("paymentPayload", payment)
            } else {
                ("delivery", skipped_delivery)
            },
        ]))
    }

    /// Returns the description of the purchase that its approver sees.
    pub(super) fn describe_goods(&self) -> PurchaseDetails {
        let descriptions = [&self.challenge.json["resource"], &self.price.entry]
            .map(|source| source["description"].as_str());
        let mut description = json!(
            descriptions
                .into_iter()
                .flatten()
                .find(|text| !text.is_empty())
        );
        Redactor::for_url(&self.request.url, &self.price.entry).redact(&mut description);
        let content_type = self.request.headers.get("content-type");
        let content_type = content_type.and_then(|value| value.to_str().ok());
        PurchaseDetails {
            method: self.request.method.to_string(),
            url: preview::format_url(&self.request.url),
            body: preview::format_body(&self.request.body, content_type.unwrap_or_default()),
            description: description.as_str().map(Into::into),
            request_hash: self.request.hash(),
        }
    }

    /// Returns the delivery summary, the seller's settlement response, and the checks of the
    /// seller's artifacts.
    pub(super) fn build_delivery_evidence(
        &self,
        delivery: Delivery,
        signers: &[SignerId],
    ) -> Evidence {
        let settle_response = delivery.parse_settle_response();
        let rejection = (delivery.status == Some(402)).then(|| {
            challenge::parse_payment_required(&delivery.headers, &delivery.rejection_body)
        });
        let redactor = Redactor::for_url(&self.request.url, &self.price.entry);
        let seller_error = [
            settle_response["errorReason"].clone(),
            rejection.flatten().unwrap_or_default()["error"].clone(),
        ];
        let seller_error = seller_error
            .into_iter()
            .find(Value::is_string)
            .map(|mut reason| {
                redactor.redact(&mut reason);
                format!("the seller says {}", challenge::quote_value(&reason))
            });
        let (body, len) = delivery.body.unzip();
        let delivered = json!({
            "status": delivery.status,
            "sha256": body.as_ref().map(|body| body.sha256()),
            "bytes": len,
            "error": delivery.error.map(|error| error.to_string()).or(seller_error),
        });
        let headers = delivery.headers.iter();
        let headers: Vec<_> = headers
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
            .collect();
        let reports = check_paid_response(
            self.build_payment_terms(),
            signers,
            (&self.challenge.json, self.quoted_ms),
            (delivery.status, &headers, body),
        );
        let mut evidence = collect_non_null_members([
            ("paymentResponse", settle_response),
            ("delivery", delivered),
            (
                "sellerChecks",
                reports.iter().map(summarize_report).collect(),
            ),
        ]);
        evidence.values_mut().for_each(|json| redactor.redact(json));
        truncate_evidence(evidence)
    }

    fn build_payment_terms(&self) -> PaymentTerms {
        let (reference, price) = (self.authorization.reference, &self.price);
        let info = |extension| &self.challenge.json["extensions"][extension]["info"];
        PaymentTerms {
            resource_url: self.request.url.to_string(),
            scheme: "exact".into(),
            network: Network(reference.chain_id).to_string(),
            asset: price.asset.to_string(),
            pay_to: price.pay_to.to_string(),
            amount: price.amount.to_string(),
            method: Some(self.request.method.to_string()),
            payer: Some(reference.authorizer.to_string()),
            nonce: Some(reference.nonce),
            payment_id: info("payment-identifier")
                .is_object()
                .then(|| reference.nonce.to_string()),
            key_directory: parse_json_string(&info("delivery-receipt")["keyDirectory"]),
        }
    }
}

/// Returns the accepted terms and the `validBefore` from [`Exchange::build_opening_evidence`].
pub(super) fn extract_signed_terms(evidence: &Evidence) -> Option<(&Value, u64)> {
    let payment = evidence.get("paymentPayload")?;
    Some((
        &payment["accepted"],
        parse_json_string(&payment["payload"]["authorization"]["validBefore"])?,
    ))
}

pub(super) fn build_chain_evidence(event: &Event) -> Evidence {
    collect_non_null_members([(
        "chain",
        json!({"transaction": event.transaction, "blockNumber": event.block}),
    )])
}

fn summarize_report(report: &ArtifactReport) -> Value {
    let problem = report
        .first_failure()
        .map(|(name, check)| format!("{name}: {}", check.detail));
    json!({"kind": report.kind, "ok": report.ok, "digest": report.digest, "signer": report.signer, "problem": problem})
}

fn collect_non_null_members<const N: usize>(members: [(&str, Value); N]) -> Evidence {
    let present = members.into_iter().filter(|(_, value)| !value.is_null());
    present
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}
