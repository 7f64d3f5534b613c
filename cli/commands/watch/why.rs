//! `crewbus why`: explains what a task, an agent, an escalation or a resource is waiting for.

use std::path::Path;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Code, Resource, delegation::Reasons};
use crewbus_views::why::{explain_id, explain_resources};

use crate::{
    output::{BOLD, bullet, paint, sanitize_line},
    paths,
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// A task's id, an agent's name, an escalation's id, a path, or another resource such as port:8080
    id: String,
}

pub async fn run(Args { id }: Args, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let reasons = match explain_id(&id, &client).await? {
        Some(reasons) => Some(reasons),
        None => explain_as_resource(&id, &client).await?,
    };
    let Some(reasons) = reasons else {
        let message = format!(
            "{id} is not a task, an agent, an escalation or a file; `crewbus status` and `crewbus task list` show what \
             there is"
        );
        return Err(Code::NotFound.because(message).into());
    };

    session.show(&Reasons { reasons }, |result| {
        let mut lines = vec![paint(BOLD, sanitize_line(&id))];
        lines.extend(result.reasons.iter().map(|reason| bullet(reason)));
        lines.join("\n")
    })
}

/// Returns `None` if the word is not a resource, or is a path that neither exists nor is leased.
async fn explain_as_resource(word: &str, client: &Client) -> Result<Option<Vec<String>>> {
    let Ok(resources) = paths::resources(&[word.to_owned()]) else { return Ok(None) };
    let reasons = explain_resources(resources, client).await?;
    if !reasons.is_empty() {
        Ok(Some(reasons))
    } else if Resource::has_class(word) || Path::new(word).exists() {
        Ok(Some(vec!["nobody holds it or waits for it".to_owned()]))
    } else {
        Ok(None)
    }
}
