//! The demo's four scenarios. `agent.sh` recognises each task by its title, and acts out the worker's part.

use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use crewbus_nats::Client;
use crewbus_protocol::{
    Resource,
    delegation::{Add, List, Tasks, WatchBoard},
    escalation::{self, AwaitDecision, Decide},
    registry,
};
use crewbus_repo::INTEGRATION_BRANCH;
use crewbus_views::events::typed_event;
use tokio::time::{sleep, timeout};

use super::{
    environment::DemoEnvironment,
    narrator::{Narrator, STEP_TIMEOUT},
};
use crate::output::block;

const BRANCH_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Scenarios<'a> {
    pub environment: &'a mut DemoEnvironment,
    pub chief: &'a Client,
    pub narrator: Narrator,
}

impl Scenarios<'_> {
    /// Runs the scenarios in order, and returns the finished tasks.
    pub async fn run(mut self) -> Result<Tasks> {
        self.environment.start_judge()?;
        self.killed_worker().await?;
        self.shared_file().await?;
        self.failed_check().await?;
        self.question_for_chief().await?;
        self.show_result().await
    }

    async fn killed_worker(&mut self) -> Result<()> {
        self.narrator.print_heading("1. A worker is killed halfway, and another takes over its task and its commit")?;
        self.add_task("Add multiply to math.sh", "math.sh", None).await?;
        self.environment.start_worker("cy")?;
        self.narrator.print_events_until("task_progress").await?;

        self.environment.start_worker("ana")?;
        let pid = self.environment.kill("cy")?;
        self.narrator.print_remark(&format!("the demo runs kill -9 {pid}, which is cy"))?;
        self.narrator.print_events_until("task_done").await?;
        Ok(())
    }

    async fn shared_file(&mut self) -> Result<()> {
        self.narrator.print_heading(
            "2. Two tasks need the same file, so the second waits and starts from the first one's merged work",
        )?;
        self.add_task("Add goodbye to greet.sh", "greet.sh", Some("ana")).await?;
        self.narrator.print_events_until("task_claimed").await?;

        // A task can be assigned only to a name that is registered.
        let name = "bo".parse().expect("it is a valid name");
        self.chief.call(&registry::Add { name, capabilities: Vec::new() }).await?;
        self.add_task("Add welcome to greet.sh", "greet.sh", Some("bo")).await?;
        self.environment.start_worker("bo")?;
        self.narrator.print_events_until("task_done").await?;
        self.narrator.print_events_until("task_done").await?;
        Ok(())
    }

    async fn failed_check(&mut self) -> Result<()> {
        self.narrator.print_heading("3. A result fails its check, and is redone with the failure in the brief")?;
        self.add_task("Add subtract to math.sh", "math.sh", None).await?;
        self.narrator.print_events_until("task_done").await?;
        Ok(())
    }

    async fn question_for_chief(&mut self) -> Result<()> {
        self.narrator.print_heading("4. One question needs the Chief")?;
        self.add_task("Add divide to math.sh", "math.sh", None).await?;
        let event = self.narrator.print_events_until("escalation_raised").await?;
        let Some(escalation::Event::EscalationRaised { escalation: question, .. }) = typed_event(&event) else {
            bail!("the question could not be read");
        };

        // The user may answer here, or on the dashboard.
        let id = question.escalation_id.to_string();
        let await_decision = AwaitDecision { id: id.clone() };
        tokio::select! {
            label = self.narrator.ask(&question) => self.chief.call(&Decide { id, label: label?, note: None }).await?,
            decided = self.chief.wait(&await_decision, Duration::MAX) => decided?,
        };
        self.narrator.print_events_until("task_done").await?;
        Ok(())
    }

    async fn show_result(&self) -> Result<Tasks> {
        self.wait_for_integration_branch().await?;
        let tasks = self.chief.list_all(|cursor| List { state: None, cursor }).await?;

        let heading = format!("The result is on {INTEGRATION_BRANCH}, and the user's own branch is as it was");
        self.narrator.print_heading(&heading)?;
        let args = ["log", "--first-parent", "--format=%h %s%d", "--decorate-refs=refs/heads/main", INTEGRATION_BRANCH];
        let history = self.environment.git.run(&args).await?;
        self.narrator.print(&block(&history, 2))?;
        Ok(Tasks { tasks, cursor: None })
    }

    /// The judge moves the branch a moment after the ledger has recorded a merge.
    async fn wait_for_integration_branch(&self) -> Result<()> {
        let repository = Some(self.environment.repository.clone());
        let head = self.chief.call(&WatchBoard { repository, ..WatchBoard::default() }).await?.head;
        let branch_reaches_head = async {
            while self.environment.git.resolve_commit(INTEGRATION_BRANCH).await? != head {
                sleep(BRANCH_POLL_INTERVAL).await;
            }
            Ok(())
        };
        timeout(STEP_TIMEOUT, branch_reaches_head).await.context("the branch did not move")?
    }

    async fn add_task(&self, title: &str, file: &str, assignee: Option<&str>) -> Result<()> {
        let repository = &self.environment.repository;
        let request = Add {
            title: title.to_owned(),
            to: assignee.map(str::parse).transpose().map_err(Error::msg)?,
            files: vec![Resource::file(repository, file).map_err(Error::msg)?],
            repository: Some(repository.clone()),
            ..Add::default()
        };
        self.chief.call(&request).await?;
        Ok(())
    }
}
