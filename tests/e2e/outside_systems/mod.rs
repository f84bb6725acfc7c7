//! Proxies, webhooks, nodes and networks, each simulated on loopback.

mod networks;
mod nodes;
mod proxies;
mod webhooks;

use std::fs;

use cedulon_witness::audit::{Follower, Plan};

use crate::support::{chain::MockChain, paying::PayingGate};

/// Returns an in-process follower of the running `gate`, so that a test controls each poll.
fn create_follower(gate: &PayingGate, chain: &MockChain, webhook: Option<&str>) -> Follower {
    let data = gate.path().join("gate-data");
    let plan = format!(
        "[accounts.wallet]\naccount = \"{}\"\nissuer_keys = [{:?}]\nclock_skew = \"1s\"\n\
         gate = {{ url = {:?}, token = {:?} }}\n\
         node = {{ network = \"base-sepolia\", assets = [\"USDC\"], url = {:?} }}\n",
        gate.wallet,
        data.join("issuer.pub"),
        gate.served().service.url,
        data.join("auditor.token"),
        chain.url,
    );
    let path = gate.path().join("audit.toml");
    fs::write(&path, plan).unwrap();
    let followers = Follower::from_plan(&Plan::open(&path).unwrap(), Some(0), webhook);
    followers.unwrap().remove(0)
}
