//! Tests artifacts from the published SDK, and mutations of them.

use serde_json::json;

use super::{
    CAPTURE_TIME_ARGUMENT, expect_array, expect_str, format_settlements_argument,
    format_signer_file, load_vectors,
};
use crate::support::{shared_path, x402::Workdir};

const SDKS: [&str; 2] = ["sdk-2.27.0", "sdk-2.29.0"];

#[test]
fn each_artifact_has_the_expected_verdict() {
    let (workdir, cases) = (Workdir::new(), load_vectors("x402/artifacts"));
    assert_eq!(expect_array(&cases).len(), 73);
    let mut digests = std::collections::HashMap::new();
    for case in expect_array(&cases) {
        let name = expect_str(&case["name"]);
        let valid = match (
            expect_str(&case["expect"]),
            name.rsplit('/').next().unwrap(),
        ) {
            ("policy", "unsigned-amount-in-payload" | "duplicate-member") => false,
            ("policy", "issuedAt-as-string" | "high-s" | "v-0-or-1" | "transaction-omitted") => {
                true
            }
            ("valid", _) => true,
            ("reject", _) => false,
            other => panic!("no expected verdict for {other:?}"),
        };
        println!("{name}");
        workdir
            .write_file("artifact", &case["artifact"])
            .write_file("signer", format_signer_file(&case["authorizedSigner"]));
        let arguments = format!("artifact --signer signer {CAPTURE_TIME_ARGUMENT}");
        let report = workdir.verify(
            &format!("{arguments} --kind {}", expect_str(&case["kind"])),
            (!valid).into(),
        );
        if valid {
            assert_eq!(workdir.verify(&arguments, 0)["kind"], case["kind"]);
            assert_eq!(
                workdir.verify(&format!("artifact {CAPTURE_TIME_ARGUMENT}"), 1)["ok"],
                false
            );
            let first = digests.entry((
                report["signer"].to_string(),
                report["statement"].to_string(),
            ));
            assert_eq!(*first.or_insert(report["digest"].clone()), report["digest"]);
        }
    }
    // The 20 originals, and the offer that never expires.
    assert_eq!(digests.len(), 21);
}

#[test]
fn a_verified_exchange_links_only_if_its_transaction_hash_is_signed() {
    let workdir = Workdir::new();
    for sdk in SDKS {
        for exchange in expect_array(&load_vectors(&format!("x402/{sdk}/exchanges"))) {
            let header = |index: usize, name| {
                expect_str(&exchange["http"][index]["response"]["headers"][name])
            };
            workdir
                .write_file("signer", format_signer_file(&exchange["signer"]))
                .write_file("exchange", exchange)
                .write_file("402", header(0, "payment-required"))
                .write_file("200", header(1, "payment-response"));
            let arguments = format!(
                "exchange --signer signer --terms 402 {} {CAPTURE_TIME_ARGUMENT}",
                format_settlements_argument(sdk)
            );
            workdir
                .run(&format!("verify {arguments}"))
                .assert_exit_status(0)
                .assert_output_contains("2 passed, 0 failed");
            let report = workdir.verify(&arguments, 0);
            let linked = sdk == "sdk-2.29.0" && exchange["includeTxHash"] == true;
            assert_eq!(
                report["settlement"]["outcome"],
                if linked { "passed" } else { "not-checked" }
            );
            assert_eq!(
                report["linkedTo"]["transaction"] == exchange["settledOnChain"],
                linked
            );

            let is_signed_by_payee = exchange["signer"]["isPayTo"] == true;
            workdir.verify("200 --terms 402", (!is_signed_by_payee).into());
            workdir.verify(&format!("exchange {CAPTURE_TIME_ARGUMENT}"), 1);
        }
    }
}

#[test]
fn a_failed_exchange_has_a_valid_receipt_only_if_one_was_delivered() {
    let (workdir, parties) = (Workdir::new(), load_vectors("x402/parties"));
    let signer = expect_str(&parties["issuer"]["address"]);
    let mut delivered = 0;
    for failure in expect_array(&load_vectors("x402/sdk-2.29.0/failures")) {
        let receipts = expect_array(&failure["http"])
            .iter()
            .filter(|step| step["response"]["status"] == 200)
            .count();
        delivered += receipts;
        workdir.write_file("exchange", failure);
        workdir.verify(
            &format!("exchange --kind receipt --signer {signer}"),
            (receipts == 0).into(),
        );
        let count = workdir.run(&format!(
            "count exchange --signer {signer} {}",
            format_settlements_argument("sdk-2.29.0")
        ));
        count
            .assert_exit_status(0)
            .assert_output_contains(&format!("{receipts} proven, {receipts} possible"));
    }
    assert!(delivered > 0);
}

#[test]
fn duplicate_receipts_prove_one_of_two_possible_payments() {
    let workdir = Workdir::new();
    for sdk in SDKS {
        for duplicates in expect_array(&load_vectors(&format!("x402/{sdk}/twins"))) {
            workdir
                .write_file("signer", format_signer_file(&duplicates["signer"]))
                .write_file("twins", &duplicates["exchanges"]);
            let count = |extra_arguments: &str| {
                workdir
                    .run(&format!("count twins --signer signer {extra_arguments}"))
                    .assert_exit_status(0)
            };
            count(&format_settlements_argument(sdk))
                .assert_output_contains("1 proven, 2 possible")
                .assert_output_contains("ambiguous    2");
            count("").assert_output_contains("0 proven, 2 possible");
        }
    }
}

#[test]
fn the_census_counts_the_captured_chain() {
    let path = shared_path("vectors/x402/sdk-2.29.0/chain.json");
    let census = Workdir::new()
        .run(&format!("census {} --json", path.display()))
        .assert_exit_status(0)
        .parse_json();
    let pointers = [
        "/settlements",
        "/payers",
        "/payees",
        "/twinInPeriod/settlements",
        "/twinInBlock/settlements",
        "/twinInBlock/groups",
    ];
    assert_eq!(
        json!(pointers.map(|name| census.pointer(name))),
        json!([31, 2, 2, 29, 5, 2])
    );
}
