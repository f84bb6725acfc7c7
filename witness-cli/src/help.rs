//! The text of `witness --help`.

use std::fmt::Write;

use clap::Command;

/// The commands, grouped by user role.
pub(crate) const GROUPS: [(&str, &[&str]); 6] = [
    ("To begin", &["demo", "keygen", "inspect", "completions"]),
    (
        "For an issuer, who gives agents budgets and keeps the books",
        &["gate", "anchor", "prove", "key"],
    ),
    (
        "For an auditor, who checks that the books are complete",
        &["audit", "extract", "history"],
    ),
    (
        "For a relying party, who holds one receipt",
        &["verify", "fetch", "disclose", "x402"],
    ),
    (
        "For a seller, or either side of a dispute",
        &["sign", "bundle"],
    ),
    (
        "For an operator, who runs or watches a witness",
        &["serve", "monitor", "fsck", "backup", "restore", "migrate"],
    ),
];

pub(crate) const CONVENTIONS: &str = "In every command:
  KEY       a did:key, an SPKI in PEM or base64, or a file that contains one
  TIME      a date (UTC), RFC 3339, or POSIX milliseconds
  DURATION  a number with its unit, such as 500ms, 30s, 1h30m or 7d
  --json    one object with `ok`; a command that ends early gives its `error` there too

Environment:
  WITNESS_URL    the default for --witness
  WITNESS_KEY    the default for --witness-key
  WITNESS_STATE  where tree heads are stored [default: ~/.local/state/witness]

Exit status:
  0  passed
  1  a check failed, or the witness rejected the request
  2  could not run
  3  an audit passed, but only conditionally";

/// Lists the subcommands under [`GROUPS`]. clap supports only one heading for all subcommands.
pub(crate) fn apply_grouped_help(command: Command) -> Command {
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (heading, names) in GROUPS {
        let _ = writeln!(template, "\n{header}{heading}:{header:#}");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            let about = about.cloned().unwrap_or_default();
            let _ = writeln!(template, "  {literal}{name:<12}{literal:#} {about}");
        }
    }
    let _ = write!(
        template,
        "\n{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    command.help_template(template)
}
