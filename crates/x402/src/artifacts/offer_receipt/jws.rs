use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cedulon_core::format::SignError;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::artifacts::{
    SignerId, schema,
    schema::{Malformed, require},
};

/// A compact JWS.
#[derive(Debug)]
pub(crate) struct Jws {
    pub alg: String,
    pub kid: String,
    signing_input: String,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: String,
    crit: Option<Value>,
}

impl Jws {
    /// Parses `compact` into the JWS and its payload.
    pub(super) fn parse(compact: &str) -> Result<(Self, Value), Malformed> {
        let [header, payload, signature] = compact.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return Err(Malformed::new("a JWS must have three parts"));
        };
        let add_context = |part| move |cause: Malformed| cause.with_context(format!("JWS {part}"));
        let Header { alg, kid, crit } = (decode_part(header))
            .and_then(|header| schema::deserialize_object(&schema::parse_json(&header)?))
            .map_err(add_context("header"))?;
        let is_supported = matches!(alg.as_str(), "EdDSA" | "ES256" | "ES256K");
        require(is_supported, "the JWS's alg is not EdDSA, ES256 or ES256K")?;
        require(crit.is_none(), "the JWS has critical extensions")?;
        let jws = Self {
            alg,
            kid,
            signing_input: format!("{header}.{payload}"),
            signature: decode_part(signature).map_err(add_context("signature"))?,
        };
        require(
            jws.signature.len() == 64,
            "a JWS signature must be 64 bytes",
        )?;
        let payload = decode_part(payload).and_then(|payload| schema::parse_json(&payload));
        Ok((jws, payload.map_err(add_context("payload"))?))
    }

    pub(super) fn sign(
        (alg, kid): (&str, &str),
        payload: &Value,
        sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, SignError>,
    ) -> Result<String, SignError> {
        let encode = |part| URL_SAFE_NO_PAD.encode(schema::to_canonical_bytes(part));
        let header = json!({"alg": alg, "kid": kid});
        let input = format!("{}.{}", encode(&header), encode(payload));
        let signature = URL_SAFE_NO_PAD.encode(sign(input.as_bytes())?);
        Ok(format!("{input}.{signature}"))
    }

    pub(crate) fn is_signed_by(&self, key: &SignerId) -> bool {
        key.verifies(&self.alg, self.signing_input.as_bytes(), &self.signature)
    }

    /// Returns the compact serialization with a low-s signature, since anyone can negate ECDSA's s.
    pub(super) fn to_canonical(&self) -> String {
        let normalized = match self.alg.as_str() {
            "ES256" => p256::ecdsa::Signature::from_slice(&self.signature)
                .map(|signature| signature.normalize_s().to_vec())
                .ok(),
            "ES256K" => k256::ecdsa::Signature::from_slice(&self.signature)
                .map(|signature| signature.normalize_s().to_vec())
                .ok(),
            _ => None,
        };
        let signature = URL_SAFE_NO_PAD.encode(normalized.as_ref().unwrap_or(&self.signature));
        format!("{}.{signature}", self.signing_input)
    }
}

fn decode_part(part: &str) -> Result<Vec<u8>, Malformed> {
    URL_SAFE_NO_PAD.decode(part).map_err(Malformed::from)
}
