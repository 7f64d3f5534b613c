//! The process behind `crewbus start`. Its members cannot outlive it.

use std::{
    fmt::Display,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal, status};
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::{
    Crew, LIFE_LOCK, RECORD, Readiness, StartArgs, awake, directory,
    member::{Duty, Member, rotate},
    roster::{Post, Roster, names_in_use},
};
use crate::{
    group::Interrupts,
    home::{Home, locked, variable, write_private},
    output::{self, line},
    project::Project,
    session::{self, Intent, Session},
    wrapper::drain_signal,
};

/// No member's name has a dot.
pub const LOG: &str = "crew.supervisor.log";
const BUS_LOG: &str = "crew.bus.log";
const GLANCE: Duration = Duration::from_millis(100);
/// The first start of a bus may have a broker to download.
const START_PATIENCE: Duration = Duration::from_secs(120);

pub fn say(text: impl Display) {
    output::note(format!("{} {}", chrono::Local::now().format("%F %T"), line(text)));
}

struct Supervisor {
    home: Home,
    directory: PathBuf,
    program: PathBuf,
    members: Vec<Member>,
}

impl Supervisor {
    /// Starts what is due, and says what has gone wrong. The bus is left to whoever else runs one in this home.
    fn tend(&mut self, leaving: Option<Duty>) -> Vec<String> {
        let mut troubles = Vec::new();
        for member in &mut self.members {
            let ended = member.look();
            if Some(member.duty) == leaving || member.is_running() || (member.duty == Duty::Bus && self.home.is_up()) {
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
            if let Some(trouble) = self.tend(None).into_iter().next() {
                bail!(trouble);
            }
            if let Some(found) = look().await? {
                return Ok(found);
            }
            ensure!(
                began.elapsed() < START_PATIENCE,
                "{what} did not start; the logs are in {}",
                self.directory.display()
            );
            sleep(GLANCE).await;
        }
    }

    async fn start_bus(&mut self, args: &StartArgs, session: &Session) -> Result<Client> {
        if variable("CREWBUS_URL").is_some() {
            return session.connect(Intent::Read).await;
        }
        let (words, home) = (["up".to_owned()].into_iter().chain(args.ports()).collect(), self.home.clone());
        self.members.push(Member::new("the bus".to_owned(), Duty::Bus, words, self.directory.join(BUS_LOG)));
        let is_away = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.code == Code::Unavailable)
        };
        let connect = async || match home.is_up() {
            true => session
                .connect(Intent::Read)
                .await
                .map(Some)
                .or_else(|error| if is_away(&error) { Ok(None) } else { Err(error) }),
            false => Ok(None),
        };
        self.until("the bus", connect).await
    }

    async fn start(&mut self, project: &Project, args: &StartArgs, session: &Session) -> Result<(Crew, Client)> {
        let workspace = session::workspace()?;
        let Roster { workers, judges } =
            Roster::of(&project.draft_config()?, &args.heartbeat(), &names_in_use(&workspace)?)?;
        let names = |posts: &[Post]| posts.iter().map(|(name, _)| name.clone()).collect();
        let (pid, logs) = (std::process::id() as i32, self.directory.clone());
        let crew = Crew { pid, workspace, workers: names(&workers), judges: names(&judges), logs };
        write_private(&self.directory.join(RECORD), &serde_json::to_string(&crew)?)?;
        let client = self.start_bus(args, session).await?;
        for (duty, posts) in [(Duty::Worker, workers), (Duty::Judge, judges)] {
            let member =
                |(name, args): Post| Member::new(name.to_string(), duty, args, crew.logs.join(format!("{name}.log")));
            self.members.extend(posts.into_iter().map(member));
        }
        let are_present = async || {
            let agents = client.all(|cursor| status::List { cursor }).await?;
            let is_present = |name: &str| agents.iter().any(|agent| agent.agent_id == name && agent.is_present());
            Ok(crew.workers.iter().chain(&crew.judges).all(|name| is_present(name.as_str())).then_some(()))
        };
        self.until("a member", are_present).await?;
        Ok((crew, client))
    }

    /// One step of stopping, which goes duty by duty. False once nobody is left.
    fn wind_down(&mut self, signal: Signal) -> bool {
        let Some(duty) = self.members.iter().map(|member| member.duty).min() else { return false };
        self.tend(Some(duty)).iter().for_each(say);
        self.members.retain(|member| member.is_running() || (signal == Signal::SIGUSR1 && member.duty != duty));
        let signal = if duty == Duty::Bus { Signal::SIGTERM } else { signal };
        self.members.iter_mut().filter(|member| member.duty == duty).for_each(|member| member.tell(signal));
        true
    }
}

fn report(readiness: &Readiness) -> Result<()> {
    // Whoever started us may have gone.
    _ = output::print(&serde_json::to_string(readiness)?);
    Ok(())
}

async fn supervise(supervisor: &mut Supervisor, project: &Project, args: &StartArgs, session: &Session) -> Result<()> {
    let (mut interrupts, mut drain) = (Interrupts::listen()?, drain_signal()?);
    let (crew, client) = match supervisor.start(project, args, session).await {
        Ok(started) => started,
        Err(why) => return report(&Err(format!("the crew did not start: {why:#}"))),
    };
    report(&Ok(crew))?;
    let (mut awake, mut is_draining) = (std::pin::pin!(awake::keep(&client, project.repository()?)), false);
    loop {
        tokio::select! {
            _ = interrupts.next() => return Ok(()),
            _ = drain.recv() => is_draining = true,
            never = &mut awake => match never {},
            () = sleep(GLANCE) => {}
        }
        if !is_draining {
            supervisor.tend(None).iter().for_each(say);
        } else if !supervisor.wind_down(Signal::SIGUSR1) {
            return Ok(());
        }
    }
}

pub async fn run(args: StartArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    // Closing the terminal must not end the crew.
    nix::unistd::setsid()?;
    let project = Project::required()?;
    let directory = directory(&project)?;
    let _life = locked(&directory.join(LIFE_LOCK))?;
    let _pin = project.pin_base()?;
    let mut supervisor =
        Supervisor { home: Home::find()?, directory, program: std::env::current_exe()?, members: Vec::new() };
    let result = supervise(&mut supervisor, &project, &args, session).await;
    while supervisor.wind_down(Signal::SIGTERM) {
        sleep(GLANCE).await;
    }
    result
}
