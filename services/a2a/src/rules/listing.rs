//! A caller's tasks, the latest change first.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Refusal, TaskId, Timestamp,
    a2a::{InboundTask, InboundTasks, List, Stage},
};
use crewbus_replica::{Reply, paginate};
use serde::{Deserialize, Serialize};

use super::{Bridge, Cx, Decided, Fx};

/// How many of a caller's ended tasks a list reaches back to. Older ones can still be read by id.
const REACH: usize = 10_000;
const USUAL_PAGE: usize = 50;

#[derive(Serialize, Deserialize)]
struct Listed {
    id: TaskId,
    context_id: String,
    stage: Stage,
    at: Timestamp,
}

/// With a key that sorts it among its caller's.
fn listed(hire: &InboundTask) -> (String, Listed) {
    let (id, at) = (hire.id.clone(), hire.latest().at);
    let key = format!("of {}\t{:019}-{id}", hire.caller, i64::MAX - at.timestamp_micros());
    (key, Listed { id, context_id: hire.context_id.clone(), stage: hire.stage(), at })
}

pub fn file(hire: &InboundTask, fx: Fx) {
    let (key, listed) = listed(hire);
    fx.archive(key, &listed);
}

impl Bridge {
    pub(super) fn list(&self, List { context_id, stage, after, page_size, cursor }: &List, cx: Cx) -> Decided {
        if cursor.as_ref().is_some_and(|cursor| cursor.find(|c: char| !c.is_ascii_digit()) != Some(19)) {
            return Err(Refusal::invalid("pageToken", "send back the one that the last page gave"));
        }
        let prefix = format!("of {}\t", cx.caller_name());
        let mut all = BTreeMap::from_iter(cx.archive.between::<Listed>(&prefix, &format!("{prefix}~"), REACH)?);
        all.extend(self.hires.values().filter(|hire| hire.caller == *cx.caller_name()).map(listed));
        all.retain(|_, one| {
            context_id.as_ref().is_none_or(|wanted| *wanted == one.context_id)
                && stage.as_ref().is_none_or(|wanted| wanted == one.stage.as_str())
                && after.is_none_or(|after| one.at >= after)
        });
        let keyed = all.iter().map(|(key, one)| (&key[prefix.len()..], &one.id));
        let rest: Vec<_> = keyed.filter(|(key, _)| Some(*key) > cursor.as_deref()).collect();
        let wanted = &rest[..rest.len().min(page_size.unwrap_or(USUAL_PAGE))];
        let found = wanted.iter().map(|(key, id)| Ok((key, self.find(id, &cx.archive)?)));
        let crewbus_replica::Page { items: hires, .. } =
            paginate(found.collect::<Result<Vec<_>, Refusal>>()?.into_iter());
        let cursor = (hires.len() < rest.len()).then(|| rest[hires.len() - 1].0.to_owned());
        Reply::success(&InboundTasks { tasks: hires, cursor, total: all.len() }).into()
    }
}
