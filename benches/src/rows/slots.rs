//! What a slot costs: the time of a task that changes one file in a large repository, from `task add` until it is done.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_bench::{
    measure::Options,
    process::{Server, run_to_end},
    report::{Section, TargetResult, format_median_and_range, format_number, format_table},
    statistics::median,
};
use crewbus_nats::Client;
use crewbus_protocol::{delegation::Show, task::TaskState};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    repository,
    systems::bus::{self, Bus},
};

const REPOSITORY_FILES: usize = 50_000;
const WORKER_SCRIPT: &str = "echo $CREWBUS_TASK_ID >> package-0/module-0/file-0.txt";
/// The first task makes the slots. During the second, git may still re-read files because they are so new.
const WARM_UP_TASKS: usize = 2;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const TASK_TIMEOUT: Duration = Duration::from_secs(600);

/// One worker and one judge from one build, with a bus and a repository of their own.
struct Crew {
    label: &'static str,
    _members: Vec<Server>,
    chief: Client,
    bus: Bus,
    repository: TempDir,
    /// How long each task has taken, the warm-up included.
    task_seconds: Vec<f64>,
}

impl Crew {
    /// Only the worker and the judge run `program`. The bus is always the `crewbus` on `PATH`.
    async fn start(label: &'static str, program: &Path) -> Result<Self> {
        let bus = Bus::up()?;
        let repository = repository::with_files("checks.default = 'true'", REPOSITORY_FILES)?;
        let start_member = |args: &[&str]| {
            let mut command = Command::new(program);
            command.env("CREWBUS_HOME", bus.home.path()).env_remove("CREWBUS_SANDBOX").current_dir(&repository);
            Server::start_quietly(command.arg("--chief").args(args))
        };
        let worker = start_member(&["work", "ana", "--", "sh", "-c", WORKER_SCRIPT])?;
        let judge = start_member(&["judge"])?;

        let chief = bus.connect_chief().await?;
        Ok(Self { label, _members: vec![worker, judge], chief, bus, repository, task_seconds: Vec::new() })
    }

    async fn run_one_task(&mut self) -> Result<()> {
        let started = Instant::now();
        let mut add_task = self.bus.command();
        add_task.current_dir(&self.repository).args(["--chief", "task", "add", "Change a file"]);
        let mut reply: Value = serde_json::from_str(&run_to_end(&mut add_task)?)?;

        let show = Show { id: serde_json::from_value(reply["task"]["id"].take())? };
        while self.chief.call(&show).await?.task.state != TaskState::Done {
            ensure!(started.elapsed() < TASK_TIMEOUT, "{} did not finish {}", self.label, show.id);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.task_seconds.push(started.elapsed().as_secs_f64());
        Ok(())
    }

    fn seconds_after_warm_up(&self) -> &[f64] {
        &self.task_seconds[WARM_UP_TASKS..]
    }

    fn table_row(&self) -> [String; 3] {
        let first_task = format_number(self.task_seconds[0]);
        [self.label.to_owned(), first_task, format_median_and_range(self.seconds_after_warm_up())]
    }
}

pub async fn measure(options: &Options) -> Result<Section> {
    let mut crews = vec![Crew::start("This build, in its sandbox", Path::new(bus::PROGRAM)).await?];
    if let Some(program) = &options.earlier_build {
        crews.push(Crew::start("The earlier build", &std::path::absolute(program)?).await?);
    }
    for _ in 0..WARM_UP_TASKS + options.rounds {
        for crew in &mut crews {
            crew.run_one_task().await?;
        }
    }

    let mut targets = Vec::new();
    if let [current, earlier] = &crews[..] {
        let slowdown = median(current.seconds_after_warm_up()) / median(earlier.seconds_after_warm_up());
        targets.push(TargetResult::at_most(1.5, slowdown, "the earlier build"));
    }
    let table = format_table(["", "The first, s", "Later ones, s"], crews.iter().map(Crew::table_row));
    Ok(Section::new("A one-file task among 50,000 files", table, targets))
}
