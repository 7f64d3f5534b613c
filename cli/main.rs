//! The `crewbus` program. This crate parses arguments and prints results; the other crates do the work.

mod args;
mod commands;
mod help;
mod import;
mod logging;
mod output;
mod paths;
#[cfg(test)]
mod properties;
mod session;
mod target;

use std::{ffi::OsString, process::ExitCode};

use clap::{
    FromArgMatches, Parser,
    error::{ContextKind, ErrorKind},
};
use crewbus_exec::helper;
use crewbus_local::environment::variable;
use crewbus_protocol::Code;
use tokio::runtime::{Builder, Runtime};

use crate::{
    args::{Cli, Command},
    commands::harness,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit code with which a shell reports a command that it could not run.
const CANNOT_EXECUTE: u8 = 126;

fn main() -> ExitCode {
    let is_global_flag = |word: &OsString| word == "--json" || word == "--chief";
    let words: Vec<_> = std::env::args_os().skip(1).skip_while(is_global_flag).collect();
    if let Some(code) = run_without_parsing(&words) {
        return code;
    }
    let Cli { command, mut session } = match parse() {
        Ok(cli) => cli,
        Err(error) => return report_usage(&error),
    };

    let runtime = runtime_for(&command);
    let result = runtime.block_on(async {
        session.check_chief_flag().await?;
        command.run(&session).await
    });
    runtime.shutdown_background();
    ExitCode::from(result.unwrap_or_else(|error| output::report(&error, session.json)))
}

/// Runs the few commands that do not go through the argument parser. Returns `None` for any other.
///
/// The sandbox's helper and `hook` run very often and must start quickly. `hook` must also never exit with the
/// parser's code 2, which a harness takes for a denial.
fn run_without_parsing(words: &[OsString]) -> Option<ExitCode> {
    let (first, rest) = words.split_first()?;
    if first == helper::SUBCOMMAND {
        let code = helper::run(rest).unwrap_or_else(|error| output::report(&error, false).max(CANNOT_EXECUTE));
        return Some(ExitCode::from(code));
    }
    if first == "hook" && !rest.iter().any(|word| word == "--help" || word == "-h") {
        harness::hook::run(rest);
        return Some(ExitCode::SUCCESS);
    }
    if first == "help" && rest == ["--all"] {
        let code = match output::print(help::all_commands().trim_end()) {
            Ok(()) => 0,
            Err(error) => output::report(&error.into(), false),
        };
        return Some(ExitCode::from(code));
    }
    None
}

fn parse() -> Result<Cli, clap::Error> {
    match Cli::try_parse() {
        // The full help pages would slow the start of every command, so they are built only to be shown.
        Err(error)
            if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand) =>
        {
            let matches = help::command().try_get_matches()?;
            Cli::from_arg_matches(&matches)
        }
        result => result,
    }
}

/// Builds a runtime with no more threads than the command needs, since each thread adds to its start-up time.
fn runtime_for(command: &Command) -> Runtime {
    let mut builder =
        if command.needs_worker_threads() { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    if matches!(command, Command::Up(_)) && variable("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(crewbus_server::up::threads_per_process());
    }
    if matches!(command, Command::Mcp | Command::Attend(_)) {
        builder.worker_threads(1);
    }
    builder.enable_all().build().expect("the system can start a thread")
}

/// Prints help or the version, or a mistake in the command line. The parser returns all three as errors.
fn report_usage(error: &clap::Error) -> ExitCode {
    let wants_json = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    // If an output is closed, there is nowhere to report that. The exit code still tells the outcome.
    if error.use_stderr() && wants_json {
        _ = output::print(&Code::Invalid.because(error.to_string().trim()).to_json());
    }
    _ = error.print();

    let unexpected = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if unexpected.is_some_and(|word| !word.to_string().starts_with('-')) {
        output::note(
            "Put quotes round a text of several words, and round a glob so that the shell does not expand it.",
        );
    }
    ExitCode::from(error.exit_code() as u8)
}
