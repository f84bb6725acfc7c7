//! Recognises x402's JSON objects by their members.

use std::sync::Arc;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT},
};
use serde_json::{Value, json};

use super::{Artifact, PaymentTerms, unsigned_json::parse_sellers_json};
use crate::artifacts::{ArtifactKind, Malformed, offer_receipt::detect_envelope_kind};

/// The members under which people save artifacts, in the order of an exchange.
const WRAPPER_MEMBERS: [&str; 13] = [
    "http",
    "request",
    "paymentRequired",
    "paymentPayload",
    "response",
    "paymentResponse",
    "offers",
    "offer",
    "receipts",
    "receipt",
    "reference",
    "claim",
    "artifact",
];
const MAX_DEPTH: usize = 8;
const MAX_TERMS: usize = 256;

/// The content of one saved message or exchange.
#[derive(Debug, Clone, Default)]
pub struct Message {
    /// The artifacts, in input order.
    pub artifacts: Vec<Artifact>,
    /// The quoted terms. Terms are unsigned, so they are trusted only if the user observed them.
    pub terms: Vec<PaymentTerms>,
    /// The URL and method of the corresponding request, if it was saved too.
    pub(super) request: Option<(String, Option<String>)>,
    depth: usize,
}

impl Message {
    /// Retains only the artifacts of `kind`. If there are none, relabels the others as `kind`, so
    /// that they fail verification.
    pub fn require_kind(&mut self, kind: ArtifactKind) {
        let has_kind = |artifact: &Artifact| artifact.kind == Some(kind);
        if self.artifacts.iter().any(has_kind) {
            return self.artifacts.retain(has_kind);
        }
        for artifact in &mut self.artifacts {
            artifact.kind = artifact.kind.and(Some(kind));
        }
    }

    /// Adds a placeholder if there are no artifacts, so that the message is reported, not skipped.
    pub(crate) fn or_placeholder(mut self) -> Self {
        if self.artifacts.is_empty() {
            self.artifacts.push(Artifact::default());
        }
        self
    }

    /// Adds the artifacts and terms in `value`. `context` contains the accompanying unsigned data.
    pub(super) fn add_value(&mut self, value: Value, context: &Artifact) -> Result<(), Malformed> {
        if self.depth > MAX_DEPTH {
            return Err(Malformed::new(format!(
                "artifacts are nested more than {MAX_DEPTH} deep"
            )));
        }
        self.depth += 1;
        let result = match value {
            Value::Array(items) => items
                .into_iter()
                .try_for_each(|item| self.add_value(item, context)),
            Value::String(text) => self.add_value(decode_token(&text)?, context),
            Value::Object(_) => self.add_object(value, context),
            _ => Err(Malformed::NotX402),
        };
        self.depth -= 1;
        result
    }

    fn add_object(&mut self, object: Value, context: &Artifact) -> Result<(), Malformed> {
        let has = |name| object.get(name).is_some();
        let kind = if has("format") && (has("signature") || has("payload")) {
            detect_envelope_kind(&object)
        } else if (has("payload") && has("signatures")) || has("receiptUrl") {
            ArtifactKind::DeliveryReceipt
        } else if has("claimId") && has("buyerAddress") {
            ArtifactKind::DeliveryClaim
        } else if has("decisionDerived") {
            ArtifactKind::SettlementBinding
        } else {
            return self.add_container(object, context);
        };
        let mut artifact = context.with_content(kind, object);
        artifact.salt = read_salt(&artifact.json).or(artifact.salt);
        self.artifacts.push(artifact);
        Ok(())
    }

    /// Adds an object that is not an artifact but may contain artifacts.
    fn add_container(&mut self, object: Value, context: &Artifact) -> Result<(), Malformed> {
        let has = |name| object.get(name).is_some();
        if has("accepts") {
            self.add_challenge(&object)
        } else if has("x402Version") && has("payload") {
            self.add_payment(&object)
        } else if has("success") && has("transaction") {
            self.add_settle_response(object, context);
            Ok(())
        } else if has("headers") {
            self.add_json_message(&object)
        } else {
            self.add_wrapped(object, context)
        }
    }

    fn add_wrapped(&mut self, mut wrapper: Value, context: &Artifact) -> Result<(), Malformed> {
        if wrapper["receipt"].get("decisionDerived").is_some() {
            let mut binding =
                context.with_content(ArtifactKind::SettlementBinding, wrapper["receipt"].take());
            binding.record = wrapper.get_mut("settlement").map(Value::take);
            self.artifacts.push(binding);
            return Ok(());
        }
        let context = Artifact {
            salt: read_salt(&wrapper).or(context.salt.clone()),
            ..context.clone()
        };
        let mut result = Err(Malformed::NotX402);
        for name in WRAPPER_MEMBERS {
            if let Some(member) = wrapper.get_mut(name).filter(|member| !member.is_null()) {
                self.add_value(member.take(), &context)?;
                result = Ok(());
            }
        }
        result
    }

    pub(super) fn add_challenge(&mut self, challenge: &Value) -> Result<(), Malformed> {
        self.add_offers(challenge);
        let mut accepts = challenge["accepts"].as_array().into_iter().flatten();
        accepts.try_for_each(|entry| self.add_terms(entry, challenge))
    }

    /// Adds a payment, which identifies the accepted terms and echoes the offers.
    fn add_payment(&mut self, payment: &Value) -> Result<(), Malformed> {
        if self.artifacts.is_empty() {
            self.add_offers(payment);
        }
        self.add_terms(&payment["accepted"], payment)?;
        PaymentTerms::merge_paid(&mut self.terms);
        Ok(())
    }

    fn add_terms(&mut self, entry: &Value, message: &Value) -> Result<(), Malformed> {
        self.terms
            .extend(PaymentTerms::from_json(entry, message, &self.request));
        match self.terms.len() {
            ..=MAX_TERMS => Ok(()),
            _ => Err(Malformed::new(format!(
                "one message quotes more than {MAX_TERMS} payment options"
            ))),
        }
    }

    pub(crate) fn add_offers(&mut self, message: &Value) {
        let offers = message["extensions"]["offer-receipt"]["info"]["offers"].as_array();
        let offers = offers.into_iter().flatten().cloned();
        let artifacts =
            offers.map(|offer| Artifact::default().with_content(ArtifactKind::Offer, offer));
        self.artifacts.extend(artifacts);
    }

    /// Adds the receipts in a settle response. The member name determines the kind, so that an
    /// offer is never accepted as a receipt.
    pub(super) fn add_settle_response(&mut self, settle: Value, context: &Artifact) {
        let settle = Arc::new(settle);
        let info = |extension: &str| &settle["extensions"][extension]["info"];
        let context = Artifact {
            salt: read_salt(info("offer-receipt")).or(context.salt.clone()),
            settle: Some(settle.clone()),
            ..context.clone()
        };
        if let Some(receipt) = info("offer-receipt").get("receipt") {
            self.artifacts
                .push(context.with_content(ArtifactKind::Receipt, receipt.clone()));
        }
        if let delivery @ Value::Object(_) = info("delivery-receipt") {
            let receipt = delivery.get("receipt").unwrap_or(delivery).clone();
            self.artifacts
                .push(context.with_content(ArtifactKind::DeliveryReceipt, receipt));
        }
    }
}

/// Converts a compact JWS to its envelope, or decodes a header value to JSON.
pub(super) fn decode_token(text: &str) -> Result<Value, Malformed> {
    if text.starts_with("ey") && text.contains('.') {
        return Ok(json!({"format": "jws", "signature": text}));
    }
    decode_header(text).map_err(|cause| match cause {
        Malformed::Base64(_) if !text.starts_with("eyJ") => Malformed::NotX402,
        cause => cause.with_context("the base64 value is not one complete payment header"),
    })
}

/// Decodes an x402 header value: plain JSON, or base64 in either alphabet with optional padding.
pub fn decode_header(value: &str) -> Result<Value, Malformed> {
    match value {
        _ if value.starts_with('{') => parse_sellers_json(value.as_bytes()),
        _ if value.contains(['-', '_']) => {
            parse_sellers_json(&URL_SAFE_PAD_INDIFFERENT.decode(value)?)
        }
        _ => parse_sellers_json(&STANDARD_PAD_INDIFFERENT.decode(value)?),
    }
}

fn read_salt(object: &Value) -> Option<Arc<str>> {
    object["authorizationSalt"].as_str().map(Arc::from)
}
