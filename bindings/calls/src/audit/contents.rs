//! Audits of in-memory files.

use cedulon_books::{Reader, SignedExtract, export::SettlementExport};
use cedulon_client::Client;
use cedulon_core::objects::Object;
use cedulon_verifier::audit::{Evidence, Terms, audit};

use super::{options::Options, report_to_result};
use crate::{CallState, Failure, Input, Task, input::File, objects::decode_single_object};

struct AuditTask {
    input: Input,
    options: Options<File>,
    terms: Terms,
    evidence: Evidence,
}

pub(crate) fn start(input: Input) -> Result<CallState, Failure> {
    let options: Options<File> = input.parse_options()?;
    let mut audit = AuditTask {
        terms: options.parse_terms(&input)?,
        evidence: read_evidence(&input, &options)?,
        input,
        options,
    };
    match audit.options.witness.clone().zip(audit.terms.witness_key) {
        Some((url, key)) => {
            let task = Box::new(audit);
            Ok(CallState::NeedsWitness { url, key, task })
        }
        None => audit.run_audit().map(CallState::Done),
    }
}

impl Task for AuditTask {
    fn step(&mut self, client: &Client) -> Result<Option<String>, Failure> {
        let mut issuers = self.terms.issuer_keys.iter().filter_map(|pin| pin.key());
        let Some(issuer) = issuers.nth(self.evidence.histories.len()) else {
            return self.run_audit().map(Some);
        };
        let history = client.fetch_history(&issuer, 0)?;
        self.evidence.histories.push(Ok(history));
        Ok(None)
    }
}

impl AuditTask {
    fn run_audit(&mut self) -> Result<String, Failure> {
        let mut readers = Vec::new();
        for (index, file) in self.options.books.iter().enumerate() {
            let reader = Reader::new(&file.name_at("books", index), self.input.bytes(file)?);
            readers.push(reader.map_err(Failure::unreadable)?);
        }
        let (books, evidence) = (readers.into_iter(), std::mem::take(&mut self.evidence));
        let report = audit(&self.terms, books.flatten(), evidence)?;
        report_to_result(&report, self.options.allow_conditional)
    }
}

fn read_evidence(input: &Input, options: &Options<File>) -> Result<Evidence, Failure> {
    let mut evidence = Evidence::default();
    for (index, file) in options.extracts.iter().enumerate() {
        let name = file.name_at("extracts", index);
        let extract = SignedExtract::read(input.bytes(file)?);
        let extract = extract.map_err(|cause| Failure::unreadable_in(&name, cause))?;
        evidence.extracts.push((name, extract));
    }
    if let Some(file) = &options.settlements {
        let export = SettlementExport::read(input.bytes(file)?, &options.parse_layout()?)
            .map_err(|cause| Failure::unreadable_in(file.name("settlements"), cause))?;
        (evidence.settlements, evidence.incoming) = (Some(export.outgoing), export.incoming);
    }
    for (index, file) in options.after.iter().enumerate() {
        let name = file.name_at("after", index);
        match decode_single_object(&name, input.bytes(file)?)? {
            Object::Checkpoint(checkpoint) => evidence.after.push(checkpoint),
            _ => return Err(Failure::unreadable_in(&name, "not a checkpoint")),
        }
    }
    Ok(evidence)
}
