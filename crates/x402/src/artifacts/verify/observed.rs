//! Comparisons with the unsigned messages that the client observed in the exchange.

use serde_json::Value;

use super::{ArtifactVerifier, Check};
use crate::artifacts::{PaymentTerms, id::is_same_id, origin::strip_query};

/// Pairs of a member name and whether its value matches.
pub(super) type Comparison = Vec<(&'static str, bool)>;

impl ArtifactVerifier {
    /// Returns the observed terms for `resource`, ignoring its query.
    pub(super) fn find_terms(&self, resource: &str) -> &[PaymentTerms] {
        self.terms
            .get(strip_query(resource))
            .map_or(&[], Vec::as_slice)
    }

    /// Returns a passed check if any observed terms match in every member. Otherwise the check
    /// lists the differences from the closest terms.
    pub(super) fn check_against_terms(
        &self,
        resource: &str,
        compare: impl Fn(&PaymentTerms) -> Comparison,
    ) -> Check {
        let mut closest: Option<Vec<_>> = None;
        for terms in self.find_terms(resource) {
            let mut comparison = compare(terms);
            comparison.push(("resourceUrl", terms.resource_url == resource));
            let differing = list_differences(comparison);
            if differing.is_empty() {
                return Check::passed("the artifact matches the observed terms");
            }
            closest = closest
                .filter(|closest| closest.len() <= differing.len())
                .or(Some(differing));
        }
        match closest {
            Some(differing) => Check::failed(format!(
                "the artifact differs from the observed terms in {}",
                differing.join(", ")
            )),
            None if self.terms.is_empty() => Check::not_checked("no terms were given"),
            None => Check::failed("the observed terms are for another resource"),
        }
    }
}

/// Returns a failed check if the signed values differ from the `settle` response.
pub(super) fn find_settle_mismatch(
    settle: &Value,
    [network, payer, transaction]: [&str; 3],
) -> Option<Check> {
    let matches_signed = |name: &str, signed| {
        settle[name]
            .as_str()
            .is_some_and(|observed| is_same_id(observed, signed))
    };
    // Version 1 uses network names in responses, but CAIP-2 in receipts.
    let is_v1_name = settle["network"]
        .as_str()
        .is_some_and(|name| !name.is_empty() && !name.contains(':'));
    let differing = list_differences(vec![
        ("success", settle["success"] == true),
        ("network", is_v1_name || matches_signed("network", network)),
        (
            "payer",
            settle.get("payer").is_none() || matches_signed("payer", payer),
        ),
        (
            "transaction",
            transaction.is_empty() || matches_signed("transaction", transaction),
        ),
    ]);
    let cause = format!("the settle response differs in {}", differing.join(", "));
    (!differing.is_empty()).then(|| Check::failed(cause))
}

pub(super) fn compare_price(
    terms: &PaymentTerms,
    [scheme, network, asset, pay_to]: [&str; 4],
) -> Comparison {
    vec![
        ("scheme", terms.scheme == scheme),
        ("network", terms.network == network),
        ("asset", is_same_id(&terms.asset, asset)),
        ("payTo", is_same_id(&terms.pay_to, pay_to)),
    ]
}

pub(super) fn compare_payer(terms: &PaymentTerms, payer: &str) -> (&'static str, bool) {
    (
        "payer",
        terms
            .payer
            .as_ref()
            .is_none_or(|expected| is_same_id(expected, payer)),
    )
}

fn list_differences(comparison: Comparison) -> Vec<&'static str> {
    let differing = comparison.into_iter().filter(|(_, is_match)| !is_match);
    differing.map(|(name, _)| name).collect()
}
