//! Counts the tokens of a run while it goes on, call by call.
//!
//! No single source has everything:
//!
//! - A harness's *session files* have each call, with its model, soon after the call has ended. They lack some side
//!   calls, such as those that summarize a long conversation.
//! - Claude Code's *output* has each call of its main loop a moment sooner than its files do.
//! - The *totals* that a harness gives at its end include the side calls, but a run that is killed gives none.
//!
//! So each source is turned into [`UsageRecord`]s, and a `Tally` counts each call once, by its id. At the end it adds
//! whatever the totals have beyond the calls.

mod session_files;
mod tally;

use std::path::{Path, PathBuf};

use chrono::{SubsecRound, Utc};
use crewbus_protocol::{Timestamp, usage::Sample};

pub use self::session_files::SessionFolder;
use self::{session_files::SessionFiles, tally::Tally};
use crate::{harnesses::Harness, usage_record::UsageRecord};

/// Reads the usage of the harnesses that one process runs. Make it before that process starts.
pub struct UsageReader {
    /// The process's working directory, without links.
    directory: PathBuf,
    started_at: Timestamp,
    sources: Vec<Source>,
}

/// What is known of one harness.
struct Source {
    harness: Harness,
    folders: Vec<SessionFiles>,
    tally: Tally,
    /// It is looked up when the harness has first used something.
    uses_subscription: Option<bool>,
}

impl UsageReader {
    /// `directory` is where the process will run.
    pub fn new(directory: &Path) -> Self {
        // The harnesses write times in whole milliseconds.
        let started_at = Utc::now().trunc_subsecs(3);
        let source =
            |harness| Source { harness, folders: Vec::new(), tally: Tally::new(started_at), uses_subscription: None };
        let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
        Self { directory, started_at, sources: Harness::ALL.map(source).into() }
    }

    /// Adds a folder in which `harness` may write the sessions of this run. It need not exist yet.
    pub fn watch(&mut self, harness: Harness, folder: SessionFolder) {
        let files = SessionFiles::new(harness, folder, self.directory.clone(), self.started_at);
        let folders = &mut self.source(harness).folders;
        if !folders.iter().any(|watched| watched.folder() == files.folder()) {
            folders.push(files);
        }
    }

    /// Says that `harness` continues an earlier session, whose usage has been counted already.
    pub fn expect_resumed_session(&mut self, harness: Harness) {
        self.source(harness).tally.is_resumed = true;
    }

    /// Adds what [`Transcript::take_usage_records`](crate::Transcript::take_usage_records) has returned.
    pub fn add_printed(&mut self, harness: Harness, records: Vec<UsageRecord>) {
        let tally = &mut self.source(harness).tally;
        for record in records {
            tally.add(record);
        }
    }

    /// Reads what the session files have gained. It is cheap enough to call every few milliseconds, because it looks
    /// for new files less often in a large folder.
    pub fn poll_files(&mut self) {
        for source in &mut self.sources {
            for files in &mut source.folders {
                files.poll(&mut source.tally);
            }
        }
    }

    /// Reads every session file to its end. Call it when the process has ended.
    pub fn read_files_to_end(&mut self) {
        for source in &mut self.sources {
            for files in &mut source.folders {
                files.read_to_end(&mut source.tally);
            }
        }
    }

    /// Counts the calls that were cut short, and the side calls. Call it after every source has been read.
    pub fn finish(&mut self) {
        for source in &mut self.sources {
            source.tally.finish();
        }
    }

    /// One sample for each call that has been counted since this was last called.
    ///
    /// None has a cost, except that [`Self::finish`] may add one with no tokens and the harness's own figure for a model.
    pub fn take_samples(&mut self) -> Vec<Sample> {
        let mut samples = Vec::new();
        for source in &mut self.sources {
            for sample in source.tally.take_new() {
                let subscription = *source.uses_subscription.get_or_insert_with(|| source.harness.uses_subscription());
                samples.push(Sample { subscription, ..sample });
            }
        }
        samples
    }

    /// Why some usage may have been missed, one sentence for each cause.
    pub fn problems(&self) -> Vec<String> {
        let folders = self.sources.iter().flat_map(|source| &source.folders);
        folders.filter_map(|files| files.problem.clone()).collect()
    }

    fn source(&mut self, harness: Harness) -> &mut Source {
        self.sources.iter_mut().find(|source| source.harness == harness).expect("every harness has a source")
    }
}

#[cfg(test)]
mod tests;
