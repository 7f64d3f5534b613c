//! The process behind `crewbus start`. It keeps the bus, the workers and the judges running, and follows changes to the
//! settings that name them. These processes are the crew's members, and none of them can outlive the supervisor.

pub mod control;
mod log_file;
mod member;
mod names;
mod programs;
pub mod record;
pub mod renames;
pub mod sleep_inhibitor;
mod specs;
pub(crate) mod tiers;

use std::{
    path::PathBuf,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use crewbus_exec::{Interrupts, helper, listen_for_drain};
use crewbus_local::{environment::variable, files::acquire_lock, home::Home};
use crewbus_nats::Client;
use crewbus_protocol::{Branch, Code, Name, Refusal, Target, Workspace, delegation::WatchBoard, status};
use crewbus_repo::{Project, config};
use nix::sys::signal::Signal;
use tokio::{sync::watch, time::sleep};

pub use self::programs::require_programs;
use self::{
    log_file::log,
    member::{DRAIN_SIGNAL, Member},
    record::{CrewRecord, RUNNING_LOCK_FILE},
    renames::Renames,
    specs::{MemberKind, MemberSpec, SharedFlags, default_judge_name, member_specs},
};
use crate::heartbeat::HeartbeatOptions;

/// The supervisor's own log. No worker's or judge's log can have this name, because an agent's name has no dot.
pub const LOG_FILE: &str = "crew.supervisor.log";
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SETTINGS_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// It is long, because the first start of a bus may have to download a broker.
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Options {
    pub workspace: Workspace,
    /// The arguments that start the bus, if the supervisor has to start one.
    pub bus_args: Vec<String>,
    pub heartbeat: HeartbeatOptions,
    /// If it is given, the crew leaves the tasks of other branches alone.
    pub only_branch: Option<Branch>,
}

/// The crew that has started, or the reason why it did not.
pub type StartResult = Result<CrewRecord, String>;

struct Supervisor {
    options: Options,
    project: Project,
    target: Target,
    renames: watch::Sender<Renames>,
    home: Home,
    crew_directory: PathBuf,
    /// The path of our own program, which every member runs.
    program: PathBuf,
    members: Vec<Member>,
    /// The workers and judges that the settings last asked for.
    specs: Vec<MemberSpec>,
    /// Why the settings on disk are not being followed. It is kept so that each error is logged only once.
    last_settings_error: Option<String>,
}

/// Starts the crew, and supervises it until a signal stops or drains it.
///
/// `connect` connects to the bus as the Chief. `report_start` is told whether the crew has started.
pub async fn run(
    options: Options,
    project: Project,
    connect: impl AsyncFn() -> Result<Client>,
    report_start: impl FnOnce(StartResult),
) -> Result<()> {
    // Closing the terminal must not end the crew.
    nix::unistd::setsid()?;
    let crew_directory = record::crew_directory(&project)?;
    let _running_lock = acquire_lock(&crew_directory.join(RUNNING_LOCK_FILE))?;
    let project = project.for_crew(options.only_branch.clone()).await?;
    let _pinned_base = project.pin_base_branch().await?;
    let mut supervisor = Supervisor {
        options,
        target: project.target().await?,
        renames: watch::Sender::new(Renames::load(&crew_directory)?),
        project,
        home: Home::find()?,
        crew_directory,
        program: helper::crewbus_program()?,
        members: Vec::new(),
        specs: Vec::new(),
        last_settings_error: None,
    };

    let result = supervisor.supervise(connect, report_start).await;
    while !supervisor.members.is_empty() {
        supervisor.continue_shutdown(Signal::SIGTERM);
        sleep(POLL_INTERVAL).await;
    }
    result
}

impl Supervisor {
    async fn supervise(
        &mut self,
        connect: impl AsyncFn() -> Result<Client>,
        report_start: impl FnOnce(StartResult),
    ) -> Result<()> {
        let mut interrupts = Interrupts::listen()?;
        let mut drain = listen_for_drain()?;
        let client = match self.start(connect).await {
            Ok(client) => client,
            Err(error) => {
                report_start(Err(format!("the crew did not start: {error:#}")));
                return Ok(());
            }
        };
        report_start(Ok(self.crew_record()));

        let repository = self.target.repository.clone();
        let mut inhibiting_sleep = pin!(sleep_inhibitor::inhibit_while_busy(&client, repository.clone()));
        let mut forwarding_tasks = pin!(renames::forward_tasks(&client, repository, self.renames.subscribe()));
        let mut is_draining = false;
        let mut settings_read_at = Instant::now();
        loop {
            tokio::select! {
                _ = interrupts.next() => return Ok(()),
                _ = drain.recv() => is_draining = true,
                never = &mut inhibiting_sleep => match never {},
                never = &mut forwarding_tasks => match never {},
                () = sleep(POLL_INTERVAL) => {}
            }
            if is_draining {
                if self.members.is_empty() {
                    return Ok(());
                }
                self.continue_shutdown(DRAIN_SIGNAL);
                continue;
            }

            if settings_read_at.elapsed() > SETTINGS_POLL_INTERVAL {
                settings_read_at = Instant::now();
                self.follow_settings();
            }
            self.match_members_to_specs();
            for error in self.restart_members(None) {
                log(error);
            }
        }
    }

    /// Starts the bus and then the other members, and waits until all of them have registered.
    async fn start(&mut self, connect: impl AsyncFn() -> Result<Client>) -> Result<Client> {
        self.read_specs()?;
        let client = self.start_bus(connect).await?;
        self.project.disambiguate_name(&client.call(&WatchBoard::default()).await?.stacks).await?;
        self.target.repository_name = self.project.repository_name();
        self.match_members_to_specs();

        let began = Instant::now();
        loop {
            self.start_members_or_fail()?;
            if self.are_all_registered(&client).await? {
                return Ok(client);
            }
            self.pause_during_start("a member", began).await?;
        }
    }

    /// Starts a bus, unless `CREWBUS_URL` names one, and connects to it.
    async fn start_bus(&mut self, connect: impl AsyncFn() -> Result<Client>) -> Result<Client> {
        if variable("CREWBUS_URL").is_some() {
            return connect().await;
        }
        self.members.push(Member::bus(self.options.bus_args.clone(), &self.crew_directory));

        let is_unavailable = |refusal: &Refusal| refusal.code == Code::Unavailable;
        let began = Instant::now();
        loop {
            self.start_members_or_fail()?;
            if self.home.is_up() {
                match connect().await {
                    Err(error) if error.downcast_ref().is_some_and(is_unavailable) => {
                        tracing::debug!("the bus does not answer yet: {error:#}");
                    }
                    result => return result,
                }
            }
            self.pause_during_start("the bus", began).await?;
        }
    }

    /// While the crew is starting, a member that ends or cannot be started is fatal.
    fn start_members_or_fail(&mut self) -> Result<()> {
        if let Some(error) = self.restart_members(None).into_iter().next() {
            bail!(error);
        }
        Ok(())
    }

    /// Waits a moment for `awaited`, or fails if the wait that `began` has lasted too long.
    async fn pause_during_start(&self, awaited: &str, began: Instant) -> Result<()> {
        let logs = self.crew_directory.display();
        ensure!(began.elapsed() < START_TIMEOUT, "{awaited} did not start; the logs are in {logs}");
        sleep(POLL_INTERVAL).await;
        Ok(())
    }

    async fn are_all_registered(&self, client: &Client) -> Result<bool> {
        let agents = client.list_all(|cursor| status::List { cursor }).await?;
        let is_registered =
            |spec: &MemberSpec| agents.iter().any(|agent| agent.agent_id == spec.name.as_str() && agent.is_present());
        Ok(self.specs.iter().all(is_registered))
    }

    fn crew_record(&self) -> CrewRecord {
        CrewRecord {
            pid: std::process::id() as i32,
            workspace: self.options.workspace.clone(),
            target: Some(self.target.clone()),
            only_branch: self.options.only_branch.clone(),
            renamed: self.renames.borrow().0.clone(),
            workers: self.names_of(MemberKind::Worker),
            judges: self.names_of(MemberKind::Judge),
            logs: self.crew_directory.clone(),
        }
    }

    fn names_of(&self, kind: MemberKind) -> Vec<Name> {
        self.specs.iter().filter(|spec| spec.kind == kind).map(|spec| spec.name.clone()).collect()
    }

    /// Reads the settings again. If they are invalid, or missing as they may be on another branch, nothing changes.
    fn follow_settings(&mut self) {
        if !self.project.users_file(config::PATH).exists() {
            return;
        }
        match self.read_specs() {
            Ok(()) => self.last_settings_error = None,
            Err(error) => {
                let error = format!("{error:#}");
                if self.last_settings_error.as_ref() != Some(&error) {
                    log(format!("the crew stays as it is: {error}"));
                }
                self.last_settings_error = Some(error);
            }
        }
    }

    fn read_specs(&mut self) -> Result<()> {
        let config = self.project.draft_config()?;
        let mut names_in_use = record::names_in_other_clones(&self.crew_directory, &self.options.workspace)?;
        // A judge that was numbered to avoid another crew's judge keeps its name when that crew stops.
        let judges = self.names_of(MemberKind::Judge);
        let is_judge_numbered = judges.first().is_some_and(|name| name.as_str().starts_with("judge-"));
        if config.judges.is_empty() && is_judge_numbered {
            names_in_use.insert(default_judge_name());
        }

        let flags = SharedFlags { heartbeat: self.options.heartbeat, only_branch: self.options.only_branch.as_ref() };
        let mut renames = self.renames.borrow().clone();
        let mut name_on_bus = |name| renames.name_on_bus(name, &self.target.repository_label(), &names_in_use);
        let specs = member_specs(&config, &flags, &names_in_use, &mut name_on_bus)?;
        if specs != self.specs {
            require_programs(&config)?;
            renames.save(&self.crew_directory)?;
            self.renames.send_replace(renames);
            self.specs = specs;
            self.crew_record().save()?;
        }
        Ok(())
    }

    /// Drains each member whose spec has changed or gone, and adds a member for each spec whose name is free.
    fn match_members_to_specs(&mut self) {
        for member in &mut self.members {
            if !member.is_wanted(&self.specs) {
                member.signal(DRAIN_SIGNAL);
                member.poll();
            }
        }
        self.members.retain(|member| member.is_wanted(&self.specs) || member.is_running());

        for spec in &self.specs {
            if !self.members.iter().any(|member| member.name == spec.name.as_str()) {
                self.members.push(Member::from_spec(spec, &self.crew_directory));
            }
        }
    }

    /// Starts the members that are due to start, except those of the kind that is `stopping`. Returns a message for
    /// each that has ended unexpectedly, or could not be started.
    fn restart_members(&mut self, stopping: Option<MemberKind>) -> Vec<String> {
        let mut errors = Vec::new();
        for member in &mut self.members {
            let exit_status = member.poll();
            if member.is_running() || Some(member.kind) == stopping || !member.is_wanted(&self.specs) {
                continue;
            }
            // Someone else is running the bus of this home.
            if member.kind == MemberKind::Bus && self.home.is_up() {
                continue;
            }

            if let Some(status) = exit_status {
                errors.push(format!("{} ended with {status}: {}", member.name, member.last_log_line()));
            }
            if let Err(error) = member.start_if_due(&self.program) {
                errors.push(format!("{}: {error:#}", member.name));
            }
        }
        log_file::rotate_if_full(&self.crew_directory.join(LOG_FILE));
        errors
    }

    /// Takes one step of a shutdown, which stops the workers, then the judges, and then the bus. Call it until no
    /// member is left.
    fn continue_shutdown(&mut self, signal: Signal) {
        let Some(stopping) = self.members.iter().map(|member| member.kind).min() else { return };
        for error in self.restart_members(Some(stopping)) {
            log(error);
        }
        // A drain needs the members of the later kinds, so those stay even while they wait to be restarted.
        self.members.retain(|member| member.is_running() || (signal == DRAIN_SIGNAL && member.kind != stopping));

        // The bus has nothing to drain.
        let signal = if stopping == MemberKind::Bus { Signal::SIGTERM } else { signal };
        for member in &mut self.members {
            if member.kind == stopping {
                member.signal(signal);
            }
        }
    }
}
