//! What a slot costs: a task that changes one file in a large repository, from `task add` until it is done.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{delegation::Show, task::TaskState};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    load::{Plan, spread},
    report::{Section, Verdict, number, table, with_spread},
    repository,
    server::{Server, output},
    systems::bus::{Bus, PROGRAM},
};

const FILES: usize = 50_000;
/// The first makes the slots. In the second git may still distrust the times of files that are so new.
const WARM_UP_TASKS: usize = 2;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(600);

/// One worker and one judge of one build, with a bus and a repository of their own.
struct Crew {
    label: &'static str,
    _members: Vec<Server>,
    chief: Client,
    bus: Bus,
    repository: TempDir,
    seconds: Vec<f64>,
}

impl Crew {
    async fn start(label: &'static str, program: &Path) -> Result<Self> {
        let bus = Bus::up()?;
        let repository = repository::with_files("checks.default = 'true'", FILES)?;
        let mut members = Vec::new();
        for args in [
            &["work", "ana", "--", "sh", "-c", "echo $CREWBUS_TASK_ID >> package-0/module-0/file-0.txt"][..],
            &["judge"],
        ] {
            let mut command = Command::new(program);
            command.env("CREWBUS_HOME", bus.home.path()).env_remove("CREWBUS_SANDBOX").current_dir(&repository);
            members.push(Server::quiet(command.arg("--chief").args(args))?);
        }
        Ok(Self { label, _members: members, chief: bus.chief().await?, bus, repository, seconds: Vec::new() })
    }

    async fn do_one_task(&mut self) -> Result<()> {
        let began = Instant::now();
        let added =
            output(self.bus.command().current_dir(&self.repository).args(["--chief", "task", "add", "Change a file"]))?;
        let show = Show { id: serde_json::from_value(serde_json::from_str::<Value>(&added)?["task"]["id"].take())? };
        while self.chief.call(&show).await?.task.state != TaskState::Done {
            ensure!(began.elapsed() < TIMEOUT, "{} did not finish {}", self.label, show.id);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.seconds.push(began.elapsed().as_secs_f64());
        Ok(())
    }

    fn measured(&self) -> &[f64] {
        &self.seconds[WARM_UP_TASKS..]
    }
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let mut crews = vec![Crew::start("This build, in its sandbox", Path::new(PROGRAM)).await?];
    if let Some(earlier) = &plan.earlier {
        crews.push(Crew::start("The earlier build", &std::path::absolute(earlier)?).await?);
    }
    for _ in 0..WARM_UP_TASKS + plan.rounds {
        for crew in &mut crews {
            crew.do_one_task().await?;
        }
    }
    let rows = crews.iter().map(|crew| [crew.label.to_owned(), number(crew.seconds[0]), with_spread(crew.measured())]);
    let mut verdicts = Vec::new();
    if let [this, earlier] = &crews[..] {
        verdicts.push(Verdict::at_most(
            1.5,
            spread(this.measured())[1] / spread(earlier.measured())[1],
            "the earlier build",
        ));
    }
    Ok(Section::new("A one-file task among 50,000 files", table(["", "The first, s", "Later ones, s"], rows), verdicts))
}
