//! The verbs for shared observations: `remember`, `forget` and `recall`.
//!
//! An observation's trust level is worked out when it is read. So a quarantine ends by itself when its author recovers.

use crewbus_protocol::{
    Code, Label, Name, Refusal, Role,
    decision::{Forget, Note, Observation, ObservationReply, Observations, Recall, Remember},
    memory::Event,
    secret,
};
use crewbus_replica::{Reply, paginate};

use crate::{
    Context, Decided,
    permissions::{require_known_if_given, require_may_read},
    state::{Memory, normalize_subject},
};

const MAX_PER_AGENT: usize = 1_000;
const MAX_PER_WORKSPACE: usize = 20_000;

impl Memory {
    pub(crate) fn remember(&self, request: &Remember, cx: &mut Context) -> Decided {
        let author = cx.caller_name().clone();
        cx.crew.liveness(&author).require_working(&author)?;
        if normalize_subject(&request.about).is_empty() {
            return Err(Refusal::invalid("about", "say what it is about"));
        }
        let about = stored_subject(&request.about);
        if self.notes.get(&about, &author).is_none() {
            self.require_room_for_note(&author)?;
        }

        let note = Note {
            about,
            agent_id: author,
            kind: request.kind.clone().unwrap_or_else(Label::task),
            text: secret::redact(request.text.trim()).into_owned(),
            at: cx.now.wall,
        };
        let observation = self.with_trust(&note, cx);
        cx.record(Event::ObservationShared { note });
        Reply::success(&ObservationReply { observation }).into()
    }

    pub(crate) fn forget(&self, request: &Forget, cx: &mut Context) -> Decided {
        let author = request.agent_id.as_ref().unwrap_or(cx.caller_name()).clone();
        if author != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because("only the Chief may remove another agent's observation"));
        }
        let about = stored_subject(&request.about);
        let Some(note) = self.notes.get(&about, &author) else {
            return Err(Code::NotFound.because(format!("{author} has no observation about {about:?}")));
        };

        cx.record(Event::ObservationForgotten { about: note.about.clone(), author });
        Reply::success(&ObservationReply { observation: self.with_trust(note, cx) }).into()
    }

    pub(crate) fn recall(&self, request: &Recall, cx: &Context) -> Decided {
        let author = request.agent_id.as_ref();
        require_may_read(cx)?;
        require_known_if_given(author, cx)?;

        let prefix = request.about.as_deref().unwrap_or_default();
        let notes = self.notes.with_subject_prefix(prefix, request.cursor.clone());
        let matching = notes.filter(|(_, note)| author.is_none_or(|author| *author == note.agent_id));
        let page = paginate(matching.map(|(key, note)| (key, self.with_trust(note, cx))));
        Reply::success(&Observations { observations: page.items, cursor: page.cursor }).into()
    }

    fn require_room_for_note(&self, author: &Name) -> Result<(), Refusal> {
        if self.notes.count_by(author) >= MAX_PER_AGENT || self.notes.count() >= MAX_PER_WORKSPACE {
            let limits =
                format!("an agent keeps at most {MAX_PER_AGENT} observations, and a workspace {MAX_PER_WORKSPACE}");
            return Err(Code::TooLarge.because(format!("{limits}; see `crewbus memory forget`")));
        }
        Ok(())
    }

    fn with_trust(&self, note: &Note, cx: &Context) -> Observation {
        Observation { note: note.clone(), trust: self.confidence(&note.agent_id, &note.kind, cx.crew) }
    }
}

/// A subject as it is stored, and so also as it must be looked up.
fn stored_subject(about: &str) -> String {
    secret::redact(about.trim()).into_owned()
}
