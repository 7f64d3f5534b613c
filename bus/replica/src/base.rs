//! A base stands in for the records that were archived: the state that they led to, and what they finished.

use std::collections::BTreeMap;

use crewbus_protocol::ServiceName;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::{
    Answers, Fault, MemoryIndex, Migration, Saved, Service, Stored, Version,
    diff::{Difference, differences},
    migration::{REPLICA_MIGRATIONS, steps_after},
    record::{FORMAT, read_versioned, to_json},
    snapshot::{Snapshot, SnapshotHeader},
    state::{Head, State},
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Base {
    pub format: u32,
    /// The last record that it includes, and that record's hash.
    pub seq: u64,
    pub hash: String,
    pub snapshot: Box<RawValue>,
    pub finished: MemoryIndex,
    /// Those that a repeat could still ask for.
    pub answers: Answers,
}

/// The part of a base that every version has.
#[derive(Deserialize)]
struct BaseHeader {
    format: u32,
    snapshot: SnapshotHeader,
}

const THE_BASE: &str = "the base";

fn damaged(error: serde_json::Error) -> Fault {
    Fault::Damaged { what: THE_BASE.to_owned(), why: error.to_string() }
}

impl Base {
    /// Reads a base, and migrates the replica's part of it. The service's part needs [`Self::upgrade`].
    pub fn read(text: &str) -> Result<Self, Fault> {
        Self::read_with(text, REPLICA_MIGRATIONS)
    }

    fn read_with(text: &str, migrations: &[Migration]) -> Result<Self, Fault> {
        let header = read_versioned(text, || THE_BASE.into(), |header: &BaseHeader| header.format)?;
        let version = header.snapshot.version;
        let steps = steps_after(version.replica, migrations, "the replica's saved state")?;
        if steps.is_empty() {
            return serde_json::from_str(text).map_err(damaged);
        }
        let mut saved = Saved(serde_json::from_str(text).map_err(damaged)?);
        for step in steps {
            step(&mut saved);
        }
        let mut base: Self = serde_json::from_str(&to_json(&saved.0)).map_err(damaged)?;
        let Snapshot { head, state, .. } = base.parse_snapshot()?;
        base.set_snapshot(Version { replica: migrations.len() + 1, ..version }, head, state);
        Ok(base)
    }

    /// Brings the base to this build's version of `S`, and refuses one that `S` would not read whole.
    pub fn upgrade<S: Service>(self) -> Result<Self, Fault> {
        let base = self.migrate(S::NAME, S::MIGRATIONS)?;
        let reread = Snapshot::<State<S>>::read(base.snapshot.get())?.state.to_raw();
        base.require_whole(S::NAME, &reread)?;
        Ok(base)
    }

    /// Takes those of a service's steps that the base has not yet taken.
    pub fn migrate(mut self, service: ServiceName, migrations: &[Migration]) -> Result<Self, Fault> {
        let SnapshotHeader { version } = serde_json::from_str(self.snapshot.get()).map_err(damaged)?;
        let steps = steps_after(version.service, migrations, &format!("the saved state of {service}"))?;
        if steps.is_empty() {
            return Ok(self);
        }
        let Snapshot { head, mut state, .. } = self.parse_snapshot()?;
        let mut saved = Saved(Value::Null);
        saved.0["state"] = state["service"].take();
        saved.0["finished"] = self.parse_finished()?;
        for step in steps {
            step(&mut saved);
        }
        state["service"] = saved.0["state"].take();
        let finished = saved.0["finished"].as_object().expect("a step leaves `finished` an object");
        self.finished = finished.iter().map(|(key, item)| (key.clone(), to_json(item))).collect();
        self.set_snapshot(Version { service: migrations.len() + 1, ..version }, head, state);
        Ok(self)
    }

    /// The finished things as one object, by key.
    pub fn parse_finished(&self) -> Result<Value, Fault> {
        let mut items = serde_json::Map::new();
        for (key, text) in &self.finished {
            items.insert(key.clone(), serde_json::from_str(text).map_err(damaged)?);
        }
        Ok(Value::Object(items))
    }

    /// serde skips the fields that it does not know, so only writing the state out again shows what it kept.
    fn require_whole(&self, service: ServiceName, reread: &RawValue) -> Result<(), Fault> {
        let saved = serde_json::from_str::<Snapshot<&RawValue>>(self.snapshot.get()).map_err(damaged)?.state;
        if saved.get() == reread.get() {
            return Ok(());
        }
        let saved: Value = serde_json::from_str(saved.get()).map_err(damaged)?;
        let reread: Value = serde_json::from_str(reread.get()).map_err(damaged)?;
        match differences(&saved, &reread).into_iter().find(Difference::is_loss) {
            Some(lost) => Err(Fault::UnknownField { service, path: lost.path }),
            None => Ok(()),
        }
    }

    fn parse_snapshot(&self) -> Result<Snapshot<Value>, Fault> {
        serde_json::from_str(self.snapshot.get()).map_err(damaged)
    }

    fn set_snapshot(&mut self, version: Version, head: Head, state: Value) {
        self.snapshot = to_raw_value(&Snapshot::new(version, head, state)).expect("it is JSON already");
    }
}

/// Replays one service's records outside any replica.
pub trait Replay: Send {
    /// Passes over a record that its base includes.
    fn apply(&mut self, stored: &Stored) -> Result<(), Fault>;

    /// How far the service has read each one that it follows.
    fn cursors(&self) -> BTreeMap<ServiceName, u64>;

    fn into_base(self: Box<Self>) -> Base;
}

struct Replaying<S> {
    state: State<S>,
    head: Head,
    finished: MemoryIndex,
    answers: Answers,
    /// How many answers there were when the forgotten ones were last dropped.
    pruned_to: usize,
}

pub fn replay<S: Service>(base: Option<Base>) -> Result<Box<dyn Replay>, Fault> {
    let base = base.map(Base::upgrade::<S>).transpose()?;
    let (state, head) =
        base.as_ref().map(|base| State::<S>::restore(base.snapshot.get())).transpose()?.unwrap_or_default();
    let (finished, answers) = base.map(|base| (base.finished, base.answers)).unwrap_or_default();
    Ok(Box::new(Replaying { state, head, finished, answers, pruned_to: 0 }))
}

impl<S> Replaying<S> {
    fn prune(&mut self) {
        self.answers.retain(|ticket, _| self.state.dedup.remembers(ticket));
        self.pruned_to = self.answers.len();
    }
}

impl<S: Service> Replay for Replaying<S> {
    fn apply(&mut self, stored: &Stored) -> Result<(), Fault> {
        if stored.seq > self.head.seq {
            self.finished.extend(self.state.replay(&mut self.head, stored)?);
            self.answers.extend(stored.answers()?);
        }
        if self.answers.len() > 2 * self.pruned_to {
            self.prune();
        }
        Ok(())
    }

    fn cursors(&self) -> BTreeMap<ServiceName, u64> {
        S::FOLLOWS.iter().map(|source| (*source, self.state.cursors.get(source).copied().unwrap_or(0))).collect()
    }

    fn into_base(mut self: Box<Self>) -> Base {
        self.prune();
        let Self { state, head, finished, answers, .. } = *self;
        let (seq, hash) = (head.seq, head.hash.clone());
        let snapshot = to_raw_value(&Snapshot::new(Version::of::<S>(), head, state))
            .expect("state is plain data with string keys");
        Base { format: FORMAT, seq, hash, snapshot, finished, answers }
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

    fn migrate(base: &Value, steps: &[Migration]) -> Result<Value, Fault> {
        Ok(json!(Base::read_with(&base.to_string(), &[])?.migrate(ServiceName::Tools, steps)?))
    }

    #[test]
    fn a_base_takes_each_step_once_and_in_order() {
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
        assert!(matches!(Base::read_with(&old, &[]), Err(Fault::Damaged { why, .. }) if why.contains("`fence`")));

        let migrated = json!(Base::read_with(&old, &[|saved| saved.rename("answers/*/fence", "grant")]).unwrap());
        assert_eq!(migrated["answers"], version_1()["answers"]);
        assert_eq!(migrated["snapshot"]["version"], json!({ "replica": 2, "service": 1 }));
        assert!(matches!(migrate(&migrated, &[]), Err(Fault::NewerState { version: 2, known: 1, .. })));
    }
}
