//! Anchoring, with the same checks as `witness anchor`. Proofs are returned to the caller, not
//! written to a directory.

use cedulon_client::Client;
use cedulon_core::{
    format::Hash,
    scitt::{StatementType, wire::MAX_BATCH_STATEMENTS},
};
use cedulon_verifier::{
    anchoring::{Batch, RejectedSubject},
    subject,
};
use serde::{Deserialize, Serialize};

use crate::{
    CallState, Code, Failure, Input, Task,
    input::{File, Text},
    to_json,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    files: Vec<File>,
    key: Text,
    witness: String,
    witness_key: Text,
    #[serde(default)]
    with_claims: bool,
    #[serde(default)]
    each_receipt: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    remembers: bool,
    anchored: Vec<Anchored>,
    refused: Vec<RejectedSubject>,
    skipped: Vec<String>,
    receipts_skipped: usize,
}

#[derive(Serialize)]
struct Anchored {
    source: String,
    kind: StatementType,
    subject: Hash,
    id: Hash,
    index: u64,
    /// The Transparent Statement, in hex.
    proof: String,
}

struct AnchorTask {
    batch: Batch,
    is_conflict_checked: bool,
    report: Report,
}

pub(crate) fn start(input: &Input) -> Result<CallState, Failure> {
    let options: Options = input.parse_options()?;
    let mut subjects_by_file = Vec::new();
    for (index, file) in options.files.iter().enumerate() {
        let subjects = subject::parse_subjects(&file.name_at("files", index), input.bytes(file)?);
        subjects_by_file.push(subjects.map_err(Failure::unreadable)?);
    }
    let (subjects, key) = (
        subject::merge_unique(subjects_by_file),
        input.parse_secret_key(&options.key)?,
    );
    let batch = match options.each_receipt {
        true => Batch::sign_each_receipt(subjects, &key, options.with_claims),
        false => Batch::sign(subjects, &key, options.with_claims),
    };
    let batch = batch.map_err(Failure::unreadable)?;
    let report = Report {
        skipped: batch.skipped().into(),
        receipts_skipped: batch.receipts_skipped(),
        ..Report::default()
    };
    Ok(CallState::NeedsWitness {
        key: input.parse("witnessKey", &options.witness_key)?,
        url: options.witness,
        task: Box::new(AnchorTask {
            batch,
            is_conflict_checked: false,
            report,
        }),
    })
}

impl Task for AnchorTask {
    fn step(&mut self, client: &Client) -> Result<Option<String>, Failure> {
        let Report {
            anchored, refused, ..
        } = &mut self.report;
        if !self.is_conflict_checked {
            refused.extend(self.batch.find_conflict(client)?);
            self.is_conflict_checked = refused.is_empty();
            return match self.is_conflict_checked {
                true => Ok(None),
                false => self.finish_report(client),
            };
        }
        let next_index = anchored.len() + refused.len();
        if next_index == self.batch.count() {
            return self.finish_report(client);
        }
        for outcome in self
            .batch
            .register(client, next_index..next_index + MAX_BATCH_STATEMENTS)?
        {
            match outcome {
                Ok((entry, proof)) => anchored.push(Anchored {
                    source: entry.source,
                    kind: entry.kind,
                    subject: entry.subject,
                    id: entry.id,
                    index: entry.index,
                    proof: const_hex::encode(proof),
                }),
                Err(rejection) => refused.push(*rejection),
            }
        }
        Ok(None)
    }
}

impl AnchorTask {
    fn finish_report(&mut self, client: &Client) -> Result<Option<String>, Failure> {
        self.report.remembers = client.persists_heads();
        let json = to_json(&self.report)?;
        let cause = match self.report.refused.first() {
            Some(RejectedSubject {
                source, problem, ..
            }) => format!("{source}: {}: {}", problem.title, problem.detail),
            None if self.report.anchored.is_empty() => "there is nothing to anchor".into(),
            None => return Ok(Some(json)),
        };
        Err(Failure::new(Code::NotAnchored, cause).with_report(json))
    }
}
