//! No message shows a password, or text from the environment.

use crate::site::{COPY, Site, assert_says, expect_status, free_port, table, wait_for};

#[track_caller]
fn assert_hides(said: &str, part: &str) {
    assert_says(said, part);
    assert!(!said.to_lowercase().contains("sesame"), "{said}");
}

fn step(step: &str) -> String {
    format!("{COPY}chain:\n  steps:\n    - {step}\n")
}

fn sink(sink: &str) -> String {
    COPY.replace("rows: {}", &format!("rows: {sink}"))
}

#[test]
fn a_mistake_beside_text_from_the_environment_names_the_variable() {
    for app in [
        step(r#"set: { note: "hmac_sha256(note '${KEY}')" }"#),
        step(r#"set: { note: "id + '${KEY}'  ${KEY}" }"#),
        step(r#"set: { note: "CAST('${KEY}' AS int)" }"#),
        format!("params: {{ salt: '${{KEY}}' }}\n{}", step(r#"set: { note: "concat(note '${salt}')" }"#)),
        format!("{COPY}timezone: ${{KEY}}"),
        format!("{COPY}chain: {{ width: '${{KEY}}' }}"),
        sink("{ from: '${KEY}' }"),
    ] {
        let site = Site::new(&app);
        for key in ["Sesame", "open'Sesame\"\\", &"sesame-".repeat(30)] {
            assert_hides(&expect_status(2, site.command("check app.yaml").env("KEY", key)), "${KEY}");
        }
    }
    let site = Site::new(&format!("{COPY}chain: {{ width: '${{KEY}}' }}"));
    assert_says(&expect_status(2, site.command("check app.yaml").env("KEY", "9731")), "found `${KEY}`");
}

#[test]
fn a_password_in_the_file_is_masked_in_the_report_of_its_line() {
    for (app, said) in [
        (sink("{ postgres: { url: 'postgres://u:sesame@db/b', tabel: t } }"), "url: 'postgres://u:***@db/b', tabel: t"),
        (sink("{ postgres: { url: 'postgres://u:open@sesame@db/b', tabel: t } }"), "did you mean `table`?"),
        (sink("{ postgres: 'postgres://u:sesame@db/b' }"), "found `postgres://u:***@db/b`"),
        (sink("{ postgres: { url: 'host=db password=sesame', tabel: t } }"), "unknown key `tabel`"),
        (sink("{ postgres: { url: 'postgres://db/b', table: t, pasword: sesame } }"), "did you mean `password`?"),
        (sink("{ postgres: { url: 'postgres://db/b', table: t, password: !sesame x } }"), "as a tag"),
        (sink("{ postgres: { password: 'sesame, table: t } }"), "not valid YAML"),
        (sink("{ nats: { url: 'nats://sesame@queue:4222', subject: s } }"), "a login goes in"),
        (sink("{ s3: { url: 's3://b', access_key: a, secret_key: sesame, regoin: r } }"), "`regoin`"),
        (format!("{COPY}alerts: {{ webhook: 'https://chat.example/sesame', backlog_age: 1 }}"), "expected a duration"),
        (step(r#"set: { note: "hmac_sha256(note 'sesame')" }"#), "not valid SQL"),
    ] {
        assert_hides(&Site::new(&app).expect(2, "check app.yaml"), said);
    }
}

#[test]
fn a_refused_reload_shows_no_secret_in_its_reply_the_status_or_the_log() {
    let site = Site::new(COPY);
    let mut command = site.command("run app.yaml --log-format json");
    command.env("KEY", "open-sesame");
    let server = site.start(command);
    for (app, said) in [
        (step(r#"set: { note: "hmac_sha256(note '${KEY}')" }"#), "${KEY}"),
        (sink("{ postgres: 'postgres://u:p@sesame2@db/b' }"), "u:***@db"),
    ] {
        site.write("app.yaml", app);
        assert_hides(&server.request("POST", "/v1/apps/app/reload", &[], "").1, said);
        assert_hides(server.app()["reload_error"].as_str().unwrap(), said);
        assert_hides(&server.log(), said);
        assert_hides(&server.get("/v1/logs").to_string(), said);
    }
}

#[test]
fn a_fault_at_run_time_shows_no_secret() {
    let url = format!("postgres://u@127.0.0.1:{}/b", free_port());
    let site =
        Site::new(&sink(&format!("{{ postgres: {{ url: '{url}', table: t, password: {{ file: '${{KEY}}' }} }} }}")));
    site.deliver("a.csv", table(0..1));
    let mut command = site.command("run app.yaml");
    command.env("KEY", "open-sesame");
    let server = site.start(command);
    assert_hides(&server.wait_paused(), "${KEY}");
    wait_for("the log", || server.log().contains("is paused"));
    assert_hides(&server.log(), "${KEY}");
    assert_hides(&server.get("/v1/actors").to_string(), "${KEY}");

    assert_hides(&site.expect(1, &format!("status --url http://u:sesame@127.0.0.1:{}", free_port())), "u:***@");

    site.write(
        "app.yaml",
        sink(&format!("{{ postgres: {{ url: '{}', table: t }} }}", url.replace("u@", "u:a@sesame@"))),
    );
    assert_hides(&site.expect(2, "check app.yaml"), "%40");
}

#[test]
fn a_reject_shows_no_text_from_the_environment() {
    let site = Site::new(&step(r#"set: { id: "CAST(concat(note, '${SALT}') AS int)" }"#));
    site.deliver("a.csv", table(0..1));
    expect_status(0, site.command("run app.yaml --once").env("SALT", "open-sesame"));
    assert_hides(&site.rows("rejected")[0], "concat(note, '${SALT}')");
}

#[test]
fn a_state_that_does_not_fit_shows_neither_the_old_key_nor_the_new() {
    let aggregate =
        r#"aggregate: { window: { tumbling: 1d, time: at }, values: { who: "max(concat(note, '${SALT}'))" } }"#;
    let app =
        format!("{}context: {{ steps: [{{ name: days, {aggregate} }}] }}", COPY.replace("id: int", "at: timestamp"));
    let site = Site::new(&app);
    site.deliver("a.csv", "at,note\n2026-03-01 10:00:00,a\n");
    expect_status(0, site.command("run app.yaml --once").env("SALT", "old-sesame"));
    let refusal = expect_status(2, site.command("run app.yaml --once").env("SALT", "new-sesame"));
    assert_hides(&refusal, "has changed its shape");
}
