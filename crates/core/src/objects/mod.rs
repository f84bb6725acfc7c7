//! The five signed Cedulon objects, and a rail's extracts and exports.
//!
//! Decoding checks the encoding and the types. The rules between claims are checked when signing,
//! and by [`Claims::validate`], so that an audit can name what a signed object gets wrong.

mod amount;
mod checkpoint;
mod countersignature;
mod manifest;
mod object;
mod presented;
mod receipt;
mod signed;
mod token;
mod unsupported;

pub use amount::{Amount, parse_amount};
pub use checkpoint::Checkpoint;
pub use countersignature::Countersignature;
pub use manifest::Manifest;
pub use object::Object;
pub use presented::{Presentable, Presented, PresentedError};
pub use receipt::{Outcome, SpendReceipt};
pub use signed::{Claims, MAX_OBJECT_BYTES, ObjectError, Signed};
pub use token::DecisionToken;

use crate::format::Hash;

/// In a policy document, the name of the rules for every agent that it does not name.
pub const ANY_AGENT: &str = "*";

/// Whether `text` is an amount: minor units, as `0|[1-9][0-9]*`.
pub fn is_amount(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'] | [b'1'..=b'9', ..])
        && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn require(condition: bool, claim: &'static str, rule: &'static str) -> Result<(), ObjectError> {
    condition
        .then_some(())
        .ok_or(ObjectError::Claim { claim, rule })
}

fn require_amount(text: &str, claim: &'static str) -> Result<(), ObjectError> {
    require(
        is_amount(text),
        claim,
        "minor units in decimal digits, with no leading zero",
    )
}

fn require_hash(text: Option<&str>, claim: &'static str) -> Result<(), ObjectError> {
    require(
        text.is_none_or(|text| text.parse::<Hash>().is_ok()),
        claim,
        "64 lowercase hex digits",
    )
}

/// The specification's own vectors have a policy and an acceptance hash of two digits.
fn require_short_hash(text: &str, claim: &'static str) -> Result<(), ObjectError> {
    require(
        Hash::is_short_hex(text),
        claim,
        "from 1 to 64 lowercase hex digits",
    )
}
