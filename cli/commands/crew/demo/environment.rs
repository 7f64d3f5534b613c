//! The demo's temporary repository, and the real processes that work in it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result};
use crewbus_exec::ProcessGroup;
use crewbus_local::home::Address;
use crewbus_nats::Client;
use crewbus_protocol::{Name, Repository, error::read_reply, token::Token};
use crewbus_repo::{Project, git::Git};
use crewbus_server::broker::install::find_or_download;
use nix::sys::signal::Signal;
use reqwest::Url;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::commands::{operator::print_progress, watch::dashboard};

/// The names of the repository and of the agent's script, inside the temporary directory.
const PROJECT_DIRECTORY: &str = "project";
const AGENT_SCRIPT: &str = "agent.sh";

/// The path and the text of each file in the repository's first commit.
const PROJECT_FILES: [(&str, &str); 5] = [
    (".crewbus/config.toml", "[checks]\ndefault = \"sh check.sh\"\n"),
    ("check.sh", ". ./greet.sh\n. ./math.sh\nfor test in tests/*.sh; do . \"./$test\"; done\necho 'all tests pass'\n"),
    ("greet.sh", "hello() { echo \"Hello, $1\"; }\n"),
    ("math.sh", "add() { echo $(($1 + $2)); }\n"),
    ("tests/add.sh", "[ \"$(add 2 2)\" = 4 ] || exit 1\n"),
];

/// Dropping it kills the processes and then deletes the directory.
pub struct DemoEnvironment {
    /// In the order in which they were started, so the bus is first.
    processes: Vec<Process>,
    pub git: Git,
    pub repository: Repository,
    broker_program: PathBuf,
    directory: TempDir,
}

/// One `crewbus` process: the bus, the judge or a worker.
struct Process {
    name: String,
    group: ProcessGroup,
    child: Child,
}

/// The Chief's access to the demo's bus.
pub struct DemoBus {
    pub chief: Client,
    chief_token: Token,
    gateway_url: Url,
}

impl DemoEnvironment {
    /// Creates the repository. It starts no process.
    pub async fn create() -> Result<Self> {
        let broker_program = find_or_download(print_progress).await?;
        let directory = tempfile::Builder::new().prefix("crewbus-demo-").tempdir()?;
        fs::write(directory.path().join(AGENT_SCRIPT), include_str!("agent.sh"))?;

        let root = directory.path().join(PROJECT_DIRECTORY);
        let git = create_repository(&root).await?;
        let project = Project::containing(&root).await?.context("git made no repository")?;
        let repository = project.repository().await?;
        Ok(Self { processes: Vec::new(), git, repository, broker_program, directory })
    }

    /// Starts the bus, and connects to it as the Chief.
    pub async fn start_bus(&mut self) -> Result<DemoBus> {
        let child = self.spawn("bus", &["up", "--port", "0", "--http-port", "0"])?;
        let output = child.stdout.as_mut().expect("it is piped");
        let ready_line = BufReader::new(output).lines().next_line().await?.unwrap_or_default();
        let address: Address = read_reply(ready_line.as_bytes()).context("the bus did not start")?;

        let chief_token: Token = fs::read_to_string(&address.chief_token_file)?.parse()?;
        let gateway_url = address.http_url.parse()?;
        let chief = Client::connect(&address.endpoint(), &chief_token).await?;
        Ok(DemoBus { chief, chief_token, gateway_url })
    }

    /// A URL that signs in to the dashboard once.
    pub async fn dashboard_url(&self, bus: &DemoBus) -> Result<String> {
        dashboard::address(&bus.gateway_url, None, &bus.chief_token, None).await
    }

    pub fn start_judge(&mut self) -> Result<()> {
        self.spawn("judge", &["judge"])?;
        Ok(())
    }

    pub fn start_worker(&mut self, name: &str) -> Result<()> {
        let script = self.directory.path().join(AGENT_SCRIPT);
        let crewbus = std::env::current_exe()?;
        self.spawn(name, &["work", name, "--", "sh", &script.to_string_lossy(), &crewbus.to_string_lossy()])?;
        Ok(())
    }

    /// Kills a process as `kill -9` does, and returns its id.
    pub fn kill(&mut self, name: &str) -> Result<u32> {
        let process = self.processes.iter_mut().find(|process| process.name == name).context("no such process")?;
        let pid = process.child.id().context("it has already exited")?;
        process.child.start_kill()?;
        Ok(pid)
    }

    /// All that the processes have written to standard error, to show if the demo fails.
    pub fn logs(&self) -> String {
        self.processes.iter().filter_map(|process| fs::read_to_string(self.log_file(&process.name)).ok()).collect()
    }

    /// Stops the crew first and the bus last.
    pub async fn stop_processes(&mut self) -> Result<()> {
        while let Some(mut process) = self.processes.pop() {
            process.group.stop(&mut process.child, Signal::SIGTERM).await?;
        }
        Ok(())
    }

    /// Keeps the directory from being deleted, and returns the repository's path.
    pub fn keep(self) -> PathBuf {
        self.directory.keep().join(PROJECT_DIRECTORY)
    }

    /// Starts this program again with `args`, and with none of the user's own bus in its environment.
    fn spawn(&mut self, name: &str, args: &[&str]) -> Result<&mut Child> {
        let mut command = Command::new(std::env::current_exe()?);
        for (variable, _) in std::env::vars_os() {
            if variable.to_string_lossy().starts_with("CREWBUS_") && variable != "CREWBUS_SANDBOX" {
                command.env_remove(variable);
            }
        }
        command.env("CREWBUS_HOME", self.directory.path().join("home"));
        command.env("CREWBUS_NATS_SERVER", &self.broker_program);
        command.args(["--chief", "--json"]).args(args).current_dir(&self.git.directory);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(self.log_file(name))?);

        let mut group = ProcessGroup::new()?;
        let child = group.spawn(command)?;
        self.processes.push(Process { name: name.to_owned(), group, child });
        Ok(&mut self.processes.last_mut().expect("one was just added").child)
    }

    fn log_file(&self, process_name: &str) -> PathBuf {
        self.directory.path().join(format!("{process_name}.log"))
    }
}

async fn create_repository(root: &Path) -> Result<Git> {
    for (relative_path, text) in PROJECT_FILES {
        let path = root.join(relative_path);
        fs::create_dir_all(path.parent().expect("it is inside the repository"))?;
        fs::write(path, text)?;
    }

    let git = Git::at(root).with_author(&Name::chief());
    git.run(&["init", "--quiet", "--initial-branch=main"]).await?;
    git.run(&["add", "."]).await?;
    git.run(&["commit", "--quiet", "-m", "Begin"]).await?;
    Ok(git)
}
