//! `anchor` with several witnesses.

use std::fs;

use cedulon_core::format::Signer;

use crate::support::{
    run_witness,
    witness::{Witness, sign_anchor_chain, sign_checkpoint_chain},
    write_key,
};

#[test]
fn anchor_needs_a_majority_of_witnesses_with_no_conflict_at_any() {
    let directories = [(); 4].map(|()| tempfile::tempdir().unwrap());
    let dir = directories[3].path();
    let [first, second, third] =
        [0, 1, 2].map(|index| Witness::start(directories[index].path(), &[]));
    let flags = [&first, &second, &third]
        .map(|service| service.append_witness_flags(&[]))
        .concat();
    let anchor = |file: &str| {
        let arguments = ["anchor", file, "--key", "issuer", "--json"].map(String::from);
        run_witness(dir, arguments.into_iter().chain(flags.clone()))
    };
    let issuer = write_key(dir, "issuer", 1);

    third.register(&sign_anchor_chain(&issuer, 1, &[2]));
    fs::write(
        dir.join("books"),
        sign_checkpoint_chain(&issuer, 1, &[1])[0].bytes(),
    )
    .unwrap();
    anchor("books")
        .assert_exit_status(1)
        .assert_output_contains("Equivocation");
    assert!(
        first
            .client()
            .fetch_history(&issuer.public_key(), 0)
            .unwrap()
            .epochs
            .is_empty()
    );

    drop(third);
    let report = anchor("books").assert_exit_status(0).parse_json();
    assert!(report["witnesses"][2]["error"].is_string());
    for (index, log) in [&first, &second].into_iter().enumerate() {
        let proof = report["witnesses"][index]["anchored"][0]["file"]
            .as_str()
            .unwrap();
        run_witness(
            dir,
            ["verify", proof, "--witness-key", &log.key.to_string()],
        )
        .assert_exit_status(0);
    }

    let duplicate_flags = [
        first.append_witness_flags(&["anchor", "books", "--key", "issuer"]),
        first.append_witness_flags(&[]),
    ];
    run_witness(dir, duplicate_flags.concat())
        .assert_exit_status(2)
        .assert_output_contains("each witness once");
    drop(second);
    anchor("books").assert_exit_status(1);
}
