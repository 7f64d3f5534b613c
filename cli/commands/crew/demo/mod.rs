//! `crewbus demo`: a scripted crew meets each of the four troubles. Every timed line is an event from the ledger.

mod stage;

use std::{
    collections::VecDeque,
    io::{IsTerminal, stdin, stdout},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use crewbus_exec::Interrupts;
use crewbus_nats::Client;
use crewbus_protocol::{
    Resource, ServiceName,
    delegation::{Add, List, Tasks, WatchBoard},
    escalation::{self, Decide, EscalationToChiefAgentic},
    ledger::{LoggedEvent, Read},
    registry,
};
use crewbus_repo::INTEGRATION_BRANCH;
use crewbus_views::events::{describe_event, typed_event};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::{sleep, timeout},
};

use self::stage::Stage;
use crate::{
    commands::{messages::escalation::situation, watch::log::describe},
    output::{BOLD, DIM, block, paint, print},
    session::Session,
};

/// No step takes a tenth of this.
const STEP: Duration = Duration::from_secs(30);
/// On a terminal the lines come at a pace that a person can follow.
const READING_PAUSE: Duration = Duration::from_millis(250);

const FOR_REAL: &str = "  crewbus init
  crewbus start
  crewbus task add \"Fix the flaky login test\" --files src/login --check \"npm test\"
  crewbus work ana --with claude-code

In place of --with, any command that reads its brief on standard input and edits files can follow a `--`.
To put crewbus on your PATH: cargo install --locked --path .";

#[derive(clap::Args)]
pub struct Args {
    /// Keep the temporary repository, to look at afterwards
    #[arg(long)]
    keep: bool,
    /// Keep the bus, the crew and the dashboard running until Ctrl-C
    #[arg(long)]
    stay: bool,
}

struct Demo<'a> {
    stage: &'a mut Stage,
    chief: Client,
    read: Read,
    unseen: VecDeque<LoggedEvent>,
    quiet: bool,
    attended: bool,
}

pub async fn run(Args { keep, stay }: Args, session: &Session) -> Result<()> {
    let mut stage = Stage::build().await?;
    let mut interrupts = Interrupts::listen()?;
    let played = async {
        let attended = !session.json && stdin().is_terminal() && stdout().is_terminal();
        let (chief, dashboard) = stage.start_bus().await?;
        let (read, unseen) = Default::default();
        let mut demo = Demo { stage: &mut stage, chief, read, unseen, quiet: session.json, attended };
        let tasks = demo.play(&dashboard, stay).await?;
        if stay {
            let url = demo.stage.dashboard().await?;
            session.show(&serde_json::json!({ "url": url, "tasks": tasks.tasks }), |_| {
                format!("\nThe crew is still running, until Ctrl-C. Add a task at {url}")
            })?;
            std::future::pending().await
        }
        anyhow::Ok(tasks)
    };
    let played = tokio::select! {
        played = played => played,
        _ = interrupts.next() => return stage.strike(keep).await.map(drop),
    };
    let logs = stage.logs();
    let kept = stage.strike(keep).await?;
    let tasks = played.with_context(|| format!("{logs}the demo went wrong"))?;
    session.show(&tasks, |_| {
        let kept = kept.map(|path| format!("\nThe repository is kept at {}.\n", path.display())).unwrap_or_default();
        format!("{kept}\n{}\n\n{FOR_REAL}", paint(BOLD, "To do the same with a real agent, in your own repository:"))
    })
}

impl Demo<'_> {
    async fn play(&mut self, dashboard: &str, stays: bool) -> Result<Tasks> {
        self.say(&format!(
            "{}\nA real bus, a judge and three workers are running in a temporary git repository.\nThe workers are \
             shell scripts standing in for AI agents. Each timed line is an event from the ledger.",
            paint(BOLD, "crewbus demo")
        ))?;
        self.say(&format!(
            "Watch it at {dashboard}{}",
            if stays { "" } else { " (--stay keeps that open afterwards)" }
        ))?;
        self.stage.start_judge()?;

        self.act("1. A worker is killed halfway, and another takes over its task and its commit")?;
        self.add("Add multiply to math.sh", "math.sh", None).await?;
        self.stage.start_worker("cy")?;
        self.until("task_progress").await?;
        self.stage.start_worker("ana")?;
        let process = self.stage.kill("cy")?;
        self.say(&paint(DIM, format!("         (the demo runs kill -9 {process}, which is cy)")))?;
        self.until("task_done").await?;

        self.act("2. Two tasks need the same file, so the second waits and starts from the first one's merged work")?;
        self.add("Add goodbye to greet.sh", "greet.sh", Some("ana")).await?;
        self.until("task_claimed").await?;
        self.chief.call(&registry::Add { name: "bo".parse().expect("it is a name"), capabilities: Vec::new() }).await?;
        self.add("Add welcome to greet.sh", "greet.sh", Some("bo")).await?;
        self.stage.start_worker("bo")?;
        self.until("task_done").await?;
        self.until("task_done").await?;

        self.act("3. A result fails its check, and is redone with the failure in the brief")?;
        self.add("Add subtract to math.sh", "math.sh", None).await?;
        self.until("task_done").await?;

        self.act("4. One question needs the Chief")?;
        self.add("Add divide to math.sh", "math.sh", None).await?;
        let Some(escalation::Event::EscalationRaised { escalation, .. }) =
            typed_event(&self.until("escalation_raised").await?)
        else {
            bail!("the question could not be read");
        };
        let id = escalation.escalation_id.to_string();
        let on_the_dashboard = escalation::AwaitDecision { id: id.clone() };
        tokio::select! {
            label = self.ask(&escalation) => self.chief.call(&Decide { id, label: label?, note: None }).await?,
            decided = self.chief.wait(&on_the_dashboard, Duration::MAX) => decided?,
        };
        self.until("task_done").await?;

        self.show_result().await
    }

    fn say(&self, text: &str) -> Result<()> {
        Ok(if self.quiet { Ok(()) } else { print(text) }?)
    }

    fn act(&self, title: &str) -> Result<()> {
        self.say(&format!("\n{}", paint(BOLD, title)))
    }

    async fn add(&self, title: &str, file: &str, to: Option<&str>) -> Result<()> {
        let (repository, to) = (&self.stage.repository, to.map(str::parse).transpose().map_err(anyhow::Error::msg)?);
        let files = vec![Resource::file(repository, file).map_err(anyhow::Error::msg)?];
        self.chief
            .call(&Add { title: title.to_owned(), to, files, repository: Some(repository.clone()), ..Add::default() })
            .await?;
        Ok(())
    }

    /// Prints the ledger up to the next event of this kind.
    async fn until(&mut self, kind: &str) -> Result<LoggedEvent> {
        loop {
            let Some(event) = self.unseen.pop_front() else {
                let page = timeout(STEP, self.chief.wait(&self.read, 2 * STEP))
                    .await
                    .with_context(|| format!("no {kind} came"))??;
                (self.read.cursor, self.unseen) = (Some(page.cursor), page.events.into());
                continue;
            };
            let is_story = match event.service {
                ServiceName::Delegation | ServiceName::Escalation => true,
                _ => event.fields.get("event").is_some_and(|report| report["type"] == "deregister"),
            };
            if let Some(story) = describe_event(&event).filter(|_| is_story) {
                self.say(&describe(&event, &story))?;
                sleep(if self.attended { READING_PAUSE } else { Duration::ZERO }).await;
            }
            if event.kind == kind {
                return Ok(event);
            }
        }
    }

    async fn ask(&self, question: &EscalationToChiefAgentic) -> Result<String> {
        let (labels, mut lines) = (question.labels(), BufReader::new(tokio::io::stdin()).lines());
        self.say(&format!("\n{}\n", situation(question, &[])))?;
        let prompt = format!("You are the Chief. Type {}, or press Enter for {}:", labels.join(" or "), labels[0]);
        while self.attended
            && self.say(&prompt).is_ok()
            && let Some(typed_event) = lines.next_line().await?
        {
            if let Some(label) = labels.iter().find(|label| label.starts_with(&typed_event.trim().to_lowercase())) {
                return Ok((*label).to_owned());
            }
        }
        self.say(&paint(
            DIM,
            format!("         (nobody is at a terminal, so the demo answers {:?} for the Chief)", labels[0]),
        ))?;
        Ok(labels[0].to_owned())
    }

    async fn show_result(&mut self) -> Result<Tasks> {
        // The branch follows the ledger by a moment.
        let head = self
            .chief
            .call(&WatchBoard { repository: Some(self.stage.repository.clone()), ..WatchBoard::default() })
            .await?
            .head;
        let mirrored = async {
            while self.stage.git.resolve_commit(INTEGRATION_BRANCH).await? != head {
                sleep(Duration::from_millis(10)).await;
            }
            anyhow::Ok(())
        };
        timeout(STEP, mirrored).await.context("the branch did not move")??;
        let tasks = self.chief.list_all(|cursor| List { state: None, cursor }).await?;
        self.act(&format!("The result is on {INTEGRATION_BRANCH}, and the user's own branch is as it was"))?;
        let graph = self
            .stage
            .git
            .run(&["log", "--first-parent", "--format=%h %s%d", "--decorate-refs=refs/heads/main", INTEGRATION_BRANCH])
            .await?;
        self.say(&block(&graph, 2))?;
        Ok(Tasks { tasks, cursor: None })
    }
}
