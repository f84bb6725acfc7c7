use cedulon_core::format::Hash;

use crate::{
    artifacts::schema::{Malformed, require},
    evm::{Address, Word, parse_prefixed},
};

/// Version 2's salted link from a receipt to one settlement.
///
/// The salt must be 32 fresh random bytes, and is sent with the receipt as `authorizationSalt`. The
/// default is the empty commitment, which links nothing.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Commitment {
    pub(crate) method: String,
    pub(crate) value: String,
}

impl Commitment {
    pub(crate) const EIP3009: &str = "eip3009";
    pub(crate) const SVM_MEMO: &str = "svm-memo";

    /// Commits to an EIP-3009 authorization.
    pub fn eip3009(asset: Address, payer: Address, nonce: Word, salt: Word) -> Self {
        Self::from_parts(
            Self::EIP3009,
            [&asset[..], &payer[..], &nonce[..], &salt[..]],
        )
    }

    /// Commits to a Solana transfer, by its mint, its payer and its memo.
    pub fn svm_memo(mint: &[u8; 32], payer: &[u8; 32], memo: &str, salt: Word) -> Self {
        let memo = Hash::of(memo.as_bytes());
        Self::from_parts(Self::SVM_MEMO, [mint, payer, &memo.0, &salt.0])
    }

    pub(super) fn new(method: String, value: String) -> Result<Self, Malformed> {
        let is_consistent = match method.as_str() {
            "" => value.is_empty(),
            _ => parse_prefixed::<Word>(&value).is_some(),
        };
        let rule =
            "`authorizationMethod` and a 32-byte `authorizationCommitment` must be given together";
        require(is_consistent, rule).map(|()| Self { method, value })
    }

    /// Returns the committed hash, or `None` if the commitment is empty.
    pub fn hash(&self) -> Option<Word> {
        self.value.parse().ok()
    }

    /// Returns the hash of asset, payer, nonce or hashed memo, and salt.
    pub(crate) fn compute(method: &str, [asset, payer, key, salt]: [&[u8]; 4]) -> Word {
        let (tag, method) = (b"x402-receipt-authorization/0\0", method.as_bytes());
        Word::new(Hash::of_parts(&[tag, method, b"\0", asset, payer, key, salt]).0)
    }

    fn from_parts(method: &str, parts: [&[u8]; 4]) -> Self {
        Self {
            method: method.into(),
            value: Self::compute(method, parts).to_string(),
        }
    }
}
