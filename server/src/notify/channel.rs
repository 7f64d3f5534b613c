//! Delivers one notice, to a webhook or to a command.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_exec::{AGENT_VARIABLES, ProcessGroup, input_file, shell_command};
use crewbus_protocol::{Refusal, Workspace, escalation::Escalation};
use futures_util::{FutureExt, future::LocalBoxFuture};
use reqwest::{Url, header::CONTENT_TYPE, redirect::Policy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::tls::install_crypto_provider;

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(20);

/// Where notices go.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// The URL of a webhook that takes Slack's format.
    Slack(String),
    /// The URL of a webhook that takes plain JSON.
    Webhook(String),
    /// A shell command. It gets the JSON on standard input, and the text in `CREWBUS_NOTICE`.
    Command(String),
}

impl Channel {
    /// Sends a notice that has no questions, to show that notices arrive.
    pub fn send_test<'a>(&'a self, workspace: &'a Workspace) -> LocalBoxFuture<'a, Result<()>> {
        async move {
            let text = format!("crewbus ({workspace}) will tell you here when it has a question.");
            self.send(workspace, &text, &[]).await
        }
        .boxed_local()
    }

    pub(super) async fn send(&self, workspace: &Workspace, text: &str, escalations: &[Escalation]) -> Result<()> {
        let notice = json!({ "workspace": workspace, "text": text, "escalations": escalations });
        match self {
            Self::Slack(url) => post(url, &slack_message(text)).await,
            Self::Webhook(url) => post(url, &notice).await,
            Self::Command(script) => run_command(script, text, &notice).await,
        }
    }

    /// Refuses a webhook's address that is not an HTTP URL. The refusal does not quote the address.
    pub(super) fn validate(&self) -> Result<(), Refusal> {
        if let Self::Slack(url) | Self::Webhook(url) = self
            && !Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"))
        {
            return Err(Refusal::invalid("URL", "give one that begins https:// or http://"));
        }
        Ok(())
    }
}

fn slack_message(text: &str) -> Value {
    // With these three escaped, an agent's words can neither mention a channel nor hide a link.
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({ "text": escaped, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
}

async fn post(url: &str, body: &Value) -> Result<()> {
    install_crypto_provider();
    let client = reqwest::Client::builder().timeout(DELIVERY_TIMEOUT).redirect(Policy::none()).build()?;
    let request = client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string());

    // The URL is a secret, so it is removed from the error.
    let status = request.send().await.map_err(reqwest::Error::without_url)?.status();
    ensure!(status.is_success(), "the webhook answered {status}");
    Ok(())
}

async fn run_command(script: &str, text: &str, notice: &Value) -> Result<()> {
    let mut command = shell_command(script);
    for name in AGENT_VARIABLES {
        command.env_remove(name);
    }
    command.env("CREWBUS_NOTICE", text).stdin(input_file(&notice.to_string())?).stdout(Stdio::null());

    let mut group = ProcessGroup::new()?;
    let mut child = group.spawn(command)?;
    let status = timeout(DELIVERY_TIMEOUT, child.wait()).await.context("the command took too long")??;
    ensure!(status.success(), "the command failed ({status})");
    Ok(())
}
