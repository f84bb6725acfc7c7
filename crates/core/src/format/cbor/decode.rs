use minicbor::{Decoder, data::Type};

use super::{CborError, EncodingErrorKind, Value};

/// The maximum nesting depth.
pub const MAX_DEPTH: usize = 16;

/// How strictly the decoder enforces deterministic encoding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecodeMode {
    /// Shortest heads and sorted keys; no tags and no floats.
    Deterministic,
    /// Accepts the output of other COSE libraries: any key order, non-minimal heads, tags and
    /// floats. Duplicate keys and indefinite lengths are still rejected.
    Lenient,
}

/// Decodes `bytes` as exactly one item.
///
/// # Errors
///
/// Returns [`CborError::Encoding`] if the item is malformed, violates `mode` or has trailing bytes.
pub fn decode(bytes: &[u8], mode: DecodeMode) -> Result<Value<'_>, CborError> {
    match decode_prefix(bytes, mode)? {
        (value, len) if len == bytes.len() => Ok(value),
        (_, offset) => Err(CborError::Encoding {
            kind: EncodingErrorKind::Trailing,
            offset,
        }),
    }
}

/// Returns the first item of `bytes` and its encoded length.
///
/// # Errors
///
/// Returns [`CborError::Encoding`] if the item is malformed or violates `mode`.
pub fn decode_prefix(bytes: &[u8], mode: DecodeMode) -> Result<(Value<'_>, usize), CborError> {
    let mut reader = Reader {
        decoder: Decoder::new(bytes),
        mode,
    };
    let value = reader.read_item(0)?;
    Ok((value, reader.decoder.position()))
}

/// Returns the encoded length of the first item of a CBOR sequence, in any well-formed encoding.
///
/// # Errors
///
/// Returns [`CborError::Encoding`] if the item is truncated or malformed.
pub fn item_len(bytes: &[u8]) -> Result<usize, CborError> {
    let mut decoder = Decoder::new(bytes);
    decoder
        .skip()
        .map_err(|error| convert_decode_error(&error, 0))?;
    Ok(decoder.position())
}

/// Iterates over the encoded items of a CBOR sequence. Iteration ends after the first error.
pub fn split_sequence(mut bytes: &[u8]) -> impl Iterator<Item = Result<&[u8], CborError>> {
    std::iter::from_fn(move || {
        let len = (!bytes.is_empty()).then(|| item_len(bytes))?;
        let item;
        (item, bytes) = bytes.split_at(*len.as_ref().unwrap_or(&bytes.len()));
        Some(len.map(|_| item))
    })
}

struct Reader<'a> {
    decoder: Decoder<'a>,
    mode: DecodeMode,
}

impl<'a> Reader<'a> {
    fn read_item(&mut self, depth: usize) -> Result<Value<'a>, CborError> {
        let offset = self.decoder.position();
        let error_at_offset = |kind| CborError::Encoding { kind, offset };
        let map_error = |error| convert_decode_error(&error, offset);
        let is_lenient = self.mode == DecodeMode::Lenient;
        let data_type = self.decoder.datatype().map_err(map_error)?;
        if depth >= MAX_DEPTH && matches!(data_type, Type::Array | Type::Map | Type::Tag) {
            return Err(error_at_offset(EncodingErrorKind::TooDeep));
        }
        Ok(match data_type {
            Type::Null => self
                .decoder
                .null()
                .map(|()| Value::Null)
                .map_err(map_error)?,
            Type::Bool => Value::Bool(self.decoder.bool().map_err(map_error)?),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => {
                let value = self.decoder.u64().map_err(map_error)?;
                self.require_shortest(offset, value, 0)?;
                Value::Uint(value)
            }
            Type::I8 | Type::I16 | Type::I32 | Type::I64 => {
                let value = self.decoder.i64().map_err(map_error)?;
                self.require_shortest(offset, (!value).cast_unsigned(), 0)?;
                Value::Negative(value)
            }
            Type::Bytes => {
                let bytes = self.decoder.bytes().map_err(map_error)?;
                self.require_shortest(offset, bytes.len() as u64, bytes.len())?;
                bytes.into()
            }
            Type::String => {
                let text = self
                    .decoder
                    .str()
                    .map_err(|error| match error.is_end_of_input() {
                        true => error_at_offset(EncodingErrorKind::Eof),
                        false => error_at_offset(EncodingErrorKind::InvalidText),
                    })?;
                self.require_shortest(offset, text.len() as u64, text.len())?;
                text.into()
            }
            Type::Array => {
                let len = self.decoder.array().map_err(map_error)?.unwrap_or_default();
                self.require_shortest(offset, len, 0)?;
                let mut items = Vec::with_capacity(len.min(32) as usize);
                for _ in 0..len {
                    items.push(self.read_item(depth + 1)?);
                }
                Value::Array(items)
            }
            Type::Map => {
                let len = self.decoder.map().map_err(map_error)?.unwrap_or_default();
                self.require_shortest(offset, len, 0)?;
                self.read_map(len, depth + 1)?
            }
            Type::Tag if is_lenient => {
                let tag = self.decoder.tag().map_err(map_error)?;
                Value::Tagged(tag.as_u64(), Box::new(self.read_item(depth + 1)?))
            }
            Type::F16 | Type::F32 | Type::F64 | Type::Simple | Type::Undefined | Type::Int
                if is_lenient =>
            {
                self.decoder.skip().map_err(map_error)?;
                Value::Opaque(self.bytes_since(offset))
            }
            Type::BytesIndef | Type::StringIndef | Type::ArrayIndef | Type::MapIndef => {
                return Err(error_at_offset(EncodingErrorKind::Indefinite));
            }
            _ => return Err(error_at_offset(EncodingErrorKind::Unsupported)),
        })
    }

    fn read_map(&mut self, len: u64, depth: usize) -> Result<Value<'a>, CborError> {
        let start = self.decoder.position();
        let mut members = Vec::with_capacity(len.min(32) as usize);
        let mut previous_key: &[u8] = &[];
        let mut known_distinct = true;
        for _ in 0..len {
            let offset = self.decoder.position();
            let key = self.read_item(depth)?;
            let encoded_key = self.bytes_since(offset);
            if self.mode == DecodeMode::Deterministic && encoded_key <= previous_key {
                let kind = match encoded_key == previous_key {
                    true => EncodingErrorKind::DuplicateKey,
                    false => EncodingErrorKind::NonDeterministic,
                };
                return Err(CborError::Encoding { kind, offset });
            }
            known_distinct &= self.mode == DecodeMode::Deterministic
                || encoded_key > previous_key && encoded_key.len() == 1;
            previous_key = encoded_key;
            members.push((key, self.read_item(depth)?));
        }
        if !known_distinct {
            let mut keys: Vec<_> = members.iter().map(|(key, _)| key.encode()).collect();
            keys.sort_unstable();
            if keys.windows(2).any(|pair| pair[0] == pair[1]) {
                return Err(CborError::Encoding {
                    kind: EncodingErrorKind::DuplicateKey,
                    offset: start,
                });
            }
        }
        Ok(Value::Map(members))
    }

    fn require_shortest(
        &self,
        offset: usize,
        argument: u64,
        body_len: usize,
    ) -> Result<(), CborError> {
        let shortest_len = super::head_len(argument);
        if self.mode == DecodeMode::Deterministic
            && self.decoder.position() - offset - body_len != shortest_len
        {
            return Err(CborError::Encoding {
                kind: EncodingErrorKind::NonDeterministic,
                offset,
            });
        }
        Ok(())
    }

    fn bytes_since(&self, offset: usize) -> &'a [u8] {
        &self.decoder.input()[offset..self.decoder.position()]
    }
}

fn convert_decode_error(error: &minicbor::decode::Error, offset: usize) -> CborError {
    let kind = if error.is_end_of_input() {
        EncodingErrorKind::Eof
    } else {
        EncodingErrorKind::Unsupported
    };
    CborError::Encoding { kind, offset }
}
