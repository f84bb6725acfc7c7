//! The policy's `[rails.x402]`.

use std::collections::BTreeMap;

use cedulon_core::objects::ANY_AGENT;
use cedulon_issuer::{Denial, Policy, Reason, toml_file};
use cedulon_x402::{
    SignerId,
    evm::{Address, KnownToken, Network, UnsupportedToken, parse_address},
};
use serde::Deserialize;

use super::{SellerRequest, SetupError};

/// The rail's id, and the name of its table in a policy.
pub(super) const RAIL: &str = "x402";

/// The `[rails.x402]` table. A gate pays on one network, since an audit covers one rail.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RailConfig {
    pub network: Network,
    #[serde(
        rename = "max_validity",
        default = "minutes::<5>",
        deserialize_with = "toml_file::duration"
    )]
    pub max_validity_ms: u64,
    /// The maximum time to wait for data from a seller.
    #[serde(
        rename = "timeout",
        default = "minutes::<5>",
        deserialize_with = "toml_file::duration"
    )]
    pub timeout_ms: u64,
    #[serde(default = "ten_mebibytes")]
    pub max_response_bytes: u64,
    /// If set, the only hosts that may be requested.
    hosts: Option<Vec<String>>,
    #[serde(default)]
    pub allowed_hosts: Vec<String>,
    /// Hosts that may name any payee.
    #[serde(default)]
    pub payee_hosts: Vec<String>,
    #[serde(default)]
    pub signers: Vec<SignerId>,
    #[serde(default, rename = "tokens")]
    declared_tokens: BTreeMap<String, TokenDomain>,
    /// The tokens that the policy has limits for, including those that no purchase may use.
    #[serde(skip)]
    pub tokens: BTreeMap<Address, Token>,
    /// The host lists by agent table name, without those inherited from `*`.
    #[serde(skip)]
    agents: BTreeMap<String, AgentHosts>,
}

/// An `[agents.NAME.rails.x402]` table. Each list restricts the gate's list of the same name.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentHosts {
    hosts: Option<Vec<String>>,
    allowed_hosts: Option<Vec<String>>,
    payee_hosts: Option<Vec<String>>,
}

/// The `name` and `version` of a token's EIP-712 domain.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenDomain {
    pub name: String,
    pub version: String,
}

#[derive(Debug, Clone)]
pub(super) struct Token {
    pub domain: TokenDomain,
    /// The token's name in the policy and in receipts.
    pub currency: String,
}

impl RailConfig {
    pub(super) fn from_policy(policy: &Policy) -> Result<Option<Self>, SetupError> {
        let Some(mut config) = policy.rail_rules::<Self>(RAIL)? else {
            return Ok(None);
        };
        // Names are compared exactly, so an address in another letter case would silently match
        // nothing.
        let token_addresses = policy.currencies().filter(|name| name.starts_with("0x"));
        for name in policy.payees().chain(token_addresses) {
            let address = parse_policy_address(name)?;
            if address.to_string() != name {
                return Err(SetupError::NoChecksum(name.into(), address));
            }
        }
        if config.max_response_bytes > 64 << 20 {
            return Err(SetupError::OverLimit("max_response_bytes", "67108864"));
        }
        if config.timeout_ms > minutes::<30>() {
            return Err(SetupError::OverLimit("timeout", "30m"));
        }
        config.agents = policy.parse_agent_rail_tables(RAIL)?.into_iter().collect();
        config.check_hosts()?;
        for (name, domain) in std::mem::take(&mut config.declared_tokens) {
            config.add_token(policy, parse_policy_address(&name)?, domain);
        }
        if let Some(KnownToken {
            address,
            name,
            version,
            ..
        }) = config.network.usdc()
        {
            config.add_token(
                policy,
                address,
                TokenDomain {
                    name: name.into(),
                    version: version.into(),
                },
            );
        }
        match config.tokens.is_empty() {
            true => Err(SetupError::NoToken(config.network)),
            false => Ok(Some(config)),
        }
    }

    /// Returns the tokens that no purchase may use.
    pub(super) fn list_unsupported_tokens(&self) -> impl Iterator<Item = UnsupportedToken> {
        (self.tokens.keys()).filter_map(|&asset| self.network.check_payable(asset).err())
    }

    /// Returns the tokens on which an authorization can settle.
    pub(super) fn list_eip3009_assets(&self) -> impl Iterator<Item = Address> {
        (self.tokens.keys().copied()).filter(|&asset| self.network.check_eip3009(asset).is_ok())
    }

    /// Returns the currencies whose logs list every payment.
    pub(super) fn list_auditable_currencies(&self) -> impl Iterator<Item = String> {
        (self.tokens.iter())
            .filter(|(asset, _)| self.network.check_auditable(**asset).is_ok())
            .map(|(_, token)| token.currency.clone())
    }

    fn check_hosts(&self) -> Result<(), SetupError> {
        let agent_lists = (self.agents.values())
            .flat_map(|agent| [&agent.hosts, &agent.allowed_hosts, &agent.payee_hosts]);
        let lists = agent_lists.chain([&self.hosts]).flatten();
        let mut hosts = lists
            .chain([&self.allowed_hosts, &self.payee_hosts])
            .flatten();
        let pattern = hosts.find(|host| host.contains(['/', '*', ' ']));
        pattern.map_or(Ok(()), |host| Err(SetupError::NotAHost(host.clone())))
    }

    /// Denies `request` if `agent` may not access its host. Otherwise returns whether that host may
    /// name any payee.
    pub(super) fn authorize_request(
        &self,
        policy: &Policy,
        agent: &str,
        request: &SellerRequest,
    ) -> Result<bool, Denial> {
        let no_hosts = AgentHosts::default();
        let agent_hosts = policy
            .find_table_name(agent)
            .and_then(|table| self.agents.get(table))
            .unwrap_or(&no_hosts);
        let defaults = self.agents.get(ANY_AGENT).unwrap_or(&no_hosts);
        let is_listed_in =
            |list: &Option<Vec<String>>| list.as_ref().map(|hosts| request.matches_any_host(hosts));
        let (host, port) = request.host_and_port();
        Reason::ScopeHost.deny_unless(
            [
                is_listed_in(&self.hosts),
                is_listed_in(&agent_hosts.hosts).or_else(|| is_listed_in(&defaults.hosts)),
            ]
            .iter()
            .all(|is_listed| *is_listed != Some(false)),
            || format!("\"{host}:{port}\" is not among the hosts that the policy gives this agent"),
        )?;
        let is_allowed = request.matches_any_host(&self.allowed_hosts);
        Reason::UrlRefused.deny_unless(
            !is_allowed
                || is_listed_in(&agent_hosts.allowed_hosts)
                    .or_else(|| is_listed_in(&defaults.allowed_hosts))
                    != Some(false),
            || format!("\"{host}:{port}\" is not among this agent's allowed_hosts"),
        )?;
        // Over plain HTTP, an on-path attacker could replace the payee.
        Reason::UrlRefused.deny_unless(is_allowed || request.url.scheme() == "https", || {
            format!("the url is not https, and \"{host}:{port}\" is not among the policy's allowed_hosts")
        })?;
        Ok(request.matches_any_host(&self.payee_hosts)
            && is_listed_in(&agent_hosts.payee_hosts)
                .or_else(|| is_listed_in(&defaults.payee_hosts))
                .unwrap_or(!policy.restricts_payees(agent)))
    }

    /// Adds the token if the policy has limits for it, under its address or else as `USDC`.
    fn add_token(&mut self, policy: &Policy, asset: Address, domain: TokenDomain) {
        let mut names = [asset.to_string(), self.network.currency(asset)].into_iter();
        if let Some(currency) = names.find(|name| policy.currencies().any(|known| known == name)) {
            self.tokens.insert(asset, Token { domain, currency });
        }
    }
}

fn parse_policy_address(name: &str) -> Result<Address, SetupError> {
    parse_address(name).map_err(|cause| SetupError::NotAnAddress(name.into(), cause))
}

fn minutes<const N: u64>() -> u64 {
    N * 60_000
}

fn ten_mebibytes() -> u64 {
    10 << 20
}
