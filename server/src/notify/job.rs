//! Watches for questions of which the Chief has not been notified, and sends notices of them.

use std::time::Duration;

use crewbus_local::home::Home;
use crewbus_nats::{Client, discovery::MetricsRegistry};
use crewbus_protocol::{
    ServiceName, Workspace,
    escalation::{Escalation, ListUnnotified, MarkNotified},
    pluralize, sanitize_line, shorten,
};
use tokio::time::sleep;

use super::settings::NotifySettings;

/// How soon new settings, or a change of leader, are noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long to wait after a warning that the settings cannot be read.
const UNREADABLE_SETTINGS_DELAY: Duration = Duration::from_secs(30);
/// The delay before a failed notice is sent again doubles from the first to the longest.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

const MAX_LISTED_QUESTIONS: usize = 10;
const MAX_SUMMARY_CHARS: usize = 300;
const MAX_LABELS_CHARS: usize = 100;

/// Runs beside each replica of the `escalation` service, and sends notices only while that replica leads.
///
/// `client` must call as that service.
pub async fn send_notices(client: &Client, home: &Home, metrics: &MetricsRegistry) -> ! {
    let workspace = client.workspace();
    let mut retry_delay = FIRST_RETRY_DELAY;
    loop {
        let is_leader = metrics.is_leader(ServiceName::Escalation, workspace);
        let settings = match NotifySettings::load(home, workspace) {
            Ok(Some(settings)) if is_leader => settings,
            Ok(_) => {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            Err(error) => {
                tracing::warn!("no notices are being sent: {error:#}");
                sleep(UNREADABLE_SETTINGS_DELAY).await;
                continue;
            }
        };
        let escalations = wait_for_unnotified(client).await;
        if escalations.is_empty() {
            continue;
        }

        match settings.channel.send(workspace, &notice_text(workspace, &escalations), &escalations).await {
            Ok(()) => {
                mark_notified(client, &escalations).await;
                retry_delay = FIRST_RETRY_DELAY;
                sleep(Duration::from_millis(settings.throttle_ms)).await;
            }
            Err(error) => {
                tracing::warn!("the Chief of {workspace} could not be notified, and will be tried again: {error:#}");
                sleep(retry_delay).await;
                retry_delay = MAX_RETRY_DELAY.min(2 * retry_delay);
            }
        }
    }
}

/// Returns nothing if no question comes within the poll interval.
async fn wait_for_unnotified(client: &Client) -> Vec<Escalation> {
    match client.wait(&ListUnnotified {}, POLL_INTERVAL).await {
        Ok(reply) => reply.escalations,
        Err(refusal) => {
            tracing::debug!("cannot list the questions that need a notice: {refusal}");
            Vec::new()
        }
    }
}

async fn mark_notified(client: &Client, escalations: &[Escalation]) {
    let ids = escalations.iter().map(|escalation| escalation.question.escalation_id).collect();
    if let Err(refusal) = client.call(&MarkNotified { ids }).await {
        tracing::debug!("a notice was sent but not recorded, so it may be repeated: {refusal}");
    }
}

fn notice_text(workspace: &Workspace, escalations: &[Escalation]) -> String {
    let count = pluralize(escalations.len(), "question");
    let mut lines = vec![format!("crewbus ({workspace}) has {count} for you. Answer with `crewbus chief`.")];
    for escalation in escalations.iter().take(MAX_LISTED_QUESTIONS) {
        let prefix = if escalation.reminders > 0 { "Still waiting: " } else { "" };
        let summary = shorten(&escalation.question.situation.summary, MAX_SUMMARY_CHARS);
        let labels = shorten(&escalation.question.labels().join(" / "), MAX_LABELS_CHARS);
        let target = escalation.question.target.as_ref().map(|target| format!(" ({target})")).unwrap_or_default();
        lines.push(sanitize_line(format!("• {prefix}{summary} [{labels}]{target}")));
    }
    lines.join("\n")
}
