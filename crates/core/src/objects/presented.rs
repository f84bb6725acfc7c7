//! The presented JSON format: an object's COSE bytes in hex, with a readable copy of its claims.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Checkpoint, Claims, Countersignature, DecisionToken, Manifest, Object, ObjectError, Signed,
    SpendReceipt,
};
use crate::format::{PublicKey, cbor::DecodeMode, cose::Sign1, json};

/// Claims that have a presented JSON format.
pub trait Presentable: Claims + Serialize + DeserializeOwned + PartialEq {
    /// The member that contains the readable copy.
    const MEMBER: &'static str = "claims";
    /// Whether the JSON repeats the signature in base64.
    const SHOWS_SIGNATURE: bool = false;
}

impl Presentable for Checkpoint {}

impl Presentable for DecisionToken {}

impl Presentable for SpendReceipt {
    const SHOWS_SIGNATURE: bool = true;
}

impl Presentable for Manifest {
    const MEMBER: &'static str = "body";
    const SHOWS_SIGNATURE: bool = true;
}

impl<T: Presentable> Signed<T> {
    /// Returns the presented JSON. `signer` is shown for readers; no verifier trusts it.
    pub fn present(&self, signer: &PublicKey) -> Value {
        let mut presented = json!({
            T::MEMBER: self.claims(),
            "publicKeyPem": signer.to_pem(),
            "encoding": "cose",
            "coseHex": const_hex::encode(self.bytes()),
        });
        if T::SHOWS_SIGNATURE
            && let Ok(message) = Sign1::parse(self.bytes(), DecodeMode::Deterministic)
        {
            presented["signature"] = STANDARD.encode(message.signature).into();
        }
        presented
    }

    fn check_claims_copy(&self, presented: &Value) -> Result<(), PresentedError> {
        let Some(copy) = presented.get(T::MEMBER) else {
            return Ok(());
        };
        let matches_claims =
            |copy: &Value| T::deserialize(copy).is_ok_and(|copy| copy == *self.claims());
        // Some tools write 7 as 7.0, which is the same JSON number.
        if matches_claims(copy)
            || json::parse(json::encode_canonical(copy)).is_ok_and(|copy| matches_claims(&copy))
        {
            return Ok(());
        }
        let signed = json!(self.claims());
        let mut members = signed.as_object().into_iter().flatten();
        let differing = members.find(|(name, value)| copy[name.as_str()] != **value);
        Err(PresentedError::ClaimsDiffer {
            content_type: T::CONTENT_TYPE,
            claim: differing.map_or(T::MEMBER, |(name, _)| name).to_owned(),
        })
    }
}

impl Signed<SpendReceipt> {
    /// Returns the JSON of [`Self::present`], with the payee's countersignature attached.
    pub fn present_countersigned(
        &self,
        signer: &PublicKey,
        countersignature: &Signed<Countersignature>,
        payee: &PublicKey,
    ) -> Value {
        let mut presented = self.present(signer);
        presented["counterCoseHex"] = const_hex::encode(countersignature.bytes()).into();
        presented["payeePublicKeyPem"] = payee.to_pem().into();
        presented
    }
}

/// An object, with the unsigned members of its presented JSON.
#[derive(Debug)]
pub struct Presented {
    /// The object. Its signature is not checked yet.
    pub object: Object,
    /// `publicKeyPem`, which is unsigned, and so is never a reason to trust the object.
    pub embedded_key: Option<String>,
    /// `counterCoseHex`. If it is malformed, the receipt is still readable.
    pub countersignature: Option<Box<Result<Signed<Countersignature>, PresentedError>>>,
    /// Whether the object came in a hybrid wrapper, whose ML-DSA signature (`pqCoseHex`) is not
    /// checked.
    pub is_hybrid: bool,
}

/// An error in decoding presented JSON.
#[derive(Debug, thiserror::Error)]
pub enum PresentedError {
    /// The JSON has no COSE bytes.
    #[error("receipt-not-cose: it has no coseHex, so nothing in it is signed")]
    NotCose,
    /// The hex is invalid.
    #[error("hex-not-hex: {0}")]
    Hex(#[from] const_hex::FromHexError),
    /// The bytes are not a Cedulon object.
    #[error(transparent)]
    Object(#[from] ObjectError),
    /// The object is in a format that this release does not read, which is no evidence against its
    /// issuer.
    #[error("unsupported format: {0}")]
    Unsupported(String),
    /// The readable copy differs from the signed bytes.
    #[error("the presented {claim} differs from the signed one")]
    ClaimsDiffer {
        /// The kind of object.
        content_type: &'static str,
        /// The first claim that differs.
        claim: String,
    },
}

impl Presented {
    /// Returns the object in `presented`, after checking its readable copy against its signed
    /// bytes. Of a hybrid wrapper, reads the Ed25519 half.
    ///
    /// # Errors
    ///
    /// Fails if the object is missing, malformed or in an unsupported format, or the readable copy
    /// differs.
    pub fn from_json(presented: &Value) -> Result<Self, PresentedError> {
        let ed25519_half = unwrap_hybrid(presented)?;
        let (is_hybrid, presented) = (ed25519_half.is_some(), ed25519_half.unwrap_or(presented));
        let decode_hex = |hex: &Value| -> Result<Vec<u8>, PresentedError> {
            Ok(const_hex::decode(
                hex.as_str().ok_or(PresentedError::NotCose)?,
            )?)
        };
        let object = Object::decode_supported(&decode_hex(&presented["coseHex"])?)?;
        match &object {
            Object::Receipt(signed) => signed.check_claims_copy(presented)?,
            Object::Checkpoint(signed) => signed.check_claims_copy(presented)?,
            Object::Manifest(signed) => signed.check_claims_copy(presented)?,
            Object::Token(signed) => signed.check_claims_copy(presented)?,
            Object::Countersignature(_) => {}
        }
        let attached = Some(&presented["counterCoseHex"]).filter(|hex| !hex.is_null());
        let decode = |hex| Ok(Signed::decode(&decode_hex(hex)?)?);
        Ok(Self {
            object,
            embedded_key: presented["publicKeyPem"].as_str().map(Into::into),
            countersignature: attached.map(decode).map(Box::new),
            is_hybrid,
        })
    }
}

/// Returns the presented object inside `{"hybrid": 1, "receipt" or "checkpoint", "pqCoseHex"}`, or
/// `None` if `presented` is no wrapper.
fn unwrap_hybrid(presented: &Value) -> Result<Option<&Value>, PresentedError> {
    let Some(members) = presented
        .as_object()
        .filter(|_| presented.get("coseHex").is_none())
    else {
        return Ok(None);
    };
    let wrapped = (members.iter()).find(|(_, value)| value.get("coseHex").is_some());
    let cause = match (presented.get("hybrid"), wrapped) {
        (None, None) => return Ok(None),
        (Some(version), _) if json::as_safe_integer(version) != Some(1) => {
            "the member \"hybrid\" is not 1, the only version of that wrapper that is read".into()
        }
        (Some(_), Some((name, inner))) if name == "receipt" || name == "checkpoint" => {
            return Ok(Some(inner));
        }
        (Some(_), None) => "the hybrid wrapper has no Ed25519 half with a coseHex".into(),
        (_, Some((name, _))) => format!("the object is wrapped in the member {name:?}"),
    };
    Err(PresentedError::Unsupported(cause))
}

impl From<Object> for Presented {
    fn from(object: Object) -> Self {
        Self {
            object,
            embedded_key: None,
            countersignature: None,
            is_hybrid: false,
        }
    }
}
