//! `crewbus agent enable`. The bus enables an agent that has evals only after they pass, so this runs them if need be.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal,
    registry::{AgentReply, Enable, ShowDefinition},
};
use tokio::time::sleep;

use crate::{
    commands::models::eval::{runs::run_suite, view},
    import::{
        files::from_stored_path,
        suites::{self, Overrides},
    },
    output,
    session::Session,
};

/// With the next, how long a run's verdict may take to reach the `registry` service.
const MAX_VERDICT_POLLS: usize = 200;
const VERDICT_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn enable(request: Enable, client: &Client, session: &Session) -> Result<AgentReply> {
    match client.call(&request).await {
        Err(refusal) if refusal.code == Code::GateFailed => {}
        result => return Ok(result?),
    }

    pass_evals(&request.name, client, session).await?;
    for _ in 0..MAX_VERDICT_POLLS {
        match client.call(&request).await {
            Err(refusal) if refusal.code == Code::GateFailed => sleep(VERDICT_POLL_INTERVAL).await,
            result => return Ok(result?),
        }
    }
    let message = "its evals have passed, but the registry does not show that for its latest definition; try again";
    Err(Code::Unavailable.because(message).into())
}

/// Runs the suite that the agent's definition names, and fails unless that passes.
async fn pass_evals(name: &Name, client: &Client, session: &Session) -> Result<()> {
    let path = find_suite(name, client).await?;
    let suite = suites::read(&path, &Overrides::default())?;
    let mut suite = suite.with_context(|| format!("{} is not an eval suite", path.display()))?;
    // Several agents may share a suite.
    suite.agent_id = Some(name.clone());

    let report = run_suite(suite, &path, None, client, session).await?;
    if !session.json {
        output::print(&view::report(&report))?;
    }
    let run = report.run;
    if run.gate_passed {
        return Ok(());
    }
    let message = format!("{name} stays disabled, because its evals did not pass: {}", run.verdict);
    Err(Code::GateFailed.because(message).with_detail("run_id", run.run_id).into())
}

/// Looks for the agent's `eval_suite` from the folder of its definition, and then from the root of the repository.
async fn find_suite(name: &Name, client: &Client) -> Result<PathBuf, Refusal> {
    let revision = client.call(&ShowDefinition { name: name.clone(), revision: None }).await?.revision;
    let suite = revision.definition.eval_suite.unwrap_or_default();

    let beside_definition =
        revision.definition_path.map(|path| from_stored_path(&path).with_file_name("").join(&suite));
    let mut candidates = beside_definition.into_iter().chain([from_stored_path(&suite)]);
    candidates.find(|path| path.exists()).ok_or_else(|| {
        Code::GateFailed.because(format!(
            "{name} stays disabled until its evals pass, and {suite} was not found; run this in its repository, or \
             correct its eval_suite"
        ))
    })
}
