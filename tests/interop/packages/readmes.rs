//! The two READMEs, as a new user follows them, with the `witness` command of the wheel.

use std::{fs, process::Command, thread};

use super::{Package, resolve_installed_path};
use crate::support::{
    ProcessOutput,
    gate::{ServedGate, wait_until},
    repository_path, state_directory_in,
    witness::Witness,
};

fn read_first_code_block(readme: &str, language: &str) -> String {
    let page = fs::read_to_string(repository_path(readme)).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.into()
}

#[test]
fn python_agents_proof_verifies_offline_in_typescript_and_chromium() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [buyer, seller] = dirs.each_ref().map(|dir| dir.path());
    let command = || {
        let mut command = Command::new(resolve_installed_path("python/bin/witness"));
        (command.current_dir(buyer)).env("WITNESS_STATE", state_directory_in(buyer));
        command
    };
    let witness = Witness::start_with_command(command(), buyer, &[]);
    let init = witness.append_witness_flags(&["gate", "init", "--simulated-rail"]);
    ProcessOutput::capture(command().args(init)).assert_exit_status(0);
    let gate = ServedGate::start_with_command(command(), buyer, &[]);

    let mut agent = Package::Python.interpreter_command(buyer);
    let program = read_first_code_block("bindings/python/README.md", "python");
    agent
        .env("GATE_URL", &gate.service.url)
        .args(["-c", &program]);
    let agent = thread::spawn(move || ProcessOutput::capture(&mut agent));
    wait_until(|| {
        thread::sleep(std::time::Duration::from_millis(500));
        ProcessOutput::capture(command().args(["gate", "close"])).assert_exit_status(0);
        agent.is_finished()
    });
    agent
        .join()
        .unwrap()
        .assert_exit_status(0)
        .assert_output_contains("2.50 USD settled");

    for file in [
        "proof.cbor",
        "witness-data/witness.pub",
        "gate-data/issuer.pub",
    ] {
        let file = buyer.join(file);
        fs::copy(&file, seller.join(file.file_name().unwrap())).unwrap();
    }
    drop((gate, witness));

    // The CI step compiled the README's block as this program.
    assert!(
        read_first_code_block("bindings/js/README.md", "ts")
            .lines()
            .count()
            < 10
    );
    let sell = || ProcessOutput::capture(&mut Package::Node.program_command(seller, "seller"));
    sell()
        .assert_exit_status(0)
        .assert_output_contains("2.50 USD from ");

    let screenshots = repository_path("target/interop/screenshots");
    fs::create_dir_all(&screenshots).unwrap();
    let mut browse = Command::new(repository_path("target/interop/python/bin/python"));
    browse
        .arg(repository_path(
            "tests/interop/packages/python/browse_package.py",
        ))
        .arg(resolve_installed_path("node/node_modules/cedulon-witness"))
        .arg(screenshots.join("offline-page.png"))
        .args(["witness.pub", "issuer.pub"]);
    ProcessOutput::capture(browse.current_dir(seller)).assert_exit_status(0);

    let mut proof = fs::read(seller.join("proof.cbor")).unwrap();
    let amount_offset = proof
        .windows(4)
        .position(|text| text == b"\x63250")
        .unwrap();
    proof[amount_offset + 1] = b'9';
    fs::write(seller.join("proof.cbor"), proof).unwrap();
    sell()
        .assert_exit_status(1)
        .assert_output_contains("not-proven");
}
