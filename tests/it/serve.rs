//! Services as separate processes, on a broker that crewbus did not start.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
};

use async_nats::ConnectOptions;
use crewbus_protocol::ServiceName;
use tempfile::TempDir;

use crate::support::{Caller, Process, health_response, nats_server, until};

/// A broker that the test runs itself. It has no services until the test starts them.
struct Deployment {
    chief: Caller,
    broker: Process,
    home: TempDir,
}

impl Deployment {
    /// Starts a broker with the configuration that `crewbus broker-config` writes.
    fn start() -> Self {
        Self::start_with_config(|config| config)
    }

    /// Like `start`, but passes the configuration's text through `edit` first.
    fn start_with_config(edit: impl Fn(String) -> String) -> Self {
        let home = tempfile::tempdir().unwrap();
        let port = free_port();
        let written = Caller::chief(home.path()).ok(&["broker-config", "own", "--port", &port.to_string()]);

        let config_file = Path::new(written["configs"][0].as_str().unwrap());
        let config = fs::read_to_string(config_file).unwrap();
        fs::write(config_file, edit(config)).unwrap();
        let broker = spawn_broker(config_file);
        until("the broker listens", || is_listening(port));

        let chief = Caller::chief(home.path())
            .with("CREWBUS_URL", written["nats_url"].as_str().unwrap())
            .with("CREWBUS_SERVICE_CREDS", written["service_creds"].as_str().unwrap());
        Self { chief, broker, home }
    }

    /// Starts one process that runs these services, and waits until it is ready.
    fn serve(&self, services: &[&str]) -> Process {
        let args = [&["serve", "--http-port", "0"], services].concat();
        let mut process = self.chief.spawn(&args);
        assert_eq!(process.ready()["ok"], true);
        process
    }

    /// How many replicas lead in this process, over all services and workspaces.
    fn count_leaders_in(&self, process: &Process) -> usize {
        let pid = process.id().to_string();
        let services = self.chief.ok(&["services"]);

        let mut leaders = 0;
        for instance in services["instances"].as_array().unwrap() {
            if instance["metadata"]["pid"] == pid {
                let endpoints = instance["endpoints"].as_array().unwrap();
                leaders += endpoints.iter().filter(|endpoint| endpoint["data"]["leading"] == true).count();
            }
        }
        leaders
    }
}

fn spawn_broker(config_file: &Path) -> Process {
    Process::spawn(Command::new(nats_server()).arg("-c").arg(config_file))
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

#[test]
fn services_start_in_any_order_and_one_that_is_down_gives_unavailable() {
    let deployment = Deployment::start();
    let chief = &deployment.chief;

    // Most services start, and `doctor` names those that are missing.
    let mut gateway = deployment.serve(&["delegation", "gateway", "ledger"]);
    let _others = [
        deployment.serve(&["access"]),
        deployment.serve(&["registry", "mail", "escalation", "status", "memory", "usage", "tools", "invoker"]),
        deployment.serve(&["prompts", "eval", "runner", "artifacts"]),
    ];
    let http_url = gateway.ready()["http_url"].as_str().unwrap().to_owned();
    assert!(chief.text(&["doctor"]).contains("lease conversation a2a ofp`"));

    // Now only `lease` is missing, so a task that needs a lease cannot be claimed.
    let _late_services = deployment.serve(&["conversation", "a2a", "ofp"]);
    assert!(health_response(&http_url).contains("no process leads lease;"));
    assert!(chief.text(&["doctor"]).contains("crewbus serve lease`"));
    let ana = chief.enrol("ana", "agent");
    let id = chief.add("needs a lease", &["--files", "port:80"]);
    assert!(ana.refusal_message(&["task", "claim"], "unavailable").contains("lease service"));

    // Once it starts, the claim succeeds. The refused one has not used an attempt.
    let _lease_service = deployment.serve(&["lease"]);
    let claim = ana.ok(&["task", "claim", "--wait", "30s"]);
    assert_eq!(claim["task"]["id"], id);
    assert_eq!(claim["task"]["attempts"], 1);
    assert!(health_response(&http_url).starts_with("HTTP/1.1 200"));
}

#[test]
fn a_service_that_starts_before_its_broker_waits_for_it() {
    let mut deployment = Deployment::start();
    deployment.broker.kill();

    let mut service = deployment.chief.spawn(&["serve", "lease"]);
    until("it says why it waits", || service.stderr().contains("trying again for 30 s: no broker answers"));

    deployment.broker = spawn_broker(&deployment.home.path().join("own/nats.conf"));
    assert_eq!(service.ready()["ok"], true);
}

#[test]
fn a_standby_takes_over_with_every_right_intact() {
    let deployment = Deployment::start();
    let chief = &deployment.chief;
    let mut first_process = deployment.serve(&["all"]);
    let mut second_process = deployment.serve(&["all"]);
    let ana = chief.enrol("ana", "agent");
    let bo = chief.enrol("bo", "agent");

    // Ana holds a lease, and bo waits for it.
    let ana_fence = ana.ok(&["lease", "acquire", "port:80", "--ttl", "10m"])["lease"]["fence"].as_u64().unwrap();
    let mut waiter = bo.spawn(&["lease", "acquire", "port:80", "--wait", "80s"]);
    until("bo is in line", || chief.ok(&["lease", "list"])["waiters"][0]["agent"] == "bo");

    // The first process crashes, and ana keeps her lease.
    first_process.kill();
    until("the standby answers", || chief.call(&["status"]).code == 0);
    assert_eq!(chief.refused(&["lease", "acquire", "port:80"], "lease_held")["holder"], "ana");

    // The second hands over to a third, and bo keeps his place in line.
    let _third_process = deployment.serve(&["all"]);
    assert_eq!(second_process.terminate(), 0);
    until("the next standby answers", || chief.call(&["status"]).code == 0);
    ana.ok(&["lease", "release", "port:80"]);
    assert_eq!(waiter.exit_code(), 0);
    assert_eq!(waiter.ready()["lease"]["fence"], ana_fence + 1);
}

#[test]
fn a_broker_that_does_not_sync_is_warned_about() {
    let deployment = Deployment::start_with_config(|config| config.replace("\"always\"", "\"2m\""));

    let service = deployment.serve(&["lease"]);

    assert!(service.stderr().contains("sync_interval: always"));
}

#[test]
fn leaders_spread_over_the_processes_and_hand_over_on_sigterm() {
    let deployment = Deployment::start();
    let chief = &deployment.chief;
    let mut first_process = deployment.serve(&["all"]);
    let second_process = deployment.serve(&["all"]);

    // Each stateful service has a leader in each of two workspaces.
    chief.ok(&["workspace", "add", "other"]);
    let leaders = 2 * ServiceName::stateful().count();
    let leads_about_half = |process: &Process| deployment.count_leaders_in(process).abs_diff(leaders / 2) <= 1;
    until("each leads about half of them", || leads_about_half(&first_process) && leads_about_half(&second_process));

    chief.ok(&["lease", "acquire", "port:80", "--ttl", "10m"]);
    assert_eq!(first_process.terminate(), 0);
    chief.ok(&["lease", "check", "port:80"]);
    until("the other leads them all", || deployment.count_leaders_in(&second_process) == leaders);
}

/// The configuration of someone's own broker, with an account `SHOP`. It includes the files that
/// `crewbus broker-config --existing` writes.
fn existing_broker_config(port: u16) -> String {
    format!(
        "listen: 127.0.0.1:{port}
        jetstream {{ store_dir: store, sync_interval: always }}
        system_account: ADMIN
        accounts {{
            include crewbus-accounts.conf
            SHOP {{ users = [{{ user: shop, password: theirs }}] }}
            ADMIN {{ users = [{{ include crewbus-system-user.conf }}] }}
        }}
        authorization {{ include crewbus-authorization.conf }}\n"
    )
}

#[tokio::test]
async fn an_existing_deployment_can_include_crewbus_and_keep_its_own_users() {
    let home = tempfile::tempdir().unwrap();
    let port = free_port();
    let url = format!("nats://127.0.0.1:{port}");
    let written = Caller::chief(home.path()).ok(&["broker-config", ".", "--existing", "1"]);
    fs::write(home.path().join("theirs.conf"), existing_broker_config(port)).unwrap();
    let mut broker = Process::spawn(Command::new(nats_server()).args(["-c", "theirs.conf"]).current_dir(home.path()));
    until("the broker listens", || is_listening(port) || !broker.is_running());

    // The broker's own user can still connect.
    ConnectOptions::with_user_and_password("shop".to_owned(), "theirs".to_owned()).connect(&url).await.unwrap();

    // And crewbus works beside it.
    let chief = Caller::chief(home.path())
        .with("CREWBUS_URL", &url)
        .with("CREWBUS_SERVICE_CREDS", written["service_creds"].as_str().unwrap());
    let deployment = Deployment { chief, broker, home };
    let _services = deployment.serve(&["all"]);
    let ana = deployment.chief.enrol("ana", "agent");
    ana.ok(&["lease", "acquire", "port:80"]);
}
