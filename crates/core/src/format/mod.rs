//! Encodings and cryptographic primitives, independent of the payment domain.

mod any_key;
#[doc(hidden)]
pub mod cbor;
pub(crate) mod ccf;
#[doc(hidden)]
pub mod cose;
mod hash;
#[doc(hidden)]
pub mod json;
mod key;
mod lookahead;
pub mod merkle;
mod record_codec;
mod signer;
mod text;
mod toml_error;
mod verifier;
pub(crate) mod x509;

pub use any_key::AnyKey;
pub(crate) use any_key::{Scheme, Sha2};
pub use cbor::CborError;
pub use ccf::CcfInclusion;
pub use hash::{Hash, HashError};
pub use json::JsonError;
pub use key::{KeyError, Kid, PublicKey};
pub use lookahead::Lookahead;
#[cfg(feature = "os")]
pub use signer::random_bytes;
pub use signer::{SecretKey, SignError, Signer};
pub use text::{TextDecodeError, decode_text};
pub use toml_error::TomlError;
pub use verifier::{SignatureCheck, Verifier};
pub use x509::{CertificateError, DidX509};
