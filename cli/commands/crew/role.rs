//! `crewbus role`: the four AgentTask files that ship with crewbus, and putting an agent in one.

use std::path::Path;

use anyhow::{Context, Result};
use crewbus_local::input::read_message;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal, format_duration,
    registry::{Add, Agent, AssignRole, Show},
    role::AgentTask,
    schema,
};
use serde_json::json;

use crate::{
    output::{optional, table},
    session::{Intent, Session},
};

const SHIPPED: [&str; 4] = [
    include_str!("../../../roles/triage.json"),
    include_str!("../../../roles/research.json"),
    include_str!("../../../roles/coordination.json"),
    include_str!("../../../roles/judge.json"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the roles that ship with crewbus
    List,
    /// Print a role's AgentTask file, to read or to copy and change
    Show { role: String },
    /// Hold an agent to a role's limits, however it is run
    Assign {
        name: Name,
        /// triage, research, coordination, judge, or an AgentTask file
        role: String,
    },
    /// Take an agent out of its role
    Clear { name: Name },
}

fn shipped() -> [AgentTask; 4] {
    SHIPPED.map(|text| serde_json::from_str(text).expect("the shipped roles are sound"))
}

/// A shipped role by its name, or else a file.
pub fn find(role: &str) -> Result<AgentTask> {
    if let Some(found) = shipped().into_iter().find(|own| own.agent_id.eq_ignore_ascii_case(role)) {
        return Ok(found);
    }
    if !Path::new(role).exists() {
        let problem = format!("{role} is neither a file nor one of triage, research, coordination and judge");
        return Err(Refusal::invalid("role", problem).into());
    }
    let file = read_message(Path::new(role))?;
    let checked = schema::validate(&schema::compile(&schema::of::<AgentTask>()), &file);
    checked.and_then(|()| schema::read(&file)).with_context(|| format!("{role} is not an AgentTask"))
}

async fn assign(client: &Client, name: &Name, agent_task: Option<AgentTask>) -> Result<Agent, Refusal> {
    client.call(&Add { name: name.clone(), capabilities: Vec::new() }).await?;
    Ok(client.call(&AssignRole { name: name.clone(), agent_task }).await?.agent)
}

/// The role that an agent is about to work in: the one asked for, which takes the Chief, or else the one that it has.
pub async fn take_up(session: &Session, name: &Name, wanted: Option<&str>) -> Result<Option<AgentTask>> {
    let (wanted, client) = (wanted.map(find).transpose()?, session.connect(Intent::Change).await?);
    let current = match client.call(&Show { name: name.clone() }).await {
        Err(Refusal { code: Code::UnknownAgent, .. }) => None,
        reply => reply?.agent.agent_task,
    };
    Ok(if wanted.is_none() || wanted == current { current } else { assign(&client, name, wanted).await?.agent_task })
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let (name, agent_task) = match command {
        Command::List => {
            let row = |AgentTask { agent_id, role, constraints, .. }: AgentTask| {
                let time = constraints
                    .limits
                    .timeout_seconds
                    .map(|limit| format_duration(std::time::Duration::from_secs(limit.into())));
                [agent_id, optional(constraints.limits.max_iterations), optional(time), role]
            };
            return session.show(&json!({ "roles": shipped() }), |_| {
                table(["ROLE", "ITERATIONS", "EACH", "FOR"], shipped().map(row))
            });
        }
        Command::Show { role } => {
            return session.show(&json!({ "agent_task": find(&role)? }), |shown| format!("{:#}", shown["agent_task"]));
        }
        Command::Assign { name, role } => (name, Some(find(&role)?)),
        Command::Clear { name } => (name, None),
    };
    let agent = assign(&session.connect(Intent::Change).await?, &name, agent_task).await?;
    let role = agent
        .agent_task
        .as_ref()
        .map_or("no role".to_owned(), |role| format!("the role {}", crate::output::sanitize_line(&role.agent_id)));
    session.show(&json!({ "agent": agent }), |_| format!("{name} works in {role}."))
}
