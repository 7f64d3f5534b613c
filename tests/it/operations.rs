//! Operating a bus: workspaces, TLS, metrics, quotas, traces and a full disk.

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, routing::post};
use crewbus_protocol::ServiceName;
use futures_util::future::join_all;
use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use prost::Message;
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{Bare, Bus, Caller, Repo};

#[tokio::test]
async fn nothing_crosses_between_workspaces_even_under_the_same_name() {
    let bus = Bus::up();
    let main_chief = bus.chief();
    main_chief.ok(&["workspace", "add", "other"]);
    assert_eq!(main_chief.ok(&["workspace", "list"])["workspaces"], json!(["main", "other"]));
    let other_chief = main_chief.with("CREWBUS_WORKSPACE", "other");
    let main_ana = main_chief.enrol("ana", "agent");
    let other_ana = other_chief.enrol("ana", "agent");

    // Each workspace has its own leases, fences, task ids and mail.
    for ana in [&main_ana, &other_ana] {
        assert_eq!(ana.ok(&["lease", "acquire", "port:80"])["lease"]["fence"], 1);
        assert_eq!(ana.add("mine", &[]), "t-1");
    }
    main_chief.ok(&["send", "ana", "Only for main"]);
    assert_eq!(other_ana.ok(&["inbox"])["messages"], json!([]));
    assert_eq!(other_chief.events("message").len(), 0);

    // An agent's token is good in one workspace only, and cannot add another.
    main_ana.with("CREWBUS_WORKSPACE", "other").refused(&["status"], "unauthenticated");
    main_ana.refused(&["workspace", "add", "mine"], "forbidden");

    // The broker keeps even a Chief out of another workspace's subjects.
    let mut chief_client = Bare::connect(bus.url(), &main_chief.issue("chief", "chief")).await.unwrap();
    let _subscriber = chief_client.nats.subscribe("crew.other.chief").await.unwrap();
    chief_client.wait_for_event("Permissions Violation for Subscription").await;
    chief_client.nats.publish("crew.other.cmd.lease.force.chief", "{}".into()).await.unwrap();
    chief_client.wait_for_event("Permissions Violation for Publish").await;

    // Revoking one ana's token leaves the other's alone.
    main_chief.ok(&["token", "revoke", "ana"]);
    other_ana.ok(&["lease", "check", "port:80"]);
}

/// Sends a GET request to the gateway of a bus that uses TLS, trusting only that bus's certificate authority.
async fn https_get(bus: &Bus, path: &str, token: Option<&str>) -> reqwest::Response {
    #[allow(deprecated, reason = "the product uses ring too, and the other provider takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if a provider is installed already.
    _ = provider.install_default();

    let ca_pem = fs::read(bus.address["ca_file"].as_str().unwrap()).unwrap();
    let ca = reqwest::Certificate::from_pem(&ca_pem).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();

    let mut request = client.get(format!("{}{path}", bus.http_url()));
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    request.send().await.unwrap()
}

#[tokio::test]
async fn tls_protects_nats_and_http_and_metrics_need_a_token() {
    let bus = Bus::up_with(&["--tls"], &[]);
    assert!(bus.url().starts_with("tls://"));
    assert!(bus.http_url().starts_with("https://"));
    let token = bus.chief().issue("ana", "agent");

    // A caller with another home needs the certificate authority, and passes it on to the command that it runs.
    let remote_home = tempfile::tempdir().unwrap();
    let without_ca = Caller::chief(remote_home.path()).with("CREWBUS_URL", bus.url()).with("CREWBUS_TOKEN", &token);
    assert!(without_ca.refusal_message(&["status"], "unavailable").contains("CREWBUS_CA"));
    let with_ca = without_ca.with("CREWBUS_CA", bus.address["ca_file"].as_str().unwrap());
    let run = with_ca.command().args(["run", "ana", "--", "crewbus", "lease", "acquire", "port:80"]).output().unwrap();
    assert!(run.status.success(), "{run:?}");

    // Anyone may ask about health, but not for metrics.
    bus.chief().ok(&["workspace", "add", "other"]);
    assert_eq!(https_get(&bus, "/healthz", None).await.status(), 200);
    assert_eq!(https_get(&bus, "/metrics", None).await.status(), 401);
    assert_eq!(https_get(&bus, "/metrics", Some("crewbus.main.ana.guess")).await.status(), 401);

    // A token shows the metrics of its own workspace only.
    let response = https_get(&bus, "/metrics", Some(&token)).await;
    assert_eq!(response.status(), 200);
    let page = response.text().await.unwrap();
    let leaders =
        page.lines().filter(|line| line.starts_with("crewbus_leading{workspace=\"main\"") && line.ends_with(" 1"));
    assert_eq!(leaders.count(), ServiceName::stateful().count(), "{page}");
    assert!(!page.contains("\"other\""), "{page}");
}

#[tokio::test]
async fn one_looping_agent_meets_its_quotas_and_the_others_do_not() {
    let quotas =
        "leases = 2, waiters = 1, unread_messages = 2, open_escalations = 2, tasks = 2, requests_per_second = 5";
    let bus = Bus::up_with(&[], &[("CREWBUS_QUOTAS", quotas)]);
    let ana = bus.agent("ana");
    let bo = bus.agent("bo");

    // Ana is refused a third of each thing, while bo can still have one.
    for command in [
        &["lease", "acquire", "db:x", "--shared"][..],
        &["send", "chief", "Hello"],
        &["task", "add", "More"],
        &["escalate", "--type", "budget_exceeded", "--summary", "s", "--impact", "i", "--option", "a", "--option", "b"],
    ] {
        ana.ok(command);
        ana.ok(command);
        assert!(ana.refusal_message(command, "too_large").contains("quota of 2"));
        bo.ok(command);
    }

    // A message that has been read no longer counts.
    bus.chief().ok(&["inbox"]);
    ana.ok(&["send", "chief", "There is room again"]);

    // Cy may wait for only one lease at a time.
    let cy = Bare::connect(bus.url(), &bus.chief().issue("cy", "agent")).await.unwrap();
    let wait_for_lease = json!({ "resources": ["db:x"], "wait_ms": 60_000 });
    cy.nats.publish("crew.main.cmd.lease.acquire.cy", wait_for_lease.to_string().into()).await.unwrap();
    assert_eq!(cy.request("cmd.lease.acquire", wait_for_lease).await["error"]["code"], "rate_limited");

    // A burst of cy's requests is told to slow down, while bo is still served.
    let replies = join_all((0..500).map(|_| cy.request("cmd.lease.list", "{}"))).await;
    assert_eq!(replies[0]["ok"], true);
    assert!(replies.iter().any(|reply| reply["error"]["retry_after_ms"].is_u64()));
    bo.ok(&["lease", "list"]);
}

/// An OpenTelemetry collector that keeps the spans that it is sent.
struct TraceCollector {
    url: String,
    spans: Arc<Mutex<Vec<Span>>>,
}

impl TraceCollector {
    async fn start() -> Self {
        let spans = Arc::new(Mutex::new(Vec::new()));
        let received = spans.clone();
        let receive = async move |body: Bytes| {
            let export = ExportTraceServiceRequest::decode(body).unwrap();
            for resource in export.resource_spans {
                for scope in resource.scope_spans {
                    received.lock().unwrap().extend(scope.spans);
                }
            }
        };

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().route("/v1/traces", post(receive));
        tokio::spawn(async { axum::serve(listener, router).await });
        Self { url, spans }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_trace_follows_a_task_across_services() {
    let collector = TraceCollector::start().await;
    let mut bus = Bus::up_with(&[], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url), ("NO_PROXY", "127.0.0.1")]);
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);

    // One task is added inside a known trace, and another with a `TRACEPARENT` that is not valid.
    let trace_id = [0xab; 16];
    let traceparent = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
    chief.with("TRACEPARENT", &traceparent).add("Traced", &["--files", "file"]);
    chief.with("TRACEPARENT", "nonsense").add("Apart", &[]);
    chief.work_until_idle(r#"touch "file$CREWBUS_TASK_ID"; crewbus send chief Hello"#);

    // The bus sends its last spans as it stops.
    assert_eq!(bus.process.terminate(), 0);
    let spans = collector.spans.lock().unwrap();

    let names_in_trace: BTreeSet<_> =
        spans.iter().filter(|span| span.trace_id == trace_id).map(|span| span.name.as_str()).collect();
    for name in [
        "process cmd.delegation.add",
        "delegation task_claimed",
        "lease lease_granted",
        "mail message_delivered",
        "delegation task_done",
        "lease lease_released",
    ] {
        assert!(names_in_trace.contains(name), "{name} is not in {names_in_trace:?}");
    }

    let traces_of_done_tasks: BTreeSet<_> =
        spans.iter().filter(|span| span.name == "delegation task_done").map(|span| &span.trace_id).collect();
    assert_eq!(traces_of_done_tasks.len(), 2, "each task has a trace of its own");
}

#[cfg(target_os = "linux")]
mod needs_namespaces {
    use std::{
        fs::{self, File},
        io,
        path::Path,
        process::Command,
        time::Duration,
    };

    use serde_json::{Value, json};
    use tokio::time::timeout;

    use crate::support::{Bare, Caller, Process, crewbus, has_namespaces, nats_server, until};

    /// Starts `crewbus up` in a mount namespace of its own. Its home is a 64 MB disk, mounted at `folder/disk`.
    fn spawn_bus_on_small_disk(folder: &Path) -> Process {
        let script = "mkdir disk && mount -t tmpfs -o size=64m none disk && \
                      CREWBUS_HOME=$PWD/disk exec crewbus up --json --port 0 --http-port 0";
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script]).current_dir(folder).env("CREWBUS_NATS_SERVER", nats_server());
        for (name, value) in crewbus(folder).get_envs() {
            if let Some(value) = value {
                command.env(name, value);
            }
        }
        Process::spawn(&mut command)
    }

    /// Sends a request to add a task once a second, until it gets a reply.
    async fn add_until_answered(client: &Bare, request: &Value) -> Value {
        const MAX_TRIES: usize = 90;
        for _ in 0..MAX_TRIES {
            if let Ok(reply) = timeout(Duration::from_secs(1), client.request("cmd.delegation.add", request)).await {
                return reply;
            }
        }
        panic!("the write was never answered");
    }

    #[tokio::test]
    #[ignore = "needs user namespaces"]
    async fn a_full_disk_refuses_writes_clearly_and_they_resume_when_there_is_room() {
        assert!(has_namespaces(), "this test needs unshare and user namespaces");
        let folder = tempfile::tempdir().unwrap();
        let mut up = spawn_bus_on_small_disk(folder.path());
        let url = up.ready()["nats_url"].as_str().unwrap().to_owned();

        // The disk is mounted only in the bus's namespace, which the test reaches through `/proc`.
        let disk = format!("/proc/{}/root{}/disk", up.id(), folder.path().display());
        let token = fs::read_to_string(format!("{disk}/tokens/main/chief")).unwrap();
        let chief = Caller::chief(folder.path()).with("CREWBUS_URL", &url).with("CREWBUS_TOKEN", &token);
        let client = Bare::connect(&url, &token).await.unwrap();
        chief.add("before", &[]);

        // Another file fills the disk.
        let filler = format!("{disk}/filler");
        let filled = io::copy(&mut io::repeat(0), &mut File::create(&filler).unwrap());
        assert!(filled.is_err());

        // A NATS client, the bus's own output and the command line each say why writes fail.
        let large_text = "x".repeat(100_000);
        let add_request = json!({ "title": "during", "context": large_text, "request_id": "once" });
        let refusal = add_until_answered(&client, &add_request).await["error"].clone();
        let message = refusal["message"].as_str().unwrap();
        assert_eq!(refusal["code"], "unavailable", "{refusal}");
        assert!(message.contains("no space left") || message.contains("disk may be full"), "{refusal}");
        until("up says why", || up.stderr().contains("is full"));
        let message = chief.refusal_message(&["task", "add", "refused", "--context", &large_text], "unavailable");
        assert!(message.contains("disk") || message.contains("no space left"), "{message}");

        // With room again, the repeated request adds its task once.
        fs::remove_file(&filler).unwrap();
        until("writes resume", || chief.call(&["lease", "acquire", "port:80", "--shared"]).code == 0);
        let new_client = Bare::connect(&url, &token).await.unwrap();
        assert_eq!(new_client.request("cmd.delegation.add", &add_request).await["ok"], true);
        let list = chief.ok(&["task", "list"]);
        let titles: Vec<_> = list["tasks"].as_array().unwrap().iter().map(|task| task["title"].clone()).collect();
        assert_eq!(titles, ["before", "during"]);
        chief.ok(&["status"]);
    }
}
