//! What happens when an agent's schedule fires: it is reminded of its tasks or, if it has none, may be given one.

use crewbus_protocol::{
    Name,
    definition::IdleBehavior,
    delegation::{Add, ScheduledRun, ScheduledRunReply},
    pluralize,
    task::Task,
};
use crewbus_replica::Reply;

use super::draft::{Draft, new_task};
use crate::{Context, Decided, state::Tasks};

/// The text of a task for an agent that has nothing else to do.
struct IdleTask {
    title: &'static str,
    context: &'static str,
}

const PROPOSE_TASK: IdleTask = IdleTask {
    title: "Propose the most useful next step",
    context: "Your schedule has come round and you have no other work. Look at the project, and say what should be \
              done next and why. Change no file: what you print goes to the Chief.",
};

const OBSERVE_TASK: IdleTask = IdleTask {
    title: "Look over the project, and note what has changed",
    context: "Your schedule has come round and you have no other work. Share what others should know, with `crewbus \
              memory add ABOUT TEXT`. Change no file, and propose no work.",
};

impl Tasks {
    pub(crate) fn scheduled_run(&self, request: &ScheduledRun, cx: &mut Context) -> Decided {
        let agent = &request.name;
        // These include the task of the last scheduled run, so such tasks never pile up.
        let own_tasks = self.open_tasks_of(agent);
        let idle_task = match request.idle_behavior {
            IdleBehavior::Propose if own_tasks.is_empty() => PROPOSE_TASK,
            IdleBehavior::Observe if own_tasks.is_empty() => OBSERVE_TASK,
            _ => {
                remind_of_ready_tasks(agent, &own_tasks, cx);
                return Reply::success(&ScheduledRunReply { task_id: None }).into();
            }
        };

        let id = self.next_id(cx)?;
        let description = Add {
            title: idle_task.title.to_owned(),
            context: Some(idle_task.context.to_owned()),
            to: Some(agent.clone()),
            ..Add::default()
        };
        let mut task = new_task(id.clone(), description, cx)?;
        task.read_only = true;
        task.chain = vec![cx.caller_name().clone(), agent.clone()];
        self.record_draft(Draft { task, plan_hash: None }, cx);
        Reply::success(&ScheduledRunReply { task_id: Some(id) }).into()
    }

    /// The open tasks that are for this agent, or that it holds.
    fn open_tasks_of(&self, agent: &Name) -> Vec<&Task> {
        let is_own = |task: &Task| task.to.as_ref() == Some(agent) || task.holder.as_ref() == Some(agent);
        self.live.values().map(|entry| &entry.task).filter(|task| task.state.is_open() && is_own(task)).collect()
    }
}

fn remind_of_ready_tasks(agent: &Name, own_tasks: &[&Task], cx: &mut Context) {
    let ready = own_tasks.iter().filter(|task| !task.read_only && task.holder.is_none() && !task.must_wait());
    let ready_count = ready.count();
    if ready_count > 0 && cx.crew.is_running(agent) {
        let summary = format!("Your schedule has come round, with {} ready for you.", pluralize(ready_count, "task"));
        cx.send_notice(agent, &summary);
    }
}
