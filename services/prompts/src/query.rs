//! Answers the requests that only read.

use crewbus_protocol::{
    Label, Refusal,
    prompts::{History, Prompts, Served, ShowText, Stage, Summary, VersionRef},
};
use crewbus_replica::{Outcome, Reply, paginate};

use crate::state::{Library, VersionEntry};

/// A history shows this many of the latest versions.
const MAX_HISTORY_VERSIONS: usize = 100;

impl Library {
    pub(crate) fn show_text(&self, request: &ShowText) -> Result<Outcome<Self>, Refusal> {
        let wanted = VersionRef { prompt_id: request.prompt_id.clone(), version: request.version };
        let entry = self.find(&wanted)?;
        self.text_reply(entry).into()
    }

    /// A reply with the version's full text.
    pub(crate) fn text_reply(&self, entry: &VersionEntry) -> Reply<Self> {
        Reply::success(&Served {
            prompt_version: entry.reference().to_string(),
            version: entry.number(),
            text: self.full_text(entry),
        })
    }

    pub(crate) fn list(&self, cursor: Option<&str>) -> Result<Outcome<Self>, Refusal> {
        let prompt_ids = self.prompts.keys().filter(|id| cursor.is_none_or(|cursor| id.as_str() > cursor));
        let summaries = prompt_ids.filter_map(|id| Some((id, self.summary(id)?)));
        let page = paginate(summaries);
        Reply::success(&Prompts { prompts: page.items, cursor: page.cursor }).into()
    }

    fn summary(&self, prompt_id: &Label) -> Option<Summary> {
        let latest = self.latest(prompt_id)?;
        let live = self.latest_in_stage(prompt_id, Stage::Live);
        let candidate = self.latest_in_stage(prompt_id, Stage::Candidate);
        let root = self.layers(live.unwrap_or(latest)).last()?;
        Some(Summary {
            prompt_id: prompt_id.clone(),
            live: live.map(|entry| entry.version.clone()),
            candidate: candidate.map(VersionEntry::number),
            latest: latest.number(),
            latest_stage: latest.stage(),
            root: root.prompt_id().clone(),
        })
    }
}

/// A reply that shows a prompt's latest versions as they are once this decision's events have been applied.
pub fn history_reply(prompt_id: &Label) -> Reply<Library> {
    let prompt_id = prompt_id.clone();
    Reply::from_state(move |library: &Library, _| {
        let entries = library.versions(&prompt_id)?;
        let first_shown = entries.len().saturating_sub(MAX_HISTORY_VERSIONS);
        let versions = entries[first_shown..].iter().map(|entry| entry.version.clone()).collect();
        Ok(History { versions })
    })
}
