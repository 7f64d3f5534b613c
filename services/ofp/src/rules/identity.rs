//! Converts between names on the bus and the `speakerUri`s in envelopes, and checks that a sender uses its own.

use crewbus_protocol::{
    Code, Name, Refusal,
    ofp::{Addressee, ExternalAgent, FloorEvent, FloorEventType, SentEvent, URI_PREFIX},
};
use crewbus_replica::Crew;
use serde_json::Map;

use super::{FloorManager, conversation::Conversation};
use crate::envelope::Envelope;

impl FloorManager {
    pub(super) fn speaker_uri(&self, name: &Name) -> String {
        match self.external_agents.get(name) {
            Some(agent) => agent.speaker_uri.clone(),
            None => format!("{URI_PREFIX}{name}"),
        }
    }

    /// An event that has no parameters, from one name to another.
    pub(super) fn new_event(
        &self,
        from: &Name,
        event_type: FloorEventType,
        to: &Name,
        reason: Option<&str>,
    ) -> SentEvent {
        let addressee = Addressee { speaker_uri: Some(self.speaker_uri(to)), service_url: None, private: false };
        let event =
            FloorEvent { event_type, to: Some(addressee), reason: reason.map(str::to_owned), parameters: Map::new() };
        SentEvent { from: from.clone(), to: Some(to.clone()), event, is_approved: false }
    }

    /// Pairs an event with the names of its sender and its addressee.
    pub(super) fn resolve_event(&self, from: &Name, event: FloorEvent, crew: &Crew) -> SentEvent {
        let to = event.to.as_ref().and_then(|addressee| self.addressee_name(addressee, crew));
        SentEvent { from: from.clone(), to, event, is_approved: false }
    }

    /// The events of an envelope that came from `from`. It is refused if it claims to be from anyone else.
    pub(super) fn verified_events(
        &self,
        envelope: Envelope,
        from: &Name,
        conversation: Option<&Conversation>,
        crew: &Crew,
    ) -> Result<Vec<SentEvent>, Refusal> {
        let own_uri = self.speaker_uri(from);
        if envelope.sender_uri != own_uri {
            return Err(Code::Forbidden.because(format!("the sender's speakerUri must be {own_uri}")));
        }
        let events: Vec<_> = envelope.events.into_iter().map(|event| self.resolve_event(from, event, crew)).collect();

        // A convener allows the delegated event by returning it, so that one event may have another speaker.
        let delegated = conversation.and_then(|conversation| conversation.delegated_to(from));
        let returned_index = delegated.and_then(|delegated| events.iter().position(|sent| sent.is_same_as(delegated)));
        for (index, sent) in events.iter().enumerate() {
            if Some(index) != returned_index && self.impersonates_another(&sent.event, &own_uri) {
                return Err(Code::Forbidden.because("an utterance may not claim another participant's speakerUri"));
            }
        }
        Ok(events)
    }

    /// Whether an utterance's speaker is someone else who has, or could have, a name on the bus. A sender may relay the
    /// words of anyone who has none, such as its own user.
    fn impersonates_another(&self, event: &FloorEvent, own_uri: &str) -> bool {
        let Some(dialog_event) = event.parameters.get("dialogEvent") else { return false };
        let Some(uri) = dialog_event["speakerUri"].as_str() else { return false };
        uri != own_uri && (uri.starts_with(URI_PREFIX) || self.external_agent_with_uri(uri).is_some())
    }

    fn addressee_name(&self, addressee: &Addressee, crew: &Crew) -> Option<Name> {
        match &addressee.speaker_uri {
            Some(uri) => self.name_with_uri(uri, crew),
            None => self.only_name_at_url(addressee.service_url.as_ref()?),
        }
    }

    fn name_with_uri(&self, uri: &str, crew: &Crew) -> Option<Name> {
        match uri.strip_prefix(URI_PREFIX) {
            Some(name) => name.parse().ok().filter(|name| crew.is_known(name)),
            None => self.external_agent_with_uri(uri).map(|agent| agent.name.clone()),
        }
    }

    /// A URL identifies an external agent only if no other one shares it.
    fn only_name_at_url(&self, url: &str) -> Option<Name> {
        let url = url.trim_end_matches('/');
        let mut agents = self.external_agents.values().filter(|agent| agent.address.url.trim_end_matches('/') == url);
        let first = agents.next()?;
        let is_shared = agents.next().is_some();
        if is_shared { None } else { Some(first.name.clone()) }
    }

    fn external_agent_with_uri(&self, uri: &str) -> Option<&ExternalAgent> {
        self.external_agents.values().find(|agent| agent.speaker_uri == uri)
    }
}
