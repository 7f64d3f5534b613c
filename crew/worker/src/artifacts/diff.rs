//! Stores a diff.

use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    artifacts::{Artifact, DiffSummary, Put, page_length},
    limits,
};

use super::TIMEOUT;

/// Stores the text without its secrets. That replaces an earlier version of the artifact.
pub async fn store_diff(
    client: &Client,
    id: &TaskId,
    artifact: Artifact,
    text: &str,
    mut summary: DiffSummary,
    secrets: &Secrets,
) -> Result<(), Refusal> {
    let text = secrets.redact_diff(text);
    let mut pages = Vec::new();
    let mut rest = text.as_str();
    while pages.is_empty() || (!rest.is_empty() && pages.len() < limits::MAX_ARTIFACT_PAGES) {
        let length = page_length(rest);
        pages.push(&rest[..length]);
        rest = &rest[length..];
    }
    summary.is_cut |= !rest.is_empty();
    for name in summary.new_dependencies.iter_mut().chain(&mut summary.protected) {
        *name = secrets.redact_output(name);
    }

    let client = client.clone().with_timeout(TIMEOUT);
    for (page, text) in pages.iter().enumerate().rev() {
        let request = Put {
            id: id.clone(),
            artifact: artifact.clone(),
            page,
            pages: pages.len(),
            text: (*text).to_owned(),
            summary: (page == 0).then(|| summary.clone()),
        };
        client.call(&request).await?;
    }
    Ok(())
}
