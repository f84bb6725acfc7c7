//! EIP-712 hashing, for structs without nested members.

use alloy_primitives::Keccak256;

use super::{Address, U256, Word, keccak};

/// The value of one member of a flat struct.
#[derive(Debug, Clone, Copy)]
pub enum Field<'a> {
    /// `string`
    String(&'a str),
    /// `uint256`
    Uint(U256),
    /// `address`
    Address(Address),
    /// `bytes32`
    Bytes32(Word),
}

/// Computes EIP-712's `hashStruct`. The type string is derived from `members`, so the two match.
fn hash_struct(name: &str, members: &[(&str, Field<'_>)]) -> Word {
    let mut type_hash = Keccak256::new();
    type_hash.update(name);
    for (index, (member, field)) in members.iter().enumerate() {
        let solidity_type = match field {
            Field::String(_) => "string ",
            Field::Uint(_) => "uint256 ",
            Field::Address(_) => "address ",
            Field::Bytes32(_) => "bytes32 ",
        };
        for part in [if index == 0 { "(" } else { "," }, solidity_type, member] {
            type_hash.update(part);
        }
    }
    type_hash.update(")");
    let mut hash = Keccak256::new();
    hash.update(type_hash.finalize());
    for (_, field) in members {
        let word = match *field {
            Field::String(text) => keccak(text.as_bytes()),
            Field::Uint(number) => number.into(),
            Field::Bytes32(word) => word,
            Field::Address(address) => address.into_word(),
        };
        hash.update(word.0);
    }
    hash.finalize()
}

/// An EIP-712 domain, as its separator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Domain(Word);

impl Domain {
    /// Returns the domain with these members; `contract` is `verifyingContract`.
    pub fn new(name: &str, version: &str, chain_id: u64, contract: Option<Address>) -> Self {
        let mut members = vec![
            ("name", Field::String(name)),
            ("version", Field::String(version)),
            ("chainId", Field::Uint(U256::from(chain_id))),
        ];
        members.extend(contract.map(|contract| ("verifyingContract", Field::Address(contract))));
        Self(hash_struct("EIP712Domain", &members))
    }

    /// Returns the digest that a wallet signs for the struct `name` with `members`.
    pub fn digest(&self, name: &str, members: &[(&str, Field<'_>)]) -> Word {
        keccak(
            [
                &b"\x19\x01"[..],
                &self.0[..],
                &hash_struct(name, members)[..],
            ]
            .concat(),
        )
    }
}
