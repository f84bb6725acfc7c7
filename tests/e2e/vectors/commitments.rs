//! Openings of a receipt anchor's commitments.

use cedulon_core::{
    format::{Hash, cbor::Value},
    scitt::{CommittedField, Opening},
};
use serde_json::json;

use super::{
    Case,
    anchors::{create_openings, sign_receipt_anchor},
    build_invalid_case, build_valid_case, encode_hex,
};

pub(super) fn build_commitment_cases() -> Vec<Case> {
    let all_openings = create_openings();
    let input = |committed: &[Opening], opening: &Opening| json!({"anchor": encode_hex(sign_receipt_anchor(committed).bytes()), "opening": opening});
    let [payer, payee, amount] = all_openings.clone();
    // Builds the preimage explicitly, so that the vectors also fix its encoding.
    let accept_case = |name, opening: &Opening, field: &[&'static str]| {
        let binding = [
            "cedulon-commitment/1".into(),
            Value::from(&opening.receipt_hash),
            Value::from(&opening.salt),
        ];
        let preimage = Value::array(
            binding
                .into_iter()
                .chain(field.iter().map(|text| (*text).into())),
        );
        build_valid_case(
            name,
            input(&all_openings, opening),
            json!({"commitment": Hash::of(&preimage.encode())}),
        )
    };
    let reject_case = |name, opening| {
        build_invalid_case(name, input(&all_openings, &opening), "opens no commitment")
    };
    let amount_field = |amount: &str, currency: &str| CommittedField::Amount {
        amount: amount.into(),
        currency: currency.into(),
    };
    vec![
        accept_case("The payer", &payer, &["payer", "agent-1"]),
        accept_case("A payee that is not ASCII", &payee, &["payee", "café"]),
        accept_case("The amount", &amount, &["amount", "250", "USD"]),
        reject_case(
            "Another amount",
            Opening {
                field: amount_field("25", "USD"),
                ..amount
            },
        ),
        reject_case(
            "Another currency",
            Opening {
                field: amount_field("250", "EUR"),
                ..amount
            },
        ),
        reject_case(
            "A digit moved into the currency",
            Opening {
                field: amount_field("25", "0USD"),
                ..amount
            },
        ),
        reject_case(
            "Another field's salt",
            Opening {
                salt: payer.salt,
                ..amount.clone()
            },
        ),
        reject_case(
            "Another receipt",
            Opening {
                receipt_hash: Hash::of(b"another"),
                ..amount.clone()
            },
        ),
        reject_case(
            "The payer passed off as the payee",
            Opening {
                field: CommittedField::Payee {
                    payee: "agent-1".into(),
                },
                ..payer
            },
        ),
        build_invalid_case(
            "A field that was not committed to",
            input(&all_openings[..2], &amount),
            "opens no commitment",
        ),
    ]
}
