//! Opens the ledgers in `tests/samples/ledgers`, which earlier releases stored, with today's services.
//!
//! Each sample has the same history twice: as records, and as the checkpoints that archiving made of them. Replaying
//! the records shows the form in which today's code saves that history, so a migrated checkpoint must match it.
//!
//! These tests are in this crate since it has every service, and builds without the rest of the program.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use crewbus_protocol::ServiceName;
use crewbus_replica::{
    LedgerError, StoredRecord,
    checkpoint::Checkpoint,
    diff::{Difference, differences},
};
use serde_json::{Value, json, value::RawValue};

use crate::services::ServiceEntry;

/// A failure lists at most this many differences.
const MAX_LISTED_DIFFERENCES: usize = 12;

/// One service's part of a sample.
struct Sample {
    service: ServiceEntry,
    records: Vec<StoredRecord>,
    checkpoint_json: String,
}

/// A line of a ledger file. Its values are raw, so that a record stays the very text that was hashed.
type Line = BTreeMap<String, Box<RawValue>>;

fn samples_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples/ledgers")
}

fn lines_with_field(field: &str, file: &Path) -> Vec<Line> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let lines = text.lines().map(|line| serde_json::from_str::<Line>(line).unwrap());
    lines.filter(|line| line.contains_key(field)).collect()
}

fn service_of(line: &Line) -> ServiceName {
    serde_json::from_str(line["service"].get()).unwrap()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Reads the sample in one folder, and splits it by service.
fn read_sample(directory: &Path) -> Vec<Sample> {
    let mut records = BTreeMap::<ServiceName, Vec<StoredRecord>>::new();
    for line in lines_with_field("record", &directory.join("plain.jsonl")) {
        let service = service_of(&line);
        let seq = line["seq"].get().parse().unwrap();
        records.entry(service).or_default().push(StoredRecord { service, seq, text: line["record"].get().to_owned() });
    }

    let mut samples = Vec::new();
    for file in ["archived.jsonl", "never-archived.jsonl"] {
        for line in lines_with_field("base", &directory.join(file)) {
            let service = service_of(&line);
            samples.push(Sample {
                service: ServiceEntry::named(service),
                records: records.remove(&service).unwrap(),
                checkpoint_json: line["base"].get().to_owned(),
            });
        }
    }
    assert!(records.is_empty(), "{} has no checkpoint for {:?}", directory.display(), records.keys());
    samples
}

fn all_samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    for folder in fs::read_dir(samples_directory()).unwrap() {
        samples.extend(read_sample(&folder.unwrap().path()));
    }
    for service in ServiceName::stateful() {
        let is_covered = samples.iter().any(|sample| sample.service.name == service);
        assert!(is_covered, "no sample has {service}; add one as docs/ledger.md describes under \"Samples\"");
    }
    samples
}

/// A checkpoint as JSON, without its version, and with the service's parts at the paths that its migrations use.
fn comparable_json(checkpoint: &Checkpoint) -> Value {
    let mut json = json!(checkpoint);
    json["state"] = json["snapshot"]["state"]["service"].take();
    json["finished"] = checkpoint.parse_archived().unwrap();
    json["snapshot"].as_object_mut().unwrap().retain(|field, _| field != "format" && field != "version");
    json
}

fn describe(found: &[Difference]) -> String {
    let mut text = String::new();
    for Difference { path, old, new } in found.iter().take(MAX_LISTED_DIFFERENCES) {
        text += &match (old, new) {
            (Some(old), Some(new)) => format!("  {path} was {old}, and is now {new}\n"),
            (Some(_), None) => format!("  {path} is gone\n"),
            (None, _) => format!("  {path} is new\n"),
        };
    }
    text + &format!("  ({} in all)", found.len())
}

/// Whether a difference between the sample and what today's code saves needs a migration step.
///
/// Today's code may save more than the sample has, provided that it can read the sample without it. Opening the sample
/// shows that for the state. But an archived item is read only when it is asked for, so its new fields must be null.
fn needs_migration(difference: &Difference) -> bool {
    let is_changed_or_gone = difference.old.is_some();
    let is_required_in_archived_item = difference.path.starts_with("finished/") && difference.new != Some(&Value::Null);
    is_changed_or_gone || is_required_in_archived_item
}

impl Sample {
    fn fail(&self, problem: impl Display) -> ! {
        panic!(
            "\nThe saved state of {} has changed its form, so an archived ledger would not open whole:\n{problem}\n\n\
             Leave the sample as it is. For a path under `state/` or `finished/`, add a step to the end of \
             `MIGRATIONS` in the service's `impl Service`:\n\n    \
             const MIGRATIONS: &'static [Migration] = &[|saved| saved.rename(\"state/things/*/old\", \"new\")];\n\n\
             For any other path, add it to `REPLICA_MIGRATIONS` in bus/replica. Or keep the stored name with \
             #[serde(rename = \"old\")]. See \"Changing saved state\" in docs/ledger.md.\n",
            self.service.name
        )
    }

    /// Fails unless a checkpoint that today's code has saved holds all that the sample's does, once that is migrated.
    fn assert_all_kept_in(&self, saved_today: &Checkpoint) {
        let checkpoint = Checkpoint::read(&self.checkpoint_json).unwrap_or_else(|error| self.fail(error));
        let migrated = checkpoint.migrate(self.service.name, self.service.migrations).unwrap();
        let old = comparable_json(&migrated);
        let new = comparable_json(saved_today);

        let mut found = differences(&old, &new);
        found.retain(needs_migration);
        if !found.is_empty() {
            self.fail(describe(&found));
        }
    }

    /// Opens a checkpoint with today's service, and saves it again.
    fn open_and_save(&self, checkpoint: &Value) -> Result<Checkpoint, LedgerError> {
        let checkpoint = Checkpoint::read(&checkpoint.to_string())?;
        let replay = (self.service.start_replay)(Some(checkpoint))?;
        Ok(replay.into_checkpoint())
    }
}

#[test]
fn every_record_is_read_whole() {
    let advice = "Records are never migrated, so keep the stored name with #[serde(rename = \"old\")].";
    for sample in all_samples() {
        let service = sample.service.name;
        for stored in &sample.records {
            let original = parse(&stored.text);
            let written_again = (sample.service.round_trip_record)(stored)
                .unwrap_or_else(|error| panic!("{service}: {error}\n{advice}"));

            let mut found = differences(&original, &written_again);
            found.retain(|difference| difference.old.is_some());
            assert!(found.is_empty(), "record {} of {service}:\n{}\n{advice}", stored.seq, describe(&found));
        }
    }
}

#[test]
fn a_migrated_checkpoint_holds_what_its_records_lead_to_today() {
    for sample in all_samples() {
        let mut replay = (sample.service.start_replay)(None).unwrap();
        for stored in &sample.records {
            replay.apply(stored).unwrap();
        }
        sample.assert_all_kept_in(&replay.into_checkpoint());
    }
}

#[test]
fn a_checkpoint_opens_whole_and_is_saved_again_whole() {
    for sample in all_samples() {
        let saved = sample.open_and_save(&parse(&sample.checkpoint_json)).unwrap_or_else(|error| sample.fail(error));
        sample.assert_all_kept_in(&saved);

        let saved = json!(saved);
        assert_eq!(saved["snapshot"]["version"]["service"], sample.service.migrations.len() + 1);
        let saved_twice = json!(sample.open_and_save(&saved).unwrap());
        assert_eq!(saved_twice, saved, "{} is migrated only once", sample.service.name);
    }
}

#[test]
fn a_checkpoint_with_an_unknown_field_or_a_newer_version_is_refused() {
    for sample in all_samples() {
        for part in ["service", "crew", "dedup"] {
            let mut checkpoint = parse(&sample.checkpoint_json);
            checkpoint["snapshot"]["state"][part]["unheard_of"] = json!(1);
            let error = sample.open_and_save(&checkpoint).err();
            let names_field =
                matches!(&error, Some(LedgerError::UnknownField { path, .. }) if path.ends_with("/unheard_of"));
            assert!(names_field, "{error:?}");
        }
        for version in [json!({ "replica": 999, "service": 1 }), json!({ "replica": 1, "service": 999 })] {
            let mut checkpoint = parse(&sample.checkpoint_json);
            checkpoint["snapshot"]["version"] = version;
            let result = sample.open_and_save(&checkpoint);
            assert!(matches!(result, Err(LedgerError::NewerState { version: 999, .. })), "{}", sample.service.name);
        }
    }
}

/// Notes in `has_items`, for each collection in `value`, whether it has an item anywhere. For example, one task with
/// files is enough for `live/*/task/files`. JSON does not distinguish a map's keys from a struct's fields, so a
/// collection is identified by its outermost field, its depth and its own name.
fn note_collections(path: &mut Vec<String>, value: &Value, has_items: &mut BTreeMap<String, bool>) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.as_str(), child)).collect(),
        Value::Array(items) => items.iter().map(|child| ("*", child)).collect(),
        _ => return,
    };
    let mut pattern = path.clone();
    if let [_service, _outermost, between @ .., _name] = &mut pattern[..] {
        between.fill("*".to_owned());
    }
    *has_items.entry(pattern.join("/")).or_default() |= !children.is_empty();

    for (key, child) in children {
        path.push(key.to_owned());
        note_collections(path, child, has_items);
        path.pop();
    }
}

/// An empty collection would hide a change to the type of its items.
#[test]
fn every_collection_that_can_be_saved_has_something_in_the_first_sample() {
    let mut has_items = BTreeMap::new();
    for sample in read_sample(&samples_directory().join("8bedb38")) {
        let mut checkpoint = parse(&sample.checkpoint_json);
        let mut replica_state = checkpoint["snapshot"]["state"].take();
        let mut service_state = replica_state["service"].take();
        replica_state["answers"] = checkpoint["answers"].take();
        if sample.service.archives {
            service_state["archived items"] = checkpoint["finished"].take();
        }
        note_collections(&mut vec![sample.service.name.to_string()], &service_state, &mut has_items);
        // Every service's replica has the same types, so one service with items in them is enough.
        note_collections(&mut vec!["replica".to_owned()], &replica_state, &mut has_items);
    }

    has_items.retain(|_, has_items| !*has_items);
    let empty: Vec<_> = has_items.keys().collect();
    // No record fills these. The first two are set as a run ends, and metrics stay in the leader's memory.
    assert_eq!(empty, ["eval/open/*/*/regressions", "eval/open/*/*/stale", "status/agents/*/*/metrics"]);
}
