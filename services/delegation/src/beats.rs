//! What happens when an agent's schedule fires.

use crewbus_protocol::{
    definition::IdleBehavior,
    delegation::{Add, ScheduledRun, ScheduledRunReply},
    pluralize,
    task::Task,
};
use crewbus_replica::Reply;

use crate::{Cx, Decided, Tasks, adding::draft};

const PROPOSE: [&str; 2] = [
    "Propose the most useful next step",
    "Your schedule has come round and you have no other work. Look at the project, and say what should be done next \
     and why. Change no file: what you print goes to the Chief.",
];
const OBSERVE: [&str; 2] = [
    "Look over the project, and note what has changed",
    "Your schedule has come round and you have no other work. Share what others should know, with `crewbus memory add \
     ABOUT TEXT`. Change no file, and propose no work.",
];

impl Tasks {
    /// The last beat's task is work too, so they never pile up.
    pub(crate) fn beat(&self, ScheduledRun { name, idle_behavior }: &ScheduledRun, cx: Cx) -> Decided {
        let is_own = |task: &&Task| task.state.is_open() && [&task.to, &task.holder].contains(&&Some(name.clone()));
        let own: Vec<_> = self.live.values().map(|entry| &entry.task).filter(is_own).collect();
        let [title, context] = match idle_behavior {
            IdleBehavior::Propose if own.is_empty() => PROPOSE,
            IdleBehavior::Observe if own.is_empty() => OBSERVE,
            _ => {
                let waiting =
                    own.iter().filter(|task| !task.read_only && task.holder.is_none() && !task.must_wait()).count();
                if waiting > 0 && cx.crew.is_running(name) {
                    cx.send_notice(
                        name,
                        &format!("Your schedule has come round, with {} ready for you.", pluralize(waiting, "task")),
                    );
                }
                return Reply::success(&ScheduledRunReply { task_id: None }).into();
            }
        };
        let add = Add {
            title: title.to_owned(),
            context: Some(context.to_owned()),
            to: Some(name.clone()),
            ..Add::default()
        };
        let task = draft(self.next_id(&cx)?, add, &cx)?;
        let (task_id, chain) = (Some(task.id.clone()), vec![cx.caller_name().clone(), name.clone()]);
        self.record_draft((Task { read_only: true, chain, ..task }, None), cx);
        Reply::success(&ScheduledRunReply { task_id }).into()
    }
}
