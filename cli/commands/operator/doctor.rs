//! `crewbus doctor`: looks at each thing that a crew depends on, and changes nothing.

use std::{net::TcpListener, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, DEFAULT_NATS_PORT, LOOPBACK},
    environment::variable,
    home::Home,
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, Verb, a2a, access, conversation, delegation, escalation, eval, lease, ledger, mail, memory, ofp,
    prompts, registry, status, tools, usage,
};
use crewbus_repo::{INTEGRATION_BRANCH, Project, config, git::Git};
use crewbus_views::text::joined;
use futures_util::future::{LocalBoxFuture, join_all};
use serde::Serialize;
use serde_json::json;

use crate::{
    bus::fetch,
    output::{BAD, GOOD, WARN, paint, print, sanitize_line, wrap},
    session::{self, Intent, Session},
};

const PATIENCE: Duration = Duration::from_secs(2);
/// The first with `merge-tree --write-tree`.
const OLDEST_GIT: [u32; 2] = [2, 38];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    level: Level,
    detail: String,
}

#[derive(Default)]
struct Findings {
    checks: Vec<Check>,
    /// That of the first fault.
    code: Option<Code>,
}

impl Findings {
    fn add(&mut self, name: &'static str, finding: Result<(Level, String)>) {
        let (level, detail) = finding.unwrap_or_else(|error| {
            self.code.get_or_insert(error.downcast_ref::<Refusal>().map_or(Code::Invalid, |refusal| refusal.code));
            (Level::Fault, format!("{error:#}"))
        });
        if !self.checks.iter().any(|check| check.detail == detail) {
            self.checks.push(Check { name, level, detail });
        }
    }
}

fn fine(detail: impl Into<String>) -> Result<(Level, String)> {
    Ok((Level::Ok, detail.into()))
}

fn warning(detail: impl Into<String>) -> Result<(Level, String)> {
    Ok((Level::Warning, detail.into()))
}

pub async fn run(session: &Session) -> Result<()> {
    let mut findings = Findings::default();
    findings.add("git", git().await);
    findings.add("nats-server", broker_program());
    let client = session.connect(Intent::Read).await.map(|client| client.with_timeout(PATIENCE));
    let client = match client {
        Ok(client) => {
            findings.add(
                "bus",
                fine(format!("{}, workspace {}, as {}", session::endpoint()?.url, client.workspace(), client.me())),
            );
            findings.add("services", services(&client).await);
            findings.add("ledger", storage(&client).await);
            Some(client)
        }
        Err(error) => {
            findings.add("bus", Err(error));
            if variable("CREWBUS_URL").is_none() && !Home::find()?.is_up() {
                findings.add("ports", ports());
            }
            None
        }
    };
    match Project::current().await.ok().flatten() {
        Some(project) => {
            findings.add("repository", repository(&project, client.as_ref()).await);
            findings.add("checks", checks(&project).await);
            findings.add("sandbox", sandbox(&project).await);
            findings.add("workers", workers(&project));
        }
        None => findings.add("repository", warning("this is not a git repository; `work` and `judge` need one")),
    }

    let Findings { checks, code } = findings;
    for Check { name, level, detail } in checks.iter().filter(|_| !session.json) {
        let mark = match level {
            Level::Ok => paint(GOOD, "ok   "),
            Level::Warning => paint(WARN, "warn "),
            Level::Fault => paint(BAD, "FAULT"),
        };
        print(&wrap(&format!("{mark} {name:12} {}", sanitize_line(detail)), 19))?;
    }
    let faults: Vec<_> = checks.iter().filter(|check| check.level == Level::Fault).map(|check| check.name).collect();
    match code {
        Some(code) => Err(code
            .because(format!("put this right first: {}", faults.join(", ")))
            .with_detail("checks", &checks)
            .into()),
        None => session.show(&json!({ "checks": checks }), |_| "No faults found.".to_owned()),
    }
}

async fn git() -> Result<(Level, String)> {
    let said = Git::at(Path::new(".")).run(&["--version"]).await?;
    let numbers: Vec<u32> = said.split([' ', '.']).filter_map(|word| word.parse().ok()).collect();
    ensure!(numbers[..] >= OLDEST_GIT[..], "{said} is too old; install {}.{} or later", OLDEST_GIT[0], OLDEST_GIT[1]);
    fine(said)
}

fn broker_program() -> Result<(Level, String)> {
    match fetch::find()? {
        Some(program) => fine(format!("{} at {}", fetch::version(&program)?, program.display())),
        None => warning("there is none on this machine yet; `crewbus up` fetches one"),
    }
}

fn ports() -> Result<(Level, String)> {
    match [DEFAULT_NATS_PORT, DEFAULT_HTTP_PORT].into_iter().find(|port| TcpListener::bind((LOOPBACK, *port)).is_err())
    {
        Some(port) => warning(format!("another program has port {port}; give `start` or `up` --port 0 --http-port 0")),
        None => fine(format!("{DEFAULT_NATS_PORT} and {DEFAULT_HTTP_PORT} are free")),
    }
}

/// The service and the cause, if it does not answer. A refusal of its own is an answer.
fn silence<V: Verb + 'static>(client: &Client, request: V) -> LocalBoxFuture<'_, Option<(&'static str, Refusal)>> {
    Box::pin(async move {
        let refusal = client.call(&request).await.err().filter(|refusal| refusal.code.is_transient())?;
        Some((V::spec().service.as_str(), refusal))
    })
}

async fn services(client: &Client) -> Result<(Level, String)> {
    let history = conversation::History { session_id: "doctor".parse().expect("it is a label") };
    let answers = join_all([
        silence(client, access::Whoami {}),
        silence(client, registry::List::default()),
        silence(client, lease::List::default()),
        silence(client, delegation::WatchBoard::default()),
        silence(client, mail::Summary {}),
        silence(client, escalation::List::default()),
        silence(client, status::List::default()),
        silence(client, memory::List::default()),
        silence(client, usage::ShowPrices {}),
        silence(client, tools::List::default()),
        silence(client, prompts::List { cursor: None }),
        silence(client, eval::Latest {}),
        silence(client, history),
        silence(client, a2a::ShowDirectory {}),
        silence(client, ofp::ListExternalAgents {}),
    ]);
    let silent: Vec<_> = answers.await.into_iter().flatten().collect();
    let Some((_, first)) = silent.first() else { return fine("all that keep state answer") };
    let names = silent.iter().map(|(service, _)| *service).collect::<Vec<_>>().join(" ");
    let cause = first.message.split("; ").next().unwrap_or_default();
    Err(first.code.because(format!("{cause}; restart `crewbus up`, or run `crewbus serve {names}`")).into())
}

async fn storage(client: &Client) -> Result<(Level, String)> {
    let report = client.call(&ledger::Health {}).await?;
    let size = format!("{:.1} MB on nats-server {}", report.bytes as f64 / 1e6, report.broker_version);
    match report.fsync {
        Some(true) => fine(format!("{size}, synced on every write")),
        _ => warning(format!(
            "{size}, not synced on every write, so a power cut can lose work; set `sync_interval: always` in the \
             broker"
        )),
    }
}

async fn repository(project: &Project, client: Option<&Client>) -> Result<(Level, String)> {
    let repository = project.repository().await?;
    let watch = delegation::WatchBoard { repository: Some(repository.clone()), ..Default::default() };
    if let Some(client) = client
        && let Some(head) = client.call(&watch).await.ok().and_then(|board| board.head)
    {
        let missing = || {
            format!(
                "the integration head {} is not in this clone; run workers and judges in the one that has it",
                head.short()
            )
        };
        project.git.resolve_commit(head.as_str()).await?.with_context(missing)?;
        let base = project.base_commit().await?;
        if !project.git.is_ancestor(&base, &head).await? && !project.git.is_ancestor(&head, &base).await? {
            return warning("the crew does not have your latest commits yet; a judge merges them in".to_owned());
        }
        if project.git.resolve_commit(INTEGRATION_BRANCH).await?.as_ref() != Some(&head) {
            return warning(format!(
                "{INTEGRATION_BRANCH} is not at {}, as the ledger says; `crewbus judge` moves it, unless it is checked out",
                head.short()
            ));
        }
    }
    fine(format!("{}, known as {repository:.12}", project.git.directory.display()))
}

async fn checks(project: &Project) -> Result<(Level, String)> {
    let committed = project.committed_config().await?;
    if committed != project.draft_config()? {
        return warning(format!("{} has changes that count only once they are committed", config::PATH));
    }
    match committed.check_command("default") {
        Some(command) => fine(format!("the default is `{command}`")),
        None => warning(format!(
            "with no default, a task without --check waits for you; commit [checks] default = \"…\" in {}",
            config::PATH
        )),
    }
}

async fn sandbox(project: &Project) -> Result<(Level, String)> {
    match project.sandbox(&project.committed_config().await?).await? {
        sandbox if sandbox.is_enabled() => {
            fine(format!("{sandbox}; it refused a hidden file, a write outside its slot and a socket, as it must"))
        }
        _ => warning("it is switched off, so agents and checks can read and change all that you can"),
    }
}

fn workers(project: &Project) -> Result<(Level, String)> {
    let config = project.draft_config()?;
    crewbus_worker::supervisor::require_programs(&config)?;
    let all = config.workers;
    match all.is_empty() {
        true => {
            fine(format!("none in {}, so `start` runs only a judge; `crewbus work` adds one by hand", config::PATH))
        }
        false => fine(joined(all.keys())),
    }
}
