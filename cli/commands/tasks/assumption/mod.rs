//! `crewbus assumption`: records what tasks take to be true, and the evidence for or against it.

mod view;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use crewbus_exec::{Capture, OutputSink, Secrets};
use crewbus_local::{
    environment::variable,
    input::read_text,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    AssumptionId, Code, TaskId, limits,
    memory::{Assume, AssumptionReply, AssumptionState, Assumptions, Basis, Confirm, Import, List, Refute, Show},
    pluralize, shorten,
};

use crate::{
    commands::messages::escalation::choice,
    import::assumptions,
    session::{Intent, Session},
};

/// How much of a command line is quoted in the evidence.
const MAX_COMMAND_LINE_CHARS: usize = 1_000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record something that the work takes to be true
    Add {
        /// A short name for the assumption, which tasks give in --assumes
        id: AssumptionId,
        /// What is taken to be true, in a sentence
        claim: String,
        /// How to test it
        #[arg(long, value_name = "TEXT")]
        method: Option<String>,
        /// What breaks if it is false
        #[arg(long, value_name = "TEXT")]
        blast_radius: Option<String>,
        /// A word to group it by, such as api
        #[arg(long)]
        category: Option<String>,
        /// How long it stays verified before it becomes stale [default: 30d]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        fresh: Option<Duration>,
    },
    /// Test an assumption with a command: exit code 0 verifies it, and any other marks it as failed
    Check {
        /// The assumption's id
        id: AssumptionId,
        /// The command to run, and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Add evidence that an assumption is true
    #[command(group = clap::ArgGroup::new("basis").required(true))]
    Confirm {
        /// The assumption's id
        id: AssumptionId,
        /// Where the documentation says so. This marks it as documented, not as verified
        #[arg(long, value_name = "TEXT", group = "basis")]
        docs: Option<String>,
        /// What you ran, and what happened. This marks it as verified
        #[arg(long, value_name = "TEXT", group = "basis")]
        ran: Option<String>,
    },
    /// Report that an assumption is false, which holds its tasks and asks the Chief how to go on
    Fail {
        /// The assumption's id. With --summary, an unknown id adds a new assumption
        id: AssumptionId,
        /// What you saw
        #[arg(long, value_name = "TEXT")]
        evidence: String,
        /// What turned out to be false, in a sentence
        #[arg(long, value_name = "TEXT")]
        summary: Option<String>,
        /// One more task that depends on it [default: CREWBUS_TASK_ID, if no task depends on it yet]
        #[arg(long, value_name = "ID")]
        task: Option<TaskId>,
        /// An option to offer the Chief; repeat it for more [default: workaround, build]
        #[arg(long = "option", value_name = "LABEL: DESCRIPTION | TRADEOFF")]
        options: Vec<String>,
        /// Which option you would choose, and why
        #[arg(long, value_name = "TEXT")]
        recommendation: Option<String>,
    },
    /// Show an assumption, with its evidence and its tasks
    Show {
        /// The assumption's id
        id: AssumptionId,
    },
    /// List the assumptions
    List {
        /// Only those in this state: unverified, documented, verified, stale or failed
        #[arg(long)]
        state: Option<AssumptionState>,
    },
    /// Add the assumptions in a file, keeping their ids
    Import {
        /// A registry in Thoughtbox's format, with one JSON object on each line
        file: PathBuf,
    },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = match command {
        Command::Show { .. } | Command::List { .. } => Intent::Read,
        _ => Intent::Change,
    };
    let client = session.connect(intent).await?;

    match command {
        Command::Add { id, claim, method, blast_radius, category, fresh } => {
            let request = Assume { id, claim, category, method, blast_radius, fresh_ms: millis(fresh) };
            let reply = client.call(&request).await?;
            session.show(&reply, view::headline)
        }
        Command::Check { id, command } => check(id, command, &client, session).await,
        Command::Confirm { id, docs, ran } => {
            let request = match ran {
                Some(evidence) => Confirm { id, basis: Basis::Run, evidence },
                None => Confirm { id, basis: Basis::Docs, evidence: docs.unwrap_or_default() },
            };
            let reply = client.call(&request).await?;
            session.show(&reply, view::headline)
        }
        Command::Fail { id, evidence, summary, task, options, recommendation } => {
            let options = options.iter().map(|text| choice(text)).collect();
            let request =
                Refute { id: Some(id), summary, evidence: Some(evidence), task_id: task, options, recommendation };
            let reply = refute(request, &client).await?;
            session.show(&reply, view::failure)
        }
        Command::Show { id } => {
            let reply = client.call(&Show { id }).await?;
            session.show(&reply, view::details)
        }
        Command::List { state } => {
            let assumptions = client.list_all(|cursor| List { state, cursor }).await?;
            session.show(&Assumptions { assumptions, cursor: None }, |reply| view::list(&reply.assumptions))
        }
        Command::Import { file } => import(&file, &client, session).await,
    }
}

/// Reports a failed assumption. If no task is known to depend on it, the caller's own task is taken to.
async fn refute(mut request: Refute, client: &Client) -> Result<AssumptionReply> {
    let id = request.id.clone().expect("both commands name the assumption");
    let has_tasks = match client.call(&Show { id }).await {
        Ok(reply) => !reply.assumption.tasks.is_empty(),
        // An unknown id makes a new assumption only if it comes with a summary. Otherwise a typo would make one, and
        // the tasks of the real assumption would keep running.
        Err(refusal) if refusal.code == Code::NotFound && request.summary.is_some() => false,
        Err(refusal) => return Err(refusal.into()),
    };
    if !has_tasks && request.task_id.is_none() {
        request.task_id = variable("CREWBUS_TASK_ID").and_then(|id| id.parse().ok());
    }
    Ok(client.call(&request).await?)
}

async fn check(id: AssumptionId, words: Vec<OsString>, client: &Client, session: &Session) -> Result<()> {
    // Refuse an unknown id before anything is run.
    client.call(&Show { id: id.clone() }).await?;

    let TestResult { passed, evidence } = run_test(words, session).await?;
    if passed {
        let reply = client.call(&Confirm { id, basis: Basis::Run, evidence }).await?;
        return session.show(&reply, view::headline);
    }

    let reply = refute(Refute { id: Some(id), evidence: Some(evidence), ..Refute::default() }, client).await?;
    let message = anstream::adapter::strip_str(&view::failure(&reply)).to_string();
    Err(Code::GateFailed.because(message).with_detail("escalation_id", reply.escalation_id).into())
}

struct TestResult {
    passed: bool,
    /// The command line, its exit status and the end of its output, with secrets redacted.
    evidence: String,
}

/// Runs the command that tests an assumption, and echoes its output to standard error.
async fn run_test(words: Vec<OsString>, session: &Session) -> Result<TestResult> {
    let texts: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let command_line = shlex::try_join(texts.iter().map(AsRef::as_ref))?;
    let words = crewbus_worker::find_program(words)?;

    let secrets = Secrets::with_token(&session.token(Intent::Change)?.reveal());
    let command_line = secrets.redact(&command_line);
    let sink = OutputSink { secrets, echo_to_stderr: true, log: None };

    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]);
    let capture = Capture::attach(&mut command, &sink)?;
    let status = command.status().await.with_context(|| format!("cannot start {command_line}"))?;
    // The command holds the writing end of the capture's pipe, which must be closed for the output to end.
    drop(command);
    let output = capture.finish().await;

    let evidence = format!("`{}` ended with {status}\n{output}", shorten(&command_line, MAX_COMMAND_LINE_CHARS));
    Ok(TestResult { passed: status.success(), evidence })
}

async fn import(file: &Path, client: &Client, session: &Session) -> Result<()> {
    let text = read_text(file, limits::MAX_IMPORT_BYTES)?;
    let registry = assumptions::read(&text, &file.display().to_string(), client.me())?;

    let mut reply = client.call(&Import { assumptions: registry.assumptions }).await?;
    reply.skipped += registry.retired;
    session.show(&reply, |reply| {
        format!("Imported {}, and skipped {}.", pluralize(reply.imported, "assumption"), reply.skipped)
    })
}
