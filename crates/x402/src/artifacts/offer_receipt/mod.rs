//! The `offer-receipt` extension: signed offers and receipts, as EIP-712 or JWS, and the
//! proposed version 2 of receipts.

mod commitment;
mod envelope;
mod jws;

use cedulon_core::format::{
    SignError,
    json::{MAX_SAFE_INTEGER, as_safe_integer},
};
pub use commitment::Commitment;
pub use envelope::SellerKey;
pub(super) use envelope::{SellerSignature, Signed, detect_envelope_kind};
use serde_json::Value;

use super::{ArtifactKind, schema::Malformed};

/// A seller's terms for one resource. Addresses are signed as text, so they are case-sensitive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// The resource, with its query.
    pub resource_url: String,
    /// The payment scheme, such as `exact`.
    pub scheme: String,
    /// The network, in CAIP-2.
    pub network: String,
    /// The token.
    pub asset: String,
    /// The payee.
    pub pay_to: String,
    /// The price, in atomic units.
    pub amount: String,
    /// The expiry time, in POSIX seconds; zero means no expiry.
    pub valid_until: u64,
}

/// A seller's signed statement that it was paid. With no transaction and no commitment, two payments in one
/// second get the same receipt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// The network, in CAIP-2.
    pub network: String,
    /// The resource, with its query.
    pub resource_url: String,
    /// The payer's account.
    pub payer: String,
    /// The signing time, in POSIX seconds.
    pub issued_at: u64,
    /// The settling transaction, or empty.
    pub transaction: String,
    /// Present exactly in version 2.
    pub commitment: Option<Commitment>,
}

impl Offer {
    /// Returns the signed envelope for `extensions["offer-receipt"].info.offers`.
    ///
    /// # Errors
    ///
    /// Returns an error if the offer is malformed or signing fails.
    pub fn sign(&self, key: &SellerKey) -> Result<Value, SignError> {
        key.sign(self)
    }
}

impl Receipt {
    /// Returns the signed envelope for `extensions["offer-receipt"].info.receipt`.
    ///
    /// # Errors
    ///
    /// Returns an error if the receipt is malformed or signing fails.
    pub fn sign(&self, key: &SellerKey) -> Result<Value, SignError> {
        key.sign(self)
    }
}

/// The common interface of offers and receipts. One list of members determines the EIP-712 type,
/// the JSON, and which members are signed.
pub(super) trait Payload: Sized {
    const KIND: ArtifactKind;

    fn members(&self) -> Vec<(&'static str, Member<'_>)>;

    fn read(json: Members<'_>) -> Result<Self, Malformed>;

    fn to_json(&self) -> Value {
        let members = self.members().into_iter();
        members
            .map(|(name, member)| match member {
                Member::Text(text) => (name, Value::from(text)),
                Member::Number(number) => (name, number.into()),
            })
            .collect()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Member<'a> {
    Text(&'a str),
    Number(u64),
}

impl Payload for Offer {
    const KIND: ArtifactKind = ArtifactKind::Offer;

    fn members(&self) -> Vec<(&'static str, Member<'_>)> {
        vec![
            ("version", Member::Number(1)),
            ("resourceUrl", Member::Text(&self.resource_url)),
            ("scheme", Member::Text(&self.scheme)),
            ("network", Member::Text(&self.network)),
            ("asset", Member::Text(&self.asset)),
            ("payTo", Member::Text(&self.pay_to)),
            ("amount", Member::Text(&self.amount)),
            ("validUntil", Member::Number(self.valid_until)),
        ]
    }

    fn read(json: Members<'_>) -> Result<Self, Malformed> {
        json.read_version(1)?;
        Ok(Self {
            resource_url: json.read_string("resourceUrl")?,
            scheme: json.read_string("scheme")?,
            network: json.read_string("network")?,
            asset: json.read_string("asset")?,
            pay_to: json.read_string("payTo")?,
            amount: json.read_string("amount")?,
            valid_until: json.read_optional("validUntil", Members::read_integer)?,
        })
    }
}

impl Payload for Receipt {
    const KIND: ArtifactKind = ArtifactKind::Receipt;

    fn members(&self) -> Vec<(&'static str, Member<'_>)> {
        let version = 1 + u64::from(self.commitment.is_some());
        let mut members = vec![
            ("version", Member::Number(version)),
            ("network", Member::Text(&self.network)),
            ("resourceUrl", Member::Text(&self.resource_url)),
            ("payer", Member::Text(&self.payer)),
            ("issuedAt", Member::Number(self.issued_at)),
            ("transaction", Member::Text(&self.transaction)),
        ];
        if let Some(Commitment { method, value }) = &self.commitment {
            members.push(("authorizationMethod", Member::Text(method)));
            members.push(("authorizationCommitment", Member::Text(value)));
        }
        members
    }

    fn read(json: Members<'_>) -> Result<Self, Malformed> {
        let commitment = match json.read_version(2)? {
            1 => None,
            _ => Some(Commitment::new(
                json.read_optional("authorizationMethod", Members::read_string)?,
                json.read_optional("authorizationCommitment", Members::read_string)?,
            )?),
        };
        Ok(Self {
            network: json.read_string("network")?,
            resource_url: json.read_string("resourceUrl")?,
            payer: json.read_string("payer")?,
            issued_at: json.read_integer("issuedAt")?,
            transaction: json.read_optional("transaction", Members::read_string)?,
            commitment,
        })
    }
}

/// The members of a received payload.
#[derive(Clone, Copy)]
pub(super) struct Members<'a>(&'a Value);

impl Members<'_> {
    fn read_string(self, name: &str) -> Result<String, Malformed> {
        let text = self.0[name].as_str().map(str::to_owned);
        text.ok_or_else(|| Malformed::new(format!("`{name}` is missing, or not a string")))
    }

    /// Reads an integer or a decimal string. Wallet libraries write a `uint256` as a string, which
    /// has the same hash.
    fn read_integer(self, name: &str) -> Result<u64, Malformed> {
        let number = match &self.0[name] {
            Value::String(digits) => {
                (digits.parse().ok()).filter(|n: &u64| n.to_string() == *digits)
            }
            other => as_safe_integer(other),
        };
        let number = number.filter(|&number| number <= MAX_SAFE_INTEGER);
        number.ok_or_else(|| {
            Malformed::new(format!(
                "`{name}` is missing, or not a non-negative integer"
            ))
        })
    }

    /// Reads an optional member. The specification equates an absent member with zero or the empty
    /// string.
    fn read_optional<T: Default>(
        self,
        name: &str,
        read: fn(Self, &str) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        self.0
            .get(name)
            .map_or(Ok(T::default()), |_| read(self, name))
    }

    fn read_version(self, max_version: u64) -> Result<u64, Malformed> {
        let version = self.read_integer("version")?;
        let supported = (1..=max_version).contains(&version).then_some(version);
        supported.ok_or_else(|| Malformed::new(format!("version {version} is not supported")))
    }
}
