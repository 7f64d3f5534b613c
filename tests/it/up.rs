//! Starting and stopping the bus, and finding its broker.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;

use crate::support::{Bus, Caller, UP_ON_FREE_PORTS, children, health_response, is_alive, signal, until};

const DEFAULT_BROKER_PORT: u16 = 4766;

fn broker_pid(bus: &Bus) -> u32 {
    children(bus.process.id(), "nats.conf")[0]
}

#[test]
fn up_is_ready_when_it_says_so_and_stops_cleanly() {
    let mut bus = Bus::up();
    let chief = bus.chief();

    // As soon as it has printed its address it is healthy, and only its owner can read the Chief's token.
    assert!(health_response(bus.http_url()).starts_with("HTTP/1.1 200"));
    assert_eq!(bus.address["workspace"], "main");
    let token_file = fs::metadata(bus.address["chief_token_file"].as_str().unwrap()).unwrap();
    assert_eq!(token_file.permissions().mode() & 0o777, 0o600);
    let report = chief.text(&["doctor"]);
    assert!(report.contains("synced on every write"), "{report}");
    assert!(!report.contains("not synced"), "{report}");
    assert!(report.contains("No faults"), "{report}");

    // SIGTERM stops it and its broker, with no more output.
    let broker = broker_pid(&bus);
    assert_eq!(bus.process.terminate(), 0);
    assert!(!is_alive(broker));
    assert_eq!(bus.process.stdout().lines().count(), 1);
    assert!(!bus.process.stderr().contains("WARN"));

    // Commands then say how to start it, and `doctor` notices if its default port is taken.
    assert!(chief.refusal_message(&["status"], "unavailable").contains("crewbus up"));
    // If this fails, some other program has the port, which serves as well.
    let _listener = TcpListener::bind(("127.0.0.1", DEFAULT_BROKER_PORT));
    let findings = chief.refused(&["doctor"], "unavailable").to_string();
    assert!(findings.contains("another program has port 4766"), "{findings}");
}

#[test]
fn a_second_up_and_a_busy_port_each_get_a_clear_message() {
    // A second `up` in the same home names the first, and leaves it running.
    let bus = Bus::up();
    let message = bus.chief().refusal_message(&UP_ON_FREE_PORTS, "invalid");
    assert!(message.contains(&format!("already running at {}", bus.url())));
    bus.chief().ok(&["status"]);

    // In another home, a busy port is named together with the flag that changes it.
    let other_home = tempfile::tempdir().unwrap();
    let other_chief = Caller::chief(other_home.path());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy_port = listener.local_addr().unwrap().port().to_string();
    for (busy_flag, free_flag) in [("--port", "--http-port"), ("--http-port", "--port")] {
        let message = other_chief.refusal_message(&["up", busy_flag, &busy_port, free_flag, "0"], "invalid");
        assert!(message.contains(&format!("port {busy_port}")), "{message}");
        assert!(message.contains(&format!("with {busy_flag}")), "{message}");
    }
}

#[test]
fn the_broker_is_restarted_if_it_dies_and_never_outlives_up() {
    let mut bus = Bus::up();
    let chief = bus.chief();
    let id = chief.add("survive", &[]);

    signal(broker_pid(&bus), Signal::SIGKILL);
    until("the bus answers again", || chief.call(&["task", "show", &id]).code == 0);

    let new_broker = broker_pid(&bus);
    bus.process.kill();
    until("the broker is gone", || !is_alive(new_broker));
}

#[test]
fn a_command_waits_for_a_bus_that_is_starting() {
    let home = tempfile::tempdir().unwrap();
    let chief = Caller::chief(home.path());

    let _up = chief.spawn(&UP_ON_FREE_PORTS);
    until("it has begun", || home.path().join("up.lock").exists());

    assert_eq!(chief.add("at once", &[]), "t-1");
}

#[test]
fn an_old_broker_is_refused_by_name() {
    let home = tempfile::tempdir().unwrap();
    let old_broker = home.path().join("nats-server");
    fs::write(&old_broker, "#!/bin/sh\necho 'nats-server: v2.9.10'\n").unwrap();
    fs::set_permissions(&old_broker, fs::Permissions::from_mode(0o755)).unwrap();
    let chief = Caller::chief(home.path()).with("CREWBUS_NATS_SERVER", old_broker.to_str().unwrap());

    let message = chief.refusal_message(&UP_ON_FREE_PORTS, "invalid");

    assert!(message.contains("v2.9.10 is too old: crewbus needs 2.11"), "{message}");
}

/// Downloading the broker, from a local server that stands in for the release site.
#[cfg(target_os = "linux")]
mod download {
    use axum::{Router, http::Uri};
    use crewbus_protocol::sha256;
    use flate2::{Compression, write::GzEncoder};
    use tokio::net::TcpListener;

    use crate::support::{Caller, UP_ON_FREE_PORTS, nats_server};

    /// A release's `.tar.gz`, in which `nats-server` is a script that runs the real broker.
    fn release_archive() -> Vec<u8> {
        let script = format!("#!/bin/sh\nexec {} \"$@\"\n", nats_server().display());
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);

        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        archive.append_data(&mut header, "nats-server-v2.15.1/nats-server", script.as_bytes()).unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// Starts the site, and returns its URL. The archive matches its checksum only under the path `/good`.
    async fn start_release_site() -> String {
        let archive = release_archive();
        let mut checksums = String::new();
        for architecture in ["amd64", "arm64"] {
            checksums.push_str(&format!("{}  nats-server-v2.15.1-linux-{architecture}.tar.gz\n", sha256(&archive)));
        }
        let site = Router::new().fallback(async move |uri: Uri| match uri.path() {
            path if path.ends_with("/v2.15.1/SHA256SUMS") => checksums.into_bytes(),
            path if path.starts_with("/good/") => archive,
            _ => [&archive[..], b"tampered"].concat(),
        });

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, site).await });
        url
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_release_is_fetched_only_if_it_matches_its_checksum() {
        let site_url = start_release_site().await;
        let home = tempfile::tempdir().unwrap();
        let cached_broker = home.path().join("crewbus/nats-server");
        let without_broker = Caller::chief(home.path())
            .with("XDG_CACHE_HOME", home.path().to_str().unwrap())
            .with("PATH", "/nowhere")
            .with("CREWBUS_NATS_SERVER", "")
            .with("NO_PROXY", "127.0.0.1");

        let with_bad_release = without_broker.with("CREWBUS_NATS_RELEASES", &format!("{site_url}/bad"));
        let message = with_bad_release.refusal_message(&UP_ON_FREE_PORTS, "invalid");
        assert!(message.contains("does not match its published checksum"));
        assert!(!cached_broker.exists());

        let with_good_release = without_broker.with("CREWBUS_NATS_RELEASES", &format!("{site_url}/good"));
        let mut up = with_good_release.spawn(&UP_ON_FREE_PORTS);
        assert_eq!(up.ready()["ok"], true);
        assert!(cached_broker.exists());
    }
}
