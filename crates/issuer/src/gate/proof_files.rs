//! The proofs of anchored checkpoints, each in a file named for its checkpoint's hash.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use cedulon_core::{
    format::{
        Hash, PublicKey,
        cbor::{DecodeMode, Value},
        cose::{Sign1, label},
    },
    scitt::{MAX_PROOF_BYTES, Statement, TransparentStatement},
};
use cedulon_storage::{
    disk,
    disk::{Access, DiskError},
};

use crate::books::{Books, GateBooksError};

pub(super) fn get_proof_path(dir: &Path, checkpoint: Hash) -> PathBuf {
    dir.join(format!("{checkpoint}.scitt"))
}

/// Saves `proof` from `witness`. One file contains the anchor with a receipt from each witness.
pub(super) fn save_proof(
    dir: &Path,
    checkpoint: Hash,
    proof: &[u8],
    witness: &PublicKey,
) -> Result<(), DiskError> {
    disk::create_dir(dir)?;
    let path = &get_proof_path(dir, checkpoint);
    if !path.exists() {
        return disk::create(path, proof, Access::Private);
    }
    let saved = disk::read(path, MAX_PROOF_BYTES)?;
    match (
        [&saved[..], proof].map(TransparentStatement::parse),
        Sign1::parse(proof, DecodeMode::Lenient),
    ) {
        ([Ok(saved), Ok(new)], Ok(message))
            if saved.id() == new.id() && saved.verify(witness, None).is_err() =>
        {
            let receipts = Value::array([new.receipts(), saved.receipts()].concat());
            let merged =
                message.encode_tagged(&Value::from_labelled([(label::RECEIPTS, receipts)]));
            disk::replace(path, &merged, Access::Private)
        }
        _ => Ok(()),
    }
}

/// Rejects books that are missing a checkpoint whose anchor, signed by their own key, is saved in
/// `dir`.
pub(super) fn check_saved_proofs(dir: &Path, books: &Books) -> Result<(), GateBooksError> {
    let known_hashes: HashSet<Hash> = books.ledger.epochs().map(|(epoch, _)| epoch.hash).collect();
    let is_missing_from_books = |path: &Path| {
        let file_name_hash: Hash = path.file_stem()?.to_str()?.parse().ok()?;
        let proof = (!known_hashes.contains(&file_name_hash))
            .then(|| disk::read(path, MAX_PROOF_BYTES).ok())??;
        let anchor =
            Statement::verify(&TransparentStatement::parse(&proof).ok()?.logged_bytes()).ok()?;
        Some(
            books.ledger.chain.keys().any(|key| *anchor.issuer() == key)
                && !known_hashes.contains(&anchor.epoch_claim()?.hash),
        )
    };
    let mut paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    let proof = paths.find(|path| is_missing_from_books(path) == Some(true));
    proof.map_or(Ok(()), |proof| Err(GateBooksError::OldCopy { proof }))
}
