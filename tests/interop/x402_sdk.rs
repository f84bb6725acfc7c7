//! The published x402 SDK verifies what the library signs.

use serde_json::json;

use crate::support::x402::*;

#[test]
fn the_sdk_verifies_our_offers_and_receipts_in_every_format() {
    let workdir = Workdir::new();
    for (index, key) in build_seller_keys("").iter().enumerate() {
        let signer = key.signer().unwrap().to_string();
        let key = &build_seller_keys(&signer)[index];
        let url = format!("{URL}?city=Zürich");
        for (kind, signed) in [
            ("offer", build_x402_offer(&url).sign(key)),
            ("receipt", build_x402_receipt(&url).sign(key)),
        ] {
            let file = workdir
                .write_file(kind, signed.unwrap())
                .0
                .path()
                .join(kind);
            let sdk_result = verify_with_sdk(kind, &file)
                .assert_exit_status(0)
                .parse_json();
            let our_result = workdir.verify(&format!("{kind} --signer {signer} --at {NOW}000"), 0);
            assert_eq!(sdk_result["signers"], json!([signer]));
            assert_eq!(sdk_result["payload"], our_result["statement"]);
        }
    }
}
