//! Checks that the audit's documentation matches the code.

use std::fs;

use cedulon_verifier::audit::Code;

use crate::support::{read_json, repository_path};

#[test]
fn the_reference_and_the_schema_list_exactly_the_codes() {
    let names: Vec<_> = Code::ALL.iter().map(|code| code.name()).collect();
    let schema = read_json(&repository_path("docs/audit-report.schema.json"));
    assert_eq!(schema["$defs"]["code"]["enum"], serde_json::json!(names));
    let reference = fs::read_to_string(repository_path("docs/audit-reference.md")).unwrap();
    let section = reference
        .split("\n## ")
        .find(|section| section.starts_with("Codes"))
        .unwrap();
    let rows = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(rows.collect::<Vec<_>>(), names);
}

#[test]
fn every_row_of_the_conformance_table_names_tests_that_exist() {
    let files = ["src", "crates", "tests", "api", "witness-cli"]
        .map(|dir| cedulon_books::list_files(&repository_path(dir)).unwrap());
    let sources = files
        .iter()
        .flatten()
        .filter(|file| file.extension() == Some("rs".as_ref()));
    let source: String = sources
        .map(|file| fs::read_to_string(file).unwrap())
        .collect();
    let source: String = source.split_whitespace().collect();
    let table = fs::read_to_string(repository_path("docs/conformance.md")).unwrap();
    let is_row = |line: &&str| line.starts_with("| ") && !line.starts_with("| Requirement");
    assert!(table.lines().filter(is_row).count() > 60);
    for row in table.lines().filter(is_row) {
        let cell = row.trim_end_matches('|').rsplit('|').next().unwrap().trim();
        if cell.starts_with("No test: ") {
            continue;
        }
        for test in cell.split(", ").map(|name| name.trim_matches('`')) {
            assert!(
                source.contains(&format!("#[test]fn{test}(")),
                "no test {test:?} for {row}"
            );
        }
    }
}
