//! The `crewbus` program: the commands, and the bus itself.

mod args;
mod attach;
mod bus;
mod commands;
mod dashboard;
mod definitions;
mod demo;
mod help;
mod operator;
mod output;
mod project;
#[cfg(test)]
mod properties;
mod session;
mod suites;

use std::process::ExitCode;

use anyhow::Result;
use clap::FromArgMatches;
use crewbus_exec::helper;
use crewbus_local::{home, input};
use tokio::runtime::Builder;

use crate::{
    args::{Cli, Command},
    commands::{
        a2a, agent, ask, assumption, audit, brief, budget, chief, cost, credential, crew, decisions, doctor, entity,
        escalation, eval, lease, log, mail, memory, ofp, prompt, role, ship, skill, status, task, token, tool, why,
        work,
    },
    session::Session,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).skip_while(|word| word == "--json" || word == "--chief").collect();
    if words.first().is_some_and(|word| word == helper::SUBCOMMAND) {
        // As a shell reports a command that it could not run.
        return ExitCode::from(helper::run(&words[1..]).unwrap_or_else(|error| output::report(&error, false).max(126)));
    }
    if words.first().is_some_and(|word| word == "hook") && !words.iter().any(|word| word == "--help" || word == "-h") {
        attach::hook::run(&words[1..]);
        return ExitCode::SUCCESS;
    }
    let Cli { command, mut session } =
        match help::command().try_get_matches().and_then(|found| Cli::from_arg_matches(&found)) {
            Ok(cli) => cli,
            Err(error) => return args::report(&error),
        };
    // The long-running commands sometimes block the main thread, and must heartbeat meanwhile.
    let mut runtime = if command.runs_long() { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    if matches!(command, Command::Up(_)) && home::variable("TOKIO_WORKER_THREADS").is_none() {
        runtime.worker_threads(bus::up::threads_each());
    }
    if matches!(command, Command::Mcp | Command::Attend(_)) {
        runtime.worker_threads(1);
    }
    let runtime = runtime.enable_all().build().expect("the system can start a thread");
    let result = runtime.block_on(async {
        session.check_chief_flag().await?;
        dispatch(command, &session).await
    });
    runtime.shutdown_background();
    ExitCode::from(result.unwrap_or_else(|error| output::report(&error, session.json)))
}

async fn dispatch(command: Command, session: &Session) -> Result<u8> {
    match command {
        Command::Run(args) => return work::run(args, session).await,
        Command::Ask(args) => return ask::run(args, session).await,
        Command::Prompt(command) => return prompt::run(command, session).await,
        Command::Eval(command) => return eval::run(command, session).await,
        Command::Provider(command) => ask::provider(command, session).await,
        Command::Demo(args) => demo::run(args, session).await,
        Command::Init(args) => attach::init::run(args, session),
        Command::Invite(args) => attach::invite::run(args, session).await,
        Command::Mcp => attach::mcp::run().await,
        Command::Hook(args) => {
            return {
                attach::hook::run(&[args.harness.id().into()]);
                Ok(0)
            };
        }
        Command::Attend(args) => attach::attendant::run(args).await,
        Command::GitHook(args) => attach::guards::git_hook::run(args, session).await,
        Command::Start(args) => crew::start(args, session).await,
        Command::Stop(args) => crew::stop(args, session).await,
        Command::Supervise(args) => crew::supervise(args, session).await,
        Command::Up(args) => bus::up::run(args, session).await,
        Command::Serve(args) => bus::serve::run(args, session).await,
        Command::BrokerConfig(args) => bus::config::run(args, session),
        Command::Broker(args) => bus::broker::run(args).await,
        Command::Services(args) => operator::instances::run(args, session).await,
        Command::Workspace(command) => operator::workspace::run(command, session).await,
        Command::Ledger(command) => operator::ledger::run(command, session).await,
        Command::Backup(args) => operator::backup::run(args, session).await,
        Command::Restore(args) => operator::restore::run(args, session).await,
        Command::Work(args) => work::work(args, session).await,
        Command::Judge(args) => work::judge(args, session).await,
        Command::Guard => crewbus_worker::watchdog::run(async || session.connect(session::Intent::Change).await).await,
        Command::Status(args) => status::run(args, session).await,
        Command::Dashboard(args) => dashboard::open::run(args, session).await,
        Command::Chief(args) => chief::run(args, session).await,
        Command::Brief(args) => brief::run(args, session).await,
        Command::Ship => ship::run(session).await,
        Command::Notify(command) => bus::notify::run(command, session).await,
        Command::Role(command) => role::run(command, session).await,
        Command::Assumption(command) => assumption::run(command, session).await,
        Command::Policy(command) => entity::policy(command, session).await,
        Command::Entity(command) => entity::run(command, session).await,
        Command::Why(args) => why::run(args, session).await,
        Command::Log(args) => log::run(args, session).await,
        Command::Doctor => doctor::run(session).await,
        Command::Task(command) => task::run(command, session).await,
        Command::Lease(command) => lease::run(command, session).await,
        Command::Agent(command) => agent::run(command, session).await,
        Command::Skill(command) => skill::run(command, session).await,
        Command::Tool(command) => tool::run(command, session).await,
        Command::Decisions(command) => decisions::run(command, session).await,
        Command::Memory(command) => memory::run(command, session).await,
        Command::Cost(args) => cost::run(args, session).await,
        Command::Usage(command) => cost::usage(command, session).await,
        Command::Price(command) => cost::price(command, session).await,
        Command::Budget(command) => budget::run(command, session).await,
        Command::Audit(args) => audit::run(args, session).await,
        Command::A2a(command) => a2a::run(command, session).await,
        Command::Ofp(command) => ofp::run(command, session).await,
        Command::Credential(command) => credential::run(command, session),
        Command::Completions { shell } => help::complete(shell, session),
        Command::Token(command) => token::run(command, session).await,
        Command::Send(args) => mail::send(args, session).await,
        Command::Inbox(args) => mail::inbox(args, session).await,
        Command::Escalate(args) => escalation::escalate(args, session).await,
        Command::Escalations(args) => escalation::list(args, session).await,
        Command::Decide(args) => escalation::decide(args, session).await,
        Command::Decision(args) => escalation::decision(args, session).await,
        Command::Withdraw(args) => escalation::withdraw(args, session).await,
    }
    .map(|()| 0)
}
