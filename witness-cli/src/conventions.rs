//! Tests that enforce the command-line conventions on every subcommand.

use clap::Command;

/// The commands that run until they are stopped, or print something other than a report.
const COMMANDS_WITHOUT_JSON: [&str; 5] = ["serve", "demo", "gate serve", "gate mcp", "completions"];

/// The width at which clap wraps help text, which would split an example command.
const HELP_COLUMNS: usize = 100;

/// Returns every command with its subcommand path.
fn list_commands() -> Vec<(String, Command)> {
    let mut all_commands = vec![(String::new(), crate::build_command())];
    let mut index = 0;
    while let Some((path, parent)) = all_commands.get(index).cloned() {
        for command in parent.get_subcommands() {
            let path = format!("{path} {}", command.get_name());
            all_commands.push((path.trim().into(), command.clone()));
        }
        index += 1;
    }
    all_commands
}

/// Returns the arguments of each example in the help of `command`, up to any redirection.
fn parse_examples(command: &Command) -> Vec<Vec<String>> {
    let help = command.get_after_help().map(ToString::to_string);
    let help = help.unwrap_or_default().replace("\\\n", " ");
    let lines = help.lines().filter(|line| line.starts_with("  witness "));
    let words = lines.map(|line| shlex::split(line).unwrap().into_iter());
    let is_word = |word: &String| ![">", "&", "|"].contains(&word.as_str());
    words
        .map(|words| words.take_while(is_word).collect())
        .collect()
}

#[test]
fn every_example_parses() {
    crate::build_command().debug_assert();
    let all_examples: Vec<_> = list_commands()
        .iter()
        .flat_map(|(_, command)| parse_examples(command))
        .collect();
    assert!(all_examples.len() > 30);
    // Substituted for each abbreviated address and shell variable.
    let address = format!("0x{}", "1".repeat(40));
    for words in all_examples {
        let expand_placeholder = |word: &String| {
            if word.starts_with("0x") || word.starts_with('$') {
                address.clone()
            } else {
                word.clone()
            }
        };
        if let Err(error) =
            crate::build_command().try_get_matches_from(words.iter().map(expand_placeholder))
        {
            panic!("{}: {error}", words.join(" "));
        }
    }
}

#[test]
fn every_reporting_command_has_a_json_flag() {
    for (path, command) in list_commands() {
        let has_json = command
            .get_arguments()
            .any(|arg| arg.get_long() == Some("json"));
        let has_report =
            !command.has_subcommands() && !COMMANDS_WITHOUT_JSON.contains(&path.as_str());
        assert_eq!(has_json, has_report, "{path} --json");
    }
}

#[test]
fn every_flag_has_help_text() {
    for (path, command) in list_commands() {
        for arg in command.get_arguments() {
            let flag = arg.get_long().unwrap_or(arg.get_id().as_str());
            assert!(arg.get_help().is_some(), "{path} {flag} has no help");
        }
    }
}

#[test]
fn a_shared_flag_has_the_same_value_type_in_every_command() {
    for (path, command) in list_commands() {
        for arg in command.get_arguments() {
            let flag = arg.get_long().unwrap_or(arg.get_id().as_str());
            let expected_value_names: &[_] = match flag {
                "witness" => &["URL"],
                "data" => &["DIR"],
                "listen" => &["ADDR"],
                "out" => &["FILE", "DIR"],
                "from" | "at" => &["TIME"],
                "quorum" | "tree-head" => &["FILE"],
                "key" if !arg.is_positional() => &["FILE"],
                "witness-key" | "issuer-key" | "rail-key" | "manifest-key" => &["KEY"],
                _ => continue,
            };
            let value = arg.get_value_names().unwrap()[0].as_str();
            assert!(
                expected_value_names.contains(&value),
                "{path} --{flag} takes {value}"
            );
        }
    }
}

#[test]
fn every_witness_flag_defaults_to_its_environment_variable() {
    for (path, command) in list_commands() {
        for arg in command.get_arguments() {
            let name = match (
                path.as_str(),
                arg.get_long().unwrap_or(arg.get_id().as_str()),
            ) {
                (_, "witness") | ("monitor", "url") => "WITNESS_URL",
                (_, "witness-key") => "WITNESS_KEY",
                _ => continue,
            };
            // A command that reads the variable conditionally documents it in the flag's help text.
            let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
            let is_read = arg.get_env().is_some_and(|env| env == name)
                || help.ends_with(&format!("[env: {name}]"));
            assert!(is_read, "{path} {} ignores {name}", arg.get_id());
        }
    }
}

#[test]
fn every_command_has_an_example_that_help_does_not_wrap() {
    let all_commands = list_commands();
    let example_commands = all_commands
        .iter()
        .flat_map(|(_, command)| parse_examples(command));
    let example_commands: Vec<_> = example_commands.map(|words| words[1..].join(" ")).collect();
    for (path, command) in &all_commands {
        assert!(
            example_commands
                .iter()
                .any(|example| example.starts_with(path)),
            "{path} has no example"
        );
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        for line in help.lines().filter(|line| line.starts_with("  ")) {
            assert!(line.chars().count() <= HELP_COLUMNS, "{path}: {line}");
        }
    }
}

#[test]
fn help_lists_every_command_in_exactly_one_group() {
    let command = crate::build_command();
    let mut all_names: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
    let mut grouped_names = crate::help::GROUPS.map(|(_, names)| names).concat();
    all_names.sort_unstable();
    grouped_names.sort_unstable();
    assert_eq!(grouped_names, all_names);
}
