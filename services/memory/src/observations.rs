//! Shared observations. Each is weighed when it is read, so a quarantine ends by itself when its author recovers.

use std::{collections::BTreeMap, ops::Bound};

use crewbus_protocol::{
    Code, Label, Name, Refusal, Role,
    decision::{Forget, Note, Observation, ObservationReply, Observations, Recall, Remember},
    memory::Event,
    sanitize_line, secret,
};
use crewbus_replica::{Reply, paginate};
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided, Memory, decisions::may_read};

const EACH: usize = 1_000;
const IN_ALL: usize = 20_000;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    by_subject: BTreeMap<String, Note>,
    counts: BTreeMap<Name, usize>,
}

fn folded(about: &str) -> String {
    sanitize_line(about).trim().to_lowercase()
}

fn key(about: &str, author: &Name) -> String {
    format!("{}\t{author}", folded(about))
}

impl Notes {
    pub fn insert(&mut self, note: &Note) {
        let is_new = self.by_subject.insert(key(&note.about, &note.agent_id), note.clone()).is_none();
        *self.counts.entry(note.agent_id.clone()).or_default() += usize::from(is_new);
    }

    pub fn remove(&mut self, about: &str, author: &Name) {
        let was_there = self.by_subject.remove(&key(about, author)).is_some();
        *self.counts.entry(author.clone()).or_default() -= usize::from(was_there);
    }
}

impl Memory {
    fn weighed(&self, note: &Note, cx: &Cx) -> Observation {
        Observation { trust: self.decisions.confidence(&note.agent_id, &note.kind, cx.crew), note: note.clone() }
    }

    pub(crate) fn remember(&self, Remember { about, kind, text }: &Remember, cx: Cx) -> Decided {
        let (me, Notes { by_subject, counts }) = (cx.caller_name().clone(), &self.notes);
        cx.crew.liveness(&me).require_working(&me)?;
        if folded(about).is_empty() {
            return Err(Refusal::invalid("about", "say what it is about"));
        }
        if !by_subject.contains_key(&key(about, &me)) && (counts.get(&me) >= Some(&EACH) || by_subject.len() >= IN_ALL)
        {
            let limits = format!("an agent keeps at most {EACH} observations, and a workspace {IN_ALL}");
            return Err(Code::TooLarge.because(format!("{limits}; see `crewbus memory forget`")));
        }
        let [about, text] = [about, text].map(|text| secret::redact(text.trim()).into_owned());
        let note = Note { about, agent_id: me, kind: kind.clone().unwrap_or_else(Label::task), text, at: cx.now.wall };
        let observation = self.weighed(&note, &cx);
        cx.record(Event::ObservationShared { note });
        Reply::success(&ObservationReply { observation }).into()
    }

    pub(crate) fn forget(&self, Forget { about, agent_id }: &Forget, cx: Cx) -> Decided {
        let author = agent_id.clone().unwrap_or_else(|| cx.caller_name().clone());
        if author != *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
            return Err(Code::Forbidden.because("only the Chief takes back another agent's observation"));
        }
        let note = self.notes.by_subject.get(&key(about, &author));
        let note =
            note.ok_or_else(|| Code::NotFound.because(format!("{author} has no observation about {about:?}")))?;
        cx.record(Event::ObservationForgotten { about: note.about.clone(), author });
        Reply::success(&ObservationReply { observation: self.weighed(note, &cx) }).into()
    }

    pub(crate) fn recall(&self, Recall { about, agent_id, cursor }: &Recall, cx: &Cx) -> Decided {
        may_read(cx)?;
        agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
        let start = folded(about.as_deref().unwrap_or_default());
        let from = cursor.clone().map_or(Bound::Included(start.clone()), Bound::Excluded);
        let notes =
            self.notes.by_subject.range((from, Bound::Unbounded)).take_while(|(key, _)| key.starts_with(&start));
        let notes = notes.filter(|(_, note)| agent_id.as_ref().is_none_or(|name| *name == note.agent_id));
        let crewbus_replica::Page { items: observations, cursor } =
            paginate(notes.map(|(key, note)| (key, self.weighed(note, cx))));
        Reply::success(&Observations { observations, cursor }).into()
    }
}
