//! Who may write and read which artifact.
//!
//! An agent has its worker's token, so it could write whatever its worker can. That is why the diff that the Chief
//! approves, and the output of the checks, come only from a judge.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, Role, TaskId,
    access::{Member, Whoami},
    artifacts::Artifact,
    delegation::Show,
    service_message::Caller,
};

/// A worker reads an attempt's files outside the sandbox, while the agent can still change them. So an agent must not
/// see the result, in case it has tricked the worker into reading some other file.
const READERS_OF_WORK: [Role; 4] = [Role::Chief, Role::Operator, Role::Supervisor, Role::Observer];

pub struct Permissions {
    /// For asking `access` about a caller, and `delegation` about a task.
    pub client: Client,
}

impl Permissions {
    pub async fn require_may_write(&self, caller: &Caller, id: &TaskId, artifact: &Artifact) -> Result<(), Refusal> {
        let member = self.member(caller).await?;
        let task = self.client.call(&Show { id: id.clone() }).await?.task;
        if member.roles.iter().any(|role| matches!(role, Role::Chief | Role::Judge)) {
            return Ok(());
        }
        match artifact {
            Artifact::Transcript { fence } | Artifact::Work { fence }
                if task.agent_of(*fence) == Some(&caller.name) =>
            {
                Ok(())
            }
            _ => Err(Code::Forbidden.because("an agent may store only the transcript and the work of its own attempt")),
        }
    }

    pub async fn require_may_read(&self, caller: &Caller, artifact: &Artifact) -> Result<(), Refusal> {
        let member = self.member(caller).await?;
        let is_refused = match artifact {
            Artifact::Work { .. } => !member.roles.iter().any(|role| READERS_OF_WORK.contains(role)),
            Artifact::Transcript { .. } => member.isolated,
            Artifact::Checks { .. } | Artifact::Diff { .. } | Artifact::SinceRework { .. } => false,
        };
        if is_refused {
            return Err(Code::Forbidden.because("your role may not read that; `crewbus task show` has the result"));
        }
        Ok(())
    }

    /// The roles of the caller's token. Those of a guest are refused by `access` itself.
    async fn member(&self, caller: &Caller) -> Result<Member, Refusal> {
        let credential = caller.credential();
        if credential.is_enroller() {
            return Err(Code::Forbidden.because("this credential can only enrol plain agents; use an agent's token"));
        }
        if caller.acted_by.is_some() && !credential.is_chief() {
            return Err(Code::Forbidden.because("only the Chief does this as someone else; do it as yourself"));
        }

        let member = self.client.clone().acting_as(Some(caller.name.clone())).call(&Whoami {}).await?.member;
        if member.tokens == 0 && caller.acted_by.is_none() {
            return Err(Code::Unauthenticated.because("this token was revoked; ask the Chief for a new one"));
        }
        Ok(member)
    }
}
