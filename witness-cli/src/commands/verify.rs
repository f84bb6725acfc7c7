use std::{env, io, path::PathBuf};

use anyhow::bail;
use cedulon_core::{
    clock::display_ms,
    format::{AnyKey, DidX509},
    money::Money,
    objects::Outcome,
    scitt::Inclusion,
    tlog::{EntryProof, TrustPolicy, format_entry_count},
};
use cedulon_storage::disk;
use cedulon_verifier::verify::{
    CosignedFiles, MAX_FILE_BYTES, PostQuantumVerifier, ProvenReceipt, Verified, VerifyError,
    verify,
};

use crate::{
    ExitStatus, args, cosigning, describe,
    output::{OutputFormat, Terminal},
};

/// Verify a proof offline, and print exactly what it proves
///
/// FILE is a Transparent Statement, as `anchor` and `fetch` save it or as another SCITT service
/// returns it, the proof of an issuer's fork, or a proof of a witness's misbehaviour. An accusation
/// is re-evaluated from the accused's own signatures, and exits 0 if it is valid.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  witness verify $HASH.scitt --witness-key witness.pub
  witness verify $HASH.scitt --witness-key witness.pub --object books.cbor --issuer-key issuer.pub
  witness verify $HASH.scitt --witness-key witness.pub --quorum trust.txt \\
    --witness https://witness.example
  witness verify $HASH.scitt --quorum trust.txt --origin pay.example/log --ed25519-until 2030-01-01")]
pub(crate) struct Args {
    /// The proof
    file: PathBuf,
    /// The witness's public key, or another service's key or certificate. Only a bare fork needs none
    #[arg(long, value_name = "KEY", env = "WITNESS_KEY", hide_env_values = true)]
    witness_key: Option<String>,
    /// Also check that the proof is about this file, or about an object in it
    #[arg(long, value_name = "FILE")]
    object: Option<PathBuf>,
    /// Also check that this key or did:x509 signed the statement, or that this key is the accused
    #[arg(long, value_name = "KEY")]
    issuer_key: Option<String>,
    /// Also require the quorum of cosigners in this trust policy (c2sp.org/tlog-policy). Their
    /// signatures are read from the .tlog-proof files beside the proof
    #[arg(long, value_name = "FILE")]
    quorum: Option<PathBuf>,
    /// Fetch the cosignatures from this witness, and save them if they are valid [env: WITNESS_URL]
    #[arg(long, value_name = "URL", requires = "quorum")]
    witness: Option<String>,
    /// Rely only on hashes and the quorum's ML-DSA-44 cosignatures, not on the witness's key. The
    /// cosignatures must predate this time, until which you consider Ed25519 secure
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms, requires_all = ["quorum", "origin"], conflicts_with = "witness")]
    ed25519_until: Option<u64>,
    /// The name of the log, for --ed25519-until
    #[arg(long, requires = "ed25519_until")]
    origin: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitStatus> {
        let error = match self.verify_file() {
            Ok(verified) => {
                return self
                    .format
                    .print_outcome(true, &verified, |out| print_verified(&verified, out));
            }
            Err(error) => error,
        };
        let file = self.file.display();
        match error.downcast_ref() {
            Some(VerifyError::Refuted(cause)) => self.format.print_not_proven(&self.file, cause),
            Some(VerifyError::WitnessKeyNeeded) => bail!("{file}: {error}: add --witness-key"),
            Some(VerifyError::IssuerKeyNeeded | VerifyError::BooksKeyNeeded) => {
                bail!("{file}: {error}: add --issuer-key")
            }
            Some(VerifyError::NoCosignatures(_)) => match self.ed25519_until {
                Some(_) => bail!("{error}; run `witness fetch --renew` once, to fetch it"),
                None => bail!("{error}; add --witness URL once, to fetch it"),
            },
            _ => Err(error),
        }
    }

    fn verify_file(&self) -> anyhow::Result<Verified> {
        let proof = disk::read(&self.file, MAX_FILE_BYTES)?;
        let (did, issuer) = match self.issuer_key.as_deref() {
            Some(did) if did.starts_with(DidX509::PREFIX) => (Some(did), None),
            key => (None, key),
        };
        let load_any_key =
            |flag, arg: Option<&str>| arg.map(|arg| args::load_key::<AnyKey>(flag, arg));
        let issuer = load_any_key("--issuer-key", issuer).transpose()?;
        let mut verified = match (&self.quorum, self.origin.as_deref().zip(self.ed25519_until)) {
            (Some(policy), Some((origin, secure_until_ms))) => {
                let policy = &cosigning::read_trust_policy(policy)?;
                let verifier = PostQuantumVerifier {
                    origin,
                    policy,
                    ed25519_secure_until_ms: secure_until_ms,
                };
                let check = |cosigned: &_| verifier.verify(&proof, cosigned, issuer.as_ref());
                CosignedFiles::for_proof(&self.file)?
                    .find_first_valid(check)?
                    .1
            }
            (policy, _) => {
                let witness =
                    load_any_key("--witness-key", self.witness_key.as_deref()).transpose()?;
                let verified = verify(&proof, witness.as_ref(), issuer.as_ref())?;
                match policy {
                    Some(policy) => {
                        self.check_quorum(verified, &cosigning::read_quorum(policy)?)?
                    }
                    None => verified,
                }
            }
        };
        if let Some(did) = did {
            verified = verified.check_certified_name(did)?;
        }
        if let Some(object) = &self.object {
            verified = verified.check_file(object)?;
        }
        Ok(verified)
    }

    fn check_quorum(&self, verified: Verified, policy: &TrustPolicy) -> anyhow::Result<Verified> {
        let files = CosignedFiles::for_proof(&self.file)?;
        let check = |proof: &EntryProof| verified.clone().check_quorum(proof, policy);
        let saved_result = files.find_first_valid(check);
        // Query `WITNESS_URL` only if no saved file passes, so that verification stays offline
        // where possible.
        let environment_url = env::var("WITNESS_URL").ok();
        let environment_url =
            environment_url.filter(|url| !url.is_empty() && saved_result.is_err());
        let Some(url) = self.witness.as_ref().or(environment_url.as_ref()) else {
            return Ok(saved_result?.1);
        };
        let proof = verified.fetch_cosigned(url)?;
        let cosigned = check(&proof)?;
        if saved_result.is_err() {
            files.add(&proof)?;
        }
        Ok(cosigned)
    }
}

fn print_verified(verified: &Verified, out: &mut Terminal) -> io::Result<()> {
    if let Some(charge) = &verified.misbehaviour {
        out.write_line("PROVEN, from the witness's own signatures.")?;
        out.write_line(charge)?;
    }
    if let Some(fork) = &verified.fork {
        out.write_line("PROVEN, from the accused's own signatures.")?;
        describe::print_fork(out, fork)?;
    }
    let (Some(id), Some(issuer), kind) = (verified.id, &verified.issuer, verified.kind) else {
        return Ok(());
    };
    if let (Some(receipt), Some(inclusion)) = (&verified.receipt, &verified.inclusion) {
        return print_receipt(verified, receipt, inclusion, out);
    }
    let format_origin = |origin: &Option<String>| {
        origin
            .as_ref()
            .map_or(String::new(), |origin| format!(" {origin}"))
    };
    if let Some(Inclusion { index, tree }) = &verified.inclusion {
        let origin = format_origin(&tree.origin);
        out.write_line(format_args!(
            "PROVEN: this {kind} is entry {index} of the log{origin}."
        ))?;
    }
    if let Some(ledger) = &verified.ledger {
        let origin = format_origin(&ledger.origin);
        out.write_line(format_args!(
            "PROVEN: this {kind} is in the CCF ledger{origin}."
        ))?;
    }
    out.write_field("signed by", issuer)?;
    if let Some(did) = &verified.certified_as {
        out.write_field("certified as", did)?;
    }
    if let Some(subject) = &verified.subject {
        out.write_field("about", subject)?;
    }
    out.write_field("entry id", id)?;
    let mut time_ms = None;
    if let Some(Inclusion { tree, .. }) = &verified.inclusion {
        out.write_field(
            "tree",
            format_args!("{}, root {}", format_entry_count(tree.tree_size), tree.root),
        )?;
        time_ms = tree.time_ms;
    }
    if let Some(ledger) = &verified.ledger {
        if let Some(transaction) = &ledger.transaction {
            out.write_field("transaction", transaction)?;
        }
        out.write_field("root", ledger.root)?;
        time_ms = ledger.time_ms;
    }
    if let Some(time) = time_ms.map(display_ms) {
        let clock = match verified.post_quantum {
            true => "the cosigners' clocks",
            false => "the witness's clock",
        };
        out.write_field("logged by", format_args!("{time}, on {clock}"))?;
    }
    describe::print_cosigners(out, verified.cosigned.as_deref().unwrap_or_default())?;
    describe::print_members(out, &verified.claims, 2)?;
    if verified.unique {
        out.write_line("It is unique: this log contains no other checkpoint of this key and epoch, and it extends that key's chain from its genesis.")?;
    }
    if verified.post_quantum {
        out.write_line("That depends on hashes and ML-DSA-44 alone. The issuer's signature was in the log before it could be forged.")?;
    }
    if verified.certified_as.is_some() {
        out.write_line("Not checked: whether a certificate had expired or was revoked. The service checks expiry when it registers.")?;
    }
    let object = match &verified.object {
        Some(object) => object,
        None if verified.fork.is_some() => return Ok(()),
        None => {
            return out
                .write_line("Not checked: which object it is about. Give that with --object.");
        }
    };
    let scope_note = match object.whole_file {
        true => "",
        false => ", and covers nothing else in that file",
    };
    out.write_line(format_args!("It is about {}{scope_note}.", object.place))?;
    out.write_line(match object.signed_by_issuer {
        true => "The same key signed that object.",
        false => "It shows that the object existed, not who made it or that it is the only one.",
    })
}

fn print_receipt(
    verified: &Verified,
    receipt: &ProvenReceipt,
    inclusion: &Inclusion,
    out: &mut Terminal,
) -> io::Result<()> {
    let (claims, epoch) = (&receipt.claims, &verified.claims["epoch"]);
    out.write_line(format_args!(
        "PROVEN: this Spend Receipt is in epoch {epoch} of its issuer's anchored books."
    ))?;
    out.write_field(
        "outcome",
        match claims.outcome {
            Outcome::Settled => "settled",
            Outcome::Aborted => "aborted: the issuer says that nothing was paid",
        },
    )?;
    out.write_field("amount", Money::new(&claims.amount, &claims.currency))?;
    out.write_field("payer", &claims.payer)?;
    out.write_field("payee", &claims.payee)?;
    out.write_field("time", display_ms(claims.timestamp_ms))?;
    claims
        .payment_ref
        .iter()
        .try_for_each(|text| out.write_field("rail's ref", text))?;
    out.write_field("receipt", receipt.hash)?;
    verified
        .issuer
        .iter()
        .try_for_each(|key| out.write_field("issuer", key))?;
    let origin = inclusion.tree.origin.as_deref().unwrap_or_default();
    out.write_field(
        "anchor",
        format_args!("entry {} of the log {origin}", inclusion.index),
    )?;
    describe::print_cosigners(out, verified.cosigned.as_deref().unwrap_or_default())?;
    verified
        .object
        .iter()
        .try_for_each(|object| out.write_field("found in", &object.place))?;
    out.write_line("The issuer committed to it in its only chain in this log, so any audit of that epoch fails if the books omit it.")?;
    out.write_line("Not proven: that the books balance, which takes an audit, or that the payment was made, which takes the rail.")
}
