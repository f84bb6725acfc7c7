//! The stateless rules: a manifest's terms, scope, and the limit for one payment.

use cedulon_core::{
    format::{PublicKey, Verifier},
    money::Money,
    objects::{Claims, Manifest, Signed},
};

use super::{
    Policy,
    rules::{NewPayees, Rules},
};
use crate::{
    denial::{Denial, Reason},
    request::Request,
    units::Units,
};

const UNKNOWN_PUBLISHER: &str = "the manifest's signer is not among the policy's publishers";

impl Policy {
    /// Returns whether the per-payment limit and the payee lists allow `agent` this payment. A
    /// window or a missing approval may still deny it. `payee` is `None` if the rail's rules allow
    /// it.
    pub fn may_pay(&self, agent: &str, amount: Units, currency: &str, payee: Option<&str>) -> bool {
        self.applicable_rules(self.agent_id(agent)).all(|rules| {
            (rules.currencies.get(currency)).is_some_and(|limits| amount <= limits.per_payment)
                && payee.is_none_or(|payee| self.get_payee_action(rules, payee) != NewPayees::Deny)
        })
    }

    /// Returns whether the table of `agent` restricts its payees.
    pub fn restricts_payees(&self, agent: &str) -> bool {
        (self.find_agent_table(self.agent_id(agent)))
            .is_some_and(|(_, rules)| rules.new_payees.is_some())
    }

    /// Decodes the manifest in `cose`, and returns it with the pinned publisher that signed it.
    pub(crate) fn authenticate(
        &self,
        cose: &[u8],
        verifier: &Verifier,
    ) -> Result<(Manifest, PublicKey), Denial> {
        let manifest = Signed::<Manifest>::decode(cose)
            .and_then(|manifest| manifest.claims().validate().map(|()| manifest))
            .map_err(|error| Reason::ManifestMalformed.with_detail(error))?;
        let publishers = self.gate_rules().publishers().into_iter();
        let (keys, checks): (Vec<_>, Vec<_>) = (publishers.flat_map(|list| list.iter()))
            .filter(|key| key.kid() == manifest.kid())
            .map(|key| (*key, manifest.signature_check(*key)))
            .unzip();
        Reason::ManifestUnauthenticated.deny_unless(!checks.is_empty(), || UNKNOWN_PUBLISHER)?;
        let (publisher, _) = (keys.into_iter().zip(verifier.verify_all(&checks)))
            .find(|(_, signed)| *signed)
            .ok_or_else(|| {
                Reason::ManifestBadSig.with_detail("the manifest's signature does not verify")
            })?;
        Ok((manifest.into_claims(), publisher))
    }

    /// Denies a request that the gate's rules or the agent's own do not allow.
    pub(crate) fn admit(
        &self,
        agent: &str,
        request: &Request,
        manifest: Option<&(Manifest, PublicKey)>,
        payee_vouched: bool,
        now_ms: u64,
    ) -> Result<(), Denial> {
        let Request {
            amount,
            currency,
            payee,
            tool,
            ..
        } = request;
        (manifest.iter()).try_for_each(|(terms, _)| self.check_terms(request, terms, now_ms))?;
        for (rules, policy_name) in self
            .applicable_rules(agent)
            .zip(["the policy", "this agent's policy"])
        {
            match (manifest, &rules.manifests) {
                (_, None) => {}
                (Some((_, publisher)), Some(rules)) => Reason::ManifestUnauthenticated
                    .deny_unless(
                        (rules.publishers.as_ref()).is_none_or(|listed| listed.contains(publisher)),
                        || UNKNOWN_PUBLISHER,
                    )?,
                (None, Some(rules)) => Reason::ManifestRequired
                    .deny_unless(!rules.required, || {
                        format!("{policy_name} allows no spend without a manifest")
                    })?,
            }
            check_positive(request)?;
            let limits = rules.currencies.get(currency.as_str()).ok_or_else(|| {
                Reason::ScopeCurrency
                    .with_detail(format!("{policy_name} has no limits for {currency:?}"))
            })?;
            Reason::LimitAmount.deny_unless(*amount <= limits.per_payment, || {
                let [amount, limit] =
                    [*amount, limits.per_payment].map(|units| self.money(units, currency));
                format!("{amount} is over the limit of {limit} for one payment")
            })?;
            Reason::ScopePayee.deny_unless(
                payee_vouched || self.get_payee_action(rules, payee) != NewPayees::Deny,
                || format!("{payee:?} is not among {policy_name}'s payees"),
            )?;
            Reason::ScopeTool.deny_unless(
                (rules.tools.as_ref())
                    .is_none_or(|tools| tool.as_deref().is_some_and(|name| tools.contains(name))),
                || format!("the request must name one of {policy_name}'s tools"),
            )?;
        }
        Ok(())
    }

    /// Denies a withdrawal to a payee that `withdraw_to` does not list. No limit applies to one.
    pub(crate) fn admit_withdrawal(&self, request: &Request) -> Result<(), Denial> {
        check_positive(request)?;
        let (listed, payee) = (self.document.withdrawals.as_ref(), request.payee.as_str());
        Reason::ScopePayee.deny_unless(listed.is_some_and(|withdrawals| withdrawals.payees.contains(payee)), || {
            format!("{payee:?} is not in the policy's withdraw_to; add it at the top of the policy, and reload")
        })
    }

    /// Returns whether `agent` may pay `payee` only after approval.
    pub(crate) fn asks_about(&self, agent: &str, payee: &str) -> bool {
        (self.applicable_rules(agent))
            .any(|rules| self.get_payee_action(rules, payee) == NewPayees::Ask)
    }

    /// Returns whether any agent may pay `payee` only after approval.
    pub(crate) fn ever_asks_about(&self, payee: &str) -> bool {
        let mut all_rules = [self.gate_rules()]
            .into_iter()
            .chain(self.document.agents.values());
        all_rules.any(|rules| self.get_payee_action(rules, payee) == NewPayees::Ask)
    }

    /// Returns whether the amount exceeds `ask_above`, so that this payment needs approval.
    pub(crate) fn asks_above(&self, agent: &str, request: &Request) -> bool {
        let limits = (self.applicable_rules(agent))
            .filter_map(|rules| rules.currencies.get(request.currency.as_str()));
        (limits.filter_map(|currency_limits| currency_limits.ask_above))
            .any(|limit| request.amount > limit)
    }

    /// Returns the action of `rules` for `payee`. An agent without its own list uses the gate's.
    fn get_payee_action(&self, rules: &Rules, payee: &str) -> NewPayees {
        let listed = rules.payees.as_ref().or(self.gate_rules().payees.as_ref());
        match rules.new_payees {
            Some(action) if !listed.is_some_and(|payees| payees.contains(payee)) => action,
            _ => NewPayees::Allow,
        }
    }

    fn check_terms(&self, request: &Request, terms: &Manifest, now_ms: u64) -> Result<(), Denial> {
        Reason::ExpiredManifest.deny_unless(now_ms <= terms.expires_at_ms, || {
            format!(
                "the manifest expired at {}",
                cedulon_core::clock::display_ms(terms.expires_at_ms)
            )
        })?;
        let same_price =
            terms.amount.parse() == Ok(request.amount) && terms.currency == request.currency;
        Reason::ManifestMismatch.deny_unless(same_price, || {
            let price = Money::new(&terms.amount, &terms.currency);
            format!(
                "the manifest's price is {}",
                price.with_decimals(self.decimals(&terms.currency))
            )
        })?;
        let payee = terms.payee.as_ref().unwrap_or(&request.payee);
        Reason::ManifestMismatch.deny_unless(*payee == request.payee, || {
            format!("the manifest's payee is {payee:?}, not {:?}", request.payee)
        })
    }
}

fn check_positive(request: &Request) -> Result<(), Denial> {
    Reason::AmountNotPositive.deny_unless(request.amount.0 > 0, || "the amount is zero")
}
