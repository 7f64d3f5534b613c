//! The demo's temporary repository, and the real processes that work in it.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result};
use crewbus_exec::ProcessGroup;
use crewbus_local::home::Address;
use crewbus_nats::Client;
use crewbus_protocol::{Name, Repository, token::Token};
use crewbus_repo::{Project, git::Git};
use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::bus::fetch;

const FILES: [(&str, &str); 5] = [
    (".crewbus/config.toml", "[checks]\ndefault = \"sh check.sh\"\n"),
    ("check.sh", ". ./greet.sh\n. ./math.sh\nfor test in tests/*.sh; do . \"./$test\"; done\necho 'all tests pass'\n"),
    ("greet.sh", "hello() { echo \"Hello, $1\"; }\n"),
    ("math.sh", "add() { echo $(($1 + $2)); }\n"),
    ("tests/add.sh", "[ \"$(add 2 2)\" = 4 ] || exit 1\n"),
];

pub struct Stage {
    /// The bus first, and then the crew.
    processes: Vec<(String, ProcessGroup, Child)>,
    pub git: Git,
    pub repository: Repository,
    broker: PathBuf,
    /// The gateway, and the Chief's token.
    access: Option<(reqwest::Url, Token)>,
    directory: TempDir,
}

impl Stage {
    pub async fn build() -> Result<Self> {
        let (broker, directory) =
            (fetch::find_or_fetch().await?, tempfile::Builder::new().prefix("crewbus-demo-").tempdir()?);
        let root = directory.path().join("project");
        for (path, text) in FILES.map(|(path, text)| (root.join(path), text)) {
            fs::create_dir_all(path.parent().expect("it is in the project"))?;
            fs::write(path, text)?;
        }
        fs::write(directory.path().join("agent.sh"), include_str!("agent.sh"))?;
        let git = Git::at(&root).with_author(&Name::chief());
        for command in
            [&["init", "--quiet", "--initial-branch=main"][..], &["add", "."], &["commit", "--quiet", "-m", "Begin"]]
        {
            git.run(command).await?;
        }
        let repository = Project::containing(&root).await?.context("git made no repository")?.repository().await?;
        Ok(Self { processes: Vec::new(), git, repository, broker, access: None, directory })
    }

    fn log_file(&self, name: &str) -> PathBuf {
        self.directory.path().join(format!("{name}.log"))
    }

    /// Starts this program again, with none of the user's own bus in its environment.
    fn spawn(&mut self, name: &str, args: &[&str]) -> Result<&mut Child> {
        let mut command = Command::new(std::env::current_exe()?);
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("CREWBUS_") && name != "CREWBUS_SANDBOX" {
                command.env_remove(name);
            }
        }
        command.env("CREWBUS_HOME", self.directory.path().join("home")).env("CREWBUS_NATS_SERVER", &self.broker);
        command.args(["--chief", "--json"]).args(args).current_dir(&self.git.directory);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(self.log_file(name))?);
        let mut group = ProcessGroup::new()?;
        let child = group.spawn(command)?;
        self.processes.push((name.to_owned(), group, child));
        Ok(&mut self.processes.last_mut().expect("just pushed").2)
    }

    /// Starts the bus, and connects to it as the Chief. Also gives the dashboard's address.
    pub async fn start_bus(&mut self) -> Result<(Client, String)> {
        let output =
            self.spawn("bus", &["up", "--port", "0", "--http-port", "0"])?.stdout.as_mut().expect("it is piped");
        let ready = BufReader::new(output).lines().next_line().await?.unwrap_or_default();
        let address: Address =
            crewbus_protocol::error::read_reply(ready.as_bytes()).context("the bus did not start")?;
        let token: Token = fs::read_to_string(&address.chief_token_file)?.parse()?;
        self.access = Some((address.http_url.parse()?, token.clone()));
        Ok((Client::connect(&address.endpoint(), &token).await?, self.dashboard().await?))
    }

    /// An address that signs in once.
    pub async fn dashboard(&self) -> Result<String> {
        let (gateway, token) = self.access.as_ref().context("the bus has not started")?;
        crate::commands::watch::dashboard::address(gateway, None, token, Some(self.repository.clone())).await
    }

    pub fn start_judge(&mut self) -> Result<()> {
        self.spawn("judge", &["judge"]).map(drop)
    }

    pub fn start_worker(&mut self, name: &str) -> Result<()> {
        let script = self.directory.path().join("agent.sh");
        let program = std::env::current_exe()?;
        self.spawn(name, &["work", name, "--", "sh", &script.to_string_lossy(), &program.to_string_lossy()]).map(drop)
    }

    /// As `kill -9` does. Gives the process id.
    pub fn kill(&mut self, name: &str) -> Result<u32> {
        let (_, _, child) = self.processes.iter_mut().find(|(own, ..)| own == name).context("no such process")?;
        let id = child.id().context("it has already exited")?;
        Ok(child.start_kill().map(|()| id)?)
    }

    /// What the processes have said, for when the demo goes wrong.
    pub fn logs(&self) -> String {
        self.processes.iter().filter_map(|(name, ..)| fs::read_to_string(self.log_file(name)).ok()).collect()
    }

    /// Stops everything, and gives the project's path if it is to be kept.
    pub async fn strike(mut self, keep: bool) -> Result<Option<PathBuf>> {
        while let Some((_, group, mut child)) = self.processes.pop() {
            group.stop(&mut child, Signal::SIGTERM).await?;
        }
        Ok(keep.then(|| self.directory.keep().join("project")))
    }
}
