//! The process behind `crewbus start`. It keeps the bus, the workers and the judges running, as the settings name them
//! at the moment. Its members cannot outlive it.

pub mod awake;
mod member;
pub mod record;
mod roster;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use crewbus_exec::{Interrupts, drain_signal, helper};
use crewbus_local::home::{Home, locked, variable};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal, Workspace, line, status};
use crewbus_repo::Project;
use nix::sys::signal::Signal;
use tokio::time::sleep;

pub use self::roster::require_programs;
use self::{
    member::{Duty, Member, rotate},
    record::{Crew, LIFE_LOCK, names_in_use},
    roster::{Post, roster},
};
use crate::HeartbeatOptions;

/// No member's name has a dot.
pub const LOG: &str = "crew.supervisor.log";
const BUS_LOG: &str = "crew.bus.log";
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SETTINGS_INTERVAL: Duration = Duration::from_secs(1);
/// The first start of a bus may have a broker to download.
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Options {
    pub workspace: Workspace,
    /// The arguments that start the bus, if it has to.
    pub bus_args: Vec<String>,
    pub heartbeat: HeartbeatOptions,
}

/// The crew, or why it did not start.
pub type Readiness = Result<Crew, String>;

fn log(text: impl std::fmt::Display) {
    tracing::info!("{}", line(text));
}

struct Supervisor {
    options: Options,
    project: Project,
    home: Home,
    directory: PathBuf,
    program: PathBuf,
    members: Vec<Member>,
    /// What the settings last asked for.
    posts: Vec<Post>,
    /// Why the settings on disk are not being followed.
    problem: Option<String>,
}

/// Runs until it is told to stop. `connect` reaches the bus as the Chief, and `report` is called once.
pub async fn run(
    options: Options,
    project: Project,
    connect: impl AsyncFn() -> Result<Client>,
    report: impl FnOnce(Readiness),
) -> Result<()> {
    // Closing the terminal must not end the crew.
    nix::unistd::setsid()?;
    let directory = record::directory(&project)?;
    let _life = locked(&directory.join(LIFE_LOCK))?;
    let _pin = project.pin_base()?;
    let mut supervisor = Supervisor {
        options,
        project,
        home: Home::find()?,
        directory,
        program: helper::program()?,
        members: Vec::new(),
        posts: Vec::new(),
        problem: None,
    };
    let result = supervisor.supervise(connect, report).await;
    while supervisor.wind_down(Signal::SIGTERM) {
        sleep(POLL_INTERVAL).await;
    }
    result
}

impl Supervisor {
    async fn supervise(
        &mut self,
        connect: impl AsyncFn() -> Result<Client>,
        report: impl FnOnce(Readiness),
    ) -> Result<()> {
        let mut interrupts = Interrupts::listen()?;
        let mut drain = drain_signal()?;
        let client = match self.start(connect).await {
            Ok(client) => client,
            Err(why) => {
                report(Err(format!("the crew did not start: {why:#}")));
                return Ok(());
            }
        };
        report(Ok(self.crew()));
        let mut awake = std::pin::pin!(awake::keep(&client, self.project.repository().await?));
        let mut is_draining = false;
        let mut settings_read_at = Instant::now();
        loop {
            tokio::select! {
                _ = interrupts.next() => return Ok(()),
                _ = drain.recv() => is_draining = true,
                never = &mut awake => match never {},
                () = sleep(POLL_INTERVAL) => {}
            }
            if is_draining {
                if !self.wind_down(Signal::SIGUSR1) {
                    return Ok(());
                }
                continue;
            }
            if settings_read_at.elapsed() > SETTINGS_INTERVAL {
                settings_read_at = Instant::now();
                self.follow_settings();
            }
            self.fill_posts();
            for trouble in self.restart_ended(None) {
                log(trouble);
            }
        }
    }

    fn crew(&self) -> Crew {
        let names = |duty| self.posts.iter().filter(|post| post.duty == duty).map(|post| post.name.clone()).collect();
        Crew {
            pid: std::process::id() as i32,
            workspace: self.options.workspace.clone(),
            workers: names(Duty::Worker),
            judges: names(Duty::Judge),
            logs: self.directory.clone(),
        }
    }

    fn read_posts(&mut self) -> Result<()> {
        let config = self.project.draft_config()?;
        let mut in_use = names_in_use(&self.options.workspace)?;
        // A judge that was numbered to avoid another crew's keeps its name when that crew stops.
        let judge = self.posts.iter().find(|post| post.duty == Duty::Judge).map(|post| post.name.as_str());
        if config.judges.is_empty() && judge.is_some_and(|name| name.starts_with("judge-")) {
            in_use.extend(crate::judge::JUDGE.parse());
        }
        let posts = roster(&config, self.options.heartbeat, &in_use)?;
        if posts != self.posts {
            require_programs(&config)?;
            self.posts = posts;
            self.crew().save()?;
        }
        Ok(())
    }

    /// Settings that are half edited, or missing as they are on another branch, leave the crew as it is.
    fn follow_settings(&mut self) {
        if !self.project.own_tree().join(crewbus_repo::config::PATH).exists() {
            return;
        }
        let problem = self.read_posts().err().map(|error| format!("{error:#}"));
        if let Some(problem) = problem.as_ref().filter(|problem| self.problem.as_ref() != Some(problem)) {
            log(format!("the crew stays as it is: {problem}"));
        }
        self.problem = problem;
    }

    /// Has a member whose post has changed or gone finish its work, and adds one for each post that is free.
    fn fill_posts(&mut self) {
        let is_wanted = |member: &Member| member.post.as_ref().is_none_or(|post| self.posts.contains(post));
        self.members.retain_mut(|member| {
            if !is_wanted(member) {
                member.tell(Signal::SIGUSR1);
                member.exit_status();
            }
            is_wanted(member) || member.is_running()
        });
        for post in &self.posts {
            if !self.members.iter().any(|member| member.name == post.name.as_str()) {
                let log = self.directory.join(format!("{}.log", post.name));
                let mut member = Member::new(post.name.to_string(), post.duty, post.args.clone(), log);
                member.post = Some(post.clone());
                self.members.push(member);
            }
        }
    }

    /// Starts what is due, and says what has gone wrong. The bus is left to whoever else runs one in this home.
    fn restart_ended(&mut self, leaving: Option<Duty>) -> Vec<String> {
        let mut troubles = Vec::new();
        for member in &mut self.members {
            let ended = member.exit_status();
            let is_unwanted =
                Some(member.duty) == leaving || member.post.as_ref().is_some_and(|post| !self.posts.contains(post));
            if is_unwanted || member.is_running() || (member.duty == Duty::Bus && self.home.is_up()) {
                continue;
            }
            troubles
                .extend(ended.map(|status| format!("{} ended with {status}: {}", member.name, member.last_words())));
            troubles.extend(member.start_if_due(&self.program).err().map(|why| format!("{}: {why:#}", member.name)));
        }
        rotate(&self.directory.join(LOG));
        troubles
    }

    /// While the crew is starting, any trouble is fatal.
    async fn until<T>(&mut self, what: &str, look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
        let began = Instant::now();
        loop {
            if let Some(trouble) = self.restart_ended(None).into_iter().next() {
                bail!(trouble);
            }
            if let Some(found) = look().await? {
                return Ok(found);
            }
            ensure!(
                began.elapsed() < START_TIMEOUT,
                "{what} did not start; the logs are in {}",
                self.directory.display()
            );
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn start_bus(&mut self, connect: impl AsyncFn() -> Result<Client>) -> Result<Client> {
        if variable("CREWBUS_URL").is_some() {
            return connect().await;
        }
        let log = self.directory.join(BUS_LOG);
        self.members.push(Member::new("the bus".to_owned(), Duty::Bus, self.options.bus_args.clone(), log));
        let home = self.home.clone();
        let try_to_connect = async || {
            if !home.is_up() {
                return Ok(None);
            }
            match connect().await {
                Err(error)
                    if error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.code == Code::Unavailable) =>
                {
                    Ok(None)
                }
                connected => connected.map(Some),
            }
        };
        self.until("the bus", try_to_connect).await
    }

    async fn start(&mut self, connect: impl AsyncFn() -> Result<Client>) -> Result<Client> {
        self.read_posts()?;
        let client = self.start_bus(connect).await?;
        self.fill_posts();
        let posts = self.posts.clone();
        let are_present = async || {
            let agents = client.all(|cursor| status::List { cursor }).await?;
            let is_present =
                |post: &Post| agents.iter().any(|agent| agent.agent_id == post.name.as_str() && agent.is_present());
            Ok(posts.iter().all(is_present).then_some(()))
        };
        self.until("a member", are_present).await?;
        Ok(client)
    }

    /// One step of stopping, which goes duty by duty. False once nobody is left.
    fn wind_down(&mut self, signal: Signal) -> bool {
        let Some(duty) = self.members.iter().map(|member| member.duty).min() else { return false };
        for trouble in self.restart_ended(Some(duty)) {
            log(trouble);
        }
        self.members.retain(|member| member.is_running() || (signal == Signal::SIGUSR1 && member.duty != duty));
        let signal = if duty == Duty::Bus { Signal::SIGTERM } else { signal };
        for member in self.members.iter_mut().filter(|member| member.duty == duty) {
            member.tell(signal);
        }
        true
    }
}
