//! The console's login. `tests/interop/pay/team.rs` uses the page itself, in a browser.

use crate::support::gate::{ServedGate, init_gate};

#[test]
fn the_console_requires_the_operator_token_and_both_session_secrets() {
    let dir = tempfile::tempdir().unwrap();
    init_gate(dir.path(), &[], &[]);
    let gate = ServedGate::start(dir.path());
    let browser = ureq::Agent::config_builder()
        .max_redirects(0)
        .http_status_as_error(false);
    let browser = ureq::Agent::from(browser.build());
    let post = |path: &str, cookie: &str, site: &str, form: &[(&str, &str)]| {
        let request = browser.post(format!("{}/console/{path}", gate.service.url));
        (request
            .header("cookie", cookie)
            .header("sec-fetch-site", site))
        .send_form(form.iter().copied())
        .unwrap()
    };
    let log_in = |role, site| {
        let response = post(
            "session/login",
            "",
            site,
            &[("token", &gate.read_token(role))],
        );
        response
            .headers()
            .get("set-cookie")
            .map(|value| value.to_str().unwrap().to_owned())
    };
    for (role, site) in [
        ("agent", "same-origin"),
        ("auditor", "same-origin"),
        ("operator", "cross-site"),
    ] {
        assert_eq!(log_in(role, site), None);
    }
    let cookie = log_in("operator", "same-origin").unwrap();
    let (cookie, attributes) = cookie.split_once(';').unwrap();
    assert_eq!(attributes, " HttpOnly; SameSite=Strict");

    let submit_and_check_paused = |verb, path, cookie, site| {
        post(path, cookie, site, &[("verb", verb)]);
        gate.get_status()["paused"] == true
    };
    assert!(!submit_and_check_paused(
        "pause",
        "session/",
        "",
        "same-origin"
    ));
    assert!(!submit_and_check_paused(
        "pause",
        "guessed/",
        cookie,
        "same-origin"
    ));
    // Another port of the same host, where an agent may listen, is the same site.
    assert!(!submit_and_check_paused(
        "pause",
        "session/",
        cookie,
        "same-site"
    ));
    assert!(submit_and_check_paused(
        "pause",
        "session/",
        cookie,
        "same-origin"
    ));
    submit_and_check_paused("logout", "session/", cookie, "same-origin");
    assert!(submit_and_check_paused(
        "resume",
        "session/",
        cookie,
        "same-origin"
    ));
    for path in ["", "attempts.csv"] {
        let request = browser.get(format!("{}/console/session/{path}", gate.service.url));
        assert_eq!(
            request.header("cookie", cookie).call().unwrap().status(),
            303
        );
    }
}

#[test]
fn logout_ends_every_console_session() {
    let directory = tempfile::tempdir().unwrap();
    init_gate(directory.path(), &[], &[]);
    let gate = ServedGate::start(directory.path());
    let browser = ureq::Agent::from(ureq::Agent::config_builder().max_redirects(0).build());
    let post_form = |path: &str, cookie: &str, field: (&str, &str)| {
        let request = browser.post(format!("{}/console/{path}", gate.service.url));
        let request = request.header("cookie", cookie);
        request.send_form([field]).unwrap()
    };
    let [older_cookie, newer_cookie] = ["older/login", "newer/login"].map(|path| {
        let response = post_form(path, "", ("token", &gate.read_token("operator")));
        let header = response.headers()["set-cookie"].to_str().unwrap();
        header.split_once(';').unwrap().0.to_owned()
    });
    post_form("older/", &older_cookie, ("verb", "pause"));
    assert_eq!(gate.get_status()["paused"], true);

    post_form("newer/", &newer_cookie, ("verb", "logout"));
    post_form("older/", &older_cookie, ("verb", "resume"));
    assert_eq!(gate.get_status()["paused"], true);
}
