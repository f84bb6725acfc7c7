//! Deterministic CBOR (RFC 8949 section 4.2.1), with zero-copy decoding.
//!
//! Each value has one accepted encoding, so one signed object has one hash.

mod decode;
mod fields;

use std::{borrow::Cow, convert::Infallible};

pub use decode::{DecodeMode, MAX_DEPTH, decode, decode_prefix, item_len, split_sequence};
pub use fields::Fields;
use minicbor::{Encoder, data::Tag, encode};

use super::Hash;

/// A CBOR item. Decoded strings borrow from the input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value<'a> {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A non-negative integer.
    Uint(u64),
    /// A negative integer.
    Negative(i64),
    /// A byte string.
    Bytes(Cow<'a, [u8]>),
    /// A text string.
    Text(Cow<'a, str>),
    /// An array.
    Array(Vec<Value<'a>>),
    /// A map. Encoding sorts the keys.
    Map(Vec<(Value<'a>, Value<'a>)>),
    /// A tagged item.
    Tagged(u64, Box<Value<'a>>),
    /// The raw encoding of an uninterpreted item, such as a float.
    Opaque(&'a [u8]),
}

/// An error from decoding CBOR or accessing a map member.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CborError {
    /// The encoding is malformed or non-deterministic.
    #[error("{kind} at byte {offset}")]
    Encoding {
        /// The kind of error.
        kind: EncodingErrorKind,
        /// The byte offset from the start of the enclosing byte string.
        offset: usize,
    },
    /// A member is missing or has the wrong type.
    #[error("{name} must be {expected}")]
    Member {
        /// The member's name.
        name: &'static str,
        /// A description of the expected type.
        expected: &'static str,
    },
}

/// The kind of an encoding error. Each message starts with its Cedulon error code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its documentation")]
pub enum EncodingErrorKind {
    #[error("cbor-eof: unexpected end of input")]
    Eof,
    #[error("cbor-trailing: bytes follow the item")]
    Trailing,
    #[error("cbor-too-deep: more than 16 levels of nesting")]
    TooDeep,
    #[error("cbor-duplicate-key: a map key is repeated")]
    DuplicateKey,
    #[error("cbor-non-deterministic: a length or integer is padded, or keys are out of order")]
    NonDeterministic,
    #[error("cbor-invalid-text: text is not UTF-8")]
    InvalidText,
    #[error("cbor-indefinite: a length is indefinite")]
    Indefinite,
    #[error("cbor-unsupported: a tag, float or other type that is not allowed here")]
    Unsupported,
}

impl<'a> Value<'a> {
    /// Creates a map with integer labels.
    pub fn from_labelled(members: impl IntoIterator<Item = (i64, Value<'a>)>) -> Self {
        Self::Map(
            members
                .into_iter()
                .map(|(label, value)| (label.into(), value))
                .collect(),
        )
    }

    /// Creates an array of `items`.
    pub fn array<T: Into<Value<'a>>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    /// Returns the deterministic encoding.
    pub fn encode(&self) -> Vec<u8> {
        encode_with(256, |encoder| self.write(encoder))
    }

    /// Returns the value if it is an integer in the range of `i64`.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Uint(value) => i64::try_from(*value).ok(),
            Self::Negative(value) => Some(*value),
            _ => None,
        }
    }

    /// Returns the value if it is an unsigned integer.
    pub fn as_uint(&self) -> Option<u64> {
        match self {
            Self::Uint(value) => Some(*value),
            _ => None,
        }
    }

    /// Returns the value if it is a text string.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the value if it is a byte string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Returns the value as a digest if it is a 32-byte string.
    pub fn as_hash(&self) -> Option<Hash> {
        Hash::from_slice(self.as_bytes()?)
    }

    /// Returns the items if the value is an array.
    pub fn as_array(&self) -> Option<&[Value<'a>]> {
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub(super) fn write(&self, encoder: &mut Encoder<Vec<u8>>) -> EncodeResult {
        match self {
            Self::Null => _ = encoder.null()?,
            Self::Bool(value) => _ = encoder.bool(*value)?,
            Self::Uint(value) => _ = encoder.u64(*value)?,
            Self::Negative(value) => _ = encoder.i64(*value)?,
            Self::Bytes(bytes) => _ = encoder.bytes(bytes)?,
            Self::Text(text) => _ = encoder.str(text)?,
            Self::Opaque(encoded) => encoder.writer_mut().extend_from_slice(encoded),
            Self::Tagged(tag, item) => item.write(encoder.tag(Tag::new(*tag))?)?,
            Self::Array(items) => {
                encoder.array(items.len() as u64)?;
                items.iter().try_for_each(|item| item.write(encoder))?;
            }
            Self::Map(members) => {
                let mut sorted: Vec<_> = members
                    .iter()
                    .map(|(key, value)| (encode_with(8, |encoder| key.write(encoder)), value))
                    .collect();
                sorted.sort_by(|(a, _), (b, _)| a.cmp(b));
                encoder.map(sorted.len() as u64)?;
                for (key, value) in sorted {
                    encoder.writer_mut().extend_from_slice(&key);
                    value.write(encoder)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the length of the shortest head that encodes `argument`.
pub(crate) fn head_len(argument: u64) -> usize {
    match argument {
        ..24 => 1,
        24..0x100 => 2,
        0x100..0x1_0000 => 3,
        0x1_0000..0x1_0000_0000 => 5,
        _ => 9,
    }
}

pub(crate) type EncodeResult = Result<(), encode::Error<Infallible>>;

/// Returns the bytes that `write_items` encodes. Hot paths use this to avoid building a [`Value`].
pub(crate) fn encode_with(
    capacity: usize,
    write_items: impl FnOnce(&mut Encoder<Vec<u8>>) -> EncodeResult,
) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::with_capacity(capacity));
    // Writing to a `Vec` cannot fail.
    let _ = write_items(&mut encoder);
    encoder.into_writer()
}

macro_rules! value_from {
    ($($source:ty => $convert:expr;)*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(source: $source) -> Self {
                $convert(source)
            }
        }
    )*};
}

value_from! {
    bool => Value::Bool;
    u64 => Value::Uint;
    i64 => |int: i64| u64::try_from(int).map_or(Value::Negative(int), Value::Uint);
    &'a str => |text| Value::Text(Cow::Borrowed(text));
    &'a String => |text: &'a String| Value::Text(Cow::Borrowed(text));
    String => |text| Value::Text(Cow::Owned(text));
    &'a [u8] => |bytes| Value::Bytes(Cow::Borrowed(bytes));
    Vec<u8> => |bytes| Value::Bytes(Cow::Owned(bytes));
    &'a Hash => |hash: &'a Hash| Value::Bytes(Cow::Borrowed(&hash.0));
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(optional: Option<T>) -> Self {
        optional.map_or(Self::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value<'static> {
        match rng.u8(..if depth == 0 { 6 } else { 8 }) {
            0 => Value::Null,
            1 => rng.bool().into(),
            2 => (rng.u64(..) >> rng.u32(..64)).into(),
            3 => (rng.i64(..) >> rng.u32(..64)).into(),
            4 => vec![rng.u8(..); rng.usize(..300)].into(),
            5 => "é".repeat(rng.usize(..20)).into(),
            6 => Value::array((0..rng.u8(..5)).map(|_| random_value(rng, depth - 1))),
            _ => Value::from_labelled(
                (0..rng.i64(0..5)).map(|n| ((n - 2) * 200, random_value(rng, depth - 1))),
            ),
        }
    }

    #[test]
    fn deterministic_decoding_accepts_one_encoding_per_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let mut bytes = random_value(&mut rng, 3).encode();
            assert_eq!(
                decode(&bytes, DecodeMode::Deterministic).unwrap().encode(),
                bytes
            );
            let offset = rng.usize(..bytes.len());
            bytes[offset] = rng.u8(..);
            if let Ok(value) = decode(&bytes, DecodeMode::Deterministic) {
                assert_eq!(value.encode(), bytes);
            }
        }
    }

    #[test]
    fn invalid_encodings_are_rejected_with_their_error_kind() {
        let too_deep = format!("{}00", "81".repeat(17));
        for (hex, expected, lenient_accepts) in [
            ("1801", EncodingErrorKind::NonDeterministic, true),
            ("580161", EncodingErrorKind::NonDeterministic, true),
            ("a202000100", EncodingErrorKind::NonDeterministic, true),
            ("c100", EncodingErrorKind::Unsupported, true),
            ("f93c00", EncodingErrorKind::Unsupported, true),
            ("a201000100", EncodingErrorKind::DuplicateKey, false),
            ("9f00ff", EncodingErrorKind::Indefinite, false),
            ("61ff", EncodingErrorKind::InvalidText, false),
            ("0000", EncodingErrorKind::Trailing, false),
            ("9b7fffffffffffffff", EncodingErrorKind::Eof, false),
            (too_deep.as_str(), EncodingErrorKind::TooDeep, false),
        ] {
            let bytes = const_hex::decode(hex).unwrap();
            let Err(CborError::Encoding { kind, .. }) = decode(&bytes, DecodeMode::Deterministic)
            else {
                panic!("{hex} was accepted");
            };
            assert_eq!(kind, expected, "{hex}");
            assert_eq!(
                decode(&bytes, DecodeMode::Lenient).is_ok(),
                lenient_accepts,
                "{hex}"
            );
        }
        // A duplicate key, of which one occurrence has a non-minimal encoding.
        assert!(decode(&[0xa2, 0x01, 0x00, 0x18, 0x01, 0x00], DecodeMode::Lenient).is_err());
    }
}
