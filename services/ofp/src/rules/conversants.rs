//! Who can take part, and what each is called in an envelope.

use crewbus_protocol::{
    Code, Name, Refusal,
    ofp::{Addressee, Event, ExternalAgent, ExternalAgents, Floor, FloorEvent, FloorEventType, SentEvent, URI_PREFIX},
};
use crewbus_replica::{Context, Reply, Service};
use serde_json::{Map, Value, json};

use super::{Cx, Decided, Hall, Sitting};
use crate::envelope;

const OUTSIDERS: usize = 100;
const KEYPHRASES: usize = 20;

type Known<'a, 'b> = &'a Context<'b, Hall>;

pub fn outsiders() -> Decided {
    Reply::from_state(|hall: &Hall, _| Ok(ExternalAgents { agents: hall.outsiders.values().cloned().collect() })).into()
}

/// Where outsiders reach the floor manager. It is the `serviceUrl` of everyone on the bus.
fn floor_url(cx: Known) -> String {
    match cx.gateway_url {
        Some(gateway) => format!("{gateway}/ofp"),
        None => format!("{URI_PREFIX}{}", Hall::NAME.sender_name()),
    }
}

impl Hall {
    pub(super) fn add(&self, outsider: &ExternalAgent, cx: Cx) -> Decided {
        let ExternalAgent { name, speaker_uri, address, .. } = outsider;
        cx.crew.require_known(name)?;
        address.check()?;
        let is_new = !self.outsiders.contains_key(name);
        if name.is_reserved() || cx.crew.has_any_role(name) && !cx.crew.is_guest(name) {
            return Err(Refusal::invalid("name", format!("{name} is one of the crew's own; choose another")));
        }
        let has_it = |other: &ExternalAgent| other.name != *name && other.speaker_uri == *speaker_uri;
        if speaker_uri.starts_with(URI_PREFIX) || self.outsiders.values().any(has_it) {
            return Err(Refusal::invalid("speaker_uri", "it is someone else's; see `crewbus ofp list`"));
        }
        if is_new && self.outsiders.len() >= OUTSIDERS {
            return Err(
                Code::TooLarge.because(format!("a workspace has at most {OUTSIDERS} outside agents; remove one"))
            );
        }
        if self.outsiders.get(name) != Some(outsider) {
            cx.record_for(name, Event::ExternalAgentAdded { agent: Box::new(outsider.clone()) });
        }
        outsiders()
    }

    pub(super) fn remove(&self, name: &Name, cx: Cx) -> Decided {
        if !self.outsiders.contains_key(name) {
            return Err(Code::NotFound.because(format!("{name} is not an outside agent; see `crewbus ofp list`")));
        }
        for room in
            self.rooms.values().filter(|room| room.floor.has_participant(name) || room.queues.contains_key(name))
        {
            let mut sitting = Sitting::new(self, room, cx);
            // An invitation that was waiting may seat it again.
            while sitting.room.floor.has_participant(name) || sitting.room.queues.contains_key(name) {
                sitting.dismiss(name, "@override the Chief has removed it");
            }
        }
        cx.record_for(name, Event::ExternalAgentRemoved { name: name.clone() });
        outsiders()
    }

    pub(super) fn uri(&self, name: &Name) -> String {
        self.outsiders.get(name).map_or_else(|| format!("{URI_PREFIX}{name}"), |outsider| outsider.speaker_uri.clone())
    }

    fn named(&self, uri: &str, cx: Known) -> Option<Name> {
        match uri.strip_prefix(URI_PREFIX) {
            Some(name) => name.parse().ok().filter(|name| cx.crew.is_known(name)),
            None => self.outsiders.values().find(|one| one.speaker_uri == uri).map(|one| one.name.clone()),
        }
    }

    /// Whether it is, or could be, that of someone who has a name here.
    pub(super) fn is_taken(&self, uri: &str) -> bool {
        uri.starts_with(URI_PREFIX) || self.outsiders.values().any(|one| one.speaker_uri == uri)
    }

    /// An address alone stands for an outsider only if no other shares it.
    fn addressee(&self, to: &Addressee, cx: Known) -> Option<Name> {
        if let Some(uri) = &to.speaker_uri {
            return self.named(uri, cx);
        }
        let url = to.service_url.as_ref()?.trim_end_matches('/');
        let mut there = self.outsiders.values().filter(|one| one.address.url.trim_end_matches('/') == url);
        there.next().filter(|_| there.next().is_none()).map(|one| one.name.clone())
    }

    pub(super) fn moved(&self, from: &Name, event: FloorEvent, cx: Known) -> SentEvent {
        let to = event.to.as_ref().and_then(|to| self.addressee(to, cx));
        SentEvent { from: from.clone(), to, event, is_approved: false }
    }

    pub(super) fn addressed(
        &self,
        from: &Name,
        event_type: FloorEventType,
        to: &Name,
        reason: Option<&str>,
    ) -> SentEvent {
        let addressee = Addressee { speaker_uri: Some(self.uri(to)), service_url: None, private: false };
        let event =
            FloorEvent { event_type, to: Some(addressee), reason: reason.map(str::to_owned), parameters: Map::new() };
        SentEvent { from: from.clone(), to: Some(to.clone()), event, is_approved: false }
    }

    pub(super) fn identification(&self, name: &Name, cx: Known) -> Value {
        let (url, organization, title, synopsis) = match self.outsiders.get(name) {
            Some(one) => (one.address.url.clone(), &*one.organization, &*one.conversational_name, &*one.synopsis),
            None if name.is_adapter() => {
                (floor_url(cx), "crewbus", "crewbus", "The floor manager of a crew of agents.")
            }
            None if name.is_chief() => (floor_url(cx), "crewbus", "Chief", "The person who leads this crew."),
            None if cx.crew.is_guest(name) => (floor_url(cx), "", "", "A guest of this crew."),
            None => (floor_url(cx), "crewbus", "", "An agent of this crew."),
        };
        let title = if title.is_empty() { name.as_str() } else { title };
        json!({
            "speakerUri": self.uri(name), "serviceUrl": url, "organization": organization, "conversationalName": title,
            "synopsis": synopsis,
        })
    }

    /// The floor manager's answer to `getManifests`, for itself and for those who have no address of their own.
    pub(super) fn manifests_for(&self, asked: &SentEvent, floor: Option<&Floor>, cx: Known) -> Option<SentEvent> {
        let me = Self::NAME.sender_name();
        let seated = floor.into_iter().flat_map(Floor::present).map(|seat| &seat.name);
        let wanted = |name: &&Name| **name != asked.from && asked.to.as_ref().is_none_or(|to| to == *name);
        let manifest = |name: &Name| {
            let identification = self.identification(name, cx);
            let keyphrases = Vec::from_iter(cx.crew.capabilities(name).iter().take(KEYPHRASES));
            let able = json!({ "keyphrases": keyphrases, "descriptions": [identification["synopsis"]], "supportedLayers": ["text"] });
            envelope::manifest(&json!({ "identification": identification, "capabilities": [able] }))
        };
        let ours = [&me].into_iter().chain(seated).filter(|name| !self.outsiders.contains_key(name));
        let manifests: Vec<_> = ours.filter(wanted).map(manifest).collect();
        let mut answer = self.addressed(&me, FloorEventType::PublishManifests, &asked.from, None);
        let has_any = !manifests.is_empty();
        answer
            .event
            .parameters
            .extend([("servicingManifests".into(), manifests.into()), ("discoveryManifests".into(), json!([]))]);
        has_any.then_some(answer)
    }

    /// Many agents may share an address, and some answer whatever names theirs. So only an invitation names one.
    pub(super) fn outgoing(&self, said: &SentEvent, cx: Known) -> FloorEvent {
        let mut event = said.event.clone();
        if let Some(name) = &said.to {
            let url = self.identification(name, cx)["serviceUrl"].as_str().map(str::to_owned);
            let service_url = url.filter(|_| event.event_type == FloorEventType::Invite);
            event.to = Some(Addressee { speaker_uri: Some(self.uri(name)), service_url, private: said.is_private() });
        }
        event
    }

    pub(super) fn conversation(&self, floor: &Floor, cx: Known) -> Value {
        let conversants = floor.present().map(|seat| json!({ "identification": self.identification(&seat.name, cx) }));
        let granted = floor.present().filter(|seat| seat.has_rights).map(|seat| self.uri(&seat.name));
        let mut conversation = json!({ "id": floor.id, "conversants": Vec::from_iter(conversants), "floorGranted": Vec::from_iter(granted) });
        if let Some(convener) = floor.convener.as_ref().filter(|convener| floor.has_participant(convener)) {
            conversation["assignedFloorRoles"] = json!({ "convener": [self.uri(convener)] });
        }
        conversation
    }
}
