//! Converts command-line keys into audit pins.

use std::{io::ErrorKind, path::Path};

use anyhow::Context;
use cedulon_core::format::KeyError;
use cedulon_storage::disk::DiskError;
use cedulon_verifier::audit::Pin;

use crate::args;

/// Parses one key. An undecodable key becomes a finding; a missing file is an error.
fn parse_pin(flag: &str, arg: &str) -> anyhow::Result<Pin> {
    let is_inline = arg.starts_with("did:") || arg.contains("-----BEGIN");
    if is_inline && !Path::new(arg).exists() {
        return Ok(arg.parse().map_or_else(Pin::Unreadable, Pin::Key));
    }
    args::load_public_key(flag, arg)
        .map(Pin::Key)
        .or_else(|error| {
            let binary_file_error = error
                .downcast_ref::<DiskError>()
                .filter(|error| error.cause.kind() == ErrorKind::InvalidData)
                .map(|_| KeyError::NotPublic);
            let cause = error.downcast_ref().copied().or(binary_file_error);
            cause.map(Pin::Unreadable).ok_or(error)
        })
}

pub(super) fn parse_pins(flag: &str, args: &[String]) -> anyhow::Result<Vec<Pin>> {
    args.iter().map(|arg| parse_pin(flag, arg)).collect()
}

pub(super) fn parse_payee_pin(arg: &str) -> anyhow::Result<(String, Pin)> {
    let (payee, key) = split_payee(arg).context("--payee-key takes PAYEE=KEY")?;
    Ok((payee.into(), parse_pin("--payee-key", key)?))
}

/// Splits `PAYEE=KEY`. A payee may be a URL that contains `=`, and a base64 key may end in `=`.
pub(super) fn split_payee(arg: &str) -> Option<(&str, &str)> {
    let separator_index = arg
        .find("=-----BEGIN")
        .or(arg.trim_end_matches('=').rfind('='))?;
    Some((&arg[..separator_index], &arg[separator_index + 1..]))
}
