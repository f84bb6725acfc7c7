//! `witness demo`: honest spending, and three kinds of fraud that an audit detects.

mod forge;
mod scenario;

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use cedulon_core::{format::SecretKey, money::Money, objects::Object, scitt::Statement};
use cedulon_issuer::BooksExport;
use cedulon_storage::disk;
use scenario::{AuditCase, DemoEnvironment};

use crate::{ExitStatus, output::OutputFormat};

/// Run an end-to-end demo on loopback: spend, audit, and detect three kinds of fraud
///
/// The witness, the gate and the audit are the real ones. The rail and the clock are simulated, and
/// no money moves.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  witness demo --out story")]
pub(crate) struct Args {
    /// A new directory for the files and reports [default: ./witness-demo-XXXXXX]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let dir = match self.out {
            Some(dir) => fs::create_dir(&dir)
                .map_err(disk::with_path_context(&dir))
                .map(|()| dir.clone())?,
            None => tempfile::Builder::new()
                .prefix("witness-demo-")
                .tempdir_in(std::env::current_dir()?)?
                .keep(),
        };
        let environment = DemoEnvironment::start(&dir)?;
        let honest_export = run_honest_spending(&environment)?;
        let commands = [
            audit_honest_books(&environment, &honest_export)?,
            audit_off_book_payment(&environment)?,
            audit_second_set_of_books(&environment, &honest_export)?,
            audit_deleted_prefix(&environment, &honest_export)?,
        ];
        register_fork(&environment, &honest_export)?;
        let proof_command = prove_one_receipt(&environment)?;
        let quoted_dir = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
        print_lines([
            "",
            &format!("The files are in {quoted_dir}, with a report.html for each audit."),
            "To repeat the checks offline:",
        ])?;
        print_lines([format!("  cd {quoted_dir}")])?;
        print_lines(
            commands
                .iter()
                .chain([&proof_command])
                .map(|command| format!("  {command}")),
        )?;
        print_lines([
            "To see the log and its fork, run this there and open the address that it prints:",
            "  witness serve",
        ])?;
        Ok(ExitStatus::Passed)
    }
}

fn run_honest_spending(environment: &DemoEnvironment) -> anyhow::Result<BooksExport> {
    print_lines([
        "1. An agent spends through the gate. It may pay 5.00 USD at once, and 20.00 USD in an hour.",
    ])?;
    for (payee, cents) in [
        ("weather-api", 120),
        ("translator", 450),
        ("weather-api", 80),
    ] {
        ensure!(
            environment.spend(payee, cents)?.is_none(),
            "a spend was denied"
        );
        print_lines([format!(
            "   paid {} to {payee}, with a signed receipt",
            Money::new(cents, "USD")
        )])?;
    }
    environment.advance_one_hour()?;

    print_lines([
        "",
        "2. In the next hour it falls into a loop, and asks to pay 1.00 USD a hundred times.",
    ])?;
    let results = (0..100)
        .map(|_| environment.spend("translator", 100))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let denials: Vec<_> = results.iter().flatten().collect();
    let code = denials.first().context("the loop was not stopped")?;
    print_lines([format!(
        "   {} were paid, and {} denied: {code}",
        results.len() - denials.len(),
        denials.len()
    )])?;
    environment.advance_one_hour()?;
    environment.export_books()
}

fn audit_honest_books(
    environment: &DemoEnvironment,
    honest_export: &BooksExport,
) -> anyhow::Result<String> {
    print_lines([
        "",
        "3. Each hour's checkpoint went to the witness. An auditor checks the books.",
    ])?;
    let case = environment.create_audit_case("honest", &collect_objects(honest_export)?)?;
    let verdict = case.run_audit(true)?;
    ensure!(
        verdict.ok && verdict.guarantee == "unconditional",
        "honest books did not pass: {verdict}"
    );
    print_lines([format!("   {verdict}")])?;
    Ok(case.format_offline_command())
}

fn audit_off_book_payment(environment: &DemoEnvironment) -> anyhow::Result<String> {
    print_lines([
        "",
        "4. Someone pays 75.00 USD from the same account, behind the gate's back.",
    ])?;
    environment
        .rail
        .pay_without_gate("accomplice", 7500.into(), "USD")?;
    environment.advance_one_hour()?;
    expect_finding(
        &environment
            .create_audit_case("off-book", &collect_objects(&environment.export_books()?)?)?,
        "settlement-without-receipt",
    )
}

fn audit_second_set_of_books(
    environment: &DemoEnvironment,
    honest_export: &BooksExport,
) -> anyhow::Result<String> {
    print_lines([
        "",
        "5. The issuer signs a second set of books, which blames another agent for the loop.",
    ])?;
    let forged = forge::forge_books(
        collect_objects(honest_export)?,
        &environment.key,
        |receipt| {
            if receipt.amount == "100" {
                receipt.payer = "another-agent".into();
            }
        },
    )?;
    expect_finding_only_with_witness(
        &environment.create_audit_case("second-books", &forged)?,
        "equivocation",
    )
}

fn audit_deleted_prefix(
    environment: &DemoEnvironment,
    honest_export: &BooksExport,
) -> anyhow::Result<String> {
    print_lines([
        "",
        "6. The issuer deletes the first hour, and claims that the books began after it.",
    ])?;
    let later_epochs = collect_objects(honest_export)?
        .into_iter()
        .skip_while(|object| !matches!(object, Object::Checkpoint(_)))
        .skip(1);
    let forged = forge::forge_books(later_epochs, &environment.key, |_| ())?;
    expect_finding_only_with_witness(
        &environment.create_audit_case("deleted-prefix", &forged)?,
        "prefix-deleted",
    )
}

/// Registers a fork under a new key, since evidence against the gate's key would fail its honest
/// books too.
fn register_fork(environment: &DemoEnvironment, honest_export: &BooksExport) -> anyhow::Result<()> {
    print_lines([
        "",
        "7. The witness never saw those forged books. Another issuer sends it two sets of its own.",
    ])?;
    let key = SecretKey::generate()?;
    let mut anchors = Vec::new();
    for payer in ["one-agent", "another-agent"] {
        let books = forge::forge_books(collect_objects(honest_export)?, &key, |receipt| {
            if receipt.amount == "100" {
                receipt.payer = payer.into();
            }
        })?;
        for object in books {
            if let Object::Checkpoint(checkpoint) = object {
                anchors.push(Statement::sign_checkpoint_anchor(&checkpoint, &key)?);
            }
        }
    }
    let mut responses = environment
        .create_client()?
        .register_all(&anchors)?
        .into_iter();
    let rejection =
        responses.find_map(|response| response.err().filter(|problem| problem.evidence.is_some()));
    let rejection = rejection.context("the witness accepted both sets of books")?;
    print_lines([format!(
        "   REFUSED: {}. The witness publishes the proof in its log.",
        rejection.title.to_lowercase()
    )])
}

fn prove_one_receipt(environment: &DemoEnvironment) -> anyhow::Result<String> {
    let (proof_size, receipt) = environment.prove_first_receipt("receipt.proof")?;
    let (amount, payee) = (
        Money::new(&receipt.amount, &receipt.currency),
        &receipt.payee,
    );
    print_lines([
        "",
        "8. A seller checks that its payment is in the books, and sees no other.",
        &format!(
            "   PROVEN by {proof_size} bytes: the receipt of {amount} to {payee} is in an anchored epoch"
        ),
    ])?;
    Ok("witness verify receipt.proof --witness-key witness-data/witness.pub --issuer-key issuer.pub".into())
}

fn expect_finding_only_with_witness(case: &AuditCase<'_>, code: &str) -> anyhow::Result<String> {
    print_lines([format!(
        "   without the witness: {}",
        case.run_audit(false)?
    )])?;
    expect_finding(case, code)
}

fn expect_finding(case: &AuditCase<'_>, code: &str) -> anyhow::Result<String> {
    let verdict = case.run_audit(true)?;
    let finding = verdict.findings.iter().find(|finding| finding.code == code);
    let finding = finding.with_context(|| format!("the audit did not find {code}: {verdict}"))?;
    print_lines([format!("   {verdict}"), format!("   {}", finding.detail)])?;
    Ok(case.format_offline_command())
}

fn collect_objects(export: &BooksExport) -> anyhow::Result<Vec<Object>> {
    Ok(export.objects().collect::<Result<_, _>>()?)
}

fn print_lines(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> anyhow::Result<()> {
    OutputFormat { json: false }.print_report(&(), |out| {
        lines.into_iter().try_for_each(|line| out.write_line(line))
    })
}
