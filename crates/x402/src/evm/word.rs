//! alloy's word and address types, with the stricter parsing that x402 requires.

pub use alloy_primitives::{Address, U256, keccak256 as keccak};

use super::EvmError;

/// Thirty-two bytes: a hash, a nonce or a log's topic. Displays as `0x` and lowercase hex.
pub type Word = alloy_primitives::B256;

/// Parses a user-supplied address.
///
/// # Errors
///
/// Returns [`EvmError`] if `text` is not `0x` and 40 hex digits, or has mixed case that is not its
/// EIP-55 checksum.
pub fn parse_address(text: &str) -> Result<Address, EvmError> {
    let address: Address = parse_prefixed(text).ok_or(EvmError::Address)?;
    let digits = &text[2..];
    let is_single_case = digits == digits.to_lowercase() || digits == digits.to_uppercase();
    (is_single_case || address.to_string() == text)
        .then_some(address)
        .ok_or(EvmError::Checksum)
}

/// Parses hex that starts with `0x`. alloy alone would also accept it without the prefix.
pub(crate) fn parse_prefixed<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.starts_with("0x").then(|| text.parse().ok())?
}

/// Serializes an address with its checksum. alloy's own serialization is lowercase.
#[cfg(feature = "http")]
pub(crate) fn serialize_checksummed<S: serde::Serializer>(
    address: &Address,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

pub(crate) fn derive_address(key: &k256::ecdsa::VerifyingKey) -> Address {
    Address::from_raw_public_key(&key.to_sec1_point(false).as_bytes()[1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_address_is_rejected() {
        let usdc = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913";
        let address = parse_address(&usdc.to_lowercase()).unwrap();
        assert_eq!(address.to_string(), usdc);
        assert_eq!(parse_address(usdc), Ok(address));
        assert_eq!(
            parse_address(&usdc.replace("913", "914")),
            Err(EvmError::Checksum)
        );
        for text in [&usdc[2..], &usdc[..41], &format!("0x{usdc}"), ""] {
            assert_eq!(parse_address(text), Err(EvmError::Address));
        }
    }
}
