//! The directory: the remote agents that the crew may use, and the crew's own agents that callers may address by name.

use crewbus_protocol::{
    Code, Name, Refusal,
    a2a::{Directory, Event, Expose, RemoteAgent},
    json_encoded_len, limits,
};
use crewbus_replica::{Context, Outcome, Reply};

use super::A2aAdapter;

const MAX_REMOTE_AGENTS: usize = 100;
const MAX_EXPOSED_AGENTS: usize = 100;
/// The total size of the ids of one remote agent's skills.
const MAX_SKILL_IDS_BYTES: usize = 4 * limits::KIB;

/// Replies with the directory as it is after this request.
pub fn directory_reply() -> Reply<A2aAdapter> {
    Reply::from_state(|adapter: &A2aAdapter, _| {
        Ok(Directory {
            remotes: adapter.remotes.values().cloned().collect(),
            exposed: adapter.exposed.iter().cloned().collect(),
        })
    })
}

impl A2aAdapter {
    pub(super) fn add_remote(&self, remote: &RemoteAgent, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &remote.name;
        cx.crew.require_known(name)?;
        remote.address.check()?;
        if name.is_reserved() || cx.crew.has_any_role(name) {
            return Err(Refusal::invalid("name", format!("{name} has a token of its own; choose another with --name")));
        }
        if !self.remotes.contains_key(name) && self.remotes.len() >= MAX_REMOTE_AGENTS {
            let message = format!("a workspace has at most {MAX_REMOTE_AGENTS} remote agents; remove one");
            return Err(Code::TooLarge.because(message));
        }
        let skill_ids_bytes: usize = remote.skills.iter().map(|skill| json_encoded_len(skill)).sum();
        if skill_ids_bytes > MAX_SKILL_IDS_BYTES {
            let message = format!("the ids of its skills are over {MAX_SKILL_IDS_BYTES} bytes in all");
            return Err(Code::TooLarge.because(message));
        }

        if self.remotes.get(name) != Some(remote) {
            cx.record_for(name, Event::RemoteAdded { remote: Box::new(remote.clone()) });
        }
        directory_reply().into()
    }

    pub(super) fn remove_remote(&self, name: &Name, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if !self.remotes.contains_key(name) {
            return Err(Code::NotFound.because(format!("{name} is not a remote agent; see `crewbus a2a list`")));
        }
        if let Some((id, _)) = self.outbound_tasks.iter().find(|(_, task)| task.remote == *name) {
            return Err(Code::TaskClaimed.because(format!("{name} still has {id}; let it finish, or cancel it")));
        }

        cx.record_for(name, Event::RemoteRemoved { name: name.clone() });
        directory_reply().into()
    }

    pub(super) fn expose(&self, request: &Expose, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        cx.crew.require_known(name)?;
        if name.is_reserved() || cx.crew.is_guest(name) {
            return Err(Refusal::invalid("name", format!("{name} is not one of the crew's agents")));
        }

        if self.exposed.contains(name) != request.exposed {
            if request.exposed && self.exposed.len() >= MAX_EXPOSED_AGENTS {
                let message = format!("at most {MAX_EXPOSED_AGENTS} agents can be exposed; hide one");
                return Err(Code::TooLarge.because(message));
            }
            cx.record_for(name, Event::AgentExposed { name: name.clone(), exposed: request.exposed });
        }
        directory_reply().into()
    }
}
