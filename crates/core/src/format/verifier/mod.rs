//! Fast verification of many Ed25519 signatures, with the same results as individual verification.

mod cache;
mod comb;

use std::sync::LazyLock;

use cache::{Cache, Table};
use comb::{Comb, Shape, Term, sum_of_products};
use curve25519_dalek::{
    EdwardsPoint, Scalar,
    constants::{ED25519_BASEPOINT_POINT, EIGHT_TORSION},
    edwards::CompressedEdwardsY,
};
use ed25519_dalek::VerifyingKey;
use parking_lot::Mutex;
use sha2::{Digest, Sha512};

use super::PublicKey;

/// A deferred check that `key` signed `message`.
#[derive(Debug, Clone)]
pub struct SignatureCheck {
    /// The claimed signer.
    pub key: PublicKey,
    /// The signed bytes.
    pub message: Vec<u8>,
    /// The signature.
    pub signature: Vec<u8>,
}

impl SignatureCheck {
    /// Returns whether the signature is valid.
    pub fn is_valid(&self) -> bool {
        self.key.is_valid_signature(&self.message, &self.signature)
    }
}

/// Verifies many signatures, with exactly the results of [`PublicKey::is_valid_signature`].
///
/// A repeatedly used Ed25519 key gets a precomputed table, which about halves the verification
/// cost. The most used keys get larger tables, which reduce it to a quarter. This is not batch
/// verification, which accepts signatures that `verify_strict` rejects.
///
/// Share one instance between threads. Memory use is 10 kB per key with a table, and at most 120
/// MB.
#[derive(Default)]
pub struct Verifier {
    cache: Mutex<Cache>,
}

/// The number of signatures that share one field inversion.
const GROUP_SIZE: usize = 128;
const BASE_SHAPE: Shape = Shape {
    teeth: 14,
    blocks: 6,
    columns: 3,
};

static BASE_TABLE: LazyLock<Comb> =
    LazyLock::new(|| Comb::new(ED25519_BASEPOINT_POINT, BASE_SHAPE));
static SMALL_ORDER: LazyLock<[CompressedEdwardsY; 8]> =
    LazyLock::new(|| EdwardsPoint::compress_batch(&EIGHT_TORSION));

impl Verifier {
    /// Returns whether each of `checks` is valid, in order.
    pub fn verify_all(&self, checks: &[SignatureCheck]) -> Vec<bool> {
        let groups = checks.chunks(GROUP_SIZE);
        groups.flat_map(|group| self.verify_group(group)).collect()
    }

    fn verify_group(&self, checks: &[SignatureCheck]) -> Vec<bool> {
        let mut results = vec![false; checks.len()];
        let (mut pending, mut expected, mut terms) = (Vec::new(), Vec::new(), Vec::new());
        for (index, check) in checks.iter().enumerate() {
            let PublicKey::Ed25519(key) = &check.key else {
                results[index] = check.is_valid();
                continue;
            };
            let table = self.cache.lock().lookup_table(key);
            if let Some(r) = compute_expected_r(check, key, table.as_deref(), &mut terms) {
                expected.push(r);
                pending.push((index, key));
            }
        }
        if pending.is_empty() {
            return results;
        }
        let expected = EdwardsPoint::compress_batch_alloc(&expected);
        let mut cache = self.cache.lock();
        for ((index, key), r) in pending.into_iter().zip(expected) {
            // Compression is canonical, so equal bytes mean that the signature's R is this point.
            results[index] = checks[index].signature.starts_with(&r.0)
                && SMALL_ORDER.iter().all(|small| small.0 != r.0);
            if results[index] {
                cache.record_valid_signature(key, (checks.len() - 1 - index) as u64);
            }
        }
        results
    }
}

/// Returns `[s]B - [k]A`, the R of a valid signature, or `None` if the key or s is invalid.
fn compute_expected_r(
    check: &SignatureCheck,
    key: &[u8; 32],
    table: Option<&Table>,
    terms: &mut Vec<Term>,
) -> Option<EdwardsPoint> {
    let (s, k) = compute_scalars(check)?;
    let comb = table.and_then(|table| table.get_or_build_comb(|| negate_key(key)));
    comb.and_then(|minus_key| sum_of_products([(&BASE_TABLE, &s), (minus_key, &k)], terms))
        .or_else(|| {
            Some(EdwardsPoint::vartime_double_scalar_mul_basepoint(
                &k,
                &negate_key(key)?,
                &s,
            ))
        })
}

/// Returns the negated point of `key`, or `None` if the point is invalid or has small order.
fn negate_key(key: &[u8; 32]) -> Option<EdwardsPoint> {
    let key = VerifyingKey::from_bytes(key).ok()?;
    (!key.is_weak()).then(|| -key.to_edwards())
}

/// Returns the signature's s and the challenge k, or `None` if s is not canonical.
fn compute_scalars(check: &SignatureCheck) -> Option<(Scalar, Scalar)> {
    let (r, s) = check.signature.split_first_chunk::<32>()?;
    let s = Scalar::from_canonical_bytes(s.try_into().ok()?).into_option()?;
    let digest = Sha512::new()
        .chain_update(r)
        .chain_update(check.key.as_bytes())
        .chain_update(&check.message);
    let k = Scalar::from_bytes_mod_order_wide(&digest.finalize().into());

    Some((s, k))
}

#[cfg(test)]
mod tests {
    use super::{
        cache::{CHECKS_BEFORE_TABLES, TIERS},
        *,
    };

    /// Signs with chosen torsion in the key and in R, which no honest signer adds.
    fn sign_with_torsion(
        secret: Scalar,
        key_torsion: usize,
        nonce: Scalar,
        r_torsion: usize,
        message: &[u8],
    ) -> SignatureCheck {
        let key = (EdwardsPoint::mul_base(&secret) + EIGHT_TORSION[key_torsion])
            .compress()
            .0;
        let r = (EdwardsPoint::mul_base(&nonce) + EIGHT_TORSION[r_torsion])
            .compress()
            .0;
        let digest = Sha512::digest([&r, &key, message].concat());
        let s = nonce + Scalar::from_bytes_mod_order_wide(&digest.into()) * secret;
        SignatureCheck {
            key: PublicKey::Ed25519(key),
            message: message.to_vec(),
            signature: [r, s.to_bytes()].concat(),
        }
    }

    fn with_order_added_to_s(mut check: SignatureCheck) -> SignatureCheck {
        let mut carry = 1;
        for (byte, order) in check.signature[32..]
            .iter_mut()
            .zip((-Scalar::ONE).to_bytes())
        {
            let sum = u16::from(*byte) + u16::from(order) + carry;
            (*byte, carry) = (sum as u8, sum >> 8);
        }
        check
    }

    /// Returns y = p + `excess`, a non-canonical encoding of y = `excess`.
    fn encode_unreduced(excess: u8, is_negative: bool) -> [u8; 32] {
        let mut bytes = [0xff; 32];
        (bytes[0], bytes[31]) = (0xed + excess, if is_negative { 0xff } else { 0x7f });
        bytes
    }

    /// Returns valid and crafted signatures under the key `secret * B + torsion`, and under
    /// malformed keys.
    fn generate_edge_cases(secret: Scalar, key_torsion: usize) -> Vec<SignatureCheck> {
        let mut rng = fastrand::Rng::with_seed(3);
        let cases = (0..38u8).flat_map(|n| {
            let sign =
                |nonce, r_torsion| sign_with_torsion(secret, key_torsion, nonce, r_torsion, &[n]);
            let (nonce, r_torsion) = (Scalar::from(n + 9).invert(), usize::from(n % 8));
            let (valid, small_r) = (sign(nonce, 0), sign(Scalar::ZERO, r_torsion));
            let mutate_signature =
                |check: &SignatureCheck, mutate: &mut dyn FnMut(&mut Vec<u8>)| {
                    let mut check = check.clone();
                    mutate(&mut check.signature);
                    check
                };
            let with_key = |key| SignatureCheck {
                key: PublicKey::Ed25519(key),
                ..small_r.clone()
            };
            [
                sign(nonce, r_torsion),
                with_order_added_to_s(valid.clone()),
                mutate_signature(&small_r, &mut |bytes| {
                    bytes[..32].copy_from_slice(&encode_unreduced(n % 2, n % 4 > 1))
                }),
                mutate_signature(&valid, &mut |bytes| {
                    bytes[rng.usize(..64)] ^= 1 << rng.u8(..8)
                }),
                mutate_signature(&valid, &mut |bytes| {
                    bytes.resize([0, 32, 63, 65][usize::from(n % 4)], 0)
                }),
                // The largest canonical s is too large for a table.
                mutate_signature(&valid, &mut |bytes| {
                    bytes[32..].copy_from_slice((-Scalar::ONE).as_bytes())
                }),
                with_key(std::array::from_fn(|_| rng.u8(..))),
                with_key(encode_unreduced(n / 2, n % 2 == 1)),
                small_r.clone(),
                valid,
            ]
        });
        cases.collect()
    }

    /// Returns a verifier in which the keys of `checks` have a table of tier `tier`.
    fn create_verifier_with_tables(checks: &[SignatureCheck], tier: usize) -> Verifier {
        let verifier = Verifier::default();
        let mut cache = verifier.cache.lock();
        (0..CHECKS_BEFORE_TABLES).for_each(|_| _ = cache.lookup_table(&[0; 32]));
        // There are few large tables, so only the first keys get one.
        let keys = checks.iter().take(if tier == 0 { usize::MAX } else { 30 });
        for key in keys.map(|check| check.key.as_bytes().try_into().unwrap()) {
            while cache.lookup_table(&key).map(|table| table.shape) != Some(TIERS[tier].shape) {
                cache.record_valid_signature(&key, 0);
            }
        }
        drop(cache);
        verifier
    }

    #[test]
    fn results_match_verify_strict_for_every_table_size() {
        let ordinary = Scalar::from(0x1234_5678_9abc_def1_u64).invert();
        let mixed_order = [0, 1, 2, 4, 7].map(|torsion| (ordinary, torsion));
        let small_order = [0, 1, 2, 4].map(|torsion| (Scalar::ZERO, torsion));
        for (secret, torsion) in mixed_order.into_iter().chain(small_order) {
            let checks = generate_edge_cases(secret, torsion);
            let expected: Vec<_> = checks.iter().map(SignatureCheck::is_valid).collect();
            assert_eq!(expected.contains(&true), secret != Scalar::ZERO);
            let without_table = checks
                .chunks(9)
                .flat_map(|chunk| Verifier::default().verify_all(chunk));
            assert!(without_table.eq(expected.iter().copied()));
            for tier in 0..TIERS.len() {
                assert_eq!(
                    create_verifier_with_tables(&checks, tier).verify_all(&checks),
                    expected
                );
            }
        }
    }

    #[test]
    fn only_valid_signatures_count_towards_a_table() {
        let valid = sign_with_torsion(Scalar::from(5u8), 0, Scalar::from(7u8), 0, b"");
        let invalid = SignatureCheck {
            message: b"other".into(),
            ..valid.clone()
        };
        for (check, expects_table) in [(invalid, false), (valid, true)] {
            let (verifier, key) = (
                Verifier::default(),
                check.key.as_bytes().try_into().unwrap(),
            );
            verifier.verify_all(&vec![check; 300]);
            assert_eq!(
                verifier.cache.lock().lookup_table(&key).is_some(),
                expects_table
            );
        }
    }
}
