//! No file argument may make a command run out of memory.

use std::{fs::File, io::Write, process::Command};

use cedulon_x402::offer_receipt::SellerKey;

use crate::support::{self, ProcessOutput, x402::*};

/// Creates a sparse file of 1.5 GB that begins with `prefix`.
fn write_large_file(workdir: &Workdir, prefix: &[u8]) {
    let mut file = File::create(workdir.0.path().join("large")).unwrap();
    file.write_all(prefix).unwrap();
    file.set_len(1500 << 20).unwrap();
}

/// Runs `witness ARGS` with 1 GB of address space.
fn run_with_memory_limit(workdir: &Workdir, args: &str) -> ProcessOutput {
    let binary = support::build_witness_command(workdir.0.path());
    ProcessOutput::capture(
        Command::new("sh")
            .current_dir(workdir.0.path())
            .env(
                "WITNESS_STATE",
                support::state_directory_in(workdir.0.path()),
            )
            .args(["-c", r#"ulimit -v 1000000 && exec "$0" "$@""#])
            .arg(binary.get_program())
            .args(args.split(' ')),
    )
}

#[test]
fn a_file_of_1_5_gb_is_rejected_by_name_under_a_1_gb_memory_limit() {
    let workdir = Workdir::new();
    workdir.write_file(
        "receipt",
        build_x402_receipt(URL)
            .sign(&SellerKey::Eip712(derive_test_wallet(1)))
            .unwrap(),
    );
    support::write_key(workdir.0.path(), "key", 1);
    let extract = format!(
        "extract evm --network base --asset USDC --account {PAYER} --from 1 --to 2 --out out"
    );
    let options = "terms settlements record pin directory document signer saved-lookups".split(' ');
    let mut commands: Vec<_> = options
        .map(|option| format!("x402 verify receipt --{option} large"))
        .collect();
    commands.extend([
        "x402 verify receipt --settlements large --rail-key key.pub".into(),
        "x402 verify receipt --settlements receipt --rail-key large".into(),
        "serve --tls-cert large --tls-key key".into(),
        "serve --tls-cert key.pub --tls-key large".into(),
        "x402 verify large".into(),
        "x402 count large".into(),
        "x402 census large".into(),
        format!("{extract} --key key --logs large"),
        format!("{extract} --key large --logs receipt"),
    ]);
    for prefix in ["", "HTTP/1.1 200 OK\r\n\r\n"] {
        write_large_file(&workdir, prefix.as_bytes());
        for args in &commands {
            run_with_memory_limit(&workdir, args)
                .assert_exit_status(2)
                .assert_output_contains("large");
        }
    }

    write_large_file(
        &workdir,
        &[br#"[{"data": ""#, &[b'a'; 17 << 20][..]].concat(),
    );
    for args in ["x402 verify large", "x402 census large"] {
        run_with_memory_limit(&workdir, args)
            .assert_exit_status(2)
            .assert_output_contains("over the limit of 16777216 bytes");
    }
}

#[test]
fn a_body_of_1_5_gb_is_hashed_under_a_1_gb_memory_limit() {
    let workdir = Workdir::new();
    workdir.write_file(
        "receipt",
        build_x402_receipt(URL)
            .sign(&SellerKey::Eip712(derive_test_wallet(1)))
            .unwrap(),
    );
    write_large_file(&workdir, b"");
    let args = format!(
        "x402 verify receipt --body large --signer {}",
        derive_test_wallet(1).address()
    );
    run_with_memory_limit(&workdir, &args).assert_exit_status(0);
}
