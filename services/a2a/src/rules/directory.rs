//! The remote agents that the crew may use, and its own that outsiders may ask for by name.

use crewbus_protocol::{
    Code, Name, Refusal,
    a2a::{Directory, Event, Expose, RemoteAgent},
    json_encoded_len, limits,
};
use crewbus_replica::Reply;

use super::{Bridge, Cx, Decided};

/// Of each kind.
const MOST: usize = 100;
const SKILLS_BYTES: usize = 4 * limits::KIB;

pub fn reply() -> Decided {
    Reply::from_state(|bridge: &Bridge, _| {
        let (remotes, exposed) = (bridge.remotes.values().cloned().collect(), bridge.exposed.iter().cloned().collect());
        Ok(Directory { remotes, exposed })
    })
    .into()
}

impl Bridge {
    pub(super) fn add(&self, remote: &RemoteAgent, cx: Cx) -> Decided {
        let name = &remote.name;
        cx.crew.require_known(name)?;
        remote.address.check()?;
        let is_new = !self.remotes.contains_key(name);
        if name.is_reserved() || cx.crew.has_any_role(name) {
            return Err(Refusal::invalid("name", format!("{name} has a token of its own; choose another with --name")));
        }
        if is_new && self.remotes.len() >= MOST {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MOST} remote agents; remove one")));
        }
        if remote.skills.iter().map(|skill| json_encoded_len(skill)).sum::<usize>() > SKILLS_BYTES {
            return Err(Code::TooLarge.because(format!("the ids of its skills are over {SKILLS_BYTES} bytes in all")));
        }
        if self.remotes.get(name) != Some(remote) {
            cx.record_for(name, Event::RemoteAdded { remote: Box::new(remote.clone()) });
        }
        reply()
    }

    pub(super) fn remove(&self, name: &Name, cx: Cx) -> Decided {
        if !self.remotes.contains_key(name) {
            return Err(Code::NotFound.because(format!("{name} is not a remote agent; see `crewbus a2a list`")));
        }
        if let Some((id, _)) = self.errands.iter().find(|(_, errand)| errand.remote == *name) {
            return Err(Code::TaskClaimed.because(format!("{name} still has {id}; let it finish, or cancel it")));
        }
        cx.record_for(name, Event::RemoteRemoved { name: name.clone() });
        reply()
    }

    pub(super) fn expose(&self, Expose { name, exposed }: &Expose, cx: Cx) -> Decided {
        cx.crew.require_known(name)?;
        if name.is_reserved() || cx.crew.is_guest(name) {
            return Err(Refusal::invalid("name", format!("{name} is not one of the crew's agents")));
        }
        if self.exposed.contains(name) != *exposed {
            if *exposed && self.exposed.len() >= MOST {
                return Err(Code::TooLarge.because(format!("at most {MOST} agents are exposed; hide one")));
            }
            cx.record_for(name, Event::AgentExposed { name: name.clone(), exposed: *exposed });
        }
        reply()
    }
}
