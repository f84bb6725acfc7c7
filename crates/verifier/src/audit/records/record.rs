//! A receipt and a row, reduced to the fields that the checks compare.

use std::cmp::Ordering;

use cedulon_books::{FilePosition, Settlement};
use cedulon_core::{
    format::Hash,
    objects::{Amount, parse_amount},
};

use super::{
    encoding::{record, record_as},
    names::{Name, Names},
};

/// The fields that a receipt and a row have in common.
#[derive(Default)]
pub(in crate::audit) struct Payment {
    /// The ref and then the amount, in one allocation.
    text: Box<str>,
    ref_len: u32,
    pub(in crate::audit) currency: Name,
    /// The receipt's payee, or the row's beneficiary.
    pub(in crate::audit) party: Option<Name>,
    pub(in crate::audit) time_ms: u64,
}

record!(Payment {
    text,
    ref_len,
    currency,
    party,
    time_ms
});

impl Names {
    pub(in crate::audit) fn get_party(&self, payment: &Payment) -> &str {
        payment.party.map_or("", |party| self.get(party))
    }
}

impl Payment {
    pub(in crate::audit) fn new(row: &Settlement, names: &mut Names) -> Self {
        Self {
            text: [&*row.reference, &row.amount].concat().into(),
            ref_len: row.reference.len() as u32,
            currency: names.intern(&row.currency),
            party: row.beneficiary.as_ref().map(|party| names.intern(party)),
            time_ms: row.timestamp_ms,
        }
    }

    pub(in crate::audit) fn reference(&self) -> &str {
        &self.text[..self.ref_len as usize]
    }

    pub(in crate::audit) fn amount_text(&self) -> &str {
        &self.text[self.ref_len as usize..]
    }

    /// Returns the amount, or zero if it is malformed, which is reported separately.
    pub(in crate::audit) fn amount(&self) -> Amount {
        parse_amount(self.amount_text()).unwrap_or_default()
    }
}

#[derive(Default)]
pub(in crate::audit) struct Receipt {
    /// If the receipt has no ref, its nonce replaces the ref and identifies it in findings.
    pub(in crate::audit) payment: Payment,
    pub(in crate::audit) hash: Hash,
    pub(in crate::audit) prev: Link,
    /// The first half of the SHA-256 of the nonce.
    pub(in crate::audit) nonce: [u8; 16],
    pub(in crate::audit) manifest: Option<Hash>,
    pub(in crate::audit) payer: Name,
    /// The policy hash.
    pub(in crate::audit) policy: Name,
    pub(in crate::audit) file: Name,
    pub(in crate::audit) position: FilePosition,
    pub(in crate::audit) attribution: Attribution,
    pub(in crate::audit) settled: bool,
    pub(in crate::audit) has_ref: bool,
    /// One bit for each claim rule that the receipt violates.
    pub(in crate::audit) broken_rules: u8,
    pub(in crate::audit) carries_other_key: bool,
}

record! {
    Receipt {
        payment, hash, prev, nonce, manifest, payer, policy, file, position, attribution, settled,
        has_ref, broken_rules, carries_other_key
    }
}

impl Receipt {
    /// Returns a settled receipt of which only `payment` is known. It takes part only in the
    /// matching.
    pub(in crate::audit) fn from_verified_payment(
        hash: Hash,
        payment: &Settlement,
        source: &str,
        names: &mut Names,
    ) -> Self {
        Self {
            payment: Payment::new(payment, names),
            hash,
            file: names.intern(source),
            attribution: Attribution::Carried,
            settled: true,
            has_ref: true,
            ..Self::default()
        }
    }

    /// Orders verified receipts by issuer key and then by time, followed by the others. The order
    /// is total, so that a report does not depend on the order of files or threads.
    pub(in crate::audit) fn compare(&self, other: &Self, names: &Names) -> Ordering {
        let primary_key = |receipt: &Self| (receipt.attribution, receipt.payment.time_ms);
        let tie_breaker =
            |receipt: &Self| (receipt.hash, names.get(receipt.file), receipt.position);
        (primary_key(self).cmp(&primary_key(other)))
            .then_with(|| tie_breaker(self).cmp(&tie_breaker(other)))
    }
}

/// A claim whose value is a hash or null.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::audit) enum Link {
    #[default]
    Null,
    To(Hash),
    Malformed,
}

record_as!(
    Link => (Option<Hash>, bool),
    |link: Self| (link.hash(), link == Self::Null),
    |parts| match parts {
        (Some(hash), _) => Self::To(hash),
        (None, true) => Self::Null,
        (None, false) => Self::Malformed,
    }
);

impl Link {
    pub(in crate::audit) fn from_claim(claim: Option<&str>) -> Self {
        claim.map_or(Self::Null, |text| {
            text.parse().map_or(Self::Malformed, Self::To)
        })
    }

    pub(in crate::audit) fn hash(self) -> Option<Hash> {
        match self {
            Self::To(hash) => Some(hash),
            _ => None,
        }
    }
}

/// Whether a signed object comes from one of the keys that are pinned for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::audit) enum Attribution {
    /// The object verifies under the key with this number.
    Verified(u16),
    /// The `kid` names a pinned key, under which the object does not verify.
    BadSignature,
    /// The `kid` names no pinned key.
    OtherKey,
    /// The `kid` names no readable key, but an unreadable pin may be the object's key.
    UnreadableKey,
    /// No key is pinned for the object.
    #[default]
    Unpinned,
    /// A previous audit, or a previous pass of a live reconciliation, verified the object.
    Carried,
}

record_as!(
    Attribution => (u8, u16),
    |attribution| match attribution {
        Self::Verified(key) => (0, key),
        Self::BadSignature => (1, 0),
        Self::OtherKey => (2, 0),
        Self::UnreadableKey => (3, 0),
        Self::Carried => (4, 0),
        Self::Unpinned => (5, 0),
    },
    |(kind, key)| match kind {
        0 => Self::Verified(key),
        1 => Self::BadSignature,
        2 => Self::OtherKey,
        3 => Self::UnreadableKey,
        4 => Self::Carried,
        _ => Self::Unpinned,
    }
);
