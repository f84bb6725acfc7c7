use cedulon_core::{
    format::{Hash, PublicKey, Signer},
    objects::{DecisionToken, Signed},
};

use super::{
    denial::{Denial, Reason},
    request::Request,
};

/// Signs the token of an allowed `request`. Ed25519 is deterministic, so it need not be stored.
pub(super) fn sign_token(
    request: &Request,
    policy_hash: Hash,
    expiry_ms: u64,
    signer: &dyn Signer,
) -> Result<Signed<DecisionToken>, Denial> {
    let claims = DecisionToken {
        request_hash: request.hash().to_string(),
        policy_hash: policy_hash.to_string(),
        expiry_ms,
        nonce: request.nonce.clone(),
        single_use_id: format!("dec-{}", request.nonce),
    };
    Signed::sign(claims, signer).map_err(|error| Reason::EngineFault.with_detail(error))
}

/// Returns the decoded `token`, if it is the Decision Token of `key` for exactly `request`.
///
/// Only the gate knows whether it has been used: see [`Gate::redeem`](super::Gate::redeem).
///
/// # Errors
///
/// Returns a denial if the signature is invalid, or the token has expired or is for another
/// request.
pub fn check_token(
    token: &[u8],
    request: &Request,
    key: &PublicKey,
    now_ms: u64,
) -> Result<Signed<DecisionToken>, Denial> {
    let token = Signed::<DecisionToken>::decode(token)
        .and_then(|token| token.verify(key).map(|()| token))
        .map_err(|error| Reason::DecisionBadSig.with_detail(error))?;
    let claims = token.claims();
    Reason::DecisionExpired.deny_unless(
        now_ms <= claims.expiry_ms,
        || "the token has expired; request a new decision",
    )?;
    let is_bound =
        claims.request_hash == request.hash().to_string() && claims.nonce == request.nonce;
    Reason::DecisionMismatch.deny_unless(
        is_bound,
        || "the six fields are not those that were allowed",
    )?;
    Ok(token)
}

#[cfg(test)]
mod tests {
    use cedulon_core::format::SecretKey;

    use super::*;

    #[test]
    fn a_token_is_valid_only_for_its_key_and_request_until_it_expires() {
        let (key, other) = (SecretKey::from_seed([1; 32]), SecretKey::from_seed([2; 32]));
        let request = Request {
            amount: 5.into(),
            currency: "USD".into(),
            manifest_hash: None,
            nonce: "n".repeat(32),
            payee: "shop".into(),
            tool: None,
        };
        let token = sign_token(&request, Hash::of(b""), 1000, &key).unwrap();
        let check = |token: &[u8], request: &Request, key: &SecretKey, now_ms| {
            check_token(token, request, &key.public_key(), now_ms)
                .err()
                .map(|denial| denial.code)
        };
        assert_eq!(check(token.bytes(), &request, &key, 1000), None);
        assert_eq!(
            check(token.bytes(), &request, &key, 1001),
            Some(Reason::DecisionExpired)
        );
        assert_eq!(
            check(token.bytes(), &request, &other, 0),
            Some(Reason::DecisionBadSig)
        );
        for index in 0..token.bytes().len() {
            let mut tampered = token.bytes().to_vec();
            tampered[index] ^= 1;
            assert_eq!(
                check(&tampered, &request, &key, 0),
                Some(Reason::DecisionBadSig)
            );
        }
        let changes: [fn(&mut Request); 6] = [
            |request| request.amount = 6.into(),
            |request| request.currency = "EUR".into(),
            |request| request.manifest_hash = Some(Hash::of(b"")),
            |request| request.nonce.push('n'),
            |request| request.payee = "thief".into(),
            |request| request.tool = Some("other".into()),
        ];
        for change in changes {
            let mut changed = request.clone();
            change(&mut changed);
            assert_eq!(
                check(token.bytes(), &changed, &key, 0),
                Some(Reason::DecisionMismatch)
            );
        }
    }
}
