use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use cedulon_core::clock::display_ms;
use cedulon_issuer::{GateClient, GateClientError, Units};
use cedulon_storage::disk::Access;
use cedulon_witness::x402::pay::{
    PayError, Purchase, PurchaseClient, PurchaseResult, PurchasedContent,
};
use serde_json::json;

use super::{
    attempt,
    flags::{Connection, PaymentFlags},
};
use crate::{
    ExitStatus,
    commands::out_file,
    output::{OutputFormat, Terminal},
};

const EXAMPLES: &str = r#"Examples:
  witness gate pay https://api.example.com/weather
  witness gate pay https://api.example.com/report --idempotency-key report-7 --out report.pdf
  witness gate pay https://api.example.com/search --body '{"q":"tea"}' \
    -H 'content-type: application/json'"#;

/// Fetch a URL as the agent does, and pay its x402 seller if the policy allows
///
/// Exits with 0 if the content was delivered, and with 1 if it was not, whether paid for or not.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// What to buy
    #[arg(value_name = "URL")]
    resource: String,
    /// The HTTP method [default: GET, or POST with --body]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// A header for the seller
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The request's body
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// Your name for this purchase. Repeating it never pays twice [default: the request itself, for
    /// ten minutes]
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
    /// The most to pay, in atomic units: 10000 is 0.01 USDC
    #[arg(long, value_name = "UNITS")]
    max_amount: Option<Units>,
    #[command(flatten)]
    purpose: PaymentFlags,
    /// Save the content's exact bytes in this new file, instead of printing them
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitStatus> {
        let (purchase, gate) = (
            self.build_purchase()?,
            self.purpose.create_client(&self.connection)?,
        );
        self.out
            .iter()
            .try_for_each(|path| out_file::check_creatable(path))?;
        let result = match gate.pay(&purchase, u64::MAX) {
            Ok(result) => result,
            Err(GateClientError::Rejected(problem))
                if problem.title == PayError::CONTENT_UNAVAILABLE =>
            {
                return self.format.print_outcome(false, &problem, |out| {
                    out.write_line(format_args!(
                        "NOT DELIVERED, {}: {}",
                        problem.title, problem.detail
                    ))
                });
            }
            Err(error) => return attempt::report_denial(error, self.format),
        };
        let content = result.content.as_ref().filter(|_| result.delivered);
        let saved = (self.out.as_ref().zip(content)).map(|(path, content)| {
            out_file::write_atomically(path, Access::Private, |file| {
                save_content(&gate, content, file)
            })
        });
        // Content that could not be saved is printed instead.
        let is_saved = matches!(saved, Some(Ok(())));
        let is_success = result.delivered && !matches!(saved, Some(Err(_)));
        let status = self.format.print_outcome(is_success, &result, |out| {
            print_result(out, &result, is_saved)
        });
        saved.transpose().and(status)
    }

    fn build_purchase(&self) -> anyhow::Result<Purchase> {
        // Not a clap parser, whose error would print an invalid header with its secret.
        let header = |line: &String| {
            let (name, value) = line.split_once(':').context("--header: give NAME: VALUE")?;
            anyhow::Ok((name.trim().into(), value.trim().into()))
        };
        Ok(Purchase {
            url: self.resource.clone(),
            method: self.method.clone(),
            headers: self.header.iter().map(header).collect::<Result<_, _>>()?,
            body: self.body.clone(),
            idempotency_key: self.idempotency_key.clone(),
            max_amount: self.max_amount,
            tool: self.purpose.tool.clone(),
            manifest: self.purpose.read_manifest_hex()?,
            ..Purchase::default()
        })
    }
}

fn save_content(
    gate: &GateClient,
    content: &PurchasedContent,
    file: &mut dyn Write,
) -> anyhow::Result<()> {
    match (content.body(), &content.id) {
        (Some(body), _) => file.write_all(&body)?,
        (None, id) => {
            _ = io::copy(
                &mut gate.content(id.as_deref().unwrap_or_default(), 0, u64::MAX)?,
                file,
            )?
        }
    }
    Ok(())
}

fn print_result(out: &mut Terminal, result: &PurchaseResult, is_saved: bool) -> io::Result<()> {
    match &result.attempt {
        Some(attempt) => attempt::print_attempt(out, attempt)?,
        None => out.write_line("NOT PAID: the seller asked for no payment")?,
    }
    let (content, evidence) = (
        result.content.as_ref(),
        json!(result.attempt.as_ref().map(|attempt| &attempt.evidence)),
    );
    for check in evidence["sellerChecks"].as_array().into_iter().flatten() {
        match (check["kind"].as_str(), check["problem"].as_str()) {
            (Some(kind), None) => out.write_field("seller's", format_args!("{kind} verifies"))?,
            (Some(kind), Some(problem)) => out.write_field(
                "seller's",
                format_args!("{kind} does not verify; {problem}"),
            )?,
            (None, _) => out.write_field("seller's", "receipt is missing")?,
        }
    }
    if !result.delivered {
        let causes = [
            Some(content.map_or("no answer is kept".into(), |content| {
                format!("HTTP {}", content.status)
            })),
            content.and_then(|content| {
                Some(format!("it redirects to {}", content.location.as_ref()?))
            }),
            content
                .filter(|content| content.partial)
                .map(|content| format!("only {} bytes arrived", content.bytes)),
            evidence["delivery"]["error"].as_str().map(str::to_owned),
        ];
        out.write_field(
            "not delivered",
            causes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        )?;
    }
    if result.repeated {
        let time_suffix =
            content.map(|content| format!(", from {}", display_ms(content.received_ms)));
        out.write_line(format_args!(
            "This is an earlier call's result{}. To buy again, give a new --idempotency-key.",
            time_suffix.unwrap_or_default()
        ))?;
    }
    match content.filter(|_| !is_saved) {
        Some(PurchasedContent {
            text: Some(text), ..
        }) => text.lines().try_for_each(|line| out.write_line(line)),
        Some(PurchasedContent {
            base64: Some(base64),
            ..
        }) => out.write_field("in base64", base64),
        Some(content) => out.write_line(format_args!(
            "The content has {} bytes. Repeat the command with --out FILE to save it.",
            content.bytes
        )),
        None => Ok(()),
    }
}
