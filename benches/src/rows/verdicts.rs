//! The merge queue beside a judge that checks one submission at a time, with real workers, git and processes.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_bench::{
    measure::Options,
    process::{Server, run_to_end},
    report::{Section, TargetResult, format_median_and_range, format_table},
    statistics::median,
};
use serde_json::Value;

use crate::{repository, systems::bus::Bus};

const WORKERS: usize = 5;
const TASKS: usize = 24;
const REPLAYED_TASKS: usize = 100;
/// The line of the project's settings that turns the merge queue into a serial judge.
const SERIAL_JUDGE_SETTING: &str = "parallel_checks = 1";

struct Case {
    name: &'static str,
    /// The workers' command. The check fails if it leaves a file named `bad`.
    worker_script: &'static str,
}

const CASES: [Case; 2] = [
    Case { name: "all pass", worker_script: "touch $CREWBUS_TASK_ID" },
    // The first attempt at every twelfth task fails its check.
    Case {
        name: "1 in 12 fails",
        worker_script: "touch $CREWBUS_TASK_ID; rm -f bad; \
                        case $CREWBUS_TASK_ID.$CREWBUS_ATTEMPT in t-6.1|t-18.1) touch bad; esac",
    },
];

pub fn measure(options: &Options) -> Result<Section> {
    let mut rows = Vec::new();
    let mut targets = Vec::new();
    for Case { name, worker_script } in CASES {
        let mut serial_rates = Vec::new();
        let mut queue_rates = Vec::new();
        for _ in 0..options.rounds {
            serial_rates.push(verdicts_per_hour(SERIAL_JUDGE_SETTING, worker_script, options.turn_duration)?);
            queue_rates.push(verdicts_per_hour("", worker_script, options.turn_duration)?);
        }

        rows.push([format!("One check at a time, {name}"), format_median_and_range(&serial_rates)]);
        rows.push([format!("The merge queue, {name}"), format_median_and_range(&queue_rates)]);
        let speedup = median(&queue_rates) / median(&serial_rates);
        targets.push(TargetResult::at_least(3.0, speedup, &format!("a serial judge, {name}")));
    }

    let replay = replay_on_moved_base()?;
    let replay_text = format!(
        "Replaying {REPLAYED_TASKS} unshipped tasks on a moved base takes {:.1} s, with a check that takes no time.",
        replay.duration.as_secs_f64()
    );
    targets.push(TargetResult::at_most(1.0, replay.check_runs as f64, "one run of the check, for that replay"));
    Ok(Section::new(
        "Verdicts, five workers",
        format!("{}\n{replay_text}\n", format_table(["", "An hour"], rows)),
        targets,
    ))
}

struct Replay {
    /// From the start of a judge to its exit.
    duration: Duration,
    check_runs: usize,
}

fn replay_on_moved_base() -> Result<Replay> {
    let bus = Bus::up()?;
    let counter_folder = tempfile::tempdir()?;
    let counter = counter_folder.path().join("runs");
    let settings =
        format!("sandbox.write = [{:?}]\nchecks.default = 'echo >> {}'", counter_folder.path(), counter.display());
    let repository = repository::with_config(&settings)?;
    let chief_command = |args: &[&str]| {
        let mut command = bus.command();
        command.current_dir(&repository).arg("--chief").args(args);
        command
    };
    for _ in 0..REPLAYED_TASKS {
        run_to_end(&mut chief_command(&["task", "add", "Touch a file"]))?;
    }
    let _worker =
        Server::start_quietly(&mut chief_command(&["work", "ana", "--", "sh", "-c", "touch $CREWBUS_TASK_ID"]))?;
    run_to_end(&mut chief_command(&["judge", "--until-idle"]))?;

    fs::write(&counter, "")?;
    fs::write(repository.path().join("owners"), "")?;
    repository::git(repository.path(), &["add", "."])?;
    repository::git(repository.path(), &["commit", "--message", "Move the base"])?;
    let started = Instant::now();
    run_to_end(&mut chief_command(&["judge", "--until-idle"]))?;
    let duration = started.elapsed();

    let replayed = repository::git(repository.path(), &["log", "--oneline", "HEAD...crew/integration"])?;
    ensure!(replayed.lines().count() == REPLAYED_TASKS, "the stack was not replayed");
    Ok(Replay { duration, check_runs: fs::read_to_string(&counter)?.lines().count() })
}

/// Runs a new crew through all the tasks. The time is from the start of the workers to the judge's exit.
fn verdicts_per_hour(judge_setting: &str, worker_script: &str, check_duration: Duration) -> Result<f64> {
    let check = format!("sleep {} && ! test -e bad", check_duration.as_secs_f64());
    let bus = Bus::up()?;
    let repository = repository::with_config(&format!("{judge_setting}\nchecks.default = '{check}'"))?;
    let chief_command = |args: &[&str]| {
        let mut command = bus.command();
        command.current_dir(&repository).arg("--chief").args(args);
        command
    };
    for _ in 0..TASKS {
        run_to_end(&mut chief_command(&["task", "add", "Touch a file"]))?;
    }

    let started = Instant::now();
    let mut workers = Vec::new();
    for index in 0..WORKERS {
        let name = format!("worker-{index}");
        workers.push(Server::start_quietly(&mut chief_command(&["work", &name, "--", "sh", "-c", worker_script]))?);
    }
    let totals: Value = serde_json::from_str(&run_to_end(&mut chief_command(&["judge", "--until-idle"]))?)?;
    ensure!(totals["passed"] == TASKS, "not every task was merged: {totals}");

    let verdicts = TASKS as f64 + totals["rejected"].as_f64().unwrap_or_default();
    Ok(verdicts * 3_600.0 / started.elapsed().as_secs_f64())
}
