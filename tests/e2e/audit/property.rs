//! Honest books always pass, and no single change to them passes as unconditional.

use cedulon_books::{Reader, SignedExtract};
use cedulon_core::{
    format::Signer,
    objects::{Outcome, Signed, SpendReceipt},
};
use cedulon_verifier::audit::{Evidence, Guarantee, Report, audit};
use fastrand::Rng;

use crate::support::{books::*, derive_test_key};

fn generate_honest_case(rng: &mut Rng) -> AuditCase {
    let (hours, seller) = (rng.u64(1..4), derive_test_key(3));
    let (mut spends, mut manifests) = (Vec::new(), Vec::new());
    for hour in 0..hours {
        for _ in 0..rng.u8(1..4) {
            let mut spend = SpendReceipt {
                amount: (rng.u128(..) >> rng.u32(..128)).to_string(),
                currency: rng.choice(["USD", "EUR", "€"]).unwrap().into(),
                payee: rng.choice(["seller", "other"]).unwrap().into(),
                ..build_spend_receipt(spends.len() as u64, START + hour * HOUR + rng.u64(..HOUR))
            };
            if !spends.is_empty() && rng.u8(..5) == 0 {
                (spend.outcome, spend.payee) = (Outcome::Aborted, "other".into());
            }
            if rng.u8(..3) == 0 {
                let manifest = Signed::sign(build_matching_manifest(&spend), &seller).unwrap();
                bind_manifest(&mut spend, &manifest);
                manifests.push(manifest.bytes().to_vec());
            }
            spends.push(spend);
        }
    }
    let mut case = AuditCase::from_spends(&issuer_secret_key(), spends, hours);
    let sold = case
        .receipts
        .iter()
        .filter(|receipt| receipt.claims().payee == "seller");
    case.extra_objects = sold
        .map(|receipt| {
            countersign_receipt(receipt, b"goods", &seller)
                .bytes()
                .to_vec()
        })
        .collect();
    case.extra_objects.extend(manifests);
    case.terms.manifest_keys = vec![seller.public_key().into()];
    case.terms.payee_keys = vec![("seller".into(), seller.public_key().into())];
    case
}

fn is_unconditional_pass(report: &Report) -> bool {
    report.ok && report.guarantee == Guarantee::Unconditional
}

/// Returns whether `objects` and `extract` pass unconditionally. Unreadable input does not pass.
fn passes_audit(case: &AuditCase, objects: &[Vec<u8>], extract: &[u8]) -> bool {
    let books = objects.concat();
    let (Ok(books), Ok(extract)) = (
        Reader::new("books", &books[..]),
        SignedExtract::read(extract),
    ) else {
        return false;
    };
    let extracts = vec![("extract".into(), extract)];
    let report = audit(
        &case.terms,
        books,
        Evidence {
            extracts,
            ..Evidence::default()
        },
    );
    report.is_ok_and(|report| is_unconditional_pass(&report))
}

fn mutate_row(case: &mut AuditCase, rng: &mut Rng) {
    let index = rng.usize(..case.rows_mut().len());
    let rows = case.rows_mut();
    match rng.u8(..8) {
        0 => rows[index].amount.push('1'),
        1 => rows[index].currency.push('C'),
        2 => rows[index].reference.push('x'),
        3 => rows[index].timestamp_ms += 3 * HOUR,
        4 => rows[index].beneficiary = Some("thief".into()),
        5 => drop(rows.remove(index)),
        6 => rows.push(rows[index].clone()),
        _ => rows.extend(build_settlement_row(&build_spend_receipt(
            99,
            START + rng.u64(..HOUR),
        ))),
    }
}

#[test]
fn any_single_mutation_of_honest_books_prevents_an_unconditional_pass() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let mut case = generate_honest_case(&mut rng);
        let mut objects = case.encode_objects();
        rng.shuffle(&mut objects);
        let signed = |case: &AuditCase| case.build_evidence().extracts[0].1.to_json();
        let mut extract = signed(&case);
        assert!(
            passes_audit(&case, &objects, &extract),
            "seed {seed}: {:#?}",
            case.audit()
        );

        let index = rng.usize(..objects.len());
        match seed % 6 {
            0 | 1 => {
                let byte = rng.usize(..objects[index].len());
                objects[index][byte] ^= rng.u8(1..);
            }
            2 => {
                let body = str::from_utf8(&extract)
                    .unwrap()
                    .find(",\"signature\"")
                    .unwrap();
                extract[rng.usize(8..body)] ^= rng.u8(1..);
            }
            3 => {
                mutate_row(&mut case, &mut rng);
                extract = signed(&case);
            }
            4 => drop(objects.remove(index)),
            _ => objects.push(match rng.u8(..3) {
                0 => rng.choice(&case.receipts).unwrap().bytes().to_vec(),
                1 => rng.choice(&case.checkpoints).unwrap().bytes().to_vec(),
                _ => Signed::sign(
                    build_spend_receipt(99, START),
                    &derive_test_key(rng.u8(1..3)),
                )
                .unwrap()
                .bytes()
                .to_vec(),
            }),
        }
        assert!(!passes_audit(&case, &objects, &extract), "seed {seed}");
    }
}

#[test]
fn the_order_of_the_books_does_not_change_the_findings() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let mut case = generate_honest_case(&mut rng);
        mutate_row(&mut case, &mut rng);
        case.receipts.remove(rng.usize(..case.receipts.len()));
        let before = format_findings(&case.audit().findings);
        rng.shuffle(&mut case.receipts);
        rng.shuffle(&mut case.checkpoints);
        let without_byte_offsets = |list: Vec<String>| {
            list.into_iter()
                .filter(|finding| !finding.contains("books, byte"))
                .collect::<Vec<_>>()
        };
        assert!(!without_byte_offsets(before.clone()).is_empty());
        assert_eq!(
            without_byte_offsets(format_findings(&case.audit().findings)),
            without_byte_offsets(before),
            "seed {seed}"
        );
    }
}
