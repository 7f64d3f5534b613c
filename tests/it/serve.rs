//! Services as separate processes, on a broker that crewbus did not start.

use std::{
    ffi::OsStr,
    net::{TcpListener, TcpStream},
    process::Command,
};

use tempfile::TempDir;

use crate::{
    support::{Caller, Process, nats_server, until},
    up::health,
};

struct Deployment {
    chief: Caller,
    broker: Process,
    home: TempDir,
}

fn start_broker(config: impl AsRef<OsStr>) -> Process {
    Process::spawn(Command::new(nats_server()).arg("-c").arg(config))
}

impl Deployment {
    fn new(edit: impl Fn(String) -> String) -> Self {
        let home = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let written = Caller::chief(home.path()).ok(&["broker-config", "own", "--port", &port.to_string()]);
        let field = |name: &str| written[name].as_str().or(written["configs"][0].as_str()).unwrap();
        std::fs::write(field("config"), edit(std::fs::read_to_string(field("config")).unwrap())).unwrap();
        let broker = start_broker(field("config"));
        until("the broker listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let chief = Caller::chief(home.path())
            .with("CREWBUS_URL", field("nats_url"))
            .with("CREWBUS_SERVICE_CREDS", field("service_creds"));
        Self { chief, broker, home }
    }

    fn serve(&self, services: &[&str]) -> Process {
        let mut process = self.chief.spawn(&[&["serve", "--http-port", "0"], services].concat());
        assert_eq!(process.ready()["ok"], true);
        process
    }
}

#[test]
fn services_start_in_any_order_and_one_that_is_down_gives_unavailable() {
    let bus = Deployment::new(|config| config);
    let mut front = bus.serve(&["delegation", "gateway", "ledger"]);
    let _rest = [
        bus.serve(&["access"]),
        bus.serve(&["registry", "mail", "escalation", "status", "memory", "usage", "tools", "invoker"]),
        bus.serve(&["prompts", "eval", "runner"]),
    ];
    let http_url = front.ready()["http_url"].as_str().unwrap().to_owned();
    assert!(bus.chief.text(&["doctor"]).contains("lease conversation a2a ofp`"));
    let _late = bus.serve(&["conversation", "a2a", "ofp"]);
    assert!(health(&http_url).contains("no process leads lease;"));
    assert!(bus.chief.text(&["doctor"]).contains("crewbus serve lease`"));

    let ana = bus.chief.enrol("ana", "agent");
    let id = bus.chief.add("needs a lease", &["--files", "port:80"]);
    assert!(ana.refused(&["task", "claim"], "unavailable")["message"].as_str().unwrap().contains("lease service"));
    let _lease = bus.serve(&["lease"]);
    let task = &ana.ok(&["task", "claim", "--wait", "30s"])["task"];
    assert_eq!((&task["id"], &task["attempts"]), (&id.into(), &1.into()));
    assert!(health(&http_url).starts_with("HTTP/1.1 200"));
}

#[test]
fn a_service_that_starts_before_its_broker_waits_for_it() {
    let mut bus = Deployment::new(|config| config);
    bus.broker.kill();
    let mut early = bus.chief.spawn(&["serve", "lease"]);
    until("it says why it waits", || early.stderr().contains("trying again for 30 s: no broker answers"));
    bus.broker = start_broker(bus.home.path().join("own/nats.conf"));
    assert_eq!(early.ready()["ok"], true);
}

#[test]
fn a_standby_takes_over_with_every_right_intact() {
    let bus = Deployment::new(|config| config);
    let (mut first, mut second) = (bus.serve(&["all"]), bus.serve(&["all"]));
    let (ana, bo) = (bus.chief.enrol("ana", "agent"), bus.chief.enrol("bo", "agent"));
    let fence = ana.ok(&["lease", "acquire", "port:80", "--ttl", "10m"])["lease"]["fence"].as_u64().unwrap();
    let mut waiter = bo.spawn(&["lease", "acquire", "port:80", "--wait", "80s"]);
    until("bo is in line", || bus.chief.ok(&["lease", "list"])["waiters"][0]["agent"] == "bo");

    first.kill();
    until("the standby answers", || bus.chief.call(&["status"]).code == 0);
    assert_eq!(bus.chief.refused(&["lease", "acquire", "port:80"], "lease_held")["holder"], "ana");
    let _third = bus.serve(&["all"]);
    assert_eq!(second.terminate(), 0);
    until("the next standby answers", || bus.chief.call(&["status"]).code == 0);
    ana.ok(&["lease", "release", "port:80"]);
    assert_eq!((waiter.exit_code(), waiter.ready()["lease"]["fence"].as_u64()), (0, Some(fence + 1)));
}

#[test]
fn a_broker_that_does_not_sync_is_warned_about() {
    let bus = Deployment::new(|config| config.replace("\"always\"", "\"2m\""));
    assert!(bus.serve(&["lease"]).stderr().contains("sync_interval: always"));
}

#[test]
fn leaders_spread_over_the_processes_and_hand_over_on_sigterm() {
    let bus = Deployment::new(|config| config);
    let mut processes = vec![bus.serve(&["all"]), bus.serve(&["all"])];
    bus.chief.ok(&["workspace", "add", "other"]);
    let led_by = |process: &Process| {
        let instances = bus.chief.ok(&["services"])["instances"].as_array().unwrap().clone();
        let own = instances.iter().filter(|instance| instance["metadata"]["pid"] == process.id().to_string().as_str());
        own.flat_map(|instance| instance["endpoints"].as_array().unwrap())
            .filter(|reading| reading["data"]["leading"] == true)
            .count()
    };
    let half = crewbus_protocol::ServiceName::stateful().count();
    until("each leads about half of them", || processes.iter().all(|process| led_by(process).abs_diff(half) <= 1));
    bus.chief.ok(&["lease", "acquire", "port:80", "--ttl", "10m"]);
    assert_eq!(processes.remove(0).terminate(), 0);
    bus.chief.ok(&["lease", "check", "port:80"]);
    until("the other leads them all", || led_by(&processes[0]) == 2 * half);
}

#[tokio::test]
async fn an_existing_deployment_can_include_crewbus_and_keep_its_own_users() {
    let home = tempfile::tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let written = Caller::chief(home.path()).ok(&["broker-config", ".", "--existing", "1"]);
    let theirs = format!(
        "listen: 127.0.0.1:{port}\njetstream {{ store_dir: store, sync_interval: always }}\nsystem_account: ADMIN
         accounts {{\n include crewbus-accounts.conf\n SHOP {{ users = [{{ user: shop, password: theirs }}] }}
           ADMIN {{ users = [{{ include crewbus-system-user.conf }}] }}\n}}\nauthorization {{ include \
         crewbus-authorization.conf }}\n"
    );
    std::fs::write(home.path().join("theirs.conf"), theirs).unwrap();
    let mut broker = Process::spawn(Command::new(nats_server()).args(["-c", "theirs.conf"]).current_dir(home.path()));
    until("the broker listens", || TcpStream::connect(("127.0.0.1", port)).is_ok() || !broker.is_running());
    let url = format!("nats://127.0.0.1:{port}");
    async_nats::ConnectOptions::with_user_and_password("shop".to_owned(), "theirs".to_owned())
        .connect(&url)
        .await
        .unwrap();
    let chief = Caller::chief(home.path())
        .with("CREWBUS_URL", &url)
        .with("CREWBUS_SERVICE_CREDS", written["service_creds"].as_str().unwrap());
    let bus = Deployment { chief, broker, home };
    let _services = bus.serve(&["all"]);
    bus.chief.enrol("ana", "agent").ok(&["lease", "acquire", "port:80"]);
}
