//! The specification's routing table: whether an event is passed on, delegated or dropped, and who receives it.

use crewbus_protocol::{
    Name, Role,
    liveness::Liveness,
    ofp::{Disposition, FloorEventType, SentEvent},
};
use crewbus_replica::Crew;

use super::conversation::{Conversation, affected_participant};

/// This counts those who have left. An invitation to one more is dropped.
const MAX_PARTICIPANTS: usize = 32;

/// What to do with an event.
pub struct Route {
    pub disposition: Disposition,
    pub recipients: Vec<Name>,
    pub drop_reason: Option<String>,
}

impl Route {
    fn passed(recipients: Vec<Name>) -> Self {
        Self { disposition: Disposition::Passed, recipients, drop_reason: None }
    }

    fn delegated(convener: &Name) -> Self {
        Self { disposition: Disposition::Delegated, recipients: vec![convener.clone()], drop_reason: None }
    }

    fn dropped(reason: String) -> Self {
        Self { disposition: Disposition::Dropped, recipients: Vec::new(), drop_reason: Some(reason) }
    }
}

fn is_quarantined_or_retired(name: &Name, crew: &Crew) -> bool {
    crew.is_quarantined(name) || crew.liveness(name) == Liveness::Retired
}

/// Why an agent may not take part in any conversation, or `None` if it may.
pub fn exclusion_reason(name: &Name, crew: &Crew) -> Option<String> {
    if is_quarantined_or_retired(name, crew) {
        Some(format!("{name} is quarantined or retired"))
    } else if crew.is_isolated(name) {
        Some(format!("{name} has a role that keeps it from other agents' words"))
    } else {
        None
    }
}

impl Conversation {
    /// A *moderator* is the convener, the floor manager or the Chief. Its events need nobody's approval.
    pub fn is_moderator(&self, name: &Name, crew: &Crew) -> bool {
        self.is_convener(name) || name.is_adapter() || crew.has_role(name, Role::Chief)
    }

    pub fn route(&self, sent: &SentEvent, crew: &Crew) -> Route {
        use FloorEventType::*;

        if let Some(reason) = self.invalid_reason(sent, crew) {
            return Route::dropped(reason);
        }
        if sent.is_approved || self.is_moderator(&sent.from, crew) {
            return Route::passed(self.recipients(sent, crew));
        }

        let event_type = sent.event.event_type;
        let has_rights = self.floor.participant(&sent.from).is_some_and(|sender| sender.has_rights);
        let is_out_of_turn = event_type == Utterance && !has_rights;
        let needs_approval =
            is_out_of_turn || matches!(event_type, Invite | Uninvite | GrantFloor | RevokeFloor | RequestFloor);

        // A private utterance is not shown to the convener, so it cannot be delegated.
        let convener = self.present_convener().filter(|_| !sent.is_private());
        match convener {
            Some(convener) if needs_approval => Route::delegated(convener),
            None if is_out_of_turn => Route::dropped(format!("{} does not have the floor; request it", sent.from)),
            _ => Route::passed(self.recipients(sent, crew)),
        }
    }

    /// Why an event must be dropped even if the convener allows it, or `None` if it is valid.
    fn invalid_reason(&self, sent: &SentEvent, crew: &Crew) -> Option<String> {
        use FloorEventType::*;

        let from = &sent.from;
        let may_send = self.floor.has_participant(from) || from.is_adapter() || crew.has_role(from, Role::Chief);
        if !may_send {
            return Some(format!("{from} is no longer in the conversation"));
        }

        // Even an agent that is quarantined or retired may leave.
        let event_type = sent.event.event_type;
        if matches!(event_type, Bye | DeclineInvite) {
            return None;
        }
        if is_quarantined_or_retired(from, crew) {
            return exclusion_reason(from, crew);
        }
        if event_type == Invite {
            return self.invalid_invite_reason(sent.to.as_ref(), crew);
        }

        let needs_addressee = matches!(event_type, Uninvite | GrantFloor | RevokeFloor) || sent.is_private();
        let present_addressee = sent.to.as_ref().filter(|to| self.floor.has_participant(to));
        match present_addressee {
            None if needs_addressee => Some("its addressee is not in the conversation".to_owned()),
            Some(to) if event_type == GrantFloor => exclusion_reason(to, crew),
            _ => None,
        }
    }

    fn invalid_invite_reason(&self, invitee: Option<&Name>, crew: &Crew) -> Option<String> {
        let Some(invitee) = invitee else {
            return Some("it names nobody that the Chief has registered".to_owned());
        };
        if self.floor.has_participant(invitee) {
            return Some(format!("{invitee} is in the conversation already"));
        }
        if self.floor.participant(invitee).is_none() && self.floor.participants.len() >= MAX_PARTICIPANTS {
            return Some(format!("a conversation has at most {MAX_PARTICIPANTS} seats"));
        }
        exclusion_reason(invitee, crew)
    }

    /// Who receives an event that is passed on.
    fn recipients(&self, sent: &SentEvent, crew: &Crew) -> Vec<Name> {
        // The floor manager answers a request for the floor itself.
        if sent.event.event_type == FloorEventType::RequestFloor {
            return Vec::new();
        }

        let present = self.floor.present().map(|participant| &participant.name);
        let invitee = sent.to.as_ref().filter(|_| sent.event.event_type == FloorEventType::Invite);
        present.chain(invitee).filter(|name| self.should_receive(name, sent, crew)).cloned().collect()
    }

    fn should_receive(&self, name: &Name, sent: &SentEvent, crew: &Crew) -> bool {
        let has_seen_it = *name == sent.from || (sent.is_approved && self.is_convener(name));
        if has_seen_it {
            return false;
        }

        // An agent that is quarantined or retired is told only what the floor manager does to it. So is everyone, once
        // the conversation has closed.
        if self.floor.closed.is_some() || is_quarantined_or_retired(name, crew) {
            return sent.from.is_adapter() && affected_participant(sent) == Some(name);
        }
        !sent.is_private() || sent.to.as_ref() == Some(name)
    }
}
