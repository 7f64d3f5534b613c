//! `crewbus prompt`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Name, Refusal,
    prompts::{
        Deploy, History, List, Promote, Prompts, RollBack, Serve, ShowHistory, ShowText, Stage, Summary, Version,
    },
    registry::{self, DefinitionReply, ShowDefinition},
};
use crewbus_views::text::{ago, joined};
use serde::Serialize;
use serde_json::json;
use similar::TextDiff;

use crate::{
    commands::{
        agents::{
            agent_view::confidence,
            definition::{painted, remark},
        },
        models::eval,
    },
    import::{
        definitions::{self, from_record},
        suites::{self, Overrides},
    },
    output::{self, optional, sanitize_line, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stage the prompts that have changed, and run their evals; a version serves only once it passes
    Deploy {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Give a new version this percentage of the calls, until its marks promote it
        #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..100))]
        share: Option<u8>,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// List the prompts, and the version of each that serves
    List,
    /// Print the text that serves now, or that of one version
    Show { prompt_id: Label, version: Option<u32> },
    /// List a prompt's versions, and how each has done
    History { prompt_id: Label },
    /// Compare two versions' whole texts
    Diff { prompt_id: Label, from: u32, to: u32 },
    /// Make the candidate live without waiting for its marks
    Promote { prompt_id: Label },
    /// Stop the candidate, or else the live version, from serving
    Rollback { prompt_id: Label },
    /// Find agents of one function whose prompts share no base, or different versions of it
    Drift,
}

/// The agents of one function that have drifted apart, each with the bases that serve it.
#[derive(Serialize)]
pub struct Drift {
    pub business_function: Label,
    pub bases: BTreeMap<Name, BTreeSet<String>>,
}

/// Each live prompt's lowest layer, as `id@version`.
async fn foundations(client: &Client) -> Result<BTreeMap<Label, String>, Refusal> {
    let mut found = BTreeMap::new();
    for summary in client.list_all(|cursor| List { cursor }).await? {
        let Some(mut layer) = summary.live else { continue };
        while let Some(base) = layer.base.clone() {
            let versions = client.call(&ShowHistory { prompt_id: base.prompt_id.clone() }).await?.versions;
            layer = versions
                .into_iter()
                .find(|one| one.version == base.version)
                .ok_or_else(|| Code::NotFound.because(format!("{base} is too old to show")))?;
        }
        found.insert(summary.prompt_id, layer.reference().to_string());
    }
    Ok(found)
}

pub async fn drift(agents: &[DefinitionReply], client: &Client) -> Result<Vec<Drift>, Refusal> {
    let (foundations, mut functions) = (foundations(client).await?, BTreeMap::<Label, BTreeMap<_, BTreeSet<_>>>::new());
    for definition in agents.iter().map(|one| &one.revision.definition) {
        let bases = definition.prompt_set.iter().filter_map(|id| foundations.get(id).cloned()).collect();
        if let Some(function) = &definition.business_function {
            functions.entry(function.clone()).or_default().insert(definition.agent_id.clone(), bases);
        }
    }
    functions.retain(|_, agents| {
        agents.len() > 1 && !agents.values().flatten().any(|base| agents.values().all(|own| own.contains(base)))
    });
    Ok(functions.into_iter().map(|(business_function, bases)| Drift { business_function, bases }).collect())
}

async fn show_drift(client: &Client, session: &Session) -> Result<()> {
    let mut agents = Vec::new();
    for agent in
        client.list_all(|cursor| registry::List { cursor }).await?.into_iter().filter(|agent| agent.revision > 0)
    {
        agents.push(client.call(&ShowDefinition { name: agent.agent_id, revision: None }).await?);
    }
    let found = drift(&agents, client).await?;
    let rows = found.iter().flat_map(|one| {
        one.bases.iter().map(|(name, bases)| [one.business_function.to_string(), name.to_string(), joined(bases)])
    });
    session.show(&json!({ "drift": found }), |_| match found.is_empty() {
        true => "No drift: the agents of each function share a base.".to_owned(),
        false => table(["FUNCTION", "AGENT", "BUILT ON"], rows),
    })
}

fn marks(version: &Version) -> String {
    confidence(version.results.accuracy(), version.results.marks() as usize)
}

fn history(History { versions }: &History) -> String {
    let row = |one: &Version| {
        let why = optional(one.reason.as_ref().or(one.gate.as_ref().map(|gate| &gate.summary)));
        let (base, changelog) = (optional(one.base.as_ref()), optional(one.changelog.as_ref()));
        [
            one.version.to_string(),
            one.stage.to_string(),
            base,
            one.results.decisions.to_string(),
            marks(one),
            ago(one.staged_at),
            why,
            changelog,
        ]
    };
    table(["VERSION", "STAGE", "BASE", "CALLS", "ACCEPTED", "STAGED", "WHY", "CHANGE"], versions.iter().map(row))
}

fn list(Prompts { prompts, .. }: &Prompts) -> String {
    let row = |one: &Summary| {
        let (live, accepted) =
            (optional(one.live.as_ref().map(|live| live.version)), optional(one.live.as_ref().map(marks)));
        [
            one.prompt_id.to_string(),
            live,
            accepted,
            optional(one.candidate),
            format!("{} ({})", one.latest, one.latest_stage),
        ]
    };
    match prompts.is_empty() {
        true => "No prompts. `crewbus prompt deploy FILE` deploys one.".to_owned(),
        false => table(["PROMPT", "LIVE", "ACCEPTED", "CANDIDATE", "LATEST"], prompts.iter().map(row)),
    }
}

/// The bus hears of a verdict a moment after the run's end.
async fn gated(version: &Version, run_id: u64, client: &Client) -> Result<Version> {
    let show = ShowHistory { prompt_id: version.prompt_id.clone() };
    for _ in 0..500 {
        let mut versions = client.call(&show).await?.versions.into_iter();
        if let Some(now) = versions
            .find(|one| one.version == version.version && one.gate.as_ref().is_some_and(|gate| gate.run_id >= run_id))
        {
            return Ok(now);
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    Err(Code::Unavailable.because("the verdict has not reached the prompts yet; see `crewbus prompt history`").into())
}

async fn deploy(paths: &[PathBuf], share: Option<u8>, overrides: &Overrides, session: &Session) -> Result<u8> {
    let found = definitions::prompts(paths)?;
    remark(&found, session);
    ensure!(!found.items.is_empty(), "no file there has a prompt_id");
    let read = |file: &str| {
        let path = from_record(file);
        anyhow::Ok((suites::read(&path, overrides)?.with_context(|| format!("{file} is no eval suite"))?, path))
    };
    // Before anything is staged.
    found.items.iter().filter_map(|prompt| prompt.eval_suite.as_deref()).try_for_each(|file| read(file).map(drop))?;
    let client = session.connect(Intent::Change).await?;
    let (mut versions, mut runs) = (client.call(&Deploy { prompts: found.items, share }).await?.versions, Vec::new());
    for version in versions.iter_mut().filter(|one| matches!(one.stage, Stage::Staged | Stage::Blocked)) {
        if let Some((suite, path)) = version.eval_suite.as_deref().map(read).transpose()? {
            let outcome = eval::run_suite(suite, &path, Some(version.reference()), &client, session).await?;
            *version = gated(version, outcome.run.run_id, &client).await?;
            runs.push(outcome);
        }
    }
    let all = client.list_all(|cursor| List { cursor }).await?;
    let layered = versions.iter().chain(all.iter().filter_map(|one| one.live.as_ref()));
    let bases = BTreeSet::from_iter(layered.filter_map(|one| Some(&one.base.as_ref()?.prompt_id)));
    let state = |one: &Version| match one.stage {
        Stage::Live => (true, "is live".to_owned()),
        Stage::Candidate => (true, format!("gets {}% of the calls", optional(one.share))),
        Stage::Staged if one.eval_suite.is_none() && bases.contains(&one.prompt_id) => {
            (true, "serves only as a base".to_owned())
        }
        Stage::Staged if one.eval_suite.is_none() => (false, "stays staged; give it an eval_suite".to_owned()),
        stage => (false, format!("is {stage}, and does not serve: {}", optional(one.reason.as_ref()))),
    };
    let said = |one: &Version| sanitize_line(format!("{} {}.", one.reference(), state(one).1));
    let text = runs
        .iter()
        .map(|run| eval::describe(run) + "\n")
        .chain(versions.iter().map(said))
        .collect::<Vec<_>>()
        .join("\n");
    eval::conclude(
        json!({ "versions": versions, "runs": runs }),
        text,
        versions.iter().find(|one| !state(one).0).map(said),
        session,
    )
}

pub async fn run(command: Command, session: &Session) -> Result<u8> {
    let (read, change) = (|| session.connect(Intent::Read), || session.connect(Intent::Change));
    match command {
        Command::Deploy { paths, share, overrides } => return deploy(&paths, share, &overrides, session).await,
        Command::List => session
            .show(&Prompts { prompts: read().await?.list_all(|cursor| List { cursor }).await?, cursor: None }, list),
        Command::Show { prompt_id, version } => {
            let served = match version {
                Some(version) => read().await?.call(&ShowText { prompt_id, version }).await?,
                None => read().await?.call(&Serve { prompt_id }).await?,
            };
            session.show(&served, |served| output::listing(&served.text))
        }
        Command::History { prompt_id } => session.show(&read().await?.call(&ShowHistory { prompt_id }).await?, history),
        Command::Diff { prompt_id, from, to } => {
            let client = read().await?;
            let text = async |version| client.call(&ShowText { prompt_id: prompt_id.clone(), version }).await;
            let (old, new) = (text(from).await?, text(to).await?);
            let diff = TextDiff::from_lines(old.text + "\n", new.text + "\n")
                .unified_diff()
                .header(&old.prompt_version, &new.prompt_version)
                .to_string();
            session.show(&json!({ "diff": diff }), |_| painted(&diff).trim_end().to_owned())
        }
        Command::Promote { prompt_id } => session.show(&change().await?.call(&Promote { prompt_id }).await?, history),
        Command::Rollback { prompt_id } => {
            session.show(&change().await?.call(&RollBack { prompt_id, version: None }).await?, history)
        }
        Command::Drift => show_drift(&read().await?, session).await,
    }
    .map(|()| 0)
}
