//! Runs the `sh` blocks of the README and the guides, as a reader would type them.

use std::{fs, path::Path, process::Command};

use crate::support::{ProcessOutput, repository_path, state_directory_in};

/// Each page, and the setup commands that it assumes have already run.
const GUIDES: &[(&str, &str)] = &[
    ("README.md", ""),
    ("docs/anchoring.md", "witness serve"),
    ("docs/audit.md", ""),
    ("docs/audit-plan.md", ""),
    ("docs/gate.md", "witness serve"),
    ("docs/monitoring.md", "witness serve"),
    ("docs/operating.md", ""),
    ("docs/pay.md", BUILT_MARKET),
    ("docs/runbook.md", "witness serve"),
    ("docs/team.md", BUILT_MARKET),
    ("docs/x402.md", SAVED_X402_FILES),
];

/// The location of the built local chain and seller.
const BUILT_MARKET: &str = "MARKET=$REPOSITORY/target/interop/node/dist/market";

/// Creates the files that a buyer would have saved, from recorded exchanges with the published SDK.
const SAVED_X402_FILES: &str = r#"witness serve
captured=$REPOSITORY/../shared/vectors/x402/sdk-2.29.0
jq -r '"PAYMENT-RESPONSE: " + (.[0].decoded.paymentResponse | @json | @base64)' "$captured/exchanges.json" > paid.http
jq '.[0].decoded.paymentResponse.extensions["offer-receipt"].info.receipt' "$captured/exchanges.json" > receipt.json
jq -c '.[0].exchanges[].decoded.paymentResponse' "$captured/twins.json" > twins.jsonl
jq .response "$captured/chain.json" > logs.json"#;

/// Defines `in_background`, which starts a server command and stops it when the script exits.
const PRELUDE: &str = r#"
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
in_background() {
    log=$(mktemp -p .)
    "$@" 2>"$log" &
    until grep -q listening "$log"; do kill -0 $! || { cat "$log"; exit 1; }; sleep 0.05; done
}
"#;

fn build_script(setup: &str, page: &str) -> String {
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let lines = setup.lines().chain(blocks.flat_map(str::lines));
    // Other CI steps run the README's cargo commands.
    let lines = lines
        .filter(|line| !line.starts_with("cargo "))
        .map(|line| {
            let is_server =
                line.starts_with("witness serve") || line.starts_with("witness gate serve");
            format!("{}{line}\n", if is_server { "in_background " } else { "" })
        });
    lines.collect()
}

/// A single test, because all guides use the default ports.
#[test]
fn every_command_in_the_guides_works() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_witness")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    for (name, setup) in GUIDES {
        let (dir, page) = (
            tempfile::tempdir().unwrap(),
            fs::read_to_string(repository_path(name)).unwrap(),
        );
        assert!(
            build_script("", &page).contains("witness "),
            "{name} has no commands"
        );
        let mut bash = Command::new("bash");
        bash.args([
            "-exo",
            "pipefail",
            "-c",
            &format!("{PRELUDE}{}", build_script(setup, &page)),
        ]);
        println!("{name}");
        ProcessOutput::capture(
            bash.env("PATH", &path)
                .env("WITNESS_STATE", state_directory_in(dir.path()))
                .env("REPOSITORY", repository_path(""))
                .current_dir(dir.path()),
        )
        .assert_exit_status(0);
    }
}
