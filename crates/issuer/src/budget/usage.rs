//! The allowed payment counts and the reserved and spent amounts of the gate and each agent.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::{
    Budget, CurrencyBudget,
    window::{EntryTime, Window},
};
use crate::{
    agents::OPERATOR,
    denial::{Denial, Reason},
    policy::{
        Policy,
        rules::{Limits, Rules},
    },
    request::Request,
    restore::GapPayment,
    units::Units,
};

const GATE_EXACT_ENTRIES: usize = 8192;
/// There may be thousands of agents, so their windows are coarser.
const AGENT_EXACT_ENTRIES: usize = 1024;

/// Budget usage, counted in the windows of one policy. Agents are keyed by id.
#[derive(Encode, Decode)]
pub(crate) struct Usage {
    #[n(0)]
    gate: Account,
    /// Each agent that has made an attempt.
    #[n(1)]
    agents: BTreeMap<String, Account>,
}

#[derive(Encode, Decode)]
struct Account {
    /// Counts each allowed payment as 1.
    #[n(0)]
    allowed: Window,
    #[n(1)]
    currencies: BTreeMap<String, CurrencyUsage>,
    /// The number of open attempts.
    #[n(2)]
    open_attempt_count: usize,
}

#[derive(Encode, Decode)]
struct CurrencyUsage {
    #[n(0)]
    settled: Window,
    #[n(1)]
    reserved: Units,
}

impl Usage {
    pub(crate) fn new(policy: &Policy) -> Self {
        Self {
            gate: Account::new(policy.gate_rules(), GATE_EXACT_ENTRIES),
            agents: BTreeMap::new(),
        }
    }

    /// Returns whether the usage was counted in the currencies and windows of `policy`.
    pub(crate) fn matches_policy(&self, policy: &Policy) -> bool {
        self.gate.matches_rules(policy.gate_rules())
            && (self.agents.iter())
                .all(|(agent, account)| account.matches_rules(policy.agent_rules(agent)))
    }

    pub(crate) fn open_attempt_count(&self, agent: &str) -> usize {
        self.agents
            .get(agent)
            .map_or(0, |account| account.open_attempt_count)
    }

    /// Denies a request that would exceed the agent's or the gate's windows.
    pub(crate) fn admit(
        &self,
        policy: &Policy,
        agent: &str,
        request: &Request,
        now_ms: u64,
    ) -> Result<(), Denial> {
        let (gate_rules, agent_rules) = (policy.gate_rules(), policy.agent_rules(agent));
        let gate_result = self
            .gate
            .admit(gate_rules, "the window", request, policy, now_ms);
        if !has_distinct_limits(agent_rules, gate_rules) {
            return gate_result;
        }
        let agent_result = self.with_account(agent, agent_rules, |account| {
            account.admit(agent_rules, "this agent's window", request, policy, now_ms)
        });
        // Of two denials, return the one with the longer retry delay.
        let denials = [gate_result, agent_result]
            .into_iter()
            .filter_map(Result::err);
        (denials.max_by_key(|denial| denial.retry_after_ms.unwrap_or(u64::MAX))).map_or(Ok(()), Err)
    }

    /// Reserves `request`'s amount. With `is_gap_payment`, the gate's windows already count it.
    pub(crate) fn reserve(
        &mut self,
        policy: &Policy,
        agent: &str,
        request: &Request,
        is_gap_payment: bool,
        time: EntryTime,
    ) {
        self.update_accounts(policy, agent, |account, is_gate| {
            if !(is_gate && is_gap_payment) {
                account.allowed.add(1, time);
            }
            account.open_attempt_count += 1;
            if let Some(usage) = account.currencies.get_mut(&request.currency) {
                usage.reserved.0 += request.amount.0;
            }
        });
    }

    /// Releases the reservation of `request`, and counts the `paid` amount, if any.
    pub(crate) fn release(
        &mut self,
        policy: &Policy,
        agent: &str,
        request: &Request,
        paid: Option<Units>,
        is_gap_payment: bool,
        time: EntryTime,
    ) {
        self.update_accounts(policy, agent, |account, is_gate| {
            let paid = paid.filter(|_| !(is_gate && is_gap_payment));
            account.open_attempt_count -= 1;
            if let Some(usage) = account.currencies.get_mut(&request.currency) {
                usage.reserved.0 -= request.amount.0;
                paid.iter().for_each(|paid| usage.settled.add(paid.0, time));
            }
        });
    }

    /// Counts `payment` in the gate's windows that still include it. Its agent is unknown.
    pub(crate) fn add_gap_payment(&mut self, payment: &GapPayment, time: EntryTime) {
        let usage = self.gate.currencies.get_mut(&payment.currency);
        let settled = usage.map(|usage| (&mut usage.settled, payment.amount.0));
        for (window, value) in settled.into_iter().chain([(&mut self.gate.allowed, 1)]) {
            if payment.paid_ms.saturating_add(window.length_ms) > time.confirmed_ms {
                window.add(value, time);
            }
        }
    }

    pub(crate) fn gate_budget(&self, policy: &Policy, now_ms: u64) -> Budget {
        self.gate.compute_budget(policy.gate_rules(), now_ms)
    }

    /// Returns the agent's spending against its own limits, and the remainder under both its limits
    /// and the gate's.
    pub(crate) fn agent_budget(
        &self,
        policy: &Policy,
        agent: &str,
        gate_budget: &Budget,
        now_ms: u64,
    ) -> Budget {
        let agent_rules = policy.agent_rules(agent);
        let mut budget = self.with_account(agent, agent_rules, |account| {
            account.compute_budget(agent_rules, now_ms)
        });
        let has_own_limits = has_distinct_limits(agent_rules, policy.gate_rules());
        let clamp = |agent_left: u128, gate_left: u128| {
            if has_own_limits {
                agent_left.min(gate_left)
            } else {
                gate_left
            }
        };
        budget.payments_left = clamp(
            budget.payments_left.into(),
            gate_budget.payments_left.into(),
        ) as u32;
        for (currency, agent_currency) in &mut budget.currencies {
            let gate_currency = gate_budget
                .currencies
                .get(currency)
                .unwrap_or(agent_currency);
            (agent_currency.left.0, agent_currency.per_payment) = (
                clamp(agent_currency.left.0, gate_currency.left.0),
                agent_currency.per_payment.min(gate_currency.per_payment),
            );
        }
        budget
    }

    fn with_account<T>(&self, agent: &str, rules: &Rules, read: impl Fn(&Account) -> T) -> T {
        (self.agents.get(agent)).map_or_else(|| read(&Account::new(rules, 0)), &read)
    }

    /// Calls `update` with the gate's account and `true`, and with the agent's and `false`. A
    /// withdrawal counts in no window.
    /// Applies `update` to the accounts of the gate and `agent`. An operator's withdrawal counts in
    /// no window.
    fn update_accounts(
        &mut self,
        policy: &Policy,
        agent: &str,
        update: impl Fn(&mut Account, bool),
    ) {
        if agent == OPERATOR {
            return;
        }
        update(&mut self.gate, true);
        match self.agents.get_mut(agent) {
            Some(account) => update(account, false),
            None => {
                let new_account = Account::new(policy.agent_rules(agent), AGENT_EXACT_ENTRIES);
                update(
                    self.agents.entry(agent.into()).or_insert(new_account),
                    false,
                );
            }
        }
    }
}

/// Returns whether the agent's limits differ from the gate's. If not, only the gate's windows,
/// which are finer, apply.
fn has_distinct_limits(agent_rules: &Rules, gate_rules: &Rules) -> bool {
    agent_rules.velocity != gate_rules.velocity || agent_rules.currencies != gate_rules.currencies
}

impl Account {
    fn new(rules: &Rules, exact_entries: usize) -> Self {
        let currencies = rules.currencies.iter().map(|(currency, limits)| {
            let (settled, reserved) = (Window::new(limits.window_ms, exact_entries), Units(0));
            (currency.0.clone(), CurrencyUsage { settled, reserved })
        });
        Self {
            allowed: Window::new(rules.velocity.window_ms, exact_entries),
            currencies: currencies.collect(),
            open_attempt_count: 0,
        }
    }

    fn matches_rules(&self, rules: &Rules) -> bool {
        let counted = (self.currencies.iter()).map(|(name, usage)| (name, usage.settled.length_ms));
        let expected = rules.currencies.iter();
        self.allowed.length_ms == rules.velocity.window_ms
            && counted.eq(expected.map(|(name, limits)| (&name.0, limits.window_ms)))
    }

    fn admit(
        &self,
        rules: &Rules,
        window_name: &str,
        request: &Request,
        policy: &Policy,
        now_ms: u64,
    ) -> Result<(), Denial> {
        let Request {
            amount, currency, ..
        } = request;
        let payments = u128::from(rules.velocity.payments);
        if self.allowed.sum(now_ms) >= payments {
            let detail = format!("{window_name} already holds its {payments} payments");
            return Err(Denial {
                retry_after_ms: (payments.checked_sub(1))
                    .map(|max_sum| self.allowed.compute_delay_ms(max_sum, now_ms)),
                ..Reason::Velocity.with_detail(detail)
            });
        }
        let (usage, limits) = (self.currencies.get(currency))
            .zip(rules.currencies.get(currency.as_str()))
            .ok_or_else(|| Reason::ScopeCurrency.with_detail(currency))?;
        let left = usage.compute_budget(limits, now_ms).left;
        if *amount > left {
            let max_sum = limits.per_window.0.checked_sub(usage.reserved.0 + amount.0);
            let [amount, left] = [*amount, left].map(|units| policy.money(units, currency));
            let detail = format!("{amount} is over the {left} left in {window_name}");
            return Err(Denial {
                retry_after_ms: max_sum
                    .map(|max_sum| usage.settled.compute_delay_ms(max_sum, now_ms)),
                ..Reason::LimitCumulative.with_detail(detail)
            });
        }
        Ok(())
    }

    fn compute_budget(&self, rules: &Rules, now_ms: u64) -> Budget {
        let allowed = u32::try_from(self.allowed.sum(now_ms)).unwrap_or(u32::MAX);
        let currencies = (self.currencies.iter().zip(rules.currencies.values()))
            .map(|((name, usage), limits)| (name.clone(), usage.compute_budget(limits, now_ms)));
        Budget {
            currencies: currencies.collect(),
            payments_per_window: rules.velocity.payments,
            payments_left: rules.velocity.payments.saturating_sub(allowed),
            velocity_window_ms: rules.velocity.window_ms,
        }
    }
}

impl CurrencyUsage {
    fn compute_budget(&self, limits: &Limits, now_ms: u64) -> CurrencyBudget {
        let spent = self.settled.sum(now_ms);
        let left = limits.per_window.0.saturating_sub(spent);
        CurrencyBudget {
            per_payment: limits.per_payment,
            per_window: limits.per_window,
            window_ms: limits.window_ms,
            spent: Units(spent),
            reserved: self.reserved,
            left: Units(left.saturating_sub(self.reserved.0)),
            decimals: limits.decimals,
        }
    }
}
