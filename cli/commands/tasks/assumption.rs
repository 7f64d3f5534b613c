//! `crewbus assumption`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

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
    memory::{
        Assume, Assumption, AssumptionReply, AssumptionState, Assumptions, Basis, Confirm, Import, List, Refute, Show,
    },
    pluralize,
};
use crewbus_views::text::{ago, joined};

use crate::{
    commands::messages::escalation::choice,
    import::assumption_file,
    output::{BAD, BOLD, DIM, GOOD, WARN, block, optional, paint, sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record something that the work takes to be true
    Add {
        id: AssumptionId,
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
        /// How long a verification lasts [default: 30d]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        fresh: Option<Duration>,
    },
    /// Run a command against the real thing: exit 0 verifies the assumption, and anything else fails it
    Check {
        id: AssumptionId,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Add evidence that it holds
    #[command(group = clap::ArgGroup::new("basis").required(true))]
    Confirm {
        id: AssumptionId,
        /// Where the documentation says so; this does not verify it
        #[arg(long, value_name = "TEXT", group = "basis")]
        docs: Option<String>,
        /// What you ran, and what it did
        #[arg(long, value_name = "TEXT", group = "basis")]
        ran: Option<String>,
    },
    /// Say that it is false: its tasks are held, and the Chief is asked
    Fail {
        id: AssumptionId,
        /// What you saw
        #[arg(long, value_name = "TEXT")]
        evidence: String,
        /// What is not so, in a sentence
        #[arg(long, value_name = "TEXT")]
        summary: Option<String>,
        /// A task that rests on it too [default: that of `work`, if no task names it]
        #[arg(long, value_name = "ID")]
        task: Option<TaskId>,
        /// A way to go on [default: workaround, build]
        #[arg(long = "option", value_name = "LABEL: DESCRIPTION | TRADEOFF")]
        options: Vec<String>,
        /// Which way you would take, and why
        #[arg(long, value_name = "TEXT")]
        recommendation: Option<String>,
    },
    /// Show one, with its evidence and its tasks
    Show { id: AssumptionId },
    /// List them
    List {
        /// unverified, documented, verified, stale or failed
        #[arg(long)]
        state: Option<AssumptionState>,
    },
    /// Add those of a registry in JSON lines, keeping their ids
    Import { file: PathBuf },
}

fn headline(
    AssumptionReply { assumption: Assumption { id, state, claim, .. }, escalation_id }: &AssumptionReply,
) -> String {
    let style = match state {
        AssumptionState::Verified => GOOD,
        AssumptionState::Failed => BAD,
        _ => WARN,
    };
    let asked =
        escalation_id.map(|id| format!("\nIts tasks are held, and the Chief has been asked ({:.8}).", id.to_string()));
    format!(
        "{} is {}: {}{}",
        paint(BOLD, sanitize_line(id)),
        paint(style, state),
        sanitize_line(claim),
        asked.unwrap_or_default()
    )
}

fn failure(reply: &AssumptionReply) -> String {
    let settled = "\nThe Chief has already said how to go on. If that no longer serves, use `crewbus escalate`.";
    headline(reply) + if reply.escalation_id.is_none() { settled } else { "" }
}

fn full(reply: &AssumptionReply) -> String {
    let Assumption { method, blast_radius, source, verified_at, tasks, evidence, .. } = &reply.assumption;
    let fields = [
        ("verified", optional(verified_at.map(ago))),
        ("test", optional(method.as_ref())),
        ("at stake", optional(blast_radius.as_ref())),
        ("source", optional(source.as_ref())),
        ("tasks", joined(tasks)),
    ];
    let fields = fields
        .iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| format!("  {} {text}", paint(DIM, format!("{name:9}"))));
    let evidence = evidence.iter().map(|one| {
        let how = if one.basis == Basis::Run { "ran it" } else { "read about it" };
        let heading =
            format!("{} {how} {}, and it {}", one.by, ago(one.at), if one.holds { "held" } else { "did not hold" });
        format!("\n{}\n{}", paint(BOLD, heading), block(&one.text, 2))
    });
    [headline(reply)].into_iter().chain(fields).chain(evidence).collect::<Vec<_>>().join("\n")
}

fn list(Assumptions { assumptions, .. }: &Assumptions) -> String {
    if assumptions.is_empty() {
        return "No assumptions. `crewbus assumption add ID CLAIM` records one.".to_owned();
    }
    let row = |one: &Assumption| {
        [
            one.id.to_string(),
            one.state.to_string(),
            optional(one.verified_at.map(ago)),
            one.tasks.len().to_string(),
            one.claim.clone(),
        ]
    };
    table(["ID", "STATE", "LAST RUN", "TASKS", "CLAIM"], assumptions.iter().map(row))
}

async fn fail(mut report: Refute, client: &Client) -> Result<AssumptionReply> {
    let known = match client.call(&Show { id: report.id.clone().expect("the command names one") }).await {
        // A slip in the id must not pass for a new assumption, and leave the real one's tasks running.
        Err(refusal) if refusal.code == Code::NotFound && report.summary.is_some() => None,
        reply => Some(reply?.assumption),
    };
    let own = variable("CREWBUS_TASK_ID").filter(|_| known.is_none_or(|known| known.tasks.is_empty()));
    report.task_id = report.task_id.or(own.and_then(|id| id.parse().ok()));
    Ok(client.call(&report).await?)
}

async fn check(id: AssumptionId, words: Vec<OsString>, client: &Client, session: &Session) -> Result<()> {
    client.call(&Show { id: id.clone() }).await?;
    let shown: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let shown = shlex::try_join(shown.iter().map(AsRef::as_ref))?;
    let words = crewbus_worker::find_program(words)?;
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]);
    let sink = OutputSink {
        secrets: Secrets::with_token(&session.token(Intent::Change)?.reveal()),
        echo_to_stderr: true,
        log_file: None,
    };
    let capture = Capture::attach(&mut command, &sink)?;
    let status = { command }.status().await.with_context(|| format!("cannot start {}", sink.secrets.redact(&shown)))?;
    let evidence = format!(
        "`{}` ended with {status}\n{}",
        crewbus_protocol::shorten(&sink.secrets.redact(&shown), 1_000),
        capture.finish().await
    );
    if status.success() {
        return session.show(&client.call(&Confirm { id, basis: Basis::Run, evidence }).await?, headline);
    }
    let reply = fail(Refute { id: Some(id), evidence: Some(evidence), ..Refute::default() }, client).await?;
    Err(Code::GateFailed
        .because(anstream::adapter::strip_str(&failure(&reply)).to_string())
        .with_detail("escalation_id", reply.escalation_id)
        .into())
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let reads = matches!(command, Command::Show { .. } | Command::List { .. });
    let client = &session.connect(if reads { Intent::Read } else { Intent::Change }).await?;
    match command {
        Command::Add { id, claim, method, blast_radius, category, fresh } => {
            let assume = Assume { id, claim, category, method, blast_radius, fresh_ms: millis(fresh) };
            session.show(&client.call(&assume).await?, headline)
        }
        Command::Check { id, command } => check(id, command, client, session).await,
        Command::Confirm { id, docs, ran } => {
            let basis = if ran.is_some() { Basis::Run } else { Basis::Docs };
            session
                .show(&client.call(&Confirm { id, basis, evidence: ran.or(docs).unwrap_or_default() }).await?, headline)
        }
        Command::Fail { id, evidence, summary, task, options, recommendation } => {
            let options = options.iter().map(|text| choice(text)).collect();
            let report =
                Refute { id: Some(id), summary, evidence: Some(evidence), task_id: task, options, recommendation };
            session.show(&fail(report, client).await?, failure)
        }
        Command::Show { id } => session.show(&client.call(&Show { id }).await?, full),
        Command::List { state } => session.show(
            &Assumptions { assumptions: client.list_all(|cursor| List { state, cursor }).await?, cursor: None },
            list,
        ),
        Command::Import { file } => {
            let (assumptions, retired) = assumption_file::read(
                &read_text(&file, limits::MAX_IMPORT_BYTES)?,
                &file.display().to_string(),
                client.me(),
            )?;
            let mut reply = client.call(&Import { assumptions }).await?;
            reply.skipped += retired;
            session.show(&reply, |reply| {
                format!("Imported {}, and skipped {}.", pluralize(reply.imported, "assumption"), reply.skipped)
            })
        }
    }
}
