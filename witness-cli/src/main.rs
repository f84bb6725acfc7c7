//! The `witness` command.

mod args;
mod commands;
#[cfg(test)]
mod conventions;
mod cosigning;
mod describe;
mod help;
mod output;

use std::process::ExitCode;

use cedulon_client::ClientError;
use cedulon_verifier::anchoring::AnchorError;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A transparency witness for agent payments, with the tools to keep and audit their books.
#[derive(Parser)]
#[command(name = "witness", version, after_help = help::CONVENTIONS)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// The exit status of a command that completed. A command that could not run returns an error, and
/// exits with 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ExitStatus {
    Passed = 0,
    Failed = 1,
    Conditional = 3,
}

impl ExitStatus {
    fn from_passed(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::Failed }
    }
}

fn main() -> ExitCode {
    let matches = build_command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    output::init_tracing();
    ExitCode::from(match cli.command.run() {
        Ok(status) => status as u8,
        Err(error) => {
            get_output_format(&matches).print_error(&error);
            if is_verification_failure(&error) {
                ExitStatus::Failed as u8
            } else {
                2
            }
        }
    })
}

/// Builds the command, allowing a KEY to start with dashes, as PEM does. clap would otherwise print
/// it as an unknown flag, even if it is a private key.
fn build_command() -> clap::Command {
    fn allow_pem(command: clap::Command) -> clap::Command {
        let command = command.mut_args(|arg| match arg.get_value_names() {
            Some([name]) if name == "KEY" => arg.allow_hyphen_values(true),
            _ => arg,
        });
        command.mut_subcommands(allow_pem)
    }
    help::apply_grouped_help(allow_pem(Cli::command()))
}

fn get_output_format(matches: &ArgMatches) -> output::OutputFormat {
    match matches.subcommand() {
        Some((_, inner)) => get_output_format(inner),
        None => output::OutputFormat {
            json: matches!(matches.try_get_one("json"), Ok(Some(&true))),
        },
    }
}

/// A verification failure that ends its command early.
#[derive(Debug)]
struct VerificationFailure(&'static str);

impl std::fmt::Display for VerificationFailure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.0)
    }
}

/// Returns whether `error` means that an input, such as a witness's response, failed verification.
fn is_verification_failure(error: &anyhow::Error) -> bool {
    let client_error = match error.downcast_ref() {
        Some(AnchorError::Client(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    error.is::<VerificationFailure>()
        || client_error.is_some_and(ClientError::is_verification_failure)
}
