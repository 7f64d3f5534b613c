//! Tells the Chief, by webhook or command, that questions are waiting.
//!
//! What has gone out is in the ledger, so a restart loses nothing, and at worst repeats one notice. The address is a
//! secret: it stays in the home of the process that runs the escalation service, and out of every message.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_exec::{AGENT_VARIABLES, ProcessGroup, input_file, shell_command};
use crewbus_local::{
    files::write_private,
    home::Home,
    time::{millis, parse_duration},
};
use crewbus_nats::{ServiceConnections, discovery::MetricsRegistry};
use crewbus_protocol::{
    Code, Refusal, ServiceName, Workspace,
    escalation::{Escalation, ListUnnotified, MarkNotified},
    pluralize, shorten,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    output::sanitize_line,
    session::{Intent, Session},
};

const PATIENCE: Duration = Duration::from_secs(20);
/// How soon a new setting, or a change of leader, is noticed.
const GLANCE: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);
const LISTED: usize = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Choose where notices go
    #[command(group = clap::ArgGroup::new("channel").required(true))]
    Set {
        /// A webhook that takes Slack's format
        #[arg(long, value_name = "URL", group = "channel")]
        slack: Option<String>,
        /// A webhook that takes plain JSON
        #[arg(long, value_name = "URL", group = "channel")]
        webhook: Option<String>,
        /// A shell command; it gets the JSON on standard input, and the text in CREWBUS_NOTICE
        #[arg(long, group = "channel")]
        command: Option<String>,
        /// At most one notice in this long; what comes meanwhile goes in the next
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "5m")]
        throttle: Duration,
    },
    /// Send a notice now, to see that it arrives
    Test,
    /// Send no more
    Off,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Channel {
    Slack(String),
    Webhook(String),
    Command(String),
}

#[derive(Serialize, Deserialize)]
struct Setting {
    channel: Channel,
    throttle_ms: u64,
}

fn file(home: &Home, workspace: &Workspace) -> PathBuf {
    home.join(format!("notify/{workspace}.json"))
}

fn setting(home: &Home, workspace: &Workspace) -> Option<Setting> {
    serde_json::from_slice(&std::fs::read(file(home, workspace)).ok()?).ok()
}

fn text(workspace: &Workspace, escalations: &[Escalation]) -> String {
    let lines = escalations.iter().take(LISTED).map(|Escalation { question, reminders, .. }| {
        let (summary, labels) =
            (shorten(&question.situation.summary, 300), shorten(&question.labels().join(" / "), 100));
        sanitize_line(format!("• {}{summary} [{labels}]", if *reminders > 0 { "Still waiting: " } else { "" }))
    });
    let heading = format!(
        "crewbus ({workspace}) has {} for you. Answer with `crewbus chief`.",
        pluralize(escalations.len(), "question")
    );
    [heading].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
}

impl Channel {
    async fn send(&self, workspace: &Workspace, text: String, escalations: &[Escalation]) -> Result<()> {
        let plain = json!({ "workspace": workspace, "text": text, "escalations": escalations });
        let (url, body) = match self {
            Self::Webhook(url) => (url, plain),
            // With these three escaped, an agent's words can neither mention a channel nor hide a link.
            Self::Slack(url) => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                (url, json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false }))
            }
            Self::Command(script) => {
                let mut command = shell_command(script);
                let mut group = ProcessGroup::new()?;
                for name in AGENT_VARIABLES {
                    command.env_remove(name);
                }
                command.env("CREWBUS_NOTICE", text).stdin(input_file(&plain.to_string())?).stdout(Stdio::null());
                let status =
                    timeout(PATIENCE, group.spawn(command)?.wait()).await.context("the command took too long")??;
                ensure!(status.success(), "the command failed ({status})");
                return Ok(());
            }
        };
        crate::bus::tls::install_provider();
        let client =
            reqwest::Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none()).build()?;
        let answer = client.post(url).header("content-type", "application/json").body(body.to_string()).send().await;
        let status = answer.map_err(reqwest::Error::without_url)?.status();
        ensure!(status.is_success(), "the webhook answered {status}");
        Ok(())
    }
}

/// Runs beside each copy of the escalation service, and acts only beside its leader.
pub async fn watch(links: ServiceConnections, workspace: Workspace, home: Home, meters: MetricsRegistry) -> Result<()> {
    let (client, mut retry) = (links.service_client(&workspace, ServiceName::Escalation).await?, FIRST_RETRY);
    loop {
        let Some(Setting { channel, throttle_ms }) =
            setting(&home, &workspace).filter(|_| meters.is_leader(ServiceName::Escalation, &workspace))
        else {
            sleep(GLANCE).await;
            continue;
        };
        let waiting = client.wait(&ListUnnotified {}, GLANCE).await.map(|reply| reply.escalations).unwrap_or_default();
        if waiting.is_empty() {
            continue;
        }
        match channel.send(&workspace, text(&workspace, &waiting), &waiting).await {
            Ok(()) => {
                _ = client
                    .call(&MarkNotified { ids: waiting.iter().map(|one| one.question.escalation_id).collect() })
                    .await;
                retry = FIRST_RETRY;
                sleep(Duration::from_millis(throttle_ms)).await;
            }
            Err(error) => {
                tracing::warn!("the Chief of {workspace} could not be notified, and will be tried again: {error:#}");
                sleep(retry).await;
                retry = SLOWEST_RETRY.min(2 * retry);
            }
        }
    }
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let (token, home) = (session.token(Intent::Change)?, Home::find()?);
    if !token.name.is_chief() {
        return Err(Code::Forbidden.because("only the Chief chooses where notices go").into());
    }
    let workspace = &token.workspace;
    let said = match command {
        Command::Set { slack, webhook, command, throttle } => {
            if slack
                .iter()
                .chain(&webhook)
                .any(|url| !reqwest::Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http")))
            {
                return Err(Refusal::invalid("URL", "give one that begins https:// or http://").into());
            }
            let channel = slack.map(Channel::Slack).or(webhook.map(Channel::Webhook)).or(command.map(Channel::Command));
            let (channel, throttle_ms) =
                (channel.expect("one is required"), millis(Some(throttle)).unwrap_or_default());
            write_private(&file(&home, workspace), &serde_json::to_string(&Setting { channel, throttle_ms })?)?;
            "Notices are on. `crewbus notify test` sends one now."
        }
        Command::Test => {
            let setting = setting(&home, workspace).context("notices are off; see `crewbus notify set --help`")?;
            setting
                .channel
                .send(workspace, format!("crewbus ({workspace}) will tell you here when it has a question."), &[])
                .await?;
            "It was accepted."
        }
        Command::Off => {
            setting(&home, workspace).map(|_| std::fs::remove_file(file(&home, workspace))).transpose()?;
            "Notices are off."
        }
    };
    session.show(&json!({ "notifying": setting(&home, workspace).is_some() }), |_| said.to_owned())
}
