//! The encodings of hashes and keys in stored records that derive minicbor's traits.

use minicbor::{
    Decode, Decoder, Encode, Encoder,
    bytes::ByteArray,
    decode::Error as DecodeError,
    encode::{Error as EncodeError, Write},
};

use super::{Hash, PublicKey};

type EncodeResult<W> = Result<(), EncodeError<<W as Write>::Error>>;

impl<C> Encode<C> for Hash {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> EncodeResult<W> {
        encoder.bytes(&self.0).map(drop)
    }
}

impl<'b, C> Decode<'b, C> for Hash {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, DecodeError> {
        ByteArray::decode(decoder, context).map(|bytes| Self(bytes.into()))
    }
}

impl<C> Encode<C> for PublicKey {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> EncodeResult<W> {
        encoder.str(&self.to_string()).map(drop)
    }
}

impl<'b, C> Decode<'b, C> for PublicKey {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, DecodeError> {
        decoder.str()?.parse().map_err(DecodeError::message)
    }
}
