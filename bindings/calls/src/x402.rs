//! Offline verification of x402 offers and receipts.

use std::sync::Arc;

use cedulon_core::format::json;
use cedulon_x402::{
    ArtifactKind, ArtifactReport, ArtifactVerifier, Lookups, Message, VerifierConfig,
    delivery::{BodyDigest, GovernancePin},
};
use serde::Deserialize;

use crate::{
    Failure, Input,
    input::{File, Text, parse},
    to_json,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    message: Text,
    kind: String,
    at_ms: u64,
    #[serde(default)]
    signers: Vec<Text>,
    #[serde(default)]
    terms: Vec<Text>,
    saved_lookups: Option<Text>,
    #[serde(default)]
    pins: Vec<Text>,
    salt: Option<String>,
    body: Option<File>,
    #[serde(default)]
    third_party: bool,
}

pub(crate) fn verify(input: &Input) -> Result<String, Failure> {
    let options: Options = input.parse_options()?;
    let kind: ArtifactKind = parse("kind", &options.kind)?;
    let verifier = ArtifactVerifier::new(build_config(input, &options)?);
    let mut message = read_message(input, "message", &options.message)?;
    message.require_kind(kind);
    let body = options.body.as_ref().map(|body| input.bytes(body));
    let body = body.transpose()?.map(BodyDigest::from_bytes).map(Arc::new);
    let reports = message.artifacts.into_iter().map(|mut artifact| {
        artifact.salt = (options.salt.as_deref().map(Into::into)).or(artifact.salt);
        artifact.body = body.clone().or(artifact.body);
        verifier.verify(&artifact)
    });
    let reports: Vec<_> = reports.collect();
    let json = to_json(&reports)?;
    if !reports.is_empty() && reports.iter().all(|report| report.ok) {
        return Ok(json);
    }
    let cause = match reports.iter().find_map(ArtifactReport::first_failure) {
        Some((name, check)) => format!("{name}: {}", check.detail),
        None => format!("the message contains no valid {kind}"),
    };
    Err(Failure::not_proven(cause).with_report(json))
}

fn build_config(input: &Input, options: &Options) -> Result<VerifierConfig, Failure> {
    let mut config = VerifierConfig::new(options.at_ms);
    config.signers = input.parse_all("signers", &options.signers)?;
    config.third_party = options.third_party;
    for terms in &options.terms {
        match read_message(input, "terms", terms)?.terms {
            parsed if parsed.is_empty() => {
                let cause = "contains no 402 response with a resource and its `accepts`";
                return Err(Failure::unreadable_in("terms", cause));
            }
            terms => config.terms.extend(terms),
        }
    }
    for pin in &options.pins {
        let pin = json::parse(input.decode_text("pins", pin)?.into_owned());
        let pin =
            GovernancePin::from_json(&pin.map_err(|cause| Failure::unreadable_in("pins", cause))?);
        (config.pins).push(pin.map_err(|cause| Failure::unreadable_in("pins", cause))?);
    }
    if let Some(saved) = &options.saved_lookups {
        config.lookups = Lookups::from_json(&input.decode_text("savedLookups", saved)?)
            .map_err(|cause| Failure::unreadable_in("savedLookups", cause))?;
    }
    Ok(config)
}

fn read_message(input: &Input, option: &str, text: &Text) -> Result<Message, Failure> {
    Message::from_bytes(input.contents(text)?)
        .map_err(|cause| Failure::unreadable_in(option, cause))
}
