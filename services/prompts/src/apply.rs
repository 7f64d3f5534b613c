//! How each ledger event changes the service's state.

use crewbus_protocol::{
    Label, Timestamp,
    prompts::{Event, Version},
};

use crate::state::{Library, RecentMarks, VersionEntry};

impl Library {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::PromptDeploy { version, text, .. } => {
                let entry = VersionEntry {
                    version: Version::clone(version),
                    text: text.clone(),
                    recent_marks: RecentMarks::default(),
                };
                self.prompts.entry(version.prompt_id.clone()).or_default().push(entry);
            }
            Event::PromptGated { prompt_id, version, gate } => {
                let entry = self.entry_mut(prompt_id, *version);
                entry.version.gate = Some(gate.clone());
            }
            Event::PromptMoved { prompt_id, version, stage, reason } => {
                let entry = self.entry_mut(prompt_id, *version);
                entry.version.stage = *stage;
                entry.version.reason = Some(reason.clone());
                if entry.is_served() && entry.version.deployed_at.is_none() {
                    entry.version.deployed_at = Some(at);
                }
            }
            Event::PromptUsed { prompt_id, version, counts } => {
                let entry = self.entry_mut(prompt_id, *version);
                entry.version.results += counts;
                entry.recent_marks.update(counts);
            }
        }
    }

    fn entry_mut(&mut self, prompt_id: &Label, number: u32) -> &mut VersionEntry {
        let entries = self.prompts.get_mut(prompt_id).expect("events name only deployed prompts");
        entries.iter_mut().rfind(|entry| entry.number() == number).expect("events name only deployed versions")
    }
}
