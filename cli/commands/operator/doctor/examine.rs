//! `doctor`'s examinations of the machine, the bus and the repository.

use std::{net::TcpListener, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, DEFAULT_NATS_PORT, LOOPBACK},
    environment::variable,
    home::Home,
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, ServiceName, Verb, a2a, access, conversation, delegation, escalation, eval, lease, ledger, mail, memory,
    ofp, prompts, registry, status, tools, usage,
};
use crewbus_repo::{Project, config, git::Git, stack::crew_branch};
use crewbus_server::broker::{install, program::supported_version};
use crewbus_views::text::joined;
use futures_util::future::{LocalBoxFuture, join_all};

use super::report::{Finding, Report};
use crate::{
    commands::operator::print_progress,
    session::{self, Intent, Session},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// The major and minor version of the first git that has `merge-tree --write-tree`.
const MIN_GIT_VERSION: [u32; 2] = [2, 38];

/// Runs every examination that applies here.
pub async fn everything(session: &Session) -> Result<Report> {
    let mut report = Report::default();
    report.add("git", git_version().await);
    report.add("nats-server", broker_program());
    let client = examine_bus(session, &mut report).await?;

    match crate::target::users_project().await {
        Ok(Some(project)) => {
            report.add("repository", repository(&project, client.as_ref()).await);
            report.add("checks", default_check(&project).await);
            report.add("sandbox", sandbox(&project).await);
            report.add("workers", workers(&project));
        }
        Ok(None) => {
            let detail = "this is not a git repository; `work` and `judge` need one";
            report.add("repository", Ok(Finding::Warning(detail.to_owned())));
        }
        Err(error) => report.add("repository", Err(error)),
    }
    Ok(report)
}

/// Returns a client for the later examinations, if the bus can be reached.
async fn examine_bus(session: &Session, report: &mut Report) -> Result<Option<Client>> {
    let client = match session.connect(Intent::Read).await {
        Ok(client) => client.with_timeout(CALL_TIMEOUT),
        Err(error) => {
            report.add("bus", Err(error));
            if variable("CREWBUS_URL").is_none() && !Home::find()?.is_up() {
                report.add("ports", Ok(default_ports()));
            }
            return Ok(None);
        }
    };

    let url = session::endpoint()?.url;
    report.add("bus", Ok(Finding::Ok(format!("{url}, workspace {}, as {}", client.workspace(), client.me()))));
    report.add("services", services(&client).await);
    report.add("ledger", ledger_storage(&client).await);
    Ok(Some(client))
}

async fn git_version() -> Result<Finding> {
    let version = Git::at(Path::new(".")).run(&["--version"]).await?;
    let numbers: Vec<u32> = version.split([' ', '.']).filter_map(|word| word.parse().ok()).collect();
    let [major, minor] = MIN_GIT_VERSION;
    ensure!(numbers[..] >= MIN_GIT_VERSION[..], "{version} is too old; install {major}.{minor} or later");
    Ok(Finding::Ok(version))
}

fn broker_program() -> Result<Finding> {
    let Some(program) = install::find(print_progress)? else {
        return Ok(Finding::Warning("there is none on this machine yet; `crewbus up` fetches one".to_owned()));
    };
    Ok(Finding::Ok(format!("{} at {}", supported_version(&program)?, program.display())))
}

fn default_ports() -> Finding {
    for port in [DEFAULT_NATS_PORT, DEFAULT_HTTP_PORT] {
        if TcpListener::bind((LOOPBACK, port)).is_err() {
            let detail = format!("another program has port {port}; give `start` or `up` --port 0 --http-port 0");
            return Finding::Warning(detail);
        }
    }
    Finding::Ok(format!("{DEFAULT_NATS_PORT} and {DEFAULT_HTTP_PORT} are free"))
}

/// A service that did not answer, and why.
struct Outage {
    service: ServiceName,
    refusal: Refusal,
}

/// Sends a request to see whether its service is running. A refusal from the service itself counts as an answer.
fn probe<V: Verb + 'static>(client: &Client, request: V) -> LocalBoxFuture<'_, Option<Outage>> {
    Box::pin(async move {
        match client.call(&request).await {
            Err(refusal) if refusal.code.is_transient() => Some(Outage { service: V::spec().service, refusal }),
            _ => None,
        }
    })
}

/// Sends one harmless request to each stateful service.
async fn services(client: &Client) -> Result<Finding> {
    let probes = [
        probe(client, access::Whoami {}),
        probe(client, registry::List::default()),
        probe(client, lease::List::default()),
        probe(client, delegation::WatchBoard::default()),
        probe(client, mail::Summary {}),
        probe(client, escalation::List::default()),
        probe(client, status::List::default()),
        probe(client, memory::List::default()),
        probe(client, usage::ShowPrices::default()),
        probe(client, tools::List::default()),
        probe(client, prompts::List { cursor: None }),
        probe(client, eval::Latest {}),
        probe(client, conversation::History { session_id: "doctor".parse().expect("it is a valid label") }),
        probe(client, a2a::ShowDirectory {}),
        probe(client, ofp::ListExternalAgents {}),
    ];
    let outages: Vec<Outage> = join_all(probes).await.into_iter().flatten().collect();
    let Some(first) = outages.first() else {
        return Ok(Finding::Ok("every service that keeps state answers".to_owned()));
    };

    let names: Vec<_> = outages.iter().map(|outage| outage.service.as_str()).collect();
    // A refusal's message is its cause, a semicolon and its advice. The advice is replaced, to cover all the services.
    let cause = first.refusal.message.split("; ").next().unwrap_or_default();
    let message = format!("{cause}; restart `crewbus up`, or run `crewbus serve {}`", names.join(" "));
    Err(first.refusal.code.because(message).into())
}

async fn ledger_storage(client: &Client) -> Result<Finding> {
    let health = client.call(&ledger::Health {}).await?;
    let size = format!("{:.1} MB on nats-server {}", health.bytes as f64 / 1e6, health.broker_version);
    if health.fsync == Some(true) {
        return Ok(Finding::Ok(format!("{size}, synced on every write")));
    }
    Ok(Finding::Warning(format!(
        "{size}, not synced on every write, so a power cut can lose work; set `sync_interval: always` in the broker"
    )))
}

async fn repository(project: &Project, client: Option<&Client>) -> Result<Finding> {
    let repository = project.repository().await?;
    let request = delegation::WatchBoard { repository: Some(repository.clone()), ..Default::default() };
    // If the bus does not answer, an earlier examination has reported that.
    if let Some(client) = client
        && let Ok(board) = client.call(&request).await
    {
        for stack in &board.stacks {
            if let Some(warning) = stack_warning(project, stack).await? {
                return Ok(Finding::Warning(warning));
            }
        }
    }
    Ok(Finding::Ok(format!("{}, known as {repository:.12}", project.git.directory.display())))
}

/// Compares this clone with what the ledger says about a stack.
async fn stack_warning(project: &Project, stack: &delegation::StackSummary) -> Result<Option<String>> {
    let base = &stack.id.base;
    if let Some(reason) = stack.hold_reason() {
        return Ok(Some(format!("the work for {base} is held, because {reason}")));
    }
    let Some(head) = stack.head.as_ref().filter(|_| stack.has_tasks()) else { return Ok(None) };
    let git = &project.git;
    let short_head = head.short();
    git.resolve_commit(head.as_str()).await?.with_context(|| {
        format!("the crew's work for {base}, {short_head}, is not in this clone; run workers and judges in the one that has it")
    })?;

    if project.read_branch(base).await?.map(|tip| tip.commit) != stack.base_commit {
        return Ok(Some(format!(
            "the crew does not have your latest commits on {base} yet; a judge replays its work on them"
        )));
    }
    let branch = crew_branch(stack);
    if git.resolve_commit(&branch).await?.as_ref() != Some(head) {
        return Ok(Some(format!(
            "{branch} is not at {short_head}, where the ledger has it; `crewbus judge` moves it, unless it is checked out"
        )));
    }
    Ok(None)
}

async fn default_check(project: &Project) -> Result<Finding> {
    let committed = project.committed_config().await?;
    if committed != project.draft_config()? {
        return Ok(Finding::Warning(format!("{} has changes that count only once they are committed", config::PATH)));
    }

    Ok(match committed.check_command("default") {
        Some(command) => Finding::Ok(format!("the default is `{command}`")),
        None => Finding::Warning(format!(
            "with no default, a task without --check waits for you; commit [checks] default = \"…\" in {}",
            config::PATH
        )),
    })
}

/// Preparing the sandbox also tests it, and fails if it lets anything through.
async fn sandbox(project: &Project) -> Result<Finding> {
    let config = project.committed_config().await?;
    let sandbox = project.sandbox(&config).await?;
    if !sandbox.is_enabled() {
        let detail = "it is switched off, so agents and checks can read and change all that you can";
        return Ok(Finding::Warning(detail.to_owned()));
    }
    Ok(Finding::Ok(format!("{sandbox}; it refused a hidden file, a write outside its slot and a socket, as it must")))
}

fn workers(project: &Project) -> Result<Finding> {
    let config = project.draft_config()?;
    crewbus_worker::supervisor::require_programs(&config)?;
    if config.workers.is_empty() {
        let detail = format!("none in {}, so `start` runs only a judge; `crewbus work` adds one by hand", config::PATH);
        return Ok(Finding::Ok(detail));
    }
    Ok(Finding::Ok(joined(config.workers.keys())))
}
