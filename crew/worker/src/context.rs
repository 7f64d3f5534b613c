//! What a worker or a judge knows about its project. It stays the same from one attempt or check to the next.

use anyhow::Result;
use crewbus_exec::{OutputSink, Sandbox, Secrets};
use crewbus_local::input::read_text;
use crewbus_protocol::{Branch, Repository, delegation::Claimed, limits::MIB, role::AgentTask};
use crewbus_repo::Project;

use crate::artifacts::StoredLog;

const MAX_ENV_FILE_BYTES: usize = MIB;

/// Where the output of the commands that a worker or a judge runs is written.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandOutput {
    /// Only to the attempt's log.
    LogOnly,
    /// Also to our standard error.
    LogAndEcho,
}

/// The project that a worker or a judge works in, and the role that it has there.
pub struct WorkerContext {
    pub project: Project,
    pub repository: Repository,
    /// If it is given, the tasks of other branches are left to others.
    pub only_branch: Option<Branch>,
    pub role: Option<AgentTask>,
    /// Whether the output of commands is copied to our standard error.
    pub(crate) echo_output: bool,
    /// This is only for the log. Each command gets its sandbox from the settings at the time when it starts.
    sandbox_at_start: Sandbox,
}

impl WorkerContext {
    /// Fails if the settings cannot be read, or if they ask for a sandbox and this machine has none.
    pub async fn new(project: Project, only_branch: Option<Branch>, command_output: CommandOutput) -> Result<Self> {
        let project = project.for_crew(only_branch.clone()).await?;
        let config = project.committed_config().await?;
        let repository = project.repository().await?;
        let sandbox_at_start = project.sandbox(&config).await?;
        let echo_output = command_output == CommandOutput::LogAndEcho;
        Ok(Self { project, repository, only_branch, role: None, echo_output, sandbox_at_start })
    }

    /// The project, with the branch of a claimed task as its base.
    pub(crate) fn project_for(&self, claimed: &Claimed) -> Project {
        match claimed.task.base.as_ref().or(claimed.bases.get(&self.repository)) {
            Some(base) => self.project.on_branch(base),
            None => self.project.clone(),
        }
    }

    /// Names the folder and the sandbox, for the first line of the log.
    pub(crate) fn describe(&self) -> String {
        format!("in {}, with {}", self.project.git.directory.display(), self.sandbox_at_start)
    }

    /// Makes a sink for the output of commands. See [`redacting_sink`].
    pub(crate) fn output_sink(
        &self,
        secrets: &Secrets,
        copied_files: &[String],
        log: Option<&StoredLog>,
    ) -> OutputSink {
        let sink = redacting_sink(&self.project, secrets, copied_files);
        OutputSink { echo_to_stderr: self.echo_output, log: log.map(StoredLog::buffer), ..sink }
    }
}

/// Makes a sink that redacts `secrets`, and also the secrets in any `.env` file among `copied_files`, which are the
/// owner's files that a slot gets a copy of.
pub(crate) fn redacting_sink(project: &Project, secrets: &Secrets, copied_files: &[String]) -> OutputSink {
    let mut secrets = secrets.clone();
    for path in copied_files.iter().filter(|path| path.contains(".env")) {
        // A file that cannot be read as text sets no variable.
        if let Ok(assignments) = read_text(&project.users_file(path), MAX_ENV_FILE_BYTES) {
            secrets.add_dotenv(&assignments);
        }
    }
    OutputSink { secrets, echo_to_stderr: false, log: None }
}
