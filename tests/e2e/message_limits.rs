//! Signers with a message size limit, such as hardware tokens.

use cedulon_core::{
    format::{Hash, PublicKey, SecretKey, SignError, Signer, cbor::DecodeMode, cose::Sign1},
    scitt::{HistoryPage, LoggedStatement, SignedTree, Statement, content_type},
};

use crate::support::derive_test_key;

/// The approximate maximum message size of a YubiHSM 2.
pub(crate) const YUBIHSM_MESSAGE_BYTES: usize = 2019;

/// A key that rejects a message of over `max_bytes`.
pub(crate) struct LimitedKey {
    pub key: SecretKey,
    pub max_bytes: usize,
}

impl Signer for LimitedKey {
    fn public_key(&self) -> PublicKey {
        self.key.public_key()
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        match message.len() > self.max_bytes {
            true => Err(SignError::new("CKR_DATA_LEN_RANGE")),
            false => self.key.sign(message),
        }
    }

    fn has_message_limit(&self) -> bool {
        true
    }
}

fn create_limited_key(max_bytes: usize) -> LimitedKey {
    let key = derive_test_key(1);
    LimitedKey { key, max_bytes }
}

#[test]
fn a_witness_statement_of_any_size_signs_at_most_1_kib() {
    let signer = create_limited_key(1024);
    for content_type in [
        content_type::POLICY,
        content_type::EVIDENCE,
        content_type::CERTIFICATES,
        content_type::HISTORY,
    ] {
        for length in (0..1100).step_by(20).chain([1 << 20]) {
            let signed = Statement::sign(content_type, "sub", vec![7; length], &signer).unwrap();
            assert_eq!(Statement::verify(signed.bytes()).unwrap(), signed);
            assert!(length > 800 || !signed.is_prehashed(), "{length}");
        }
    }
}

#[test]
fn a_prehashed_signature_covers_the_header_and_the_payload() {
    let signer = create_limited_key(1024);
    let signed = Statement::sign(content_type::POLICY, "sub", vec![7; 1100], &signer).unwrap();
    for offset in (0..signed.bytes().len()).filter(|offset| offset % 7 == 0) {
        let mut bytes = signed.bytes().to_vec();
        bytes[offset] ^= 1;
        assert!(Statement::verify(&bytes).is_err(), "{offset}");
    }
}

#[test]
fn other_content_types_are_never_prehashed() {
    let signer = create_limited_key(1024);
    assert!(Statement::sign("text/plain", "sub", vec![7; 1100], &signer).is_err());

    // The same header with a content type of equal length, which only an issuer would write.
    let signed = Statement::sign(content_type::POLICY, "sub", vec![7; 1100], &signer).unwrap();
    let protected = Sign1::parse(signed.bytes(), DecodeMode::Lenient)
        .unwrap()
        .protected;
    let offset = protected
        .windows(6)
        .position(|name| name == b"policy")
        .unwrap();
    let mut bytes = signed.bytes().to_vec();
    bytes[4 + offset..][..6].copy_from_slice(b"report");
    let error = Statement::parse(&bytes).unwrap_err();
    assert!(error.to_string().starts_with("alg must be"), "{error}");
}

#[test]
fn a_history_of_512_epochs_is_signed_within_a_yubihsms_limit() {
    let signer = create_limited_key(YUBIHSM_MESSAGE_BYTES);
    let logged = LoggedStatement {
        statement: vec![0; 330],
        index: 1,
        registered_ms: 1,
        path: None,
    };
    let page = HistoryPage {
        issuer: derive_test_key(2).public_key(),
        nonce: vec![0],
        from: 0,
        tree_size: 600,
        root: Hash::of(b"root"),
        time_ms: 1,
        stream: None,
        epochs: vec![logged; HistoryPage::MAX_EPOCHS],
        evidence: Vec::new(),
        key_events: Vec::new(),
        next: None,
        next_evidence: None,
    };
    let signed = page.sign(&signer).unwrap();
    let verified = Statement::verify(signed.bytes()).unwrap();
    assert_eq!(HistoryPage::from_statement(&verified).unwrap(), page);
    let tree = SignedTree::verify(signed.bytes(), &signer.public_key()).unwrap();
    assert_eq!(tree.size(), 600);
}
