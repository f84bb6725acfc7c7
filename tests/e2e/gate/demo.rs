use crate::support::{run_witness, state_directory_in, witness::Witness};

#[test]
fn the_demos_printed_commands_reproduce_its_findings_offline() {
    let dir = tempfile::tempdir().unwrap();
    let demo = run_witness(dir.path(), ["demo", "--out", "demo output"])
        .assert_exit_status(0)
        .assert_output_contains("limit-cumulative");
    assert!(
        !state_directory_in(dir.path()).exists(),
        "the demo must not use the user's state directory"
    );
    let demo = demo.assert_output_contains("paid 1.20 USD");
    let commands: Vec<_> = demo
        .stdout
        .lines()
        .filter_map(|line| line.trim().strip_prefix("witness audit"))
        .collect();
    let expected = [
        None,
        Some("settlement-without-receipt"),
        Some("equivocation"),
        Some("prefix-deleted"),
    ];
    assert_eq!(commands.len(), expected.len());
    for (command, code) in commands.into_iter().zip(expected) {
        let args = shlex::split(&format!("audit --json {command}")).unwrap();
        let report = run_witness(&dir.path().join("demo output"), args)
            .assert_exit_status(code.map_or(0, |_| 1))
            .parse_json();
        let has_finding = |code: &str| {
            report["findings"]
                .as_array()
                .unwrap()
                .iter()
                .any(|finding| finding["code"] == code)
        };
        assert!(code.is_none_or(|code| has_finding(code) && demo.stdout.contains(code)));
    }
    let mut lines = demo.stdout.lines();
    let verify = lines.find_map(|line| {
        line.strip_prefix("  witness ")
            .filter(|command| command.starts_with("verify"))
    });
    run_witness(&dir.path().join("demo output"), verify.unwrap().split(' '))
        .assert_exit_status(0)
        .assert_output_contains("1.20 USD");
    assert!(dir.path().join("demo output/honest/report.html").exists());
    run_witness(dir.path(), ["demo", "--out", "demo output"]).assert_exit_status(2);

    let front_page = Witness::start(&dir.path().join("demo output"), &[]).get_text("/");
    assert!(
        front_page.contains("Equivocation at epoch"),
        "the front page shows no equivocation"
    );
    assert!(front_page.contains("knows only what was sent to it"));
}
