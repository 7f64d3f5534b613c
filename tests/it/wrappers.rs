//! `run` and `work`, as keepers of a command's rights.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    scenarios::{BUSY, busy_pids},
    support::{Bus, Caller, Process, Repo, children, is_alive, signal, state, until},
};

/// Runs a command with a child of its own under a lease, and gives both process ids.
fn run_busy(bus: &Bus) -> (Process, [u32; 2]) {
    let wrapper =
        bus.chief().spawn(&["run", "ana", "--lease", "port:80", "--heartbeat", "500ms", "--", "sh", "-c", BUSY]);
    (wrapper, busy_pids(bus))
}

fn until_gone(pids: [u32; 2]) {
    until("the whole process group is gone", || !pids.into_iter().any(is_alive));
}

#[test]
fn run_gives_the_command_its_own_token_and_passes_on_its_exit_code() {
    let bus = Bus::up();
    let script = "crewbus lease check port:80 && crewbus lease acquire port:81 && crewbus lease release port:81 && \
                  crewbus send chief hi && ! crewbus --chief token list && exit 42";
    let run = |caller: &Caller, name: &str| {
        caller
            .command()
            .args(["run", name, "--lease", "port:80", "--", "sh", "-c", script])
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!([run(&bus.chief(), "ana"), run(&bus.chief(), "ana")], [Some(42); 2]);
    assert_eq!(bus.chief().ok(&["inbox"])["messages"][0]["from_agent"], "ana");
    assert_eq!(bus.chief().ok(&["lease", "list"])["leases"], json!([]));
    assert_eq!(bus.chief().ok(&["token", "list"])["members"][0]["tokens"], 1, "the second run reused the token");

    let bo = bus.agent("bo");
    assert_eq!([run(&bo, "bo"), run(&bo, "ana"), run(&bus.chief().anonymous(), "ana")], [Some(42), Some(3), Some(3)]);
    bo.ok(&["lease", "acquire", "port:80"]);
    bus.chief().refused(&["run", "ana", "--lease", "port:80", "--", "true"], "lease_held");
    bus.chief().refused(&["run", "ana", "--", "no-such-program"], "invalid");
}

#[test]
fn the_whole_process_group_stops_when_a_right_is_lost() {
    let take_aways: [(&[&str], &str); 3] = [
        (&["lease", "release", "port:80", "--force"], "stale_fence"),
        (&["token", "revoke", "ana"], "unauthenticated"),
        (&["run", "ana", "--", "true"], "stale_fence"),
    ];
    for (take_away, code) in take_aways {
        let bus = Bus::up();
        let (mut wrapper, pids) = run_busy(&bus);
        bus.chief().ok(take_away);
        assert_eq!((wrapper.exit_code(), &wrapper.ready()["error"]["code"]), (3, &json!(code)));
        until_gone(pids);
    }
}

#[test]
fn the_whole_process_group_stops_with_the_wrapper_and_with_the_command() {
    let ends: [fn(&Bus, &mut Process); 3] = [
        |_, wrapper| wrapper.kill(),
        |_, wrapper| assert_eq!(wrapper.terminate(), 143),
        |bus, wrapper| assert_eq!((fs::write(bus.mark("go"), "").unwrap(), wrapper.exit_code()), ((), 0)),
    ];
    for end in ends {
        let bus = Bus::up();
        let (mut wrapper, pids) = run_busy(&bus);
        end(&bus, &mut wrapper);
        until_gone(pids);
        until("its lease has ended", || !bus.chief().events("lease_released").is_empty());
    }
}

#[test]
fn a_frozen_command_does_not_outlive_its_wrapper() {
    let mut bus = Bus::up();
    let (mut wrapper, pids) = run_busy(&bus);
    bus.process.kill();
    until("it is frozen", || state(pids[1]) == Some('T'));
    wrapper.kill();
    until_gone(pids);
}

#[test]
fn a_broker_that_only_hangs_takes_nothing_away() {
    let bus = Bus::up();
    let (mut wrapper, [_, command]) = run_busy(&bus);
    let broker = children(bus.process.id(), "nats.conf")[0];
    signal(broker, Signal::SIGSTOP);
    until("the lease has run out on the wrapper's clock", || state(command) == Some('T'));
    signal(broker, Signal::SIGCONT);
    until("the command goes on", || state(command) != Some('T'));
    fs::write(bus.mark("go"), "").unwrap();
    assert_eq!((wrapper.exit_code(), bus.chief().events("lease_expired").len()), (0, 0));
}

#[test]
fn a_worker_that_is_asked_to_stop_hands_its_task_back() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let id = chief.add("interrupted", &[]);
    let mut ana = chief.work("ana", &[], BUSY);
    busy_pids(&bus);
    assert_eq!(ana.terminate(), 0);
    assert_eq!((&chief.task(&id)["state"], &chief.task(&id)["attempts"]), (&json!("ready"), &json!(0)));
    assert_eq!(chief.ok(&["status"])["agents"][0]["lifecycle"], "offline");
}

#[test]
fn a_command_can_split_its_task_and_goes_on_when_the_parts_are_done() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let id = chief.add("whole", &[]);
    chief.work_until_idle(
        r#"if [ "$CREWBUS_TASK_TITLE" = part ]; then touch part
        elif [ -e part ]; then echo finish >> whole
        else echo start > whole; crewbus task add part --parent "$CREWBUS_TASK_ID"; fi"#,
    );
    assert_eq!((repo.merged("whole").as_str(), &chief.task(&id)["attempts"]), ("start\nfinish", &json!(1)));
}

#[test]
fn a_worker_takes_only_its_own_repositorys_tasks_and_none_while_paused() {
    let (bus, repo, other) = (Bus::up(), Repo::new(&[]), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let elsewhere = bus.chief_in(&other).add("elsewhere", &[]);
    assert_eq!(chief.ok(&["work", "ana", "--until-idle", "--", "true"])["submitted"], 0);

    chief.ok(&["agent", "pause", "ana"]);
    let here = chief.add("here", &["--check", "true"]);
    chief.refused(&["work", "ana", "--until-idle", "--patience", "1s", "--", "true"], "nothing_ready");
    let mut ana = chief.work("ana", &["--until-idle", "--patience", "5s"], "touch it");
    until("it is waiting", || ana.stderr().contains("waiting for tasks"));
    chief.ok(&["agent", "resume", "ana"]);
    assert_eq!(ana.exit_code(), 3);
    assert!(ana.stdout().contains("for a judge"));
    assert_eq!([&here, &elsewhere].map(|id| chief.task(id)["state"].clone()), ["verifying", "ready"]);
}
