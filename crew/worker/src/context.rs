//! What stays the same from one attempt or check to the next.

use anyhow::Result;
use crewbus_exec::{OutputSink, Sandbox, Secrets};
use crewbus_local::input::read_text;
use crewbus_protocol::{Fence, Repository, TaskId, limits::MIB, role::AgentTask};
use crewbus_repo::Project;

pub struct WorkerContext {
    pub project: Project,
    pub repository: Repository,
    pub role: Option<AgentTask>,
    /// Whether commands' output is passed on to our standard error.
    pub echo: bool,
    /// As it was when we started. The settings are read again for each command.
    sandbox: Sandbox,
}

impl WorkerContext {
    /// Refuses if the settings cannot be read, or if they ask for a sandbox and this machine has none.
    pub async fn new(project: Project, echo: bool) -> Result<Self> {
        let config = project.committed_config().await?;
        let repository = project.repository().await?;
        let sandbox = project.sandbox(&config).await?;
        Ok(Self { project, repository, role: None, echo, sandbox })
    }

    /// Where it works, for the first line of a log.
    pub(crate) fn describe(&self) -> String {
        format!("in {}, with {}", self.project.git.directory.display(), self.sandbox)
    }

    /// The log of one attempt, or none. The secrets of the `.env` files among `copies` are kept out of it too.
    pub(crate) fn sink(&self, secrets: &Secrets, copies: &[String], attempt: Option<(&TaskId, Fence)>) -> OutputSink {
        let mut secrets = secrets.clone();
        for path in copies.iter().filter(|path| path.contains(".env")) {
            // A file that is not text sets no variable.
            secrets.add_assignments(&read_text(&self.project.own_tree().join(path), MIB).unwrap_or_default());
        }
        let log = attempt.map(|(task, fence)| self.project.logs(task).join(fence.to_string()));
        OutputSink { secrets, echo: self.echo, log }
    }
}
