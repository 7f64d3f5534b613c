//! `crewbus run` and `crewbus work`: how they hold a command's leases and claim, and when they stop the command.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    scenarios::{BUSY_SCRIPT, BusyCommand, let_command_finish},
    support::{Bus, Caller, Process, Repo, children, is_alive, signal, until},
};

/// Starts `crewbus run` as ana, with a lease on `port:80` and the busy script as its command.
fn spawn_run(bus: &Bus) -> Process {
    bus.chief().spawn(&["run", "ana", "--lease", "port:80", "--heartbeat", "500ms", "--", "sh", "-c", BUSY_SCRIPT])
}

#[track_caller]
fn wait_until_gone(command: &BusyCommand) {
    until("the whole process group is gone", || !is_alive(command.shell_pid) && !is_alive(command.child_pid));
}

/// Runs a script under `crewbus run` as this agent, and returns the exit code. The script exits with 42 if it can use
/// leases and mail, and cannot act as the Chief.
fn run_permission_probe(caller: &Caller, agent: &str) -> Option<i32> {
    let script = "crewbus lease check port:80 && crewbus lease acquire port:81 && crewbus lease release port:81 && \
                  crewbus send chief hi && ! crewbus --chief token list && exit 42";
    let output =
        caller.command().args(["run", agent, "--lease", "port:80", "--", "sh", "-c", script]).output().unwrap();
    output.status.code()
}

#[test]
fn run_gives_the_command_its_own_token_and_passes_on_its_exit_code() {
    let bus = Bus::up();
    let chief = bus.chief();

    // The Chief runs it twice. It acts as ana, and leaves no lease behind.
    assert_eq!(run_permission_probe(&chief, "ana"), Some(42));
    assert_eq!(run_permission_probe(&chief, "ana"), Some(42));
    assert_eq!(chief.ok(&["inbox"])["messages"][0]["from_agent"], "ana");
    assert_eq!(chief.ok(&["lease", "list"])["leases"], json!([]));
    assert_eq!(chief.ok(&["token", "list"])["members"][0]["tokens"], 1, "the second run reused the token");

    // An agent may run it only under its own name, and a caller with no token may not run it.
    let bo = bus.agent("bo");
    assert_eq!(run_permission_probe(&bo, "bo"), Some(42));
    assert_eq!(run_permission_probe(&bo, "ana"), Some(3));
    assert_eq!(run_permission_probe(&bus.chief().anonymous(), "ana"), Some(3));

    // A command does not start if its lease is taken or its program is missing.
    bo.ok(&["lease", "acquire", "port:80"]);
    chief.refused(&["run", "ana", "--lease", "port:80", "--", "true"], "lease_held");
    chief.refused(&["run", "ana", "--", "no-such-program"], "invalid");
}

#[test]
fn the_whole_process_group_stops_when_its_lease_token_or_run_is_taken_away() {
    let cases: [(&[&str], &str); 3] = [
        (&["lease", "release", "port:80", "--force"], "stale_fence"),
        (&["token", "revoke", "ana"], "unauthenticated"),
        // A new run under the same name replaces the old one.
        (&["run", "ana", "--", "true"], "stale_fence"),
    ];
    for (chief_command, expected_code) in cases {
        let bus = Bus::up();
        let mut run = spawn_run(&bus);
        let command = BusyCommand::wait_for_start(&bus);

        bus.chief().ok(chief_command);

        assert_eq!(run.exit_code(), 3);
        assert_eq!(run.ready()["error"]["code"], expected_code);
        wait_until_gone(&command);
    }
}

#[test]
fn the_whole_process_group_stops_when_run_is_stopped_or_the_command_exits() {
    enum Ending {
        RunIsKilled,
        RunIsTerminated,
        CommandExits,
    }
    const SIGTERM_EXIT_CODE: i32 = 143;

    for ending in [Ending::RunIsKilled, Ending::RunIsTerminated, Ending::CommandExits] {
        let bus = Bus::up();
        let mut run = spawn_run(&bus);
        let command = BusyCommand::wait_for_start(&bus);

        match ending {
            Ending::RunIsKilled => run.kill(),
            Ending::RunIsTerminated => assert_eq!(run.terminate(), SIGTERM_EXIT_CODE),
            Ending::CommandExits => {
                let_command_finish(&bus);
                assert_eq!(run.exit_code(), 0);
            }
        }

        wait_until_gone(&command);
        until("the lease is released", || !bus.chief().events("lease_released").is_empty());
    }
}

#[test]
fn a_frozen_command_ends_when_run_is_killed() {
    let mut bus = Bus::up();
    let mut run = spawn_run(&bus);
    let command = BusyCommand::wait_for_start(&bus);
    bus.process.kill();
    until("the command is frozen", || command.is_frozen());

    run.kill();

    wait_until_gone(&command);
}

#[test]
fn a_command_keeps_its_lease_while_the_broker_hangs() {
    let bus = Bus::up();
    let mut run = spawn_run(&bus);
    let command = BusyCommand::wait_for_start(&bus);
    let broker = children(bus.process.id(), "nats.conf")[0];

    signal(broker, Signal::SIGSTOP);
    until("the lease has run out on the clock of `run`", || command.is_frozen());

    signal(broker, Signal::SIGCONT);
    until("the command continues", || !command.is_frozen());

    let_command_finish(&bus);
    assert_eq!(run.exit_code(), 0);
    assert_eq!(bus.chief().events("lease_expired").len(), 0);
}

#[test]
fn a_worker_that_is_asked_to_stop_hands_its_task_back() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let id = chief.add("interrupted", &[]);
    let mut ana = chief.work("ana", &[], BUSY_SCRIPT);
    BusyCommand::wait_for_start(&bus);

    assert_eq!(ana.terminate(), 0);

    let task = chief.task(&id);
    assert_eq!(task["state"], "ready");
    assert_eq!(task["attempts"], 0);
    assert_eq!(chief.ok(&["status"])["agents"][0]["lifecycle"], "offline");
}

#[test]
fn a_command_can_split_its_task_and_continues_when_the_parts_are_done() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let id = chief.add("whole", &[]);

    // The command runs three times: to start the task and add a part, to do the part, and to finish the task.
    chief.work_until_idle(
        r#"if [ "$CREWBUS_TASK_TITLE" = part ]; then touch part
        elif [ -e part ]; then echo finish >> whole
        else echo start > whole; crewbus task add part --parent "$CREWBUS_TASK_ID"; fi"#,
    );

    assert_eq!(repo.merged("whole"), "start\nfinish");
    assert_eq!(chief.task(&id)["attempts"], 1);
}

#[test]
fn a_worker_takes_only_its_own_repositorys_tasks_and_none_while_paused() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let other_repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);

    let task_elsewhere = bus.chief_in(&other_repo).add("elsewhere", &[]);
    assert_eq!(chief.ok(&["work", "ana", "--until-idle", "--", "true"])["submitted"], 0);

    chief.ok(&["agent", "pause", "ana"]);
    let task_here = chief.add("here", &["--check", "true"]);
    chief.refused(&["work", "ana", "--until-idle", "--patience", "1s", "--", "true"], "nothing_ready");

    // A waiting worker takes the task once it is resumed. It then gives up, because no judge is running.
    let mut ana = chief.work("ana", &["--until-idle", "--patience", "5s"], "touch it");
    until("the worker is waiting", || ana.stderr().contains("waiting for tasks"));
    chief.ok(&["agent", "resume", "ana"]);
    assert_eq!(ana.exit_code(), 3);
    assert!(ana.stdout().contains("for a judge"));

    assert_eq!(chief.task(&task_here)["state"], "verifying");
    assert_eq!(chief.task(&task_elsewhere)["state"], "ready");
}
