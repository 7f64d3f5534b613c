//! Workspaces, TLS, quotas, a full disk, traces and metrics.

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use crate::support::{Bare, Bus, Caller, Repo, until};

#[tokio::test]
async fn nothing_crosses_between_workspaces_even_under_the_same_name() {
    let bus = Bus::up();
    bus.chief().ok(&["workspace", "add", "other"]);
    assert_eq!(bus.chief().ok(&["workspace", "list"])["workspaces"], json!(["main", "other"]));
    let chiefs = [bus.chief(), bus.chief().with("CREWBUS_WORKSPACE", "other")];
    let [here, there] = chiefs.each_ref().map(|chief| chief.enrol("ana", "agent"));
    for ana in [&here, &there] {
        assert_eq!(
            (ana.ok(&["lease", "acquire", "port:80"])["lease"]["fence"].as_u64(), ana.add("mine", &[]).as_str()),
            (Some(1), "t-1")
        );
    }
    chiefs[0].ok(&["send", "ana", "Only for main"]);
    assert_eq!((&there.ok(&["inbox"])["messages"], chiefs[1].events("message").len()), (&json!([]), 0));
    here.with("CREWBUS_WORKSPACE", "other").refused(&["status"], "unauthenticated");
    here.refused(&["workspace", "add", "mine"], "forbidden");

    let mut chief = Bare::connect(bus.url(), &chiefs[0].issue("chief", "chief")).await.unwrap();
    let _listener = chief.nats.subscribe("crew.other.chief").await.unwrap();
    chief.hears("Permissions Violation for Subscription").await;
    chief.nats.publish("crew.other.cmd.lease.force.chief", "{}".into()).await.unwrap();
    chief.hears("Permissions Violation for Publish").await;
    chiefs[0].ok(&["token", "revoke", "ana"]);
    there.ok(&["lease", "check", "port:80"]);
}

async fn get(bus: &Bus, path: &str, token: Option<&str>) -> (u16, String) {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let ca =
        bus.address["ca_file"].as_str().map(|path| reqwest::Certificate::from_pem(&fs::read(path).unwrap()).unwrap());
    let request = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(ca)
        .build()
        .unwrap()
        .get(format!("{}{path}", bus.address["http_url"].as_str().unwrap()));
    let response = token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn tls_protects_nats_and_http_and_metrics_need_a_token() {
    let (bus, elsewhere) = (Bus::up_with(&["--tls"], &[]), tempfile::tempdir().unwrap());
    assert!(bus.url().starts_with("tls://") && bus.address["http_url"].as_str().unwrap().starts_with("https://"));
    let token = bus.chief().issue("ana", "agent");
    let remote = Caller::chief(elsewhere.path()).with("CREWBUS_URL", bus.url()).with("CREWBUS_TOKEN", &token);
    assert!(remote.refused(&["status"], "unavailable")["message"].as_str().unwrap().contains("CREWBUS_CA"));
    let remote = remote.with("CREWBUS_CA", bus.address["ca_file"].as_str().unwrap());
    assert!(
        remote
            .command()
            .args(["run", "ana", "--", "crewbus", "lease", "acquire", "port:80"])
            .output()
            .unwrap()
            .status
            .success()
    );

    bus.chief().ok(&["workspace", "add", "other"]);
    assert_eq!(
        [
            get(&bus, "/healthz", None).await.0,
            get(&bus, "/metrics", None).await.0,
            get(&bus, "/metrics", Some("crewbus.main.ana.guess")).await.0
        ],
        [200, 401, 401]
    );
    let (status, page) = get(&bus, "/metrics", Some(&token)).await;
    let leading =
        page.lines().filter(|line| line.starts_with("crewbus_leading{workspace=\"main\"") && line.ends_with(" 1"));
    assert_eq!(
        (status, leading.count(), page.contains("\"other\"")),
        (200, crewbus_protocol::ServiceName::stateful().count(), false),
        "{page}"
    );
}

#[tokio::test]
async fn one_looping_agent_meets_its_quotas_and_the_others_do_not() {
    let quotas =
        "leases = 2, waiters = 1, unread_messages = 2, open_escalations = 2, tasks = 2, requests_per_second = 5";
    let bus = Bus::up_with(&[], &[("CREWBUS_QUOTAS", quotas)]);
    let (ana, bo) = (bus.agent("ana"), bus.agent("bo"));
    let question =
        ["escalate", "--type", "budget_exceeded", "--summary", "s", "--impact", "i", "--option", "a", "--option", "b"];
    for command in [
        &["lease", "acquire", "db:x", "--shared"][..],
        &["send", "chief", "Hello"],
        &["task", "add", "More"],
        &question,
    ] {
        (0..2).for_each(|_| _ = ana.ok(command));
        assert!(ana.refused(command, "too_large")["message"].as_str().unwrap().contains("quota of 2"));
        bo.ok(command);
    }
    bus.chief().ok(&["inbox"]);
    ana.ok(&["send", "chief", "There is room again"]);

    let cy = Bare::connect(bus.url(), &bus.chief().issue("cy", "agent")).await.unwrap();
    let wait = json!({ "resources": ["db:x"], "wait_ms": 60_000 });
    cy.nats.publish("crew.main.cmd.lease.acquire.cy", wait.to_string().into()).await.unwrap();
    assert_eq!(cy.request("cmd.lease.acquire", wait).await["error"]["code"], "rate_limited");
    let replies = futures_util::future::join_all((0..500).map(|_| cy.request("cmd.lease.list", "{}"))).await;
    assert!(replies[0]["ok"] == true && replies.iter().any(|reply| reply["error"]["retry_after_ms"].is_u64()));
    bo.ok(&["lease", "list"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_trace_follows_a_task_across_services() {
    let spans = Arc::new(Mutex::new(Vec::new()));
    let seen = spans.clone();
    let collect = async move |body: Bytes| {
        let scopes = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        seen.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().route("/v1/traces", post(collect))).await });

    let (mut bus, repo) = (
        Bus::up_with(&[], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint), ("NO_PROXY", "127.0.0.1")]),
        Repo::with_check("true"),
    );
    let chief = bus.chief_in(&repo);
    chief
        .with("TRACEPARENT", &format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)))
        .add("Traced", &["--files", "file"]);
    chief.with("TRACEPARENT", "nonsense").add("Apart", &[]);
    chief.work_until_idle(r#"touch "file$CREWBUS_TASK_ID"; crewbus send chief Hello"#);
    assert_eq!(bus.process.terminate(), 0);
    let spans = spans.lock().unwrap();
    let names: BTreeSet<_> =
        spans.iter().filter(|span| span.trace_id == [0xab; 16]).map(|span| span.name.as_str()).collect();
    for name in [
        "process cmd.delegation.add",
        "delegation task_claimed",
        "lease lease_granted",
        "mail message_delivered",
        "delegation task_done",
        "lease lease_released",
    ] {
        assert!(names.contains(name), "{name} is not in {names:?}");
    }
    let done: BTreeSet<_> =
        spans.iter().filter(|span| span.name == "delegation task_done").map(|span| &span.trace_id).collect();
    assert_eq!(done.len(), 2, "each task has a trace of its own");
}

/// The bus runs in a mount namespace of its own, with a small disk that the test reaches through `/proc`.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_writes_clearly_and_they_resume_when_there_is_room() {
    use crate::support::{Process, crewbus, has_namespaces, nats_server};
    if !has_namespaces() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let script = "mkdir disk && mount -t tmpfs -o size=64m none disk && CREWBUS_HOME=$PWD/disk exec crewbus up --json \
                  --port 0 --http-port 0";
    let mut command = std::process::Command::new("unshare");
    command.args(["-rm", "sh", "-c", script]).current_dir(home.path()).env("CREWBUS_NATS_SERVER", nats_server());
    let mut up =
        Process::spawn(command.envs(crewbus(home.path()).get_envs().filter_map(|(name, value)| Some((name, value?)))));
    let url = up.ready()["nats_url"].as_str().unwrap().to_owned();
    let disk = format!("/proc/{}/root{}/disk", up.id(), home.path().display());
    let token = fs::read_to_string(format!("{disk}/tokens/main/chief")).unwrap();
    let (chief, bare) = (
        Caller::chief(home.path()).with("CREWBUS_URL", &url).with("CREWBUS_TOKEN", &token),
        Bare::connect(&url, &token).await.unwrap(),
    );
    chief.add("before", &[]);

    assert!(std::io::copy(&mut std::io::repeat(0), &mut fs::File::create(format!("{disk}/ballast")).unwrap()).is_err());
    let add = json!({ "title": "during", "context": "x".repeat(100_000), "request_id": "once" });
    let mut tries = 0..90;
    let refusal = loop {
        tries.next().expect("the write is refused");
        if let Ok(reply) =
            tokio::time::timeout(std::time::Duration::from_secs(1), bare.request("cmd.delegation.add", &add)).await
        {
            break reply["error"].clone();
        }
    };
    let message = refusal["message"].as_str().unwrap();
    assert!(
        refusal["code"] == "unavailable" && (message.contains("no space left") || message.contains("disk may be full")),
        "{refusal}"
    );
    until("up says why", || up.stderr().contains("is full"));
    let said = chief.refused(&["task", "add", "refused", "--context", &"x".repeat(100_000)], "unavailable")["message"]
        .to_string();
    assert!(said.contains("disk") || said.contains("no space left"), "{said}");

    fs::remove_file(format!("{disk}/ballast")).unwrap();
    until("writes resume", || chief.call(&["lease", "acquire", "port:80", "--shared"]).code == 0);
    assert_eq!(Bare::connect(&url, &token).await.unwrap().request("cmd.delegation.add", &add).await["ok"], true);
    let titles: Vec<Value> =
        chief.ok(&["task", "list"])["tasks"].as_array().unwrap().iter().map(|task| task["title"].clone()).collect();
    assert_eq!(titles, ["before", "during"]);
    chief.ok(&["status"]);
}
