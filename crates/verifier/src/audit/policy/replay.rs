//! Replays all of an account's settled receipts by time, whichever key signed them, and reports
//! those that break the policy which they name.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
};

use cedulon_core::{
    clock::{display_duration, display_ms},
    objects::{Amount, parse_amount},
};
use foldhash::{HashMap, HashSet};

use super::{Limits, PolicyDocument, Rules, Velocity};
use crate::audit::{
    carried::CarriedInput,
    code::Code,
    findings::Collector,
    period::Period,
    records::{Name, Receipt, Records},
};

/// The fields of a settled receipt that the policy's windows depend on.
pub(in crate::audit) struct Spend {
    pub(in crate::audit) time_ms: u64,
    pub(in crate::audit) amount: Amount,
    pub(in crate::audit) payer: Name,
    pub(in crate::audit) payee: Name,
    pub(in crate::audit) currency: Name,
    /// The policy hash.
    pub(in crate::audit) policy: Name,
}

impl From<&Receipt> for Spend {
    fn from(receipt: &Receipt) -> Self {
        Self {
            time_ms: receipt.payment.time_ms,
            amount: receipt.payment.amount(),
            payer: receipt.payer,
            payee: receipt.payment.party.unwrap_or_default(),
            currency: receipt.payment.currency,
            policy: receipt.policy,
        }
    }
}

/// Reports each settled receipt that is in `period` or late, and that breaks its policy.
/// `clock_tolerance_ms` is how far a receipt's time may be from the gate's.
///
/// Returns the indexes of the receipts that are withdrawals.
pub(in crate::audit) fn check_policies(
    documents: &[PolicyDocument],
    (period, clock_tolerance_ms): (Period, u64),
    records: &Records,
    carried: &CarriedInput,
    out: &mut Collector,
) -> io::Result<HashSet<usize>> {
    let policies: HashMap<_, _> = (documents.iter())
        .map(|document| (document.hash.to_string(), document))
        .collect();
    let windows_ms = documents
        .iter()
        .map(|document| document.rules.longest_window_ms());
    let mut replay = Replay {
        records,
        policies: &policies,
        clock_tolerance_ms,
        longest_window_ms: windows_ms.max().unwrap_or(0),
        spent: HashMap::default(),
        last_used_ms: HashMap::default(),
        policies_by_last_use: BTreeSet::new(),
        last_late_receipts: HashMap::default(),
        reported: BTreeSet::new(),
        out,
    };

    let times_ms = records.receipts.times_ms();
    let mut indexes: Vec<_> = (records.receipts.attested_range())
        .filter(|index| carried.is_new_receipt(*index, times_ms[*index]))
        .collect();
    indexes.sort_by_key(|index| times_ms[*index]);
    let mut previous_spends = carried.iter_spends().peekable();
    let (mut withdrawals, mut missing_counts) = (HashSet::default(), BTreeMap::<_, usize>::new());
    for index in indexes {
        let receipt = records.receipts.get(index)?;
        if !receipt.settled {
            continue;
        }
        let spend = Spend::from(&receipt);
        while let Some(previous) =
            previous_spends.next_if(|previous| previous.time_ms <= spend.time_ms)
        {
            replay.add_previous_spend(&previous)?;
        }
        let is_late = carried.is_late_receipt(index, spend.time_ms);
        let is_evaluated = is_late || period.contains(spend.time_ms);
        if replay.is_withdrawal(&spend) {
            withdrawals.insert(index);
            if is_evaluated {
                let problem = "is the operator's, to a payee that the policy lists for withdrawals";
                (replay.out.notes)
                    .push(Code::Withdrawal, records.describe_receipt(index, problem)?);
            }
            continue;
        }
        replay.add_spend(&spend, is_late.then_some(index));
        match replay.find_policy(spend.policy) {
            _ if !is_evaluated => {}
            Some(policy) => replay.check_receipt(index, &receipt, &spend, policy)?,
            None => *(missing_counts.entry(records.names.get(spend.policy))).or_default() += 1,
        }
    }
    previous_spends.try_for_each(|previous| replay.add_previous_spend(&previous))?;
    for (hash, count) in missing_counts {
        let detail =
            format!("no document has this hash, which {count} of the settled receipts name");
        out.warnings.add(Code::PolicyMissing, hash, detail);
    }
    Ok(withdrawals)
}

/// An agent (`None` for all agents) and a currency (`None` to count payments).
type Scope = (Option<Name>, Option<Name>);

struct Replay<'a> {
    records: &'a Records,
    /// By hash, in hex.
    policies: &'a HashMap<String, &'a PolicyDocument>,
    clock_tolerance_ms: u64,
    longest_window_ms: u64,
    /// The time of each payment within the longest window, with the sum before it; and the sum of all.
    spent: HashMap<Scope, (VecDeque<(u64, Amount)>, Amount)>,
    /// The time of the latest receipt under each policy hash.
    last_used_ms: HashMap<Name, u64>,
    policies_by_last_use: BTreeSet<(u64, Name)>,
    /// The index and the time of each scope's latest receipt that a previous audit did not see.
    last_late_receipts: HashMap<Scope, (usize, u64)>,
    /// The code, the receipt's index and the agent of each finding so far.
    reported: BTreeSet<(Code, usize, Option<Name>)>,
    out: &'a mut Collector,
}

impl<'a> Replay<'a> {
    fn find_policy(&self, hash: Name) -> Option<&'a PolicyDocument> {
        self.policies.get(self.records.names.get(hash)).copied()
    }

    fn is_withdrawal(&self, spend: &Spend) -> bool {
        let (names, policy) = (&self.records.names, self.find_policy(spend.policy));
        (policy.and_then(|policy| policy.rules.withdrawals.as_ref())).is_some_and(|listed| {
            listed.payer == names.get(spend.payer) && listed.payees.contains(names.get(spend.payee))
        })
    }

    /// `late_index` is the receipt's index, if it is late.
    fn add_spend(&mut self, spend: &Spend, late_index: Option<usize>) {
        let one = Amount::from(1_u8);
        for agent in [None, Some(spend.payer)] {
            for (currency, amount) in [(Some(spend.currency), &spend.amount), (None, &one)] {
                let (payments, sum) = self.spent.entry((agent, currency)).or_default();
                let is_expired = |(time_ms, _): &mut (u64, _)| {
                    time_ms.saturating_add(self.longest_window_ms) <= spend.time_ms
                };
                while payments.pop_front_if(is_expired).is_some() {}
                payments.push_back((spend.time_ms, sum.clone()));
                *sum += amount;
                if let Some(index) = late_index {
                    (self.last_late_receipts).insert((agent, currency), (index, spend.time_ms));
                }
            }
        }
        if let Some(previous_ms) = self.last_used_ms.insert(spend.policy, spend.time_ms) {
            (self.policies_by_last_use).remove(&(previous_ms, spend.policy));
        }
        (self.policies_by_last_use).insert((spend.time_ms, spend.policy));
    }

    /// Adds a receipt that a previous audit evaluated. If its window now exceeds a limit and
    /// contains a late receipt, reports the late receipt.
    fn add_previous_spend(&mut self, spend: &Spend) -> io::Result<()> {
        if self.is_withdrawal(spend) {
            return Ok(());
        }
        self.add_spend(spend, None);
        let Some(policy) = self.find_policy(spend.policy) else {
            return Ok(());
        };
        let subject = || format!("a payment audited at {}", display_ms(spend.time_ms));
        for agent in [None, Some(spend.payer)] {
            let Some(rules) = policy.rules.find_for_agent(agent, self.records) else {
                continue;
            };
            let limits = rules.find_limits(self.records.names.get(spend.currency));
            if let Some(limits) = limits
                && let Some(index) =
                    self.find_late_receipt(spend, (agent, Some(spend.currency)), limits.window_ms)
                && let Some(excess) = self.describe_excess_amount(spend, agent, limits)
            {
                self.report_breach(index, agent, &format!("with it, {} {excess}", subject()))?;
            }
            if let Some(velocity) = &rules.velocity
                && let Some(index) =
                    self.find_late_receipt(spend, (agent, None), velocity.window_ms)
                && let Some(excess) = self.describe_excess_count(spend, agent, velocity)
            {
                self.report_velocity(index, agent, &format!("means that {} {excess}", subject()))?;
            }
        }
        Ok(())
    }

    /// Returns the index of the latest late receipt in the `window_ms` that end with `spend`.
    fn find_late_receipt(&self, spend: &Spend, scope: Scope, window_ms: u64) -> Option<usize> {
        let (index, time_ms) = *self.last_late_receipts.get(&scope)?;
        (time_ms.saturating_add(window_ms) > spend.time_ms).then_some(index)
    }

    fn check_receipt(
        &mut self,
        index: usize,
        receipt: &Receipt,
        spend: &Spend,
        policy: &PolicyDocument,
    ) -> io::Result<()> {
        for agent in [None, Some(spend.payer)] {
            let Some(rules) = policy.rules.find_for_agent(agent, self.records) else {
                continue;
            };
            if let Some(breach) = self.describe_breach(receipt, spend, agent, rules, policy) {
                self.report_breach(index, agent, &breach)?;
            }
            if let Some(velocity) = &rules.velocity
                && let Some(excess) = self.describe_excess_count(spend, agent, velocity)
            {
                self.report_velocity(index, agent, &excess)?;
            }
        }
        Ok(())
    }

    fn report_breach(&mut self, index: usize, agent: Option<Name>, breach: &str) -> io::Result<()> {
        if self.reported.insert((Code::PolicyBreach, index, agent)) {
            let problem = format!("breaks {}: {breach}", self.describe_rules(agent));
            (self.out.failures).push(
                Code::PolicyBreach,
                self.records.describe_receipt(index, &problem)?,
            );
        }
        Ok(())
    }

    fn report_velocity(
        &mut self,
        index: usize,
        agent: Option<Name>,
        excess: &str,
    ) -> io::Result<()> {
        let code = Code::VelocityExceeded;
        if self.reported.insert((code, index, agent)) {
            let problem = format!("{excess} that {} allows", self.describe_rules(agent));
            (self.out.warnings).push(code, self.records.describe_receipt(index, &problem)?);
        }
        Ok(())
    }

    fn describe_rules(&self, agent: Option<Name>) -> String {
        agent.map_or("the policy".into(), |agent| {
            format!("the policy for {:?}", self.records.names.get(agent))
        })
    }

    /// Returns the sum in the `window_ms` that end with `spend`; with no currency, the count.
    fn sum_window(&self, spend: &Spend, scope: Scope, window_ms: u64) -> Amount {
        let Some((payments, sum)) = self.spent.get(&scope) else {
            return Amount::ZERO;
        };
        let expired_count = payments
            .partition_point(|(time_ms, _)| time_ms.saturating_add(window_ms) <= spend.time_ms);
        (payments.get(expired_count)).map_or(Amount::ZERO, |(_, sum_before)| sum - sum_before)
    }

    /// `rules` are those of `policy` for `agent`.
    fn describe_breach(
        &self,
        receipt: &Receipt,
        spend: &Spend,
        agent: Option<Name>,
        rules: &Rules,
        policy: &PolicyDocument,
    ) -> Option<String> {
        let names = &self.records.names;
        let (currency, payee) = (names.get(spend.currency), names.get(spend.payee));
        if (rules.payees.as_ref()).is_some_and(|payees| !payees.contains(payee))
            && rules.denies_new_payees(policy)
        {
            return Some("its payee is not on the list".into());
        }
        if rules
            .manifests
            .as_ref()
            .is_some_and(|manifests| manifests.required)
            && receipt.manifest.is_none()
        {
            return Some("it names no manifest".into());
        }
        let Some(limits) = rules.currencies.as_ref()?.get(currency) else {
            return Some("its currency is not allowed".into());
        };
        if parse_amount(&limits.per_payment).is_none_or(|limit| spend.amount > limit) {
            let limit = self.records.format_money(&limits.per_payment, currency);
            return Some(format!("one payment may be {limit}"));
        }
        let excess = self.describe_excess_amount(spend, agent, limits)?;
        Some(format!("it {excess}"))
    }

    fn describe_excess_amount(
        &self,
        spend: &Spend,
        agent: Option<Name>,
        limits: &Limits,
    ) -> Option<String> {
        let (records, currency) = (self.records, self.records.names.get(spend.currency));
        let window_ms = limits.window_ms - self.clock_tolerance_ms.min(limits.window_ms / 10);
        let sum = self.sum_window(spend, (agent, Some(spend.currency)), window_ms);
        let allows_sum = |other: &Limits| {
            other.window_ms >= limits.window_ms
                && parse_amount(&other.per_window).is_some_and(|limit| sum <= limit)
        };
        // A payment that a later, looser policy allowed may have settled before this one.
        let mut recent_limits = (self.policies_by_last_use.iter().rev())
            .take_while(|(time_ms, _)| time_ms.saturating_add(window_ms) > spend.time_ms)
            .filter_map(|(_, hash)| {
                self.find_policy(*hash)?
                    .rules
                    .find_for_agent(agent, records)
            })
            .filter_map(|rules| rules.find_limits(currency));
        (!allows_sum(limits) && !recent_limits.any(allows_sum)).then(|| {
            format!(
                "brings the spending in {} to {}, and the limit is {}",
                display_duration(limits.window_ms),
                records.format_money(&sum, currency),
                records.format_money(&limits.per_window, currency),
            )
        })
    }

    fn describe_excess_count(
        &self,
        spend: &Spend,
        agent: Option<Name>,
        velocity: &Velocity,
    ) -> Option<String> {
        let Velocity {
            payments,
            window_ms,
        } = *velocity;
        // The gate counts a payment when it allows it, and a receipt is dated a little later.
        let count = self.sum_window(spend, (agent, None), window_ms - window_ms / 10);
        (count > payments.into()).then(|| {
            let window = display_duration(window_ms);
            format!("is payment {count} in {window}, beyond the {payments}")
        })
    }
}
