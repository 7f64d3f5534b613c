//! Writes conversations, participants and events in Open Floor's JSON.

use crewbus_protocol::{
    Name,
    ofp::{Addressee, Floor, FloorEvent, FloorEventType, SentEvent, URI_PREFIX},
};
use crewbus_replica::{Context, Service};
use serde_json::{Value, json};

use super::FloorManager;
use crate::envelope;

/// A manifest lists at most this many of an agent's capabilities.
const MAX_KEYPHRASES: usize = 20;

/// How a participant is described to the others.
struct Profile<'a> {
    organization: &'a str,
    /// If it is empty, the participant's name on the bus is used.
    display_name: &'a str,
    synopsis: &'a str,
}

impl FloorManager {
    /// The envelope in which a recipient gets one event.
    pub(super) fn render_envelope(&self, floor: &Floor, sent: &SentEvent, cx: &Context<Self>) -> Value {
        let conversation = self.render_conversation(floor, cx);
        let sender = self.render_identification(&sent.from, cx);
        envelope::build(conversation, &sender, &[self.render_event(sent, cx)])
    }

    /// An envelope's `conversation` section.
    pub(super) fn render_conversation(&self, floor: &Floor, cx: &Context<Self>) -> Value {
        let mut conversants = Vec::new();
        let mut floor_granted = Vec::new();
        for participant in floor.present() {
            conversants.push(json!({ "identification": self.render_identification(&participant.name, cx) }));
            if participant.has_rights {
                floor_granted.push(self.speaker_uri(&participant.name));
            }
        }

        let mut conversation = json!({ "id": floor.id, "conversants": conversants, "floorGranted": floor_granted });
        if let Some(convener) = &floor.convener
            && floor.has_participant(convener)
        {
            conversation["assignedFloorRoles"] = json!({ "convener": [self.speaker_uri(convener)] });
        }
        conversation
    }

    /// An event as it is sent out, with its addressee in one form whatever its sender wrote.
    ///
    /// Only an invitation has a `serviceUrl`. Many agents may share an address, and some answer any event that names
    /// theirs.
    pub(super) fn render_event(&self, sent: &SentEvent, cx: &Context<Self>) -> FloorEvent {
        let mut event = sent.event.clone();
        if let Some(name) = &sent.to {
            let is_invite = event.event_type == FloorEventType::Invite;
            event.to = Some(Addressee {
                speaker_uri: Some(self.speaker_uri(name)),
                service_url: is_invite.then(|| self.service_url(name, cx)),
                private: sent.is_private(),
            });
        }
        event
    }

    /// The `identification` that says who a participant is.
    pub(super) fn render_identification(&self, name: &Name, cx: &Context<Self>) -> Value {
        let profile = self.profile(name, cx);
        let display_name = if profile.display_name.is_empty() { name.as_str() } else { profile.display_name };
        json!({
            "speakerUri": self.speaker_uri(name),
            "serviceUrl": self.service_url(name, cx),
            "organization": profile.organization,
            "conversationalName": display_name,
            "synopsis": profile.synopsis,
        })
    }

    /// The floor manager's answer to `getManifests`, on behalf of itself and of the participants that have no address
    /// of their own. It is `None` if the request is for none of those.
    pub(super) fn publish_manifests(
        &self,
        request: &SentEvent,
        floor: Option<&Floor>,
        cx: &Context<Self>,
    ) -> Option<SentEvent> {
        let manager = Self::NAME.sender_name();
        let mut candidates = vec![&manager];
        if let Some(floor) = floor {
            candidates.extend(floor.present().map(|participant| &participant.name));
        }

        let mut manifests = Vec::new();
        for name in candidates {
            let is_requested = *name != request.from && request.to.as_ref().is_none_or(|to| to == name);
            if is_requested && !self.external_agents.contains_key(name) {
                manifests.push(self.render_manifest(name, cx));
            }
        }
        if manifests.is_empty() {
            return None;
        }

        let mut answer = self.new_event(&manager, FloorEventType::PublishManifests, &request.from, None);
        answer.event.parameters.insert("servicingManifests".to_owned(), manifests.into());
        answer.event.parameters.insert("discoveryManifests".to_owned(), json!([]));
        Some(answer)
    }

    fn render_manifest(&self, name: &Name, cx: &Context<Self>) -> Value {
        let identification = self.render_identification(name, cx);
        let keyphrases: Vec<_> = cx.crew.capabilities(name).iter().take(MAX_KEYPHRASES).collect();
        let capability = json!({
            "keyphrases": keyphrases,
            "descriptions": [identification["synopsis"]],
            "supportedLayers": ["text"],
        });
        envelope::normalize_manifest(&json!({ "identification": identification, "capabilities": [capability] }))
    }

    fn profile(&self, name: &Name, cx: &Context<Self>) -> Profile<'_> {
        if let Some(agent) = self.external_agents.get(name) {
            Profile {
                organization: &agent.organization,
                display_name: &agent.conversational_name,
                synopsis: &agent.synopsis,
            }
        } else if name.is_adapter() {
            let synopsis = "The floor manager of a crew of agents.";
            Profile { organization: "crewbus", display_name: "crewbus", synopsis }
        } else if name.is_chief() {
            Profile { organization: "crewbus", display_name: "Chief", synopsis: "The person who leads this crew." }
        } else if cx.crew.is_guest(name) {
            Profile { organization: "", display_name: "", synopsis: "A guest of this crew." }
        } else {
            Profile { organization: "crewbus", display_name: "", synopsis: "An agent of this crew." }
        }
    }

    /// Where a participant is reached. For everyone on the bus, that is the floor manager's own address.
    fn service_url(&self, name: &Name, cx: &Context<Self>) -> String {
        if let Some(agent) = self.external_agents.get(name) {
            return agent.address.url.clone();
        }
        match cx.gateway_url {
            Some(gateway_url) => format!("{gateway_url}/ofp"),
            None => format!("{URI_PREFIX}{}", Self::NAME.sender_name()),
        }
    }
}
