//! The C2SP text formats, and tiles.
#![no_main]

use cedulon_core::{
    format::PublicKey,
    tlog::{ConsistencyProof, EntryProof, NoteKey, SignedHead, Tile, TrustPolicy},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(head) = text.parse::<SignedHead>() {
        let reparsed: Option<SignedHead> = head.to_string().parse().ok();
        assert_eq!(
            reparsed.map(|reparsed| (reparsed.size(), reparsed.root())),
            Some((head.size(), head.root()))
        );
        assert!(!head.is_signed_by(&PublicKey::Ed25519([9; 32])));
    }
    let _ = (
        text.parse::<ConsistencyProof>(),
        text.parse::<EntryProof>(),
        text.parse::<NoteKey>(),
        TrustPolicy::parse(&text),
    );
    if let Some(tile) = text.lines().next().and_then(Tile::from_path) {
        let body = bytes
            .splitn(2, |byte| *byte == b'\n')
            .nth(1)
            .unwrap_or_default();
        let _ = (
            tile.range(),
            tile.is_within(1000),
            tile.decode_hashes(body),
            tile.decode_statements(body),
        );
    }
});
