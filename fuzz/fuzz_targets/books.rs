//! Runs a complete audit on the input, parsed as books in any format and as an extract.
#![no_main]

use cedulon_books::{Reader, SignedExtract};
use cedulon_core::format::{SecretKey, Signer};
use cedulon_verifier::audit::{Evidence, Terms, audit};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let extracts = SignedExtract::read(bytes)
        .into_iter()
        .map(|extract| ("extract".into(), extract))
        .collect();
    let terms = Terms {
        issuer_keys: vec![SecretKey::from_seed([1; 32]).public_key().into()],
        ..Terms::default()
    };
    let _ = audit(
        &terms,
        Reader::new("books", bytes).into_iter().flatten(),
        Evidence {
            extracts,
            ..Evidence::default()
        },
    );
});
