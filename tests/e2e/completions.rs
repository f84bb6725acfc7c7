use std::path::Path;

use crate::support::run_witness;

#[test]
fn completions_include_nested_commands_for_each_shell() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let run = run_witness(Path::new("."), ["completions", shell]);
        run.assert_exit_status(0)
            .assert_output_contains("approve")
            .assert_output_contains("idempotency-key");
    }
    run_witness(Path::new("."), ["completions", "csh"])
        .assert_exit_status(2)
        .assert_output_contains("bash");
}
