use std::sync::{Arc, LazyLock};

use cedulon_core::format::{Hash, SignError, Signer};
use k256::ecdsa::signature::Signer as _;
use serde_json::{Value, json};

use super::{Member, Members, Payload, jws::Jws};
use crate::{
    artifacts::{
        ArtifactKind, SignerId, schema,
        schema::{Malformed, require},
    },
    evm::{Domain, Field, Signature, U256, WalletKey, Word},
};

/// The key with which a seller signs offers and receipts, and the format that it signs in.
///
/// A `kid` is a DID URL, such as `did:web:api.example.com#key-1`.
#[derive(Clone)]
#[expect(missing_docs, reason = "the fields are a kid and its key")]
pub enum SellerKey {
    /// EIP-712.
    Eip712(WalletKey),
    /// JWS with Ed25519.
    EdDsa { kid: String, key: Arc<dyn Signer> },
    /// JWS with P-256.
    Es256 {
        kid: String,
        key: p256::ecdsa::SigningKey,
    },
    /// JWS with secp256k1.
    Es256K { kid: String, key: WalletKey },
}

impl SellerKey {
    /// Returns the signer that a relying party must authorize.
    pub fn signer(&self) -> Option<SignerId> {
        match self {
            Self::Eip712(key) => Some(SignerId::Account(key.address())),
            Self::EdDsa { key, .. } => Some(SignerId::Key(key.public_key())),
            Self::Es256 { key, .. } => SignerId::from_p256(key.verifying_key()),
            Self::Es256K { key, .. } => Some(SignerId::Secp256k1(*key.0.verifying_key())),
        }
    }

    pub(super) fn sign<P: Payload>(&self, payload: &P) -> Result<Value, SignError> {
        let json = payload.to_json();
        P::read(Members(&json)).map_err(SignError::new)?;
        let compact = match self {
            Self::Eip712(key) => {
                return Ok(build_eip712_envelope(
                    json,
                    key.sign(&compute_eip712_digest(payload)),
                ));
            }
            Self::EdDsa { kid, key } => {
                Jws::sign(("EdDSA", kid), &json, |input| Ok(key.sign(input)?.into()))
            }
            Self::Es256 { kid, key } => Jws::sign(("ES256", kid), &json, |input| {
                let signature: p256::ecdsa::Signature = key.sign(input);
                Ok(signature.normalize_s().to_vec())
            }),
            Self::Es256K { kid, key } => Jws::sign(("ES256K", kid), &json, |input| {
                let signature: k256::ecdsa::Signature = key.0.sign(input);
                Ok(signature.to_vec())
            }),
        };
        compact.map(build_jws_envelope)
    }
}

/// A well-formed offer or receipt whose signature has not been verified.
pub(crate) struct Signed<P> {
    pub payload: P,
    pub proof: SellerSignature,
}

pub(crate) enum SellerSignature {
    Eip712 { signature: Signature, digest: Word },
    Jws(Jws),
}

impl SellerSignature {
    pub(crate) fn kid(&self) -> Option<&str> {
        match self {
            Self::Eip712 { .. } => None,
            Self::Jws(jws) => Some(&jws.kid),
        }
    }
}

impl<P: Payload> Signed<P> {
    pub(crate) fn from_envelope(envelope: &Value) -> Result<Self, Malformed> {
        let signature = envelope["signature"].as_str().unwrap_or_default();
        match envelope["format"].as_str() {
            Some("eip712") => {
                let json = &envelope["payload"];
                let payload: P = read_payload(json)?;
                let signed_members = payload.members();
                let mut names = json.as_object().into_iter().flat_map(|json| json.keys());
                if let Some(extra) = names.find(|name| {
                    signed_members
                        .iter()
                        .all(|(signed_name, _)| signed_name != name)
                }) {
                    let cause = format!("the signature does not cover the payload's `{extra}`");
                    return Err(Malformed::new(cause));
                }
                let proof = SellerSignature::Eip712 {
                    signature: signature.parse()?,
                    digest: compute_eip712_digest(&payload),
                };
                Ok(Self { payload, proof })
            }
            Some("jws") => {
                let has_no_payload = envelope.get("payload").is_none();
                require(has_no_payload, "a `payload` beside a JWS is not signed")?;
                let (jws, json) = Jws::parse(signature)?;
                let (payload, proof) = (read_payload(&json)?, SellerSignature::Jws(jws));
                Ok(Self { payload, proof })
            }
            _ => Err(Malformed::new("`format` is neither eip712 nor jws")),
        }
    }

    /// Returns the hash of the canonical envelope, which changes only if the payload is signed
    /// again.
    pub(crate) fn digest(&self) -> Hash {
        Hash::of(&schema::to_canonical_bytes(&match &self.proof {
            SellerSignature::Eip712 { signature, .. } => {
                build_eip712_envelope(self.payload.to_json(), *signature)
            }
            SellerSignature::Jws(jws) => build_jws_envelope(jws.to_canonical()),
        }))
    }
}

/// Returns whether `envelope` contains an offer or a receipt, based on its payload's members.
pub(crate) fn detect_envelope_kind(envelope: &Value) -> ArtifactKind {
    let inner = match envelope["format"] == "jws" {
        true => Jws::parse(envelope["signature"].as_str().unwrap_or_default()).ok(),
        false => None,
    };
    detect_payload_kind(
        inner
            .as_ref()
            .map_or(&envelope["payload"], |(_, json)| json),
    )
}

fn detect_payload_kind(json: &Value) -> ArtifactKind {
    match (json.get("payer"), json.get("payTo")) {
        (None, Some(_)) => ArtifactKind::Offer,
        _ => ArtifactKind::Receipt,
    }
}

fn read_payload<P: Payload>(json: &Value) -> Result<P, Malformed> {
    require(json.is_object(), "the payload is not a JSON object")?;
    match detect_payload_kind(json) {
        kind if kind == P::KIND => P::read(Members(json)),
        ArtifactKind::Offer => Err(Malformed::new("this is an offer, which proves no payment")),
        _ => Err(Malformed::new("this is a receipt, not an offer")),
    }
}

/// Returns the EIP-712 digest of `payload`. The chain id is 1 on every network: the domain only
/// separates offers from receipts.
fn compute_eip712_digest<P: Payload>(payload: &P) -> Word {
    static OFFER: LazyLock<Domain> = LazyLock::new(|| Domain::new("x402 offer", "1", 1, None));
    static RECEIPT: LazyLock<Domain> = LazyLock::new(|| Domain::new("x402 receipt", "1", 1, None));
    let fields = payload
        .members()
        .into_iter()
        .map(|(name, member)| match member {
            Member::Text(text) => (name, Field::String(text)),
            Member::Number(number) => (name, Field::Uint(U256::from(number))),
        });
    let fields: Vec<_> = fields.collect();
    match P::KIND {
        ArtifactKind::Offer => OFFER.digest("Offer", &fields),
        _ => RECEIPT.digest("Receipt", &fields),
    }
}

fn build_eip712_envelope(payload: Value, signature: Signature) -> Value {
    let mut envelope = json!({"format": "eip712", "signature": signature});
    envelope["payload"] = payload;
    envelope
}

fn build_jws_envelope(compact: String) -> Value {
    json!({"format": "jws", "signature": compact})
}
