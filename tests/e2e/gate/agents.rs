//! Several agents at one gate.

use std::{
    fs,
    sync::{
        Arc, Barrier, RwLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use cedulon_issuer::{Credentials, GateError, Order, Reason};
use serde_json::{Value, json};

use super::fixture::{self, GateFixture, denial_reason};
use crate::support::{
    assert_no_file_contains,
    gate::{
        CALLER_COUNT, ServedGate, add_agents, build_order_json, call_concurrently, edit_file,
        extend_policy, init_gate, wait_until,
    },
    paying::{
        MockSeller, PayingGate, build_402_response, build_paid_response, default_payment_terms,
    },
    run_witness,
};

const GET: &Value = &Value::Null;

#[test]
fn agents_are_isolated_from_each_other_by_default() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["early"]);
    let gate = ServedGate::start(dir.path());
    add_agents(dir.path(), &["late"]);
    assert_no_file_contains(
        &dir.path().join("gate-data"),
        &[&gate.read_token("early"), &gate.read_token("late")],
    );

    let [early, late] = [("early", 400), ("late", 30)].map(|(agent, amount)| {
        gate.call(agent, "/spend", &build_order_json("same key", amount))
            .1
    });
    assert_eq!(
        [&early, &late].map(|attempt| &attempt["receipt"]["claims"]["payer"]),
        ["early", "late"]
    );
    assert_eq!(
        gate.call_for_outcome("early", "/spend", &build_order_json(2, 101)),
        "limit-cumulative"
    );
    assert_eq!(
        gate.call_for_outcome("agent", "/spend", &build_order_json("same key", 500)),
        "settled"
    );
    let get_usd_budget = |role| gate.call(role, "/budget", GET).1["currencies"]["USD"].clone();
    assert_eq!(
        [
            &get_usd_budget("late")["spent"],
            &get_usd_budget("late")["left"],
            &get_usd_budget("operator")["left"]
        ],
        ["30", "470", "1070"]
    );

    let attempt = format!("/attempts/{}", early["request"]["nonce"].as_str().unwrap());
    assert_eq!(gate.call_for_outcome("early", &attempt, GET), "settled");
    for (role, path) in [
        ("late", attempt.clone()),
        ("agent", attempt.clone()),
        ("late", attempt + "/proof"),
    ] {
        assert_eq!(gate.call_for_outcome(role, &path, GET), "unknown-attempt");
    }
    let order_for_agent = |agent| {
        let mut order = build_order_json(9, 1);
        order["agent"] = json!(agent);
        order
    };
    assert_eq!(
        gate.call_for_outcome("late", "/spend", &order_for_agent("agent")),
        "forbidden"
    );
    for unknown_agent in ["(operator)", "unregistered"] {
        assert_eq!(
            gate.call_for_outcome("adapter", "/decisions", &order_for_agent(unknown_agent)),
            "agent-revoked"
        );
    }
    assert_eq!(gate.close_and_audit()["counts"]["matched"], 3);
}

#[test]
fn pauses_and_revocations_apply_immediately_and_after_a_crash() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    add_agents(dir.path(), &["a", "b"]);
    let (gate, next_key) = (ServedGate::start(dir.path()), AtomicUsize::new(0));
    let spend_as_each_agent = |gate: &ServedGate| {
        ["agent", "a", "b"].map(|agent| {
            gate.call_for_outcome(
                agent,
                "/spend",
                &build_order_json(next_key.fetch_add(1, SeqCst), 1),
            )
        })
    };
    let first = gate.call("b", "/spend", &build_order_json("first", 7));
    gate.run("pause a").assert_exit_status(0);
    assert_eq!(spend_as_each_agent(&gate), ["settled", "paused", "settled"]);
    gate.run("pause").assert_exit_status(0);
    gate.run("agent revoke b").assert_exit_status(0);
    gate.run("resume b")
        .assert_exit_status(2)
        .assert_output_contains("is revoked");
    gate.run("pause c")
        .assert_exit_status(2)
        .assert_output_contains("no agent \"c\"");
    drop(gate);
    run_witness(dir.path(), ["gate", "agent", "revoke", "agent"]).assert_exit_status(0);

    let gate = ServedGate::start(dir.path());
    assert_eq!(
        spend_as_each_agent(&gate),
        ["unauthorized", "paused", "unauthorized"]
    );
    gate.run("resume").assert_exit_status(0);
    assert_eq!(spend_as_each_agent(&gate)[1], "paused");
    gate.run("resume a").assert_exit_status(0);
    gate.run("agent add a --out other.token")
        .assert_exit_status(2)
        .assert_output_contains("exists");
    gate.run("agent add ../a --out other.token")
        .assert_exit_status(2)
        .assert_output_contains("letters");
    let old_token = gate.read_token("b");
    fs::remove_file(dir.path().join("b.token")).unwrap();
    add_agents(dir.path(), &["b"]);
    assert_eq!(
        spend_as_each_agent(&gate),
        ["unauthorized", "settled", "settled"]
    );
    assert_eq!(
        gate.call_for_outcome(&old_token, "/budget", GET),
        "unauthorized"
    );
    assert_eq!(
        gate.call("b", "/spend", &build_order_json("first", 7)),
        first
    );
}

#[test]
fn concurrent_callers_exceed_no_budget_across_reloads_and_crashes() {
    let (dir, agents) = (tempfile::tempdir().unwrap(), ["a", "b", "c", "d"]);
    init_gate(
        dir.path(),
        &[],
        &[
            ("payments = 30", "payments = 100000"),
            ("share_percent = 25", "share_percent = 40"),
        ],
    );
    extend_policy(
        dir.path(),
        "[agents.a.currencies.USD]\nper_window = '1.00 USD'\n",
    );
    add_agents(dir.path(), &agents);
    let gate = RwLock::new(Some(ServedGate::start(dir.path())));
    let with_gate =
        |call: &dyn Fn(&ServedGate) -> Option<Value>| call(gate.read().unwrap().as_ref().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            // Change the window each time, so that each reload recounts the books.
            for hours in 24..32 {
                wait_until(|| {
                    with_gate(&|served| Some(served.get_status())).unwrap()["receipts"].as_u64()
                        >= Some((hours - 23) * 40)
                });
                edit_file(
                    &dir.path().join("gate-data/policy.toml"),
                    &[(&format!("\"{hours}h"), &format!("\"{}h", hours + 1))],
                );
                with_gate(&|served| {
                    Some(
                        served
                            .run("reload --json")
                            .assert_exit_status(0)
                            .parse_json(),
                    )
                });
                if hours % 3 == 0 {
                    gate.read()
                        .unwrap()
                        .as_ref()
                        .unwrap()
                        .service
                        .send_signal("KILL");
                    let mut slot = gate.write().unwrap();
                    *slot = None;
                    *slot = Some(ServedGate::start(dir.path()));
                }
            }
        });
        call_concurrently(|caller| {
            let mut key = caller;
            loop {
                match with_gate(&|served| {
                    Some(
                        served
                            .try_call(agents[caller % 4], "/spend", &build_order_json(key, 5))
                            .ok()?
                            .1,
                    )
                }) {
                    Some(response)
                        if response["title"] == "limit-cumulative"
                            && response["retryAfter"].is_u64() =>
                    {
                        return;
                    }
                    Some(_) => key += CALLER_COUNT,
                    None => {}
                }
            }
        });
    });
    let gate = gate.into_inner().unwrap().unwrap();
    wait_until(|| gate.get_status()["openAttempts"] == json!([]));
    let report = gate.close_and_audit();
    let books = fs::read_to_string({
        gate.run("export --format csv --out all.csv")
            .assert_exit_status(0);
        dir.path().join("all.csv")
    });
    let books = books.unwrap();
    let spent = agents.map(|agent| {
        5 * books
            .lines()
            .filter(|row| row.contains(&format!(",{agent},")) && row.contains(",settled,"))
            .count()
    });
    assert!(
        spent[0] <= 100 && spent.iter().all(|amount| *amount <= 800),
        "{spent:?}"
    );
    let total: usize = spent.iter().sum();
    assert!((1600..=2000).contains(&total), "{spent:?}");
    assert_eq!(report["counts"]["settlements"], total / 5);
}

#[test]
fn one_agent_cannot_exhaust_the_open_attempt_or_call_limits_of_another() {
    let fixture = GateFixture::new(&[
        ("payments = 100", "payments = 9999"),
        ("= 1000,", "= 9999,"),
    ]);
    let gate = fixture.start();
    let tokens = ["runaway", "other"].map(|name| gate.add_agent(name).wait().unwrap());
    let decide = |agent: &str, key| {
        let agent = Some(agent.into());
        gate.decide(Order {
            agent,
            ..fixture::build_order(key, 1)
        })
    };
    let replies = Vec::from_iter((0..1100).map(|key| decide("runaway", key)));
    let denials = Vec::from_iter(
        replies
            .into_iter()
            .filter_map(|reply| denial_reason(reply.wait())),
    );
    assert_eq!(denials, [Reason::TooManyOpen; 1100 - 1024]);
    assert_eq!(denial_reason(decide("other", 0).wait()), None);

    let role_tokens = ["a", "b", "c", "d"].map(|letter| letter.repeat(32));
    let credentials = Credentials::new(role_tokens.each_ref().map(String::as_str)).unwrap();
    let call = |agent: usize| gate.authenticate(&credentials, tokens[agent].as_bytes());
    let mut active_calls = Vec::from_iter((0..1024).map(|_| call(0).unwrap()));
    assert!(matches!(call(0), Err(GateError::Busy)));
    assert_eq!(call(1).unwrap().unwrap().agent(), Some("other"));
    active_calls.pop();
    assert!(call(0).is_ok());
}

#[test]
fn purchase_hosts_and_content_are_scoped_per_agent() {
    let (gate, chain) = PayingGate::start_on_chain(&[]);
    let seller = MockSeller::start_with_default_terms(move |_, payment| {
        Some(build_paid_response(payment.settle(&chain), json!({})))
    });
    extend_policy(
        gate.path(),
        "[agents.narrow.rails.x402]\nhosts = ['api.example.com']\n[agents.public.rails.x402]\nallowed_hosts = []\n",
    );
    add_agents(gate.path(), &["one", "two", "narrow", "public"]);
    let (gate, purchase) = (gate.served(), json!({"url": seller.url}));
    gate.run("reload").assert_exit_status(0);
    assert_eq!(
        ["narrow", "public"].map(|role| gate.call_for_outcome(role, "/pay", &purchase)),
        ["scope-host", "url-refused"]
    );

    let [one, two] = ["one", "two"].map(|role| gate.call(role, "/pay", &purchase).1);
    assert!(one["delivered"] == true && two["repeated"] == false && one["ref"] != two["ref"]);
    assert_eq!(
        gate.call("one", "/pay", &purchase).1["content"]["text"],
        "the goods"
    );
    let content = one["content"]["url"].as_str().unwrap();
    let statuses = ["one", "operator", "two", "agent"].map(|role| gate.call(role, content, GET).0);
    assert_eq!(statuses, [200, 200, 404, 404]);
    assert_eq!(gate.call("agent", &format!("{content}~one"), GET).0, 404);
    assert_eq!(seller.received_payments().len(), 2);
}

#[test]
fn a_revoked_tokens_purchase_does_not_continue_under_the_agents_new_token() {
    let (gate, _chain) = PayingGate::start_on_chain(&[]);
    add_agents(gate.path(), &["a"]);
    let (request_barrier, response_barrier) =
        (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let barriers = [request_barrier.clone(), response_barrier.clone()];
    let seller = MockSeller::start(
        move |_| {
            for barrier in &barriers {
                barrier.wait();
            }
            build_402_response(json!([default_payment_terms()]))
        },
        |_, _| None,
    );
    thread::scope(|scope| {
        let purchase = scope.spawn(|| {
            gate.served()
                .call_for_outcome("a", "/pay", &json!({"url": seller.url}))
        });
        request_barrier.wait();
        gate.run("gate agent revoke a").assert_exit_status(0);
        gate.run("gate agent add a --out again.token")
            .assert_exit_status(0);
        response_barrier.wait();
        assert_eq!(purchase.join().unwrap(), "agent-revoked");
    });
}
