use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Claims, ObjectError, require, require_amount, require_hash};
use crate::format::cbor::{CborError, Fields, Value};

/// The issuer's summary of the receipts in one window, `[start_ms, end_ms)`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// One more than the previous checkpoint's.
    pub epoch: u64,
    /// The first instant of the window, in POSIX milliseconds.
    pub start_ms: u64,
    /// The first instant after the window.
    pub end_ms: u64,
    /// How many receipts, settled or aborted, fall in the window.
    pub receipt_count: u64,
    /// The hash of the window's last receipt; `None` if there are none.
    pub chain_head_hash: Option<String>,
    /// The settled amount in each currency; `None` if the issuer redacted them.
    pub totals: Option<BTreeMap<String, String>>,
    /// The hash of the previous checkpoint; `None` for the genesis.
    pub prev_checkpoint_hash: Option<String>,
}

impl Checkpoint {
    pub(crate) const EPOCH: i64 = -70101;
    pub(crate) const START_MS: i64 = -70102;
    pub(crate) const END_MS: i64 = -70103;
    pub(crate) const PREV_HASH: i64 = -70107;
}

impl Claims for Checkpoint {
    const CONTENT_TYPE: &'static str = "application/cedulon-checkpoint+cbor";

    fn to_cbor(&self) -> Value<'_> {
        let totals = self.totals.as_ref().map(|totals| {
            Value::Map(
                totals
                    .iter()
                    .map(|(currency, total)| (currency.into(), total.into()))
                    .collect(),
            )
        });
        Value::from_labelled([
            (Self::EPOCH, self.epoch.into()),
            (Self::START_MS, self.start_ms.into()),
            (Self::END_MS, self.end_ms.into()),
            (-70104, self.receipt_count.into()),
            (-70105, self.chain_head_hash.as_ref().into()),
            (-70106, totals.into()),
            (Self::PREV_HASH, self.prev_checkpoint_hash.as_ref().into()),
        ])
    }

    fn from_cbor(claims: Fields<'_, '_>) -> Result<Self, CborError> {
        Ok(Self {
            epoch: claims.get_uint(Self::EPOCH, "epoch")?,
            start_ms: claims.get_uint(Self::START_MS, "startMs")?,
            end_ms: claims.get_uint(Self::END_MS, "endMs")?,
            receipt_count: claims.get_uint(-70104, "receiptCount")?,
            chain_head_hash: claims.get_nullable_text(-70105, "chainHeadHash")?,
            totals: claims.get_nullable(
                -70106,
                "totals",
                "null or a map of text to text",
                |totals| {
                    let members = Fields::from_value(totals, "totals").ok()?.members().iter();
                    members
                        .map(|(currency, total)| {
                            Some((currency.as_text()?.into(), total.as_text()?.into()))
                        })
                        .collect()
                },
            )?,
            prev_checkpoint_hash: claims
                .get_nullable_text(Self::PREV_HASH, "prevCheckpointHash")?,
        })
    }

    fn validate(&self) -> Result<(), ObjectError> {
        require(self.start_ms < self.end_ms, "endMs", "after startMs")?;
        require_hash(self.chain_head_hash.as_deref(), "chainHeadHash")?;
        require_hash(self.prev_checkpoint_hash.as_deref(), "prevCheckpointHash")?;
        self.totals
            .iter()
            .flat_map(BTreeMap::values)
            .try_for_each(|total| require_amount(total, "each total"))
    }
}
