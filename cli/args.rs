//! The list of commands, and the function that runs each. A command's own flags are beside its code, in `commands/`.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{agents, crew, harness, messages, models, operator, tasks, watch},
    session::{Intent, Session},
};

/// Lets several AI agents work on one project without colliding.
#[derive(Parser)]
#[command(name = "crewbus", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub session: Session,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a scripted crew work in a temporary repository
    Demo(crew::demo::Args),
    /// Set up this git repository for crewbus and your coding agents
    Init(harness::init::Args),
    /// Run the bus and this project's workers and judges in the background
    Start(crew::start::StartArgs),
    /// Stop the workers and judges, and a bus that was started on demand
    Stop(crew::start::StopArgs),
    /// Run the bus in the foreground: a broker and every service
    Up(operator::up::Args),
    /// Show what needs you, and what the crew is doing
    Status(watch::status::Args),
    /// Open the dashboard in a browser, signed in
    Dashboard(watch::dashboard::Args),
    /// Answer your open questions, starting with those that block the most work
    Chief(messages::chief::Args),
    /// Summarize what has happened since you last looked (for an agent: its current work)
    Brief(watch::brief::Args),
    /// Review the crew's checked work, and approve merging it into your branch
    Ship(crew::ship::Args),
    /// Add, follow and correct tasks (for an agent: claim and submit them)
    #[command(subcommand)]
    Task(tasks::task::Command),
    /// Claim tasks one after another, and run a command on each
    Work(crew::work::WorkArgs),
    /// Check submitted work, and put what passes on the crew's branch
    Judge(crew::work::JudgeArgs),
    /// Run one command as an agent, holding leases for it
    Run(crew::work::RunArgs),
    /// Explain what a task, an agent, an escalation or a file is waiting for
    Why(watch::why::Args),
    /// Print the ledger's events
    Log(watch::log::Args),
    /// List the questions that wait for the Chief
    Escalations(messages::escalation::ListArgs),
    /// Answer a question, as the Chief
    Decide(messages::escalation::DecideArgs),
    /// Ask the Chief to choose between options
    Escalate(messages::escalation::EscalateArgs),
    /// Get the Chief's answer to a question
    Decision(messages::escalation::DecisionArgs),
    /// Withdraw a question that you asked
    Withdraw(messages::escalation::WithdrawArgs),
    /// Get notified of new questions, by webhook or command
    #[command(subcommand)]
    Notify(operator::notify::Command),
    /// Record the assumptions that tasks depend on, and test them
    #[command(subcommand)]
    Assumption(tasks::assumption::Command),
    /// List roles, and assign one to an agent
    #[command(subcommand)]
    Role(crew::role::Command),
    /// Set how agents may write a class of shared records (entities)
    #[command(subcommand)]
    Policy(tasks::entity::PolicyCommand),
    /// Read and write records that several agents share
    #[command(subcommand)]
    Entity(tasks::entity::Command),
    /// Lease files and other resources
    #[command(subcommand)]
    Lease(tasks::lease::Command),
    /// Send a message to an agent, or to `crew`
    Send(messages::mail::SendArgs),
    /// Read your unread messages
    Inbox(messages::mail::InboxArgs),
    /// Define, pause, quarantine and retire agents
    #[command(subcommand)]
    Agent(agents::agent::Command),
    /// Publish skills for agent definitions to use
    #[command(subcommand)]
    Skill(agents::skill::Command),
    /// Publish tools, and call them
    #[command(subcommand)]
    Tool(models::tool::Command),
    /// Ask a model, or several
    Ask(models::ask::Args),
    /// List the model providers, and read conversations
    #[command(subcommand)]
    Provider(models::ask::ProviderCommand),
    /// Deploy versioned prompts once their evals pass
    #[command(subcommand)]
    Prompt(models::prompt::Command),
    /// Run eval suites, and calibrate judges
    #[command(subcommand)]
    Eval(models::eval::Command),
    /// Record the decisions that agents make themselves, and mark them right or wrong
    #[command(subcommand)]
    Decisions(agents::decisions::Command),
    /// Share observations between agents, and see how far to trust them
    #[command(subcommand)]
    Memory(agents::memory::Command),
    /// Show tokens, money and running time
    Cost(models::cost::Args),
    /// Limit what an agent, a task or the crew may use
    #[command(subcommand)]
    Budget(models::budget::Command),
    /// Edit the table of models' prices
    #[command(subcommand)]
    Price(models::cost::PriceCommand),
    /// Report token usage, as an agent
    #[command(subcommand)]
    Usage(models::cost::UsageCommand),
    /// Test the crew against the seven audits, and write its conformance profile
    Audit(watch::audit::Args),
    /// Delegate tasks to A2A agents, and accept tasks from A2A callers
    #[command(subcommand)]
    A2a(agents::a2a::Command),
    /// Hold Open Floor conversations with agents inside and outside the crew
    #[command(subcommand)]
    Ofp(agents::ofp::Command),
    /// Store the secrets with which the bus calls tools and outside agents
    #[command(subcommand)]
    Credential(agents::credential::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Issue and revoke tokens
    #[command(subcommand)]
    Token(agents::token::Command),
    /// Print what an agent on another machine needs to join
    Invite(harness::invite::Args),
    /// Serve the MCP tools on standard input and output; `init` sets this up
    Mcp,
    /// Answer one of a harness's hooks; `init` sets this up
    Hook(harness::hook::Args),
    /// Check the set-up for problems, and say how to fix them
    Doctor,
    /// Save every workspace's ledger to a file, while the bus runs
    Backup(operator::backup::Args),
    /// Restore a backup into an empty CREWBUS_HOME
    Restore(operator::restore::Args),
    /// Verify, export and archive the ledger
    #[command(subcommand)]
    Ledger(operator::ledger::Command),
    /// Add and list workspaces
    #[command(subcommand)]
    Workspace(operator::workspace::Command),
    /// Run some of the services against a broker of your own
    Serve(operator::serve::Args),
    /// List the processes that run services, and which of them lead
    Services(operator::services::Args),
    /// Write the configuration for a broker, a cluster or an existing NATS deployment
    BrokerConfig(operator::broker_config::Args),
    /// Run one nats-server from a `broker-config` file, and keep it running
    Broker(operator::broker::Args),
    /// Clean up after a worker, a judge or `run` that dies
    #[command(hide = true)]
    Guard,
    /// Run the daemon of one harness session
    #[command(hide = true)]
    Attend(harness::session_daemon::Args),
    /// Answer one of git's hooks
    #[command(hide = true)]
    GitHook(harness::git_hook::Args),
    /// Keep a crew running, for `start`
    #[command(hide = true)]
    Supervise(crew::start::StartArgs),
}

impl Command {
    /// Runs the command, and returns the exit code.
    pub async fn run(self, session: &Session) -> Result<u8> {
        let outcome = match self {
            // These four choose their own exit codes.
            Self::Run(args) => return crew::work::run(args, session).await,
            Self::Ask(args) => return models::ask::run(args, session).await,
            Self::Prompt(command) => return models::prompt::run(command, session).await,
            Self::Eval(command) => return models::eval::run(command, session).await,
            Self::Provider(command) => models::ask::provider(command, session).await,
            Self::Demo(args) => crew::demo::run(args, session).await,
            Self::Init(args) => harness::init::run(args, session).await,
            Self::Invite(args) => harness::invite::run(args, session).await,
            Self::Mcp => harness::mcp::run().await,
            Self::Hook(args) => {
                harness::hook::run(&[args.harness.id().into()]);
                Ok(())
            }
            Self::Attend(args) => harness::session_daemon::run(args).await,
            Self::GitHook(args) => harness::git_hook::run(args, session).await,
            Self::Start(args) => crew::start::start(args, session).await,
            Self::Stop(args) => crew::start::stop(args, session).await,
            Self::Supervise(args) => crew::start::supervise(args, session).await,
            Self::Up(args) => operator::up::run(args, session).await,
            Self::Serve(args) => operator::serve::run(args, session).await,
            Self::BrokerConfig(args) => operator::broker_config::run(args, session),
            Self::Broker(args) => operator::broker::run(args).await,
            Self::Services(args) => operator::services::run(args, session).await,
            Self::Workspace(command) => operator::workspace::run(command, session).await,
            Self::Ledger(command) => operator::ledger::run(command, session).await,
            Self::Backup(args) => operator::backup::run(args, session).await,
            Self::Restore(args) => operator::restore::run(args, session).await,
            Self::Work(args) => crew::work::work(args, session).await,
            Self::Judge(args) => crew::work::judge(args, session).await,
            Self::Guard => crewbus_worker::watchdog::run(async || session.connect(Intent::Change).await).await,
            Self::Status(args) => watch::status::run(args, session).await,
            Self::Dashboard(args) => watch::dashboard::run(args, session).await,
            Self::Chief(args) => messages::chief::run(args, session).await,
            Self::Brief(args) => watch::brief::run(args, session).await,
            Self::Ship(args) => crew::ship::run(args, session).await,
            Self::Notify(command) => operator::notify::run(command, session).await,
            Self::Role(command) => crew::role::run(command, session).await,
            Self::Assumption(command) => tasks::assumption::run(command, session).await,
            Self::Policy(command) => tasks::entity::policy(command, session).await,
            Self::Entity(command) => tasks::entity::run(command, session).await,
            Self::Why(args) => watch::why::run(args, session).await,
            Self::Log(args) => watch::log::run(args, session).await,
            Self::Doctor => operator::doctor::run(session).await,
            Self::Task(command) => tasks::task::run(command, session).await,
            Self::Lease(command) => tasks::lease::run(command, session).await,
            Self::Agent(command) => agents::agent::run(command, session).await,
            Self::Skill(command) => agents::skill::run(command, session).await,
            Self::Tool(command) => models::tool::run(command, session).await,
            Self::Decisions(command) => agents::decisions::run(command, session).await,
            Self::Memory(command) => agents::memory::run(command, session).await,
            Self::Cost(args) => models::cost::run(args, session).await,
            Self::Usage(command) => models::cost::usage(command, session).await,
            Self::Price(command) => models::cost::price(command, session).await,
            Self::Budget(command) => models::budget::run(command, session).await,
            Self::Audit(args) => watch::audit::run(args, session).await,
            Self::A2a(command) => agents::a2a::run(command, session).await,
            Self::Ofp(command) => agents::ofp::run(command, session).await,
            Self::Credential(command) => agents::credential::run(command, session),
            Self::Completions { shell } => print_completions(shell, session),
            Self::Token(command) => agents::token::run(command, session).await,
            Self::Send(args) => messages::mail::send(args, session).await,
            Self::Inbox(args) => messages::mail::inbox(args, session).await,
            Self::Escalate(args) => messages::escalation::escalate(args, session).await,
            Self::Escalations(args) => messages::escalation::list(args, session).await,
            Self::Decide(args) => messages::escalation::decide(args, session).await,
            Self::Decision(args) => messages::escalation::decision(args, session).await,
            Self::Withdraw(args) => messages::escalation::withdraw(args, session).await,
        };
        outcome?;
        Ok(0)
    }

    /// Whether the command may block its main thread while it must go on sending heartbeats or serving requests.
    pub fn needs_worker_threads(&self) -> bool {
        matches!(
            self,
            Self::Demo(_)
                | Self::Up(_)
                | Self::Serve(_)
                | Self::Work(_)
                | Self::Judge(_)
                | Self::Run(_)
                | Self::Chief(_)
                | Self::Ship(_)
                | Self::Mcp
                | Self::Attend(_)
        )
    }
}

fn print_completions(shell: clap_complete::Shell, session: &Session) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "crewbus", &mut script);
    let script = String::from_utf8(script)?;
    session.show(&serde_json::json!({ "script": script }), |_| script.clone())
}
