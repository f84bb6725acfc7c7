//! Verifies proofs with the test vectors' keys, so that their signatures are valid and the later
//! checks run. With no pinned issuer, a statement's certificates are parsed and checked against its
//! `did:x509`.
#![no_main]

use std::sync::LazyLock;

use cedulon_core::format::{AnyKey, DidX509};
use cedulon_verifier::verify::verify;

static KEYS: LazyLock<[AnyKey; 2]> = LazyLock::new(|| {
    [
        "did:key:z6MkwVDfCg9LbbY6xjH3EZk8YSFQZujV5Y4y1ZWeER9tDiN3",
        "did:key:z6Mkon3Necd6NkkyfoGoHxid2znGc59LU3K7mubaRcFbLfLX",
    ]
    .map(|did| did.parse().unwrap())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [witness, issuer] = &*KEYS;
    for issuer in [Some(issuer), None] {
        let _ = verify(bytes, Some(witness), issuer).map_err(|error| error.to_string());
    }
    let _ = str::from_utf8(bytes).map(str::parse::<DidX509>);
});
