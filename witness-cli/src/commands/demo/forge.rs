use cedulon_core::{
    format::{Hash, Signer},
    objects::{Object, ObjectError, Signed, SpendReceipt},
};

/// Simulates a dishonest issuer: applies `modify` to each receipt, then relinks and re-signs the
/// chain with `key`, so that the books alone show no tampering.
pub(super) fn forge_books(
    books: impl IntoIterator<Item = Object>,
    key: &dyn Signer,
    modify: impl Fn(&mut SpendReceipt),
) -> Result<Vec<Object>, ObjectError> {
    let (mut last_receipt, mut last_checkpoint) = (None, None);
    let format_link = |hash: Option<Hash>| hash.map(|hash| hash.to_string());
    let forged = books.into_iter().map(|object| match object {
        Object::Receipt(receipt) => {
            let mut claims = receipt.into_claims();
            modify(&mut claims);
            claims.prev_receipt_hash = format_link(last_receipt);
            let receipt = Signed::sign(claims, key)?;
            last_receipt = Some(receipt.hash());
            Ok(Object::Receipt(receipt))
        }
        Object::Checkpoint(checkpoint) => {
            let mut claims = checkpoint.into_claims();
            claims.chain_head_hash = claims.chain_head_hash.and(format_link(last_receipt));
            claims.prev_checkpoint_hash = format_link(last_checkpoint);
            let checkpoint = Signed::sign(claims, key)?;
            last_checkpoint = Some(checkpoint.hash());
            Ok(Object::Checkpoint(checkpoint))
        }
        other => Ok(other),
    });
    forged.collect()
}
