//! `crewbus role`: lists the built-in work roles, and assigns a role to an agent.
//!
//! A role is a job description with limits that the bus enforces. Its format is called `AgentTask`.

use std::{path::Path, time::Duration};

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
    output::{optional, sanitize_line, table},
    session::{Intent, Session},
};

const BUILT_IN_ROLE_FILES: [&str; 4] = [
    include_str!("../../../roles/triage.json"),
    include_str!("../../../roles/research.json"),
    include_str!("../../../roles/coordination.json"),
    include_str!("../../../roles/judge.json"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in roles
    List,
    /// Print a role as JSON (an AgentTask), which you can copy and change
    Show {
        /// triage, research, coordination, judge, or the path of a role's JSON file
        role: String,
    },
    /// Give an agent a role, whose limits then apply however the agent is run
    Assign {
        /// The agent; a new name is registered
        name: Name,
        /// triage, research, coordination, judge, or the path of a role's JSON file
        role: String,
    },
    /// Take an agent out of its role
    Clear {
        /// The agent
        name: Name,
    },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::List => list(session),
        Command::Show { role } => {
            let result = json!({ "agent_task": find_role(&role)? });
            session.show(&result, |result| format!("{:#}", result["agent_task"]))
        }
        Command::Assign { name, role } => change_role(&name, Some(find_role(&role)?), session).await,
        Command::Clear { name } => change_role(&name, None, session).await,
    }
}

fn list(session: &Session) -> Result<()> {
    let roles = built_in_roles();
    session.show(&json!({ "roles": roles }), |_| {
        table(["ROLE", "ITERATIONS", "TIMEOUT", "PURPOSE"], roles.iter().map(role_row))
    })
}

fn role_row(role: &AgentTask) -> [String; 4] {
    let limits = &role.constraints.limits;
    let timeout = limits.timeout_seconds.map(|seconds| format_duration(Duration::from_secs(seconds.into())));
    // In this format, `agent_id` is the role's name and `role` is its purpose.
    [role.agent_id.clone(), optional(limits.max_iterations), optional(timeout), role.role.clone()]
}

async fn change_role(name: &Name, role: Option<AgentTask>, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Change).await?;
    let agent = assign(&client, name, role).await?;
    session.show(&json!({ "agent": agent }), |_| match &agent.agent_task {
        Some(role) => format!("{name} works in the role {}.", sanitize_line(&role.agent_id)),
        None => format!("{name} has no role."),
    })
}

/// The role in which an agent is about to work.
///
/// That is the `requested` role, which is assigned if need be (only the Chief may do that). If none is requested, it is
/// the role that the agent already has.
pub async fn ensure_role(session: &Session, name: &Name, requested: Option<&str>) -> Result<Option<AgentTask>> {
    let requested = requested.map(find_role).transpose()?;
    let client = session.connect(Intent::Change).await?;
    let current = match client.call(&Show { name: name.clone() }).await {
        Ok(reply) => reply.agent.agent_task,
        Err(Refusal { code: Code::UnknownAgent, .. }) => None,
        Err(refusal) => return Err(refusal.into()),
    };

    if requested.is_none() || requested == current {
        return Ok(current);
    }
    Ok(assign(&client, name, requested).await?.agent_task)
}

/// Registers the name if it is new, and sets or clears its role.
async fn assign(client: &Client, name: &Name, role: Option<AgentTask>) -> Result<Agent, Refusal> {
    client.call(&Add { name: name.clone(), capabilities: Vec::new() }).await?;
    Ok(client.call(&AssignRole { name: name.clone(), agent_task: role }).await?.agent)
}

fn built_in_roles() -> [AgentTask; 4] {
    BUILT_IN_ROLE_FILES.map(|json| serde_json::from_str(json).expect("the built-in roles are valid"))
}

/// The built-in role of this name, or else the role in the file at this path.
fn find_role(name_or_path: &str) -> Result<AgentTask> {
    if let Some(role) = built_in_roles().into_iter().find(|role| role.agent_id.eq_ignore_ascii_case(name_or_path)) {
        return Ok(role);
    }
    let path = Path::new(name_or_path);
    if !path.exists() {
        let problem = format!("{name_or_path} is neither a file nor one of triage, research, coordination and judge");
        return Err(Refusal::invalid("role", problem).into());
    }

    let json = read_message(path)?;
    let not_a_role = || format!("{name_or_path} is not an AgentTask");
    let validator = schema::compile(&schema::of::<AgentTask>());
    schema::validate(&validator, &json).with_context(not_a_role)?;
    schema::read(&json).with_context(not_a_role)
}
