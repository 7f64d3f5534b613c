//! Opens the ledgers in `tests/samples/ledgers`, which earlier releases stored, with today's services.
//!
//! Each sample has the same history twice: as records, and as the bases that an archive made of them. Replaying the
//! records shows the form in which today's code saves that history, so a migrated base must match it.
//!
//! These tests are in this crate since it has every service, and builds without the rest of the program.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crewbus_protocol::ServiceName;
use crewbus_replica::{
    Fault, Migration, Service, Stored,
    base::{Base, Replay, replay},
    diff::{Difference, differences},
};
use serde_json::{Value, json, value::RawValue};

use crate::node::Node;

/// How many differences a failure lists.
const LISTED: usize = 12;

type StartReplay = fn(Option<Base>) -> Result<Box<dyn Replay>, Fault>;

/// The ways in which one service reads what is stored.
pub struct Readers {
    migrations: &'static [Migration],
    replay: StartReplay,
    reread_record: fn(&Stored) -> Result<Value, Fault>,
}

impl Readers {
    pub fn of<S: Service>() -> Self {
        Self {
            migrations: S::MIGRATIONS,
            replay: replay::<S>,
            reread_record: |stored| Ok(json!(stored.decode::<S::Event>()?)),
        }
    }
}

/// One service's part of a sample.
struct Sample {
    service: ServiceName,
    readers: Readers,
    records: Vec<Stored>,
    base: String,
}

/// A line of a ledger file. Its record stays the very text that was hashed.
type Line = BTreeMap<String, Box<RawValue>>;

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples/ledgers")
}

fn lines_with(field: &str, file: &Path) -> Vec<Line> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let lines = text.lines().map(|line| serde_json::from_str::<Line>(line).unwrap());
    lines.filter(|line| line.contains_key(field)).collect()
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn read_sample(directory: &Path) -> Vec<Sample> {
    let service_of = |line: &Line| serde_json::from_str(line["service"].get()).unwrap();
    let mut records = BTreeMap::<ServiceName, Vec<Stored>>::new();
    for line in lines_with("record", &directory.join("plain.jsonl")) {
        let service = service_of(&line);
        let seq = line["seq"].get().parse().unwrap();
        records.entry(service).or_default().push(Stored { service, seq, text: line["record"].get().to_owned() });
    }
    let mut samples = Vec::new();
    for file in ["archived.jsonl", "never-archived.jsonl"] {
        for line in lines_with("base", &directory.join(file)) {
            let service = service_of(&line);
            samples.push(Sample {
                service,
                readers: Node::running(service).readers,
                records: records.remove(&service).unwrap(),
                base: line["base"].get().to_owned(),
            });
        }
    }
    assert!(records.is_empty(), "{} has no base for {:?}", directory.display(), records.keys());
    samples
}

fn samples() -> Vec<Sample> {
    let samples: Vec<_> =
        fs::read_dir(directory()).unwrap().flat_map(|one| read_sample(&one.unwrap().path())).collect();
    for service in ServiceName::stateful() {
        let is_covered = samples.iter().any(|sample| sample.service == service);
        assert!(is_covered, "no sample has {service}; add one as docs/ledger.md describes under \"Samples\"");
    }
    samples
}

/// A base as JSON, with the service's parts at the paths that its migrations use.
fn contents(base: &Base) -> Value {
    let mut contents = json!(base);
    contents["state"] = contents["snapshot"]["state"]["service"].take();
    contents["finished"] = base.parse_finished().unwrap();
    contents["snapshot"].as_object_mut().unwrap().retain(|field, _| field != "format" && field != "version");
    contents
}

fn describe(found: &[Difference]) -> String {
    let mut text = String::new();
    for Difference { path, old, new } in found.iter().take(LISTED) {
        text += &match (old, new) {
            (Some(old), Some(new)) => format!("  {path} was {old}, and is now {new}\n"),
            (Some(_), None) => format!("  {path} is gone\n"),
            (None, _) => format!("  {path} is new\n"),
        };
    }
    text + &format!("  ({} in all)", found.len())
}

impl Sample {
    fn fail(&self, problem: impl std::fmt::Display) -> ! {
        panic!(
            "\nThe saved state of {} has changed its form, so an archived ledger would not open whole:\n{problem}\n\n\
             Leave the sample as it is. For a path under `state/` or `finished/`, add a step to the end of \
             `MIGRATIONS` in the service's `impl Service`:\n\n    \
             const MIGRATIONS: &'static [Migration] = &[|saved| saved.rename(\"state/things/*/old\", \"new\")];\n\n\
             For any other path, add it to `REPLICA_MIGRATIONS` in bus/replica. Or keep the stored name with \
             #[serde(rename = \"old\")]. See \"Changing saved state\" in docs/ledger.md.\n",
            self.service
        )
    }

    fn read_base(&self) -> Base {
        Base::read(&self.base).unwrap_or_else(|fault| self.fail(fault))
    }

    /// Today's code may save more than the sample has, provided that it can read the sample without it. Nothing reads
    /// a finished thing until it is asked for, so a new field of one must be optional.
    fn assert_kept_in(&self, today: &Base) {
        let migrated = self.read_base().migrate(self.service, self.readers.migrations).unwrap();
        let migrated = contents(&migrated);
        let today = contents(today);
        let is_missing = |new: &Difference| new.path.starts_with("finished/") && new.new != Some(&Value::Null);
        let mut found = differences(&migrated, &today);
        found.retain(|difference| difference.old.is_some() || is_missing(difference));
        if !found.is_empty() {
            self.fail(describe(&found));
        }
    }

    fn open(&self, base: &Value) -> Result<Base, Fault> {
        Ok((self.readers.replay)(Some(Base::read(&base.to_string())?))?.into_base())
    }
}

#[test]
fn every_record_is_read_whole() {
    for Sample { service, readers, records, .. } in samples() {
        let advice = "Records are never migrated, so keep the stored name with #[serde(rename = \"old\")].";
        for stored in &records {
            let reread = (readers.reread_record)(stored).unwrap_or_else(|fault| panic!("{service}: {fault}\n{advice}"));
            let record = parse(&stored.text);
            let mut found = differences(&record, &reread);
            found.retain(|difference| difference.old.is_some());
            assert!(found.is_empty(), "record {} of {service}:\n{}\n{advice}", stored.seq, describe(&found));
        }
    }
}

#[test]
fn a_migrated_base_holds_what_its_records_lead_to_today() {
    for sample in samples() {
        let mut replay = (sample.readers.replay)(None).unwrap();
        for stored in &sample.records {
            replay.apply(stored).unwrap();
        }
        sample.assert_kept_in(&replay.into_base());
    }
}

#[test]
fn a_base_opens_whole_and_is_saved_again_whole() {
    for sample in samples() {
        let saved = sample.open(&parse(&sample.base)).unwrap_or_else(|fault| sample.fail(fault));
        sample.assert_kept_in(&saved);
        let saved = json!(saved);
        assert_eq!(saved["snapshot"]["version"]["service"], sample.readers.migrations.len() + 1);
        assert_eq!(json!(sample.open(&saved).unwrap()), saved, "{} is migrated only once", sample.service);
    }
}

#[test]
fn a_base_with_an_unknown_field_or_a_newer_version_is_refused() {
    for sample in samples() {
        let service = sample.service;
        for part in ["service", "crew", "dedup"] {
            let mut base = parse(&sample.base);
            base["snapshot"]["state"][part]["unheard_of"] = json!(1);
            let fault = sample.open(&base).err();
            assert!(
                matches!(&fault, Some(Fault::UnknownField { path, .. }) if path.ends_with("/unheard_of")),
                "{fault:?}"
            );
        }
        for version in [json!({ "replica": 999, "service": 1 }), json!({ "replica": 1, "service": 999 })] {
            let mut base = parse(&sample.base);
            base["snapshot"]["version"] = version;
            assert!(matches!(sample.open(&base), Err(Fault::NewerState { version: 999, .. })), "{service}");
        }
    }
}

/// Notes whether each collection has something anywhere: one task with files is enough for `live/*/task/files`. JSON
/// does not tell a map's keys from a struct's fields, so a collection is known by its outermost field, depth and name.
fn note_collections(path: &mut Vec<String>, value: &Value, filled: &mut BTreeMap<String, bool>) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.as_str(), child)).collect(),
        Value::Array(items) => items.iter().map(|child| ("*", child)).collect(),
        _ => return,
    };
    let mut pattern = path.clone();
    if let [_service, _outermost, between @ .., _name] = &mut pattern[..] {
        between.fill("*".to_owned());
    }
    *filled.entry(pattern.join("/")).or_default() |= !children.is_empty();
    for (key, child) in children {
        path.push(key.to_owned());
        note_collections(path, child, filled);
        path.pop();
    }
}

/// An empty collection would hide a change to the type of its items.
#[test]
fn every_collection_that_can_be_saved_has_something_in_the_first_sample() {
    let mut filled = BTreeMap::new();
    for Sample { service, base, .. } in read_sample(&directory().join("8bedb38")) {
        let mut base = parse(&base);
        let mut replica = base["snapshot"]["state"].take();
        let mut state = replica["service"].take();
        replica["answers"] = base["answers"].take();
        if Node::running(service).finishes {
            state["finished things"] = base["finished"].take();
        }
        note_collections(&mut vec![service.to_string()], &state, &mut filled);
        // Every service's replica has the same types, so one service with something in them is enough.
        note_collections(&mut vec!["replica".to_owned()], &replica, &mut filled);
    }
    let empty: Vec<_> = filled.iter().filter(|(_, is_filled)| !**is_filled).map(|(path, _)| path).collect();
    // No record fills these. The first two are set as a run ends, and metrics stay in the leader's memory.
    assert_eq!(empty, ["eval/open/*/*/regressions", "eval/open/*/*/stale", "status/agents/*/*/metrics"]);
}
