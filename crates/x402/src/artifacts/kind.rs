use std::{fmt, str::FromStr};

use serde::Serialize;

use super::Malformed;

/// The kinds of signed artifact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ArtifactKind {
    /// `offer-receipt`'s signed offer.
    Offer,
    /// `offer-receipt`'s receipt, version 1 or 2.
    Receipt,
    /// A delivery receipt, or a reference to one.
    DeliveryReceipt,
    /// A Buyer Delivery Claim.
    DeliveryClaim,
    /// A `vaara.receipt/v1`, bound to a settlement record.
    SettlementBinding,
}

impl fmt::Display for ArtifactKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for ArtifactKind {
    type Err = Malformed;

    fn from_str(name: &str) -> Result<Self, Malformed> {
        let kinds = [
            Self::Offer,
            Self::Receipt,
            Self::DeliveryReceipt,
            Self::DeliveryClaim,
            Self::SettlementBinding,
        ];
        let matching_kind = kinds.into_iter().find(|kind| kind.to_string() == name);
        let names = || kinds.map(|kind| kind.to_string()).join(", ");
        matching_kind.ok_or_else(|| {
            Malformed::new(format!("unknown artifact kind; the kinds are {}", names()))
        })
    }
}
