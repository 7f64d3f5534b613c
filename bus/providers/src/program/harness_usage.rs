//! Reads the usage of a program that is a harness, from its output and its session files. The files have the calls of a
//! run that failed or was killed, for which the harness prints no totals.

use std::path::Path;

use crewbus_harness::{Harness, SessionFolder, Transcript, UsageReader};

use crate::usage::{Billing, ModelUsage, Usage};

pub struct HarnessUsage {
    harness: Harness,
    reader: UsageReader,
}

impl HarnessUsage {
    /// Call it before the program starts. Only the sessions that begin in `working_directory` count.
    pub fn watch(harness: Harness, working_directory: &Path) -> Self {
        let mut reader = UsageReader::new(working_directory);
        if let Some(folder) = harness.owner_sessions() {
            reader.watch(harness, SessionFolder::Shared(folder));
        }
        Self { harness, reader }
    }

    /// Call it when the program has ended.
    pub async fn read(mut self, transcript: &mut Transcript) -> Usage {
        self.reader.add_printed(self.harness, transcript.take_usage_records());
        let reading = tokio::task::spawn_blocking(move || read_to_end(self.reader));
        reading.await.unwrap_or_else(|error| Usage { problems: vec![error.to_string()], ..Usage::default() })
    }
}

fn read_to_end(mut reader: UsageReader) -> Usage {
    reader.read_files_to_end();
    reader.finish();

    let mut usage = Usage { problems: reader.problems(), ..Usage::default() };
    for sample in reader.take_samples() {
        if sample.subscription {
            usage.billing = Billing::Subscription;
        }
        let model = sample.model.map(|model| model.to_string());
        usage.add(ModelUsage { model, usage: sample.usage, tokens_cache_write_1h: sample.tokens_cache_write_1h });
    }
    usage
}
