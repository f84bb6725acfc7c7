use super::{
    Checkpoint, Countersignature, DecisionToken, Manifest, SpendReceipt,
    signed::{Claims, Envelope, ObjectError, Signed},
};

/// Any Cedulon object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Object {
    /// A Spend Receipt.
    Receipt(Signed<SpendReceipt>),
    /// An epoch checkpoint.
    Checkpoint(Signed<Checkpoint>),
    /// A Trade Manifest.
    Manifest(Signed<Manifest>),
    /// A Decision Token.
    Token(Signed<DecisionToken>),
    /// A payee's countersignature.
    Countersignature(Signed<Countersignature>),
}

impl Object {
    /// Returns the object in `bytes`, of the kind that its content type names.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` are too large, malformed, or not a Cedulon object.
    pub fn decode(bytes: &[u8]) -> Result<Self, ObjectError> {
        let envelope = Envelope::parse(bytes)?;
        match envelope.content_type.as_str() {
            SpendReceipt::CONTENT_TYPE => envelope.decode_claims().map(Self::Receipt),
            Checkpoint::CONTENT_TYPE => envelope.decode_claims().map(Self::Checkpoint),
            Manifest::CONTENT_TYPE => envelope.decode_claims().map(Self::Manifest),
            DecisionToken::CONTENT_TYPE => envelope.decode_claims().map(Self::Token),
            Countersignature::CONTENT_TYPE => envelope.decode_claims().map(Self::Countersignature),
            _ => Err(ObjectError::ContentType {
                expected: "that of a Cedulon object",
                found: envelope.content_type,
            }),
        }
    }

    /// Returns the COSE bytes.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Receipt(signed) => signed.bytes(),
            Self::Checkpoint(signed) => signed.bytes(),
            Self::Manifest(signed) => signed.bytes(),
            Self::Token(signed) => signed.bytes(),
            Self::Countersignature(signed) => signed.bytes(),
        }
    }
}
