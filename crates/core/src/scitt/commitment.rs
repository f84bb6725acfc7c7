//! Salted commitments, which let one private claim be opened to one auditor later.

use serde::{Deserialize, Serialize};

#[cfg(feature = "os")]
use crate::format::SignError;
#[cfg(feature = "os")]
use crate::format::random_bytes;
use crate::format::{
    Hash,
    cbor::Value,
    json::{VersionedError, parse_versioned},
};
#[cfg(feature = "os")]
use crate::objects::Signed;
#[cfg(feature = "os")]
use crate::objects::SpendReceipt;

/// The commitments in a receipt anchor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Commitments {
    /// The commitment to the payer.
    #[serde(rename = "payerCommitment", skip_serializing_if = "Option::is_none")]
    pub payer: Option<Hash>,
    /// The commitment to the payee.
    #[serde(rename = "payeeCommitment", skip_serializing_if = "Option::is_none")]
    pub payee: Option<Hash>,
    /// The commitment to the amount and currency.
    #[serde(rename = "amountCommitment", skip_serializing_if = "Option::is_none")]
    pub amount: Option<Hash>,
}

/// A private claim with its value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "field", rename_all = "lowercase")]
#[allow(missing_docs, reason = "the members are the receipt's claims")]
pub enum CommittedField {
    Payer { payer: String },
    Payee { payee: String },
    Amount { amount: String, currency: String },
}

/// The opening of one commitment. An opening discloses the field's value, so it is never logged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opening {
    /// The hash of the receipt.
    pub receipt_hash: Hash,
    /// The field and its value.
    #[serde(flatten)]
    pub field: CommittedField,
    /// 32 random bytes, used for this field alone.
    pub salt: Hash,
}

impl CommittedField {
    /// Returns `payer`, `payee` or `amount`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Payer { .. } => "payer",
            Self::Payee { .. } => "payee",
            Self::Amount { .. } => "amount",
        }
    }
}

impl Opening {
    /// Returns openings with random salts for the payer, payee and amount of `receipt`.
    ///
    /// # Errors
    ///
    /// Fails if the operating system's random number generator is unavailable.
    #[cfg(feature = "os")]
    pub fn generate(receipt: &Signed<SpendReceipt>) -> Result<Vec<Self>, SignError> {
        let SpendReceipt {
            payer,
            payee,
            amount,
            currency,
            ..
        } = receipt.claims().clone();
        [
            CommittedField::Payer { payer },
            CommittedField::Payee { payee },
            CommittedField::Amount { amount, currency },
        ]
        .into_iter()
        .map(|field| {
            Ok(Self {
                receipt_hash: receipt.hash(),
                field,
                salt: Hash(random_bytes()?),
            })
        })
        .collect()
    }

    /// Returns the SHA-256 of the CBOR array of a domain separator, the receipt hash, the salt, the
    /// field name and its values.
    pub fn commitment(&self) -> Hash {
        let field: &[&str] = match &self.field {
            CommittedField::Payer { payer } => &["payer", payer],
            CommittedField::Payee { payee } => &["payee", payee],
            CommittedField::Amount { amount, currency } => &["amount", amount, currency],
        };
        let binding = [
            "cedulon-commitment/1".into(),
            Value::from(&self.receipt_hash),
            Value::from(&self.salt),
        ];
        Hash::of(
            &Value::array(
                binding
                    .into_iter()
                    .chain(field.iter().map(|text| (*text).into())),
            )
            .encode(),
        )
    }
}

impl Commitments {
    /// Computes the commitments of `openings`.
    pub fn from_openings(openings: &[Opening]) -> Self {
        let mut commitments = Self::default();
        for opening in openings {
            *commitments.commitment_mut(&opening.field) = Some(opening.commitment());
        }
        commitments
    }

    /// Returns whether `opening` matches the commitment to its field.
    pub fn are_opened_by(mut self, opening: &Opening) -> bool {
        *self.commitment_mut(&opening.field) == Some(opening.commitment())
    }

    fn commitment_mut(&mut self, field: &CommittedField) -> &mut Option<Hash> {
        match field {
            CommittedField::Payer { .. } => &mut self.payer,
            CommittedField::Payee { .. } => &mut self.payee,
            CommittedField::Amount { .. } => &mut self.amount,
        }
    }
}

/// The file in which an issuer stores the openings of one anchor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salts {
    /// The format version: [`Self::VERSION`] in this release. A reader rejects a higher version.
    pub version: u32,
    /// One opening for each commitment.
    pub openings: Vec<Opening>,
}

/// An error from loading a salts file.
#[derive(Debug, thiserror::Error)]
pub enum SaltsError {
    /// The file is malformed or has a newer format version.
    #[error(transparent)]
    File(#[from] VersionedError),
    /// The file is named after the receipt, but opens different claims.
    #[error("these are not the salts of this receipt's claims")]
    ClaimsMismatch,
}

impl Salts {
    /// The version of the file's format.
    pub const VERSION: u32 = 1;

    /// Returns random salts for the payer, payee and amount of `receipt`.
    ///
    /// # Errors
    ///
    /// Fails if the operating system's random number generator is unavailable.
    #[cfg(feature = "os")]
    pub fn generate(receipt: &Signed<SpendReceipt>) -> Result<Self, SignError> {
        Ok(Self {
            version: Self::VERSION,
            openings: Opening::generate(receipt)?,
        })
    }

    /// Parses the output of [`Self::to_json`].
    ///
    /// # Errors
    ///
    /// Fails if `text` is malformed or has a newer format version.
    pub fn from_json(text: &str) -> Result<Self, SaltsError> {
        Ok(parse_versioned(text, Self::VERSION)?)
    }

    /// Returns the contents of the salts file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Retains only the opening whose [name](CommittedField::name) is `field`. Returns `None`
    /// unless there is exactly one.
    pub fn select_field(mut self, field: &str) -> Option<Self> {
        self.openings
            .retain(|opening| opening.field.name() == field);
        (self.openings.len() == 1).then_some(self)
    }

    /// Returns whether `self` and `other` open the same claims of the same receipt, ignoring the
    /// salts.
    pub fn has_same_claims(&self, other: &Self) -> bool {
        let claim = |opening: &Opening| (opening.receipt_hash, opening.field.clone());
        (self.openings.iter().map(claim)).eq(other.openings.iter().map(claim))
    }
}
