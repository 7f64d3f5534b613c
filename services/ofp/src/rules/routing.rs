//! The specification's table: what becomes of a move, and who hears it.

use crewbus_protocol::{
    Name, Role,
    liveness::Liveness,
    ofp::{Disposition, FloorEventType::*, SentEvent},
};
use crewbus_replica::Crew;

use super::room::{Room, subject};

/// Counting those who have left.
const SEATS: usize = 32;

pub struct Route {
    pub fate: Disposition,
    pub heard_by: Vec<Name>,
    pub why: Option<String>,
}

pub fn is_barred(name: &Name, crew: &Crew) -> bool {
    crew.is_quarantined(name) || crew.liveness(name) == Liveness::Retired
}

/// Why someone cannot take part.
pub fn unfit(name: &Name, crew: &Crew) -> Option<String> {
    match name {
        _ if is_barred(name, crew) => Some(format!("{name} is quarantined or retired")),
        _ if crew.is_isolated(name) => Some(format!("{name} has a role that keeps it from other agents' words")),
        _ => None,
    }
}

impl Room {
    /// Whether its word needs no convener.
    pub fn presides(&self, name: &Name, crew: &Crew) -> bool {
        self.is_convener(name) || name.is_adapter() || crew.has_role(name, Role::Chief)
    }

    /// Why a move makes no sense here, whoever allows it.
    fn objection(&self, said: &SentEvent, crew: &Crew) -> Option<String> {
        let (floor, from) = (&self.floor, &said.from);
        let is_seated = floor.has_participant(from) || from.is_adapter() || crew.has_role(from, Role::Chief);
        match (said.event.event_type, said.to.as_ref()) {
            _ if !is_seated => Some(format!("{from} is no longer in the conversation")),
            (Bye | DeclineInvite, _) => None,
            _ if is_barred(from, crew) => unfit(from, crew),
            (Invite, None) => Some("it names nobody that the Chief has registered".to_owned()),
            (Invite, Some(to)) if floor.has_participant(to) => Some(format!("{to} is in the conversation already")),
            (Invite, Some(to)) if floor.participant(to).is_none() && floor.participants.len() >= SEATS => {
                Some(format!("a conversation has at most {SEATS} seats"))
            }
            (Invite, Some(to)) => unfit(to, crew),
            (kind, to) if matches!(kind, Uninvite | GrantFloor | RevokeFloor) || said.is_private() => match to {
                Some(to) if floor.has_participant(to) => unfit(to, crew).filter(|_| kind == GrantFloor),
                _ => Some("its addressee is not in the conversation".to_owned()),
            },
            _ => None,
        }
    }

    pub fn route(&self, said: &SentEvent, crew: &Crew) -> Route {
        let dropped = |why| Route { fate: Disposition::Dropped, heard_by: Vec::new(), why: Some(why) };
        if let Some(why) = self.objection(said, crew) {
            return dropped(why);
        }
        let (floor, kind, from) = (&self.floor, said.event.event_type, &said.from);
        let is_settled = said.is_approved || self.presides(from, crew);
        let is_out_of_turn = kind == Utterance && !floor.participant(from).is_some_and(|seat| seat.has_rights);
        let is_judged = is_out_of_turn || matches!(kind, Invite | Uninvite | GrantFloor | RevokeFloor | RequestFloor);
        // A whisper is not shown to the convener, so it cannot be ruled on.
        match floor.convener.as_ref().filter(|convener| floor.has_participant(convener) && !said.is_private()) {
            Some(convener) if is_judged && !is_settled => {
                return Route { fate: Disposition::Delegated, heard_by: vec![convener.clone()], why: None };
            }
            None if is_out_of_turn && !is_settled => {
                return dropped(format!("{from} does not have the floor; request it"));
            }
            _ => {}
        }
        // Those who are shut out, and everyone as a conversation closes, hear only what the floor manager does to them.
        let is_told = |name: &Name| from.is_adapter() && subject(said) == Some(name);
        let hears = |name: &&Name| match name {
            _ if kind == RequestFloor || *name == from || said.is_approved && self.is_convener(name) => false,
            _ if floor.closed.is_some() || is_barred(name, crew) => is_told(name),
            _ => !said.is_private() || said.to.as_ref() == Some(name),
        };
        let invited = said.to.as_ref().filter(|_| kind == Invite);
        let heard_by = floor.present().map(|seat| &seat.name).chain(invited).filter(hears).cloned().collect();
        Route { fate: Disposition::Passed, heard_by, why: None }
    }
}
