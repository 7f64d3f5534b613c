//! Starting and stopping the bus, and finding its broker.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use axum::{Router, http::Uri};
use crewbus_protocol::sha256;
use nix::sys::signal::Signal;

use crate::support::{Bus, Caller, children, is_alive, nats_server, signal, until};

const ANY_PORTS: [&str; 5] = ["up", "--port", "0", "--http-port", "0"];

pub fn health(http_url: &str) -> String {
    let mut stream = TcpStream::connect(http_url.trim_start_matches("http://")).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn broker(bus: &Bus) -> u32 {
    children(bus.process.id(), "nats.conf")[0]
}

#[test]
fn up_is_ready_when_it_says_so_and_stops_cleanly() {
    let mut bus = Bus::up();
    assert!(health(bus.address["http_url"].as_str().unwrap()).starts_with("HTTP/1.1 200"));
    let token_file = Path::new(bus.address["chief_token_file"].as_str().unwrap());
    assert_eq!(
        (bus.address["workspace"].as_str(), fs::metadata(token_file).unwrap().permissions().mode() & 0o777),
        (Some("main"), 0o600)
    );
    let doctor = bus.chief().text(&["doctor"]);
    assert!(
        doctor.contains("synced on every write") && !doctor.contains("not synced") && doctor.contains("No faults"),
        "{doctor}"
    );
    let broker = broker(&bus);
    assert_eq!(bus.process.terminate(), 0);
    assert!(!is_alive(broker));
    assert_eq!((bus.process.stdout().lines().count(), bus.process.stderr().contains("WARN")), (1, false));
    assert!(bus.chief().refused(&["status"], "unavailable")["message"].as_str().unwrap().contains("crewbus up"));
    // If this fails, some other program has the port, which serves as well.
    let _taken = TcpListener::bind(("127.0.0.1", 4766));
    let findings = bus.chief().refused(&["doctor"], "unavailable").to_string();
    assert!(findings.contains("another program has port 4766"), "{findings}");
}

#[test]
fn a_second_up_and_a_busy_port_each_get_a_clear_message() {
    let bus = Bus::up();
    let message =
        |caller: &Caller, args: &[&str]| caller.refused(args, "invalid")["message"].as_str().unwrap().to_owned();
    assert!(message(&bus.chief(), &ANY_PORTS).contains(&format!("already running at {}", bus.url())));
    bus.chief().ok(&["status"]);

    let (home, busy) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (other, port) = (Caller::chief(home.path()), busy.local_addr().unwrap().port().to_string());
    for (flag, free) in [("--port", "--http-port"), ("--http-port", "--port")] {
        let message = message(&other, &["up", flag, &port, free, "0"]);
        assert!(message.contains(&format!("port {port}")) && message.contains(&format!("with {flag}")), "{message}");
    }
}

#[test]
fn the_broker_is_restarted_if_it_dies_and_never_outlives_up() {
    let mut bus = Bus::up();
    let id = bus.chief().add("survive", &[]);
    signal(broker(&bus), Signal::SIGKILL);
    until("the bus answers again", || bus.chief().call(&["task", "show", &id]).code == 0);
    let broker = broker(&bus);
    bus.process.kill();
    until("the broker is gone", || !is_alive(broker));
}

#[test]
fn a_command_waits_for_a_bus_that_is_starting() {
    let home = tempfile::tempdir().unwrap();
    let chief = Caller::chief(home.path());
    let _up = chief.spawn(&ANY_PORTS);
    until("it has begun", || home.path().join("up.lock").exists());
    assert_eq!(chief.add("at once", &[]), "t-1");
}

#[test]
fn an_old_broker_is_refused_by_name() {
    let home = tempfile::tempdir().unwrap();
    let old = home.path().join("nats-server");
    fs::write(&old, "#!/bin/sh\necho 'nats-server: v2.9.10'\n").unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o755)).unwrap();
    let error =
        Caller::chief(home.path()).with("CREWBUS_NATS_SERVER", old.to_str().unwrap()).refused(&ANY_PORTS, "invalid");
    assert!(error["message"].as_str().unwrap().contains("v2.9.10 is too old: crewbus needs 2.11"), "{error}");
}

/// A local server stands in for the release site. Its archive holds a script that runs the real broker.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_release_is_fetched_only_if_it_matches_its_checksum() {
    let script = format!("#!/bin/sh\nexec {} \"$@\"\n", nats_server().display());
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    let mut header = tar::Header::new_gnu();
    header.set_size(script.len() as u64);
    archive.append_data(&mut header, "nats-server-v2.15.1/nats-server", script.as_bytes()).unwrap();
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sums: String = ["amd64", "arm64"]
        .map(|arch| format!("{}  nats-server-v2.15.1-linux-{arch}.tar.gz\n", sha256(&archive)))
        .concat();
    let site = Router::new().fallback(async move |uri: Uri| match uri.path() {
        path if path.ends_with("/v2.15.1/SHA256SUMS") => sums.into_bytes(),
        path if path.starts_with("/good/") => archive,
        _ => [&archive[..], b"tampered"].concat(),
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, site).await });

    let home = tempfile::tempdir().unwrap();
    let fresh = Caller::chief(home.path())
        .with("XDG_CACHE_HOME", home.path().to_str().unwrap())
        .with("PATH", "/nowhere")
        .with("CREWBUS_NATS_SERVER", "");
    let from = |folder: &str| {
        fresh.with("CREWBUS_NATS_RELEASES", &format!("http://{address}/{folder}")).with("NO_PROXY", "127.0.0.1")
    };
    assert!(
        from("bad").refused(&ANY_PORTS, "invalid")["message"]
            .as_str()
            .unwrap()
            .contains("does not match its published checksum")
    );
    assert!(!home.path().join("crewbus/nats-server").exists());
    assert_eq!(from("good").spawn(&ANY_PORTS).ready()["ok"], true);
    assert!(home.path().join("crewbus/nats-server").exists());
}
