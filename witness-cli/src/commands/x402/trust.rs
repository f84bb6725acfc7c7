//! The trust options that `verify` and `count` share.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use cedulon_x402::{
    LookupOptions, SettlementFiles, SignerId, TrustFiles,
    evm::{EvmError, Network, parse_address},
};

use crate::args;

const MAX_SIGNER_BYTES: u64 = 64 << 10;
const AUTHORITY: &str = "Who may sign";
const LOOKUPS: &str = "Lookups (disabled by default)";
const SETTLEMENTS: &str = "Settlements";
const DELIVERY: &str = "Delivery receipts";

#[derive(clap::Args)]
#[group(id = "trust")]
pub(super) struct Args {
    /// Evaluate as of this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = args::parse_time_ms)]
    at: Option<u64>,

    /// An address, a did:key, did:jwk or did:pkh, or a file with one of those, a JWK or an SPKI
    #[arg(long, value_name = "ADDRESS|KEY|JWK-FILE", help_heading = AUTHORITY)]
    signer: Vec<String>,
    /// A 402 that you received directly from the seller; its payTo key may sign for its resource
    #[arg(long, value_name = "FILE", help_heading = AUTHORITY)]
    terms: Vec<PathBuf>,

    /// Query each resource's host for the keys that may sign for it
    #[arg(long, value_name = "SOURCE", value_delimiter = ',', help_heading = LOOKUPS)]
    lookup: Vec<LookupSource>,
    /// Allow lookups to reach this host although its address is private
    #[arg(long, value_name = "HOST[:PORT]", requires = "lookup", help_heading = LOOKUPS)]
    allow_host: Vec<String>,
    /// The DNS server to query for TXT records [default: the system's]
    #[arg(long, value_name = "IP:PORT", requires = "lookup", help_heading = LOOKUPS)]
    dns_server: Option<SocketAddr>,
    /// Save the lookup results to this new file
    #[arg(long, value_name = "FILE", requires = "lookup", help_heading = LOOKUPS)]
    save_lookups: Option<PathBuf>,
    /// Use the results that --save-lookups saved
    #[arg(long, value_name = "FILE", conflicts_with = "lookup", help_heading = LOOKUPS)]
    saved_lookups: Option<PathBuf>,

    /// Saved eth_getLogs responses, a rail extract, or a JSON list of settlements
    #[arg(long, value_name = "FILE", help_heading = SETTLEMENTS)]
    settlements: Vec<PathBuf>,
    /// Accept only extracts that this key signed
    #[arg(long, value_name = "KEY", requires = "settlements", help_heading = SETTLEMENTS)]
    rail_key: Option<String>,
    /// A name such as base, or eip155:CHAIN-ID, for logs of a token other than USDC
    #[arg(long, requires = "settlements", help_heading = SETTLEMENTS)]
    network: Option<Network>,
    /// Exclude settlements to any payee except this one and those of --terms
    #[arg(long, value_name = "ADDRESS", value_parser = parse_payee, requires = "settlements", help_heading = SETTLEMENTS)]
    pay_to: Vec<String>,
    /// The maximum time between a settlement and a receipt that identifies none [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = args::parse_duration_ms, help_heading = SETTLEMENTS)]
    window: Option<u64>,

    /// A key directory that you trust, or a JSON array of its governance keys
    #[arg(long, value_name = "FILE", help_heading = DELIVERY)]
    pin: Vec<PathBuf>,
    /// Additional epochs of a key directory
    #[arg(long, value_name = "FILE", help_heading = DELIVERY)]
    directory: Vec<PathBuf>,
    /// The saved receipt that a reference names, byte for byte
    #[arg(long, value_name = "FILE", help_heading = DELIVERY)]
    document: Vec<PathBuf>,
    /// Accept this origin as an issuer for any resource, and follow references to it
    #[arg(long, value_name = "ORIGIN", help_heading = DELIVERY)]
    issuer: Vec<String>,
    /// Check only the Ed25519 signature, which is no long-term evidence
    #[arg(long, help_heading = DELIVERY)]
    session: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum LookupSource {
    /// The did:web document
    DidWeb,
    /// The _controllers TXT records
    Dns,
    /// Referenced delivery receipts, and key directories
    Delivery,
}

impl Args {
    pub(super) fn into_files(self) -> anyhow::Result<TrustFiles> {
        let rail_key =
            (self.rail_key.as_deref()).map(|key| args::load_public_key("--rail-key", key));
        Ok(TrustFiles {
            at_ms: self.at,
            signers: self
                .signer
                .iter()
                .map(|arg| parse_signer(arg))
                .collect::<Result<_, _>>()?,
            terms: self.terms,
            lookups: LookupOptions {
                did_web: self.lookup.contains(&LookupSource::DidWeb),
                dns: self.lookup.contains(&LookupSource::Dns),
                delivery: self.lookup.contains(&LookupSource::Delivery),
                dns_server: self.dns_server,
                allowed_hosts: self.allow_host,
                save_to: self.save_lookups,
            },
            saved_lookups: self.saved_lookups,
            settlements: SettlementFiles {
                paths: self.settlements,
                network: self.network,
                rail_key: rail_key.transpose()?,
            },
            payees: self.pay_to,
            window_ms: self.window,
            pins: self.pin,
            directories: self.directory,
            documents: self.document,
            issuers: self.issuer,
            session_path: self.session,
        })
    }
}

/// Parses `arg` as a signer or the path of one. No error quotes a rejected value, which may be a
/// private key.
fn parse_signer(arg: &str) -> anyhow::Result<SignerId> {
    let path = Path::new(arg);
    match arg.parse() {
        Ok(signer) => Ok(signer),
        Err(_) if path.exists() => (args::read_text(path, MAX_SIGNER_BYTES)?.parse())
            .with_context(|| format!("--signer {arg}")),
        Err(cause) if arg.starts_with("did:web:") => {
            bail!("--signer: {cause}; for a did:web, use --lookup did-web")
        }
        Err(cause) => bail!("--signer: no such file, and {cause}"),
    }
}

fn parse_payee(text: &str) -> Result<String, EvmError> {
    if text.starts_with("0x") {
        parse_address(text)?;
    }
    Ok(text.into())
}
