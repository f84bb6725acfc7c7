use std::fs::File;

use cedulon_x402::{
    chain::{Action, Logs, SettlementRef},
    evm::{Domain, Field, Signature},
};
use serde_json::json;

use super::{expect_array, expect_str, load_vectors};
use crate::support::shared_path;

#[test]
fn saved_logs_join_to_the_expected_settlements() {
    for sdk in ["sdk-2.27.0", "sdk-2.29.0"] {
        let mut logs = Logs::default();
        let file = File::open(shared_path(&format!("vectors/x402/{sdk}/chain.json")));
        logs.read(file.unwrap()).unwrap();
        assert_eq!(logs.network(), Some("eip155:84532"));
        let settled = logs.events().unwrap().filter_map(|event| {
            let Action::Settled { nonce, to, value } = event.action else {
                return None;
            };
            let reference = event.row_ref(84532).parse::<SettlementRef>();
            assert_eq!(reference.ok(), event.settlement_ref(84532));
            Some(json!({
                "from": event.from.to_string(), "to": to.to_string(), "value": value.to_string(), "nonce": nonce,
                "transaction": event.transaction, "blockNumber": event.block,
                "authorizationLogIndex": event.log_index - 1, "transferLogIndex": event.log_index,
                "timestampMs": event.timestamp_ms,
            }))
        });
        let mut expected =
            expect_array(&load_vectors(&format!("x402/{sdk}/chain"))["expectedSettlements"])
                .to_vec();
        for settlement in &mut expected {
            settlement.as_object_mut().unwrap().remove("label");
        }
        assert_eq!(settled.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn sdk_authorizations_recover_to_their_signer() {
    for exchange in expect_array(&load_vectors("x402/sdk-2.29.0/exchanges")) {
        let payment = &exchange["decoded"]["paymentPayload"]["payload"];
        let member = |name| expect_str(&payment["authorization"][name]);
        let address = |name| (name, Field::Address(member(name).parse().unwrap()));
        let uint = |name| (name, Field::Uint(member(name).parse().unwrap()));
        let expected = &exchange["eip3009"];
        let contract = expect_str(&expected["domain"]["verifyingContract"])
            .parse()
            .ok();
        let digest = Domain::new("USDC", "2", 84532, contract).digest(
            "TransferWithAuthorization",
            &[
                address("from"),
                address("to"),
                uint("value"),
                uint("validAfter"),
                uint("validBefore"),
                ("nonce", Field::Bytes32(member("nonce").parse().unwrap())),
            ],
        );
        assert_eq!(json!(digest), expected["digest"]);
        let signature: Signature = expect_str(&payment["signature"]).parse().unwrap();
        assert_eq!(
            json!(signature.recover(&digest).unwrap().to_string()),
            expected["signer"]
        );
    }
}
