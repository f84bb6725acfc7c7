//! Formats statements and forks consistently for every command.

use std::io;

use cedulon_core::{
    clock::display_ms,
    money::Money,
    scitt::{EpochClaim, Fork, ForkKind},
    tlog::VerifiedCosignature,
};
use serde_json::Value;

use crate::output::Terminal;

pub(crate) fn format_window(claim: &EpochClaim) -> String {
    format!(
        "{} to {}",
        display_ms(claim.start_ms),
        display_ms(claim.end_ms)
    )
}

pub(crate) fn print_cosigners(
    out: &mut Terminal,
    cosigned: &[VerifiedCosignature],
) -> io::Result<()> {
    cosigned
        .iter()
        .try_for_each(|VerifiedCosignature { name, time_ms }| {
            out.write_field(
                "cosigned",
                format_args!("by {name} at {}", display_ms(*time_ms)),
            )
        })
}

pub(crate) fn print_fork(out: &mut Terminal, fork: &Fork) -> io::Result<()> {
    out.write_line(match fork.kind() {
        ForkKind::Equivocation => {
            "Equivocation: one key signed two checkpoints that cannot belong to one chain."
        }
        ForkKind::PrefixDeletion => {
            "Prefix deletion: a key signed a new genesis, later than an epoch that it had signed."
        }
    })?;
    out.write_field("accused", fork.accused())?;
    for (name, claim) in [("held", fork.held()), ("offered", fork.offered())] {
        out.write_field(
            name,
            format_args!("epoch {}, {}", claim.epoch, format_window(claim)),
        )?;
        out.write_field("  hash", claim.hash)?;
        out.write_field(
            "  follows",
            claim
                .prev
                .map_or("nothing: it is a genesis".into(), |prev| prev.to_string()),
        )?;
    }
    if let Some([held, offered]) = fork.receipts_roots() {
        out.write_line("The two anchors commit to different receipts for one checkpoint.")?;
        out.write_field("held root", held)?;
        out.write_field("offered root", offered)?;
    }
    Ok(())
}

/// Prints a JSON object as indented names and values. Times are also shown as dates, and amounts in
/// major units. Null members are omitted.
pub(crate) fn print_members(out: &mut Terminal, object: &Value, depth: usize) -> io::Result<()> {
    for (name, value) in object.as_object().into_iter().flatten() {
        let formatted = match value {
            Value::Null => continue,
            Value::Object(_) => String::new(),
            Value::String(text) => match object["currency"].as_str() {
                Some(currency) if name == "amount" => Money::new(text, currency).to_string(),
                _ => text.clone(),
            },
            _ => match value.as_u64().filter(|_| name.ends_with("Ms")) {
                Some(ms) if name == "clockSkewMs" => ms.to_string(),
                Some(ms) => format!("{ms} ({})", display_ms(ms)),
                None => value.to_string(),
            },
        };
        out.write_line(
            format!("{:indent$}{name}: {formatted}", "", indent = 2 * depth).trim_end(),
        )?;
        match value.as_object().filter(|_| name == "totals") {
            Some(totals) => totals.iter().try_for_each(|(currency, total)| {
                let total = Money::new(total.as_str().unwrap_or_default(), currency);
                out.write_line(format_args!(
                    "{:indent$}{total}",
                    "",
                    indent = 2 * depth + 2
                ))
            })?,
            None => print_members(out, value, depth + 1)?,
        }
    }
    Ok(())
}
