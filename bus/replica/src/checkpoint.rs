//! Checkpoints, and the replay that makes one.
//!
//! `crewbus ledger archive` moves old records out of the stream. A checkpoint stands in for them: it holds the state
//! that they led to, and the items that they archived. The stored formats call it a "base".

use std::collections::BTreeMap;

use crewbus_protocol::ServiceName;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::{
    archive::MemoryIndex,
    dedup::Answers,
    diff::{Difference, differences},
    dyn_service::DynState,
    error::LedgerError,
    head::Head,
    json::{to_json, to_raw_json},
    migration::{Migration, REPLICA_MIGRATIONS, SavedState, remaining_steps},
    record::{FORMAT, StoredRecord, read_versioned},
    service::Service,
    snapshot::{self, Snapshot, SnapshotHeader, describe_saved_state},
    state::ReplicaState,
    version::StateVersion,
};

/// Names a checkpoint in an error.
const THE_CHECKPOINT: &str = "the checkpoint";

/// All that one service's records add up to, from the first to the one at `seq`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub format: u32,
    /// The sequence of the last record that it includes.
    pub seq: u64,
    /// The hash of that record.
    pub hash: String,
    pub snapshot: Box<RawValue>,
    #[serde(rename = "finished")]
    pub archived: MemoryIndex,
    /// The answers that a repeated request could still ask for.
    pub answers: Answers,
}

/// The part of a checkpoint that every version has.
#[derive(Deserialize)]
struct CheckpointHeader {
    format: u32,
    snapshot: SnapshotHeader,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, LedgerError> {
    serde_json::from_str(json).map_err(|error| LedgerError::damaged(THE_CHECKPOINT, error))
}

impl Checkpoint {
    /// Reads a checkpoint, and migrates the replica's part of it. The service's part needs [`Self::upgrade`].
    pub fn read(text: &str) -> Result<Self, LedgerError> {
        Self::read_with(text, REPLICA_MIGRATIONS)
    }

    fn read_with(text: &str, migrations: &[Migration]) -> Result<Self, LedgerError> {
        let header = read_versioned(text, || THE_CHECKPOINT.to_owned(), |header: &CheckpointHeader| header.format)?;
        let version = header.snapshot.version;
        let steps = remaining_steps(version.replica, migrations, "the replica's saved state")?;
        if steps.is_empty() {
            return parse(text);
        }

        let mut saved = SavedState(parse(text)?);
        for step in steps {
            step(&mut saved);
        }
        let mut checkpoint: Self = parse(&to_json(&saved.0))?;
        let Snapshot { head, state, .. } = checkpoint.parse_snapshot()?;
        checkpoint.set_snapshot(StateVersion { replica: migrations.len() + 1, ..version }, head, state);
        Ok(checkpoint)
    }

    /// Brings the checkpoint to this build's version of `S`. It refuses one from which `S` would lose data.
    pub fn upgrade<S: Service>(self) -> Result<Self, LedgerError> {
        self.upgrade_for(&mut S::default())
    }

    /// `scratch` is any value of the service. It is overwritten.
    fn upgrade_for(self, scratch: &mut dyn DynState) -> Result<Self, LedgerError> {
        let info = scratch.info();
        let checkpoint = self.migrate(info.name, info.migrations)?;

        // serde skips the fields that it does not know, so only saving the state again shows what it has kept.
        let loaded = snapshot::load_without_indexes(checkpoint.snapshot.get(), scratch)?;
        let saved_again = snapshot::state_json(scratch, &loaded.state);
        checkpoint.require_nothing_lost(info.name, &saved_again)?;
        Ok(checkpoint)
    }

    /// Runs those of a service's migration steps that the checkpoint has not been through.
    pub fn migrate(mut self, service: ServiceName, migrations: &[Migration]) -> Result<Self, LedgerError> {
        let SnapshotHeader { version } = parse(self.snapshot.get())?;
        let steps = remaining_steps(version.service, migrations, &describe_saved_state(service))?;
        if steps.is_empty() {
            return Ok(self);
        }

        let Snapshot { head, mut state, .. } = self.parse_snapshot()?;
        let mut saved = SavedState(Value::Null);
        saved.0["state"] = state["service"].take();
        saved.0["finished"] = self.parse_archived()?;
        for step in steps {
            step(&mut saved);
        }

        state["service"] = saved.0["state"].take();
        let archived = saved.0["finished"].as_object().expect("a step leaves `finished` an object");
        self.archived = archived.iter().map(|(key, item)| (key.clone(), to_json(item))).collect();
        self.set_snapshot(StateVersion { service: migrations.len() + 1, ..version }, head, state);
        Ok(self)
    }

    /// The archived items as one JSON object, by key.
    pub fn parse_archived(&self) -> Result<Value, LedgerError> {
        let mut items = serde_json::Map::new();
        for (key, json) in &self.archived {
            items.insert(key.clone(), parse(json)?);
        }
        Ok(Value::Object(items))
    }

    /// Refuses the checkpoint if its state has data that is missing from `saved_again`.
    fn require_nothing_lost(&self, service: ServiceName, saved_again: &RawValue) -> Result<(), LedgerError> {
        let original = parse::<Snapshot<&RawValue>>(self.snapshot.get())?.state;
        if original.get() == saved_again.get() {
            return Ok(());
        }

        let original: Value = parse(original.get())?;
        let saved_again: Value = parse(saved_again.get())?;
        match differences(&original, &saved_again).into_iter().find(Difference::is_loss) {
            Some(lost) => Err(LedgerError::UnknownField { service, path: lost.path }),
            None => Ok(()),
        }
    }

    fn parse_snapshot(&self) -> Result<Snapshot<Value>, LedgerError> {
        parse(self.snapshot.get())
    }

    fn set_snapshot(&mut self, version: StateVersion, head: Head, state: Value) {
        self.snapshot = to_raw_json(&Snapshot::new(version, head, state));
    }
}

/// Replays one service's records outside any replica, to check them or to make a checkpoint.
pub trait Replay: Send {
    /// Applies the next record. It skips one that the starting checkpoint includes.
    fn apply(&mut self, stored: &StoredRecord) -> Result<(), LedgerError>;

    /// For each followed service, the sequence up to which this service has read its records.
    fn cursors(&self) -> BTreeMap<ServiceName, u64>;

    fn into_checkpoint(self: Box<Self>) -> Checkpoint;
}

/// Starts a replay of `S` from a checkpoint, or with none from the first record.
pub fn replay<S: Service>(checkpoint: Option<Checkpoint>) -> Result<Box<dyn Replay>, LedgerError> {
    Replayer::start(Box::new(S::default()), checkpoint)
}

struct Replayer {
    service: Box<dyn DynState>,
    state: ReplicaState,
    head: Head,
    archived: MemoryIndex,
    answers: Answers,
    /// How many answers were left by the last [`Self::drop_forgotten_answers`].
    answers_last_kept: usize,
}

impl Replayer {
    fn start(service: Box<dyn DynState>, checkpoint: Option<Checkpoint>) -> Result<Box<dyn Replay>, LedgerError> {
        let mut replayer = Self {
            service,
            state: ReplicaState::default(),
            head: Head::default(),
            archived: MemoryIndex::new(),
            answers: Answers::new(),
            answers_last_kept: 0,
        };
        if let Some(checkpoint) = checkpoint {
            let checkpoint = checkpoint.upgrade_for(&mut *replayer.service)?;
            let restored = snapshot::restore(checkpoint.snapshot.get(), &mut *replayer.service)?;
            replayer.state = restored.state;
            replayer.head = restored.head;
            replayer.archived = checkpoint.archived;
            replayer.answers = checkpoint.answers;
        }
        Ok(Box::new(replayer))
    }

    fn drop_forgotten_answers(&mut self) {
        self.answers.retain(|request_key, _| self.state.dedup.remembers(request_key));
        self.answers_last_kept = self.answers.len();
    }
}

impl Replay for Replayer {
    fn apply(&mut self, stored: &StoredRecord) -> Result<(), LedgerError> {
        if stored.seq > self.head.seq {
            let archived = self.state.replay(&mut *self.service, &mut self.head, stored)?;
            self.archived.extend(archived);
            self.answers.extend(stored.answers()?);
        }
        // Waiting until they have doubled keeps the cost for each answer constant.
        if self.answers.len() > 2 * self.answers_last_kept {
            self.drop_forgotten_answers();
        }
        Ok(())
    }

    fn cursors(&self) -> BTreeMap<ServiceName, u64> {
        let follows = self.service.info().follows;
        follows.iter().map(|followed| (*followed, self.state.cursor(*followed))).collect()
    }

    fn into_checkpoint(mut self: Box<Self>) -> Checkpoint {
        self.drop_forgotten_answers();
        let state_json = snapshot::state_json(&*self.service, &self.state);
        let snapshot = Snapshot::new(self.service.info().version(), self.head.clone(), state_json);
        Checkpoint {
            format: FORMAT,
            seq: self.head.seq,
            hash: self.head.hash,
            snapshot: to_raw_json(&snapshot),
            archived: self.archived,
            answers: self.answers,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The second step only works after the first, and neither may run twice.
    const STEPS: &[Migration] = &[
        |saved| saved.edit("state/count", |count| *count = json!([count])),
        |saved| {
            saved.edit("state/count/0", |count| *count = json!({ "total": count }));
            saved.rename("finished/call */by", "agent");
        },
    ];

    fn version_1() -> Value {
        let head = json!({ "seq": 4, "hash": "h", "epoch": 1, "news": 0 });
        json!({
            "format": 1, "seq": 4, "hash": "h",
            "snapshot": { "format": 1, "head": head, "state": { "service": { "count": u64::MAX }, "heard": {} } },
            "finished": { "call 1": r#"{"by":"ana"}"# },
            "answers": { "ana/1": { "digest": "d", "reply": { "ok": true }, "grant": 7 } },
        })
    }

    fn migrate(checkpoint: &Value, steps: &[Migration]) -> Result<Value, LedgerError> {
        let checkpoint = Checkpoint::read_with(&checkpoint.to_string(), &[])?;
        Ok(json!(checkpoint.migrate(ServiceName::Tools, steps)?))
    }

    #[test]
    fn a_checkpoint_takes_each_step_once_and_in_order() {
        let mut expected = version_1();
        expected["snapshot"]["format"] = json!(3);
        expected["snapshot"]["version"] = json!({ "replica": 1, "service": 3 });
        expected["snapshot"]["state"]["service"]["count"] = json!([{ "total": u64::MAX }]);
        expected["finished"]["call 1"] = json!(r#"{"agent":"ana"}"#);
        for taken in 0..=STEPS.len() {
            let earlier = migrate(&version_1(), &STEPS[..taken]).unwrap();
            assert_eq!(migrate(&earlier, STEPS).unwrap(), expected, "from version {}", taken + 1);
        }
    }

    #[test]
    fn a_newer_version_is_refused() {
        let newer = migrate(&version_1(), STEPS).unwrap();
        assert_eq!(
            migrate(&newer, &STEPS[..1]).unwrap_err().to_string(),
            "the saved state of tools has version 3, and this crewbus reads up to 2; upgrade crewbus"
        );
    }

    #[test]
    fn the_replicas_own_steps_run_before_its_types_are_read() {
        let old = version_1().to_string().replace("grant", "fence");
        assert!(
            matches!(Checkpoint::read_with(&old, &[]), Err(LedgerError::Damaged { why, .. }) if why.contains("`fence`"))
        );

        let migrated = json!(Checkpoint::read_with(&old, &[|saved| saved.rename("answers/*/fence", "grant")]).unwrap());
        assert_eq!(migrated["answers"], version_1()["answers"]);
        assert_eq!(migrated["snapshot"]["version"], json!({ "replica": 2, "service": 1 }));
        assert!(matches!(migrate(&migrated, &[]), Err(LedgerError::NewerState { version: 2, known: 1, .. })));
    }
}
