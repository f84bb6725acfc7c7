//! Output shared by the payment commands.

use std::io;

use cedulon_core::clock::display_duration;
use cedulon_issuer::{Attempt, GateClientError};

use crate::{
    ExitStatus,
    output::{OutputFormat, Terminal},
};

pub(super) fn print_attempt(out: &mut Terminal, attempt: &Attempt) -> io::Result<()> {
    out.write_line(attempt.summary())?;
    let receipt = attempt
        .receipt
        .as_ref()
        .map(|receipt| receipt.hash().to_string());
    let fields = [
        ("nonce", Some(&attempt.request.nonce)),
        ("agent", Some(&attempt.agent)),
        ("rail", attempt.rail.as_ref()),
        ("ref", attempt.payment_ref.as_ref()),
        ("reason", attempt.reason.as_ref()),
        ("receipt", receipt.as_ref()),
    ];
    (fields.into_iter())
        .try_for_each(|(name, value)| value.map_or(Ok(()), |value| out.write_field(name, value)))
}

/// Prints the gate's denial of a payment. Any other error leaves the outcome unknown.
pub(super) fn report_denial(
    error: GateClientError,
    format: OutputFormat,
) -> anyhow::Result<ExitStatus> {
    let Some(denial) = error.denial() else {
        let advice = "the outcome is unknown; repeat it with the same --idempotency-key";
        return Err(anyhow::Error::new(error).context(advice));
    };
    format.print_outcome(false, denial, |out| {
        out.write_line(format_args!("DENIED, {}: {}", denial.title, denial.detail))?;
        (denial.approval.iter()).try_for_each(|id| out.write_field("request", id))?;
        let retry_after_ms = denial
            .retry_after
            .map(|seconds| seconds.saturating_mul(1000));
        retry_after_ms.map_or(Ok(()), |ms| {
            out.write_field("retry after", display_duration(ms))
        })
    })
}
