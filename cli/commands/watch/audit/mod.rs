//! `crewbus audit`: the level of conformance that the ledger shows, and the profile that declares it.

mod checks;
mod evidence;

use std::path::PathBuf;

use anyhow::{Context, Result};
use crewbus_local::home::Home;
use crewbus_protocol::registry::DefinitionReply;
use crewbus_repo::Project;
use serde_json::{Value, json};

use self::{checks::Audit, evidence::Evidence};
use crate::{
    output::{BAD, BOLD, GOOD, paint, sanitize_line, wrap},
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the conformance profile; by default .crewbus/conformance.yml
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

fn profile(all: &Evidence, level: u8) -> Value {
    let each =
        |describe: &dyn Fn(&DefinitionReply) -> Option<Value>| Vec::from_iter(all.agents.iter().filter_map(describe));
    let tools = all.tools.iter().map(|one| {
        json!({ "tool_id": one.tool.tool_id, "version": one.tool.version, "tier": one.tool.tier, "auth": one.tool.auth, "consumed_by": one.consumed_by })
    });
    let mut liveness = json!(all.thresholds);
    liveness["state_query"] = json!("crewbus agent list");
    json!({
        "level": level,
        "agents": each(&|DefinitionReply { agent, .. }| Some(json!({ "agent_id": agent.agent_id, "runtime": agent.runtime, "definition_path": agent.definition_path }))),
        "tools": Vec::from_iter(tools),
        "prompts": Vec::from_iter(all.prompts.iter().filter_map(|one| one.live.as_ref()).map(|live| {
            json!({ "prompt_id": live.prompt_id, "current_version": live.version, "rollback_threshold": live.rollback_threshold })
        })),
        "evals": each(&|one| {
            let (cases, passed) = all.runs_of(one).fold((0, 0), |(cases, passed), run| (cases + run.cases, passed + run.passed));
            let last_run = all.runs_of(one).map(|run| run.started_at).max()?;
            Some(json!({ "agent_id": one.agent.agent_id, "eval_count": cases, "last_run": last_run, "pass_rate": passed as f64 / cases as f64 }))
        }),
        "coordination": all.policies.policies,
        "features": each(&|one| {
            let features = &one.revision.definition.features;
            (!features.is_empty()).then(|| json!({ "agent_id": one.agent.agent_id, "features": features }))
        }),
        "observability": {
            "cost_by_agent_query": "crewbus cost --month last --by agent",
            "correction_rate_by_agent_query": "crewbus decisions stats --by agent,kind",
        },
        "liveness": liveness,
    })
}

fn describe(audits: &[Audit], level: u8, next: &[&String]) -> String {
    let verdict = |audit: &Audit| if audit.passed { paint(GOOD, "pass") } else { paint(BAD, "FAIL") };
    let rows = audits.iter().map(|audit| {
        format!("{}  level {}  {:<14}{}\n", verdict(audit), audit.level, audit.name, sanitize_line(&audit.summary))
    });
    let needs: String =
        next.iter().map(|need| format!("\n{}", wrap(&format!("  - {}", sanitize_line(need)), 4))).collect();
    let ahead = if next.is_empty() { String::new() } else { format!(" For level {}:{needs}", level + 1) };
    format!("{}\n{}{ahead}", rows.collect::<String>(), paint(BOLD, format!("Level {level} of 3.")))
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let all = evidence::gather(&session.connect(Intent::Read).await?).await?;
    let audits = checks::run(&all);
    let level = audits.iter().filter(|audit| !audit.passed).map(|audit| audit.level - 1).min().unwrap_or(3);
    let next: Vec<_> = audits.iter().filter(|audit| audit.level == level + 1).flat_map(|audit| &audit.needs).collect();
    let file = match (args.profile, Project::current().await?) {
        (Some(file), _) => file,
        (None, Some(project)) => project.git.directory.join(".crewbus/conformance.yml"),
        (None, None) => Home::find()?.join("conformance.yml"),
    };
    let text = format!("# Written by `crewbus audit`.\n{}", serde_saphyr::to_string(&profile(&all, level))?);
    let written = file.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&file, text));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    session.show(&json!({ "level": level, "audits": audits, "next": next, "profile": file }), |_| {
        format!("{}\nThe profile is in {}.", describe(&audits, level, &next), file.display())
    })
}
