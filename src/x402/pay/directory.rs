//! The files of a gate that pays over x402.

use cedulon_core::format::PublicKey;
use cedulon_issuer::{Folder, GateDirectoryError, Policy, WitnessConfig, directory::read_secret};
use cedulon_storage::{disk, disk::Access};
use cedulon_x402::evm::{Network, WalletKey};

use super::{Buyer, SetupError, buyer::BuyerSetup};

const WALLET_KEY_FILE: &str = "wallet.key";

/// Like [`Folder::init`], for a gate that pays on `network` from a new wallet, with small limits
/// and no simulated rail. Returns the issuer's key and the wallet's checksummed address, which is
/// the payer.
///
/// # Errors
///
/// Fails if `network`'s USDC is unsupported, key generation fails, or the files cannot be created.
pub fn init(
    directory: &Folder,
    network: Network,
    witness: Option<&WitnessConfig>,
) -> Result<(PublicKey, String), GateDirectoryError> {
    if let Some(usdc) = network.usdc() {
        let checked = network.check_payable(usdc.address);
        checked.map_err(|cause| GateDirectoryError::invalid(directory.path(""), cause))?;
    }
    let to_directory_error = |cause| GateDirectoryError::invalid(directory.path(""), cause);
    let wallet = WalletKey::generate().map_err(to_directory_error)?;
    let policy = |salt: &str| format!(include_str!("policy.toml"), salt = salt, network = network);
    let issuer = directory.init_with_policy(&wallet.address().to_string(), witness, policy)?;
    disk::create(
        &directory.path(WALLET_KEY_FILE),
        wallet.to_hex().as_bytes(),
        Access::Private,
    )?;
    Ok((issuer, wallet.address().to_string()))
}

/// Validates `policy`'s `[rails.x402]`. Returns the checksummed address of `directory`'s wallet, or
/// `None` if `policy` has no such table.
///
/// # Errors
///
/// Fails if `[rails.x402]`, `gate.toml` or `wallet.key` is invalid, or if a token is unsupported.
pub fn check_setup(directory: &Folder, policy: &Policy) -> Result<Option<String>, SetupError> {
    let Some((setup, wallet)) = load_setup(directory, policy)? else {
        return Ok(None);
    };
    if let Some(token) = setup.config.list_unsupported_tokens().next() {
        return Err(GateDirectoryError::invalid(directory.path("policy.toml"), token).into());
    }
    Ok(Some(wallet.address().to_string()))
}

/// Like [`check_setup`], but accepts unsupported tokens, so that an existing gate can start,
/// withdraw and close its epoch. Each purchase in such a token is denied.
///
/// # Errors
///
/// Fails if `[rails.x402]`, `gate.toml` or `wallet.key` is invalid.
pub(crate) fn check_startable(directory: &Folder, policy: &Policy) -> Result<(), SetupError> {
    load_setup(directory, policy)?;
    Ok(())
}

impl Buyer {
    /// Returns the buyer that uses `directory`'s `wallet.key`, or `None` if `policy` has no
    /// `[rails.x402]`.
    ///
    /// # Errors
    ///
    /// Fails if `[rails.x402]`, `gate.toml` or `wallet.key` is invalid, or if `rpc_url` is missing
    /// or invalid.
    pub fn open(
        directory: &Folder,
        policy: &Policy,
        rpc_url: Option<&str>,
    ) -> Result<Option<Self>, SetupError> {
        let build_buyer =
            |(setup, wallet)| Self::with_setup(setup, wallet, rpc_url.ok_or(SetupError::NoNode)?);
        load_setup(directory, policy)?.map(build_buyer).transpose()
    }
}

fn load_setup(
    directory: &Folder,
    policy: &Policy,
) -> Result<Option<(BuyerSetup, WalletKey)>, GateDirectoryError> {
    let invalid_file = |name, source| GateDirectoryError::Invalid {
        path: directory.path(name),
        source,
    };
    let Some(setup) = BuyerSetup::from_policy(policy)
        .map_err(|cause| invalid_file("policy.toml", cause.into()))?
    else {
        return Ok(None);
    };
    if directory.config()?.simulated_rail {
        let cause = "set simulated_rail = false, since its receipts would fail every audit against the chain";
        return Err(invalid_file("gate.toml", cause.into()));
    }
    let wallet = WalletKey::from_hex(&read_secret(&directory.path(WALLET_KEY_FILE))?);
    Ok(Some((
        setup,
        wallet.map_err(|cause| invalid_file(WALLET_KEY_FILE, cause.into()))?,
    )))
}
