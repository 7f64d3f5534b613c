//! The command line. Each command's own flags are beside its code.

use std::process::ExitCode;

use clap::{
    Parser, Subcommand,
    error::{ContextKind, ErrorKind},
};
use crewbus_protocol::Code;

use crate::{
    attach, bus,
    commands::{
        a2a, agent, ask, assumption, audit, brief, budget, chief, cost, credential, crew, decisions, entity,
        escalation, eval, lease, log, mail, memory, ofp, prompt, role, skill, status, task, token, tool, why, work,
    },
    dashboard, demo, operator, output,
    session::Session,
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
    Demo(demo::Args),
    /// Attach Claude Code, Codex and Gemini CLI to this project
    Init(attach::init::Args),
    /// Run the bus and this project's workers and judges in the background
    Start(crew::StartArgs),
    /// End what `start` started, and a bus that started on demand
    Stop(crew::StopArgs),
    /// Run the bus in the foreground: a broker and every service
    Up(bus::up::Args),
    /// Show what needs you, and what the crew is doing
    Status(status::Args),
    /// Open the dashboard in a browser, signed in
    Dashboard(dashboard::open::Args),
    /// Answer the questions that wait for you, the most blocking first
    Chief(chief::Args),
    /// Sum up what has happened since you last looked; for an agent, what it holds
    Brief(brief::Args),
    /// Show the crew's checked work, and ask for it to go into your branch
    Ship,
    /// Add tasks and follow them; for an agent, claim and submit them
    #[command(subcommand)]
    Task(task::Command),
    /// Claim tasks one after another, and run a command on each
    Work(work::WorkArgs),
    /// Check submitted work, and merge it into crew/integration
    Judge(work::JudgeArgs),
    /// Run one command as an agent, holding leases for it
    Run(work::RunArgs),
    /// Say what a task, an agent, an escalation or a file is waiting for
    Why(why::Args),
    /// Print the ledger's events
    Log(log::Args),
    /// List the questions that wait for the Chief
    Escalations(escalation::ListArgs),
    /// Answer a question, as the Chief
    Decide(escalation::DecideArgs),
    /// Ask the Chief to choose between options
    Escalate(escalation::EscalateArgs),
    /// Get the Chief's answer to a question
    Decision(escalation::DecisionArgs),
    /// Take a question back
    Withdraw(escalation::WithdrawArgs),
    /// Be told of new questions, by webhook or command
    #[command(subcommand)]
    Notify(bus::notify::Command),
    /// Record what the work takes to be true, and test it
    #[command(subcommand)]
    Assumption(assumption::Command),
    /// List roles, and hold an agent to one
    #[command(subcommand)]
    Role(role::Command),
    /// Say how agents may write a class of entities
    #[command(subcommand)]
    Policy(entity::PolicyCommand),
    /// Read and write what several agents share
    #[command(subcommand)]
    Entity(entity::Command),
    /// Lease files and other resources
    #[command(subcommand)]
    Lease(lease::Command),
    /// Send a message to an agent, or to `crew`
    Send(mail::SendArgs),
    /// Read your unread messages
    Inbox(mail::InboxArgs),
    /// Define, pause, quarantine and retire agents
    #[command(subcommand)]
    Agent(agent::Command),
    /// Publish the skills that definitions bind
    #[command(subcommand)]
    Skill(skill::Command),
    /// Publish tools, and call them
    #[command(subcommand)]
    Tool(tool::Command),
    /// Ask a model, or several
    Ask(ask::Args),
    /// List the model providers, and read conversations
    #[command(subcommand)]
    Provider(ask::ProviderCommand),
    /// Deploy versioned prompts through their evals
    #[command(subcommand)]
    Prompt(prompt::Command),
    /// Run eval suites, and calibrate judges
    #[command(subcommand)]
    Eval(eval::Command),
    /// Record and mark what agents decide for themselves
    #[command(subcommand)]
    Decisions(decisions::Command),
    /// Share observations, and see how far to trust them
    #[command(subcommand)]
    Memory(memory::Command),
    /// Show tokens, money and running time
    Cost(cost::Args),
    /// Limit what an agent, a task or the crew may use
    #[command(subcommand)]
    Budget(budget::Command),
    /// Edit the table of models' prices
    #[command(subcommand)]
    Price(cost::PriceCommand),
    /// Report what you have used
    #[command(subcommand)]
    Usage(cost::UsageCommand),
    /// Test the crew against the seven audits, and write its conformance profile
    Audit(audit::Args),
    /// Delegate to A2A agents, and let A2A callers hire the crew
    #[command(subcommand)]
    A2a(a2a::Command),
    /// Hold Open Floor conversations with agents inside and outside the crew
    #[command(subcommand)]
    Ofp(ofp::Command),
    /// Keep the secrets with which the bus calls tools and outside agents
    #[command(subcommand)]
    Credential(credential::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Issue and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Print what an agent on another machine needs to join
    Invite(attach::invite::Args),
    /// Serve the MCP tools on standard input and output; `init` sets this up
    Mcp,
    /// Answer one of a harness's hooks; `init` sets this up
    Hook(attach::hook::Args),
    /// Look for faults in the set-up, and say how to cure them
    Doctor,
    /// Save every workspace's ledger to a file, while the bus runs
    Backup(operator::backup::Args),
    /// Fill an empty home from a backup
    Restore(operator::restore::Args),
    /// Verify, export and archive the ledger
    #[command(subcommand)]
    Ledger(operator::ledger::Command),
    /// Add and list workspaces
    #[command(subcommand)]
    Workspace(operator::workspace::Command),
    /// Run some of the services against a broker of your own
    Serve(bus::serve::Args),
    /// List the processes that run services, and which of them lead
    Services(operator::instances::Args),
    /// Write the configuration for a broker, a cluster or an existing NATS deployment
    BrokerConfig(bus::config::Args),
    /// Run one nats-server from that configuration, and keep it running
    Broker(bus::broker::Args),
    /// Clean up after a worker, a judge or `run` that dies
    #[command(hide = true)]
    Guard,
    /// Stand beside one session of a harness
    #[command(hide = true)]
    Attend(attach::attendant::Args),
    /// Answer one of git's hooks
    #[command(hide = true)]
    GitHook(attach::guards::git_hook::Args),
    /// Keep a crew running, for `start`
    #[command(hide = true)]
    Supervise(crew::StartArgs),
}

impl Command {
    pub fn runs_long(&self) -> bool {
        matches!(
            self,
            Self::Demo(_)
                | Self::Up(_)
                | Self::Serve(_)
                | Self::Work(_)
                | Self::Judge(_)
                | Self::Run(_)
                | Self::Chief(_)
                | Self::Ship
                | Self::Mcp
                | Self::Attend(_)
        )
    }
}

/// Prints help, or a mistake in the command line.
pub fn report(error: &clap::Error) -> ExitCode {
    let wants_json = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if error.use_stderr() && wants_json {
        _ = output::print(&Code::Invalid.because(error.to_string().trim()).to_json());
    }
    _ = error.print();
    let stray = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if stray.is_some_and(|word| !word.to_string().starts_with('-')) {
        output::note(
            "Put quotes round a text of several words, and round a glob so that the shell does not expand it.",
        );
    }
    ExitCode::from(error.exit_code() as u8)
}
