use std::collections::BTreeMap;

use super::*;

const POLICY: &str = r#"salt = "00112233445566778899aabbccddeeff"
payees = ["b", "a"]
[velocity]
payments = 10
window = "1m"
[currencies.USD]
per_payment = 500
per_window = "2000"
window = "1d"
"#;

fn parse_edited_policy(from: &str, to: &str) -> Result<Policy, TomlError> {
    assert!(POLICY.contains(from));
    POLICY.replace(from, to).parse()
}

#[test]
fn the_hash_ignores_formatting() {
    let policy: Policy = POLICY.parse().unwrap();
    assert_eq!(
            policy.canonical(),
            br#"{"currencies":{"USD":{"perPayment":"500","perWindow":"2000","windowMs":86400000}},"manifests":{"publishers":[],"required":false},"newPayees":"deny","payees":["a","b"],"salt":"00112233445566778899aabbccddeeff","tokenLifetimeMs":60000,"tools":null,"velocity":{"payments":10,"windowMs":60000}}"#
        );
    for (from, to) in [
        ("\"b\", \"a\"", "'a', 'b'"),
        ("1d", "24h"),
        ("\"2000\"", "2_000"),
        ("\"2000\"", "\"20.00 USD\""),
        ("500", "'5 USD'"),
        ("\n", " # why\r\n"),
    ] {
        assert_eq!(
            parse_edited_policy(from, to).unwrap().hash(),
            policy.hash(),
            "{to}"
        );
    }
}

#[test]
fn the_hash_covers_the_salt_and_the_limits() {
    let policy: Policy = POLICY.parse().unwrap();
    for (from, to) in [("00112233", "10112233"), ("500", "501")] {
        assert_ne!(
            parse_edited_policy(from, to).unwrap().hash(),
            policy.hash(),
            "{to}"
        );
    }
}

#[test]
fn a_rail_reads_its_own_table_which_the_hash_covers() {
    let plain: Policy = POLICY.parse().unwrap();
    let policy: Policy = format!("{POLICY}[rails.bank]\nfee = 3").parse().unwrap();
    assert_ne!(policy.hash(), plain.hash());
    assert_eq!(
        policy.rail_rules("bank"),
        Ok(Some(BTreeMap::from([("fee".to_owned(), 3)])))
    );
    assert_eq!(plain.rail_rules::<u8>("bank"), Ok(None));
    assert_eq!(
        policy
            .rail_rules::<BTreeMap<String, bool>>("bank")
            .unwrap_err()
            .line,
        11
    );
}

#[test]
fn an_invalid_policy_is_rejected_with_its_line_number() {
    for (from, to, line, cause) in [
        ("per_payment", "per_paymnet", 7, "per_paymnet"),
        ("payees", "payee", 2, "payee"),
        ("500", "5.00", 7, "minor units"),
        ("500", "-500", 7, "minor units"),
        ("500", "'5.00'", 7, "\"20 USD\""),
        ("500", "'5.00 EUR'", 7, "\"20 USD\""),
        ("500", "'5.001 USD'", 7, "at most 2 digits"),
        ("500", "'1,000 USD'", 7, "no separators"),
        ("500", "'. USD'", 7, "minor units"),
        (
            "USD]\nper_payment = 500",
            "XYZ]\nper_payment = '5 XYZ'",
            7,
            "decimals",
        ),
        ("per_payment = 500", "", 6, "per_payment"),
        (
            "\"1d\"",
            "'1d'\n[agents.a.currencies.EUR]",
            10,
            "no [currencies.EUR]",
        ),
        (
            "\"1d\"",
            "'1d'\n[agents.a]\nshare_percent = 0",
            11,
            "from 1 to 100",
        ),
        (
            "\"1d\"",
            "'1d'\n[agents.a]\nwithdraw_to = ['a']",
            10,
            "at the top",
        ),
        ("\"1d\"", "'1d'\ndecimals = 9", 6, "has 2 decimals"),
        (
            "\"1d\"",
            "'1d'\n[agents.a.currencies.USD]\nwindow = '1s'",
            10,
            "its own per_window",
        ),
        ("\"1d\"", "86400", 9, "with its unit"),
        ("\"1d\"", "\"0s\"", 9, "above zero"),
        ("\"a\"", "\"a \"", 2, "space"),
        ("aabbccddeeff", "", 1, "32 random hex digits"),
        ("payments = 10", "", 3, "payments"),
        ("payments = 10", "payments = 10\ntools = []", 5, "tools"),
    ] {
        let error = parse_edited_policy(from, to).unwrap_err();
        assert!(
            error.line == line && error.cause.contains(cause),
            "{to}: {error}"
        );
    }
}

#[test]
fn an_agent_table_can_only_restrict_the_gate_rules() {
    let tables = r#"
        [agents."*"]
        share_percent = 25
        [agents.own]
        payees = ["a", "c"]
        currencies.USD = { per_payment = "9 USD", per_window = "1.50 USD" }
    "#;
    let policy: Policy = format!("{POLICY}{tables}").parse().unwrap();
    let limits = |agent| {
        let rules = policy.agent_rules(agent);
        (
            rules.velocity.payments,
            rules.currencies["USD"].per_window.0,
        )
    };
    assert_eq!([limits("other"), limits("own")], [(3, 500), (3, 150)]);
    let may_pay =
        |agent, amount: u64, payee| policy.may_pay(agent, amount.into(), "USD", Some(payee));
    assert!(may_pay("own", 500, "a") && may_pay("other", 500, "b"));
    assert!(!may_pay("own", 501, "a") && !may_pay("own", 1, "b") && !may_pay("own", 1, "c"));
}

#[test]
fn adding_an_agent_limit_retains_the_inherited_limits() {
    let tables = r#"
        [rails.x]
        [agents."*"]
        share_percent = 25
        payees = ["a"]
        currencies.USD.per_payment = 100
        rails.x.hosts = 1
        [agents.own]
        currencies.USD.ask_above = 50
    "#;
    let policy: Policy = format!("{POLICY}{tables}").parse().unwrap();
    assert_eq!(
        policy.agent_rules("own").currencies["USD"].per_window.0,
        500
    );
    let may_pay = |amount: u64, payee| policy.may_pay("own", amount.into(), "USD", Some(payee));
    assert!(may_pay(50, "a") && !may_pay(101, "a") && !may_pay(1, "b"));
    let rails = policy.agents_rail_rules::<toml::Table>("x").unwrap();
    assert!(rails.len() == 2 && rails[0].1 == rails[1].1);
}

#[test]
fn agent_overrides_retain_the_restrictions_that_they_omit() {
    let tables = r#"
        [rails.x]
        [agents."*"]
        new_payees = "allow"
        manifests.required = true
        rails.x.hosts = 1
        [agents.own]
        payees = ["a"]
        manifests.publishers = []
        rails.x.other = 2
    "#;
    let policy: Policy = format!("{POLICY}{tables}").parse().unwrap();
    assert!(
        policy
            .agent_rules("own")
            .manifests
            .as_ref()
            .unwrap()
            .required
    );
    let may_pay = |agent| policy.may_pay(agent, 1_u64.into(), "USD", Some("b"));
    assert!(may_pay("other") && !may_pay("own"));
    let rails = policy
        .agents_rail_rules::<BTreeMap<String, u8>>("x")
        .unwrap();
    assert_eq!(
        rails[1].1,
        [("hosts".into(), 1), ("other".into(), 2)].into()
    );
}

/// Returns a policy in which `agent_count` agents inherit `list_length` entries under `list_key`.
fn build_inheriting_policy(list_key: &str, list_length: usize, agent_count: usize) -> String {
    let entries = Vec::from_iter((0..list_length).map(|index| format!("'entry-{index:034}'")));
    let agents = String::from_iter((0..agent_count).map(|index| format!("[agents.a{index}]\n")));
    let entries = entries.join(",");
    format!("{POLICY}[rails.x]\n[agents.'*']\n{list_key} = [{entries}]\n{agents}")
}

#[test]
fn lists_that_many_agents_inherit_give_a_document_of_linear_size() {
    for list_key in ["payees", "tools", "rails.x.hosts"] {
        let text = build_inheriting_policy(list_key, 3000, 7000);
        let policy: Policy = text.parse().unwrap();
        assert!(policy.canonical().len() < 8 * text.len(), "{list_key}");
        assert!(policy.payees().count() <= 3002, "{list_key}");
        let document: serde_json::Value = serde_json::from_slice(policy.canonical()).unwrap();
        assert_eq!(document["version"], 2);
        assert_eq!(
            cedulon_core::format::json::encode_canonical(&document),
            policy.canonical()
        );
    }
}

#[test]
fn an_inherited_list_applies_in_a_version_2_policy() {
    let listed_payee = format!("entry-{:034}", 7);
    let text = build_inheriting_policy("payees", 3000, 7000);
    let policy: Policy = format!("new_payees = 'allow'\n{text}").parse().unwrap();
    let may_pay = |payee| policy.may_pay("a6999", 1_u64.into(), "USD", Some(payee));
    assert!(may_pay(&listed_payee) && !may_pay("a"));
}

#[test]
fn currency_limits_over_the_document_size_limit_are_rejected() {
    let currencies = String::from_iter((0..500).map(|index| {
        format!("[currencies.C{index:0500}]\nper_payment = 1\nper_window = 1\nwindow = '1d'\n")
    }));
    let agents = String::from_iter((0..9000).map(|index| format!("[agents.a{index}]\n")));
    let error = (format!("{POLICY}{currencies}{agents}").parse::<Policy>()).unwrap_err();
    assert!(error.cause.contains("exceeds 33554432 bytes"), "{error}");
}

#[test]
fn a_policy_with_inherited_rules_has_its_released_hash() {
    let text = r#"
        salt = "00112233445566778899aabbccddeeff"
        velocity = { payments = 10, window = "1m" }
        currencies.USDC = { per_payment = 500, per_window = 2000, window = "1d" }
        rails.x402.network = "base"
        [agents."*"]
        share_percent = 25
        payees = ["0x1212121212121212121212121212121212121212"]
        tools = ["search"]
        manifests.publishers = []
        currencies.USDC.per_payment = 100
        rails.x402 = { hosts = ["one"], payee_hosts = ["two"] }
        [agents.empty]
        [agents."\uFF21"]
        payees = ["0x3434343434343434343434343434343434343434"]
        rails.x402.hosts = ["three"]
        [agents."\U0001F600"]
        currencies.USDC.ask_above = 50
        manifests.required = true
        rails.x402.allowed_hosts = []
    "#;
    assert_eq!(
        text.parse::<Policy>().unwrap().hash().to_string(),
        "612aa0b645422c4c46835ad0a1b07572bb819c876dd8a0c19eb3a2c36b401097"
    );
}
