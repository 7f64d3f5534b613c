//! The leader's jobs: a worker for each remote agent, pushes, and following the tasks of hires and errands.

use std::{collections::BTreeSet, time::Duration};

use crewbus_http::{JOB_RETRY_DELAY, KeyedJobs, UrlAllowlist, outgoing::OutgoingClient};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, TaskId,
    a2a::{InboundStatus, PendingWork, RemoteAgent, Show, ShowPendingWork, UpdateStatus},
    delegation,
    subject::OutboundSubject,
};
use futures_util::{StreamExt, future::try_join_all, stream::select_all};
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{interval, sleep},
};

use crate::{Seal, outbound, push};

/// The events after which a task may stand differently.
const KINDS: [&str; 11] = [
    "task_claimed",
    "task_progress",
    "task_submitted",
    "task_attempt_ended",
    "task_asked",
    "task_replied",
    "task_updated",
    "task_done",
    "task_failed",
    "task_abandoned",
    "task_canceled",
];
/// Events are live only, so every task is also looked at this often.
const SWEEP: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 256;
const LONG: Duration = Duration::from_secs(3_600);

#[derive(Clone)]
pub struct Setting {
    pub http: OutgoingClient,
    /// Where pushes may go.
    pub allowed: UrlAllowlist,
    pub seal: Seal,
}

#[derive(Default, PartialEq)]
struct Watched {
    hires: BTreeSet<TaskId>,
    errands: BTreeSet<TaskId>,
    remotes: Vec<RemoteAgent>,
}

/// Runs until it is dropped, or its connection is closed. `own` speaks as `bus-a2a`.
pub async fn attend(own: Client, setting: Setting) -> Result<(), Refusal> {
    let (watched, following) = watch::channel(Watched::default());
    tokio::select! {
        never = keep_jobs(&own, &setting, watched) => never,
        result = follow(&own, &setting, following) => result,
    }
}

async fn keep_jobs(own: &Client, setting: &Setting, watched: watch::Sender<Watched>) -> ! {
    let (mut workers, mut pushes, mut seen) = (KeyedJobs::default(), KeyedJobs::default(), None);
    loop {
        let request = ShowPendingWork { version: seen.take() };
        let agenda = tokio::select! {
            agenda = own.wait(&request, LONG) => agenda,
            () = pushes.join_next() => continue,
            () = workers.join_next() => continue,
        };
        let Ok(PendingWork { version, remotes, open, to_push, outbound_tasks: errands }) = agenda else {
            sleep(JOB_RETRY_DELAY).await;
            continue;
        };
        seen = Some(version);
        let key = |remote: &RemoteAgent| serde_json::to_string(remote).expect("a remote is plain data");
        let keys = BTreeSet::from_iter(remotes.iter().map(key));
        workers.retain(|key| keys.contains(key));
        for remote in &remotes {
            workers.start_if_absent(key(remote), outbound::work(remote.clone(), own.clone(), setting.http.clone()));
        }
        for id in to_push {
            let (own, setting) = (own.clone(), setting.clone());
            pushes.start_if_absent(id.clone(), async move {
                if push::deliver(id, &own, &setting).await.is_err() {
                    sleep(JOB_RETRY_DELAY).await;
                }
            });
        }
        // The longer the agenda, the more changes share one reading of it.
        let pause = Duration::from_micros(50) * (open.len() + errands.len()) as u32;
        let now = Watched { hires: open.into_iter().collect(), errands: errands.into_iter().collect(), remotes };
        watched.send_if_modified(|old| std::mem::replace(old, now) != *old);
        sleep(pause).await;
    }
}

impl Watched {
    fn ids(&self) -> BTreeSet<TaskId> {
        &self.hires | &self.errands
    }
}

/// It listens only while there is something to follow, since each listener costs the broker a copy of every event.
async fn follow(own: &Client, setting: &Setting, mut watched: watch::Receiver<Watched>) -> Result<(), Refusal> {
    #[derive(Deserialize)]
    struct About {
        task_id: TaskId,
    }
    while watched.wait_for(|watched| !watched.ids().is_empty()).await.is_ok() {
        let subjects = KINDS.map(|kind| OutboundSubject::Event(kind.to_owned()));
        let mut events = select_all(try_join_all(subjects.iter().map(|subject| own.subscribe(subject))).await?);
        let (mut known, mut due) = (watched.borrow_and_update().ids(), BTreeSet::new());
        let (mut looks, mut sweeps) = (KeyedJobs::<TaskId>::default(), interval(SWEEP));
        while !known.is_empty() {
            tokio::select! {
                _ = sweeps.tick() => due.clone_from(&known),
                () = looks.join_next() => {}
                Ok(()) = watched.changed() => {
                    let now = watched.borrow().ids();
                    due.extend(&now - &known);
                    known = now;
                }
                Some(event) = events.next() => {
                    let id = serde_json::from_slice(&event.payload).map(|About { task_id }| task_id);
                    due.extend(id.ok().filter(|id| known.contains(id)));
                }
            }
            let free = due.iter().filter(|id| !looks.contains(id)).take(AT_ONCE - looks.count());
            for id in Vec::from_iter(free.cloned()) {
                let (now, own, http) = (watched.borrow(), own.clone(), setting.http.clone());
                let (is_hire, remotes) =
                    (now.hires.contains(&id), now.errands.contains(&id).then(|| now.remotes.clone()));
                due.remove(&id);
                looks.start_if_absent(id.clone(), async move {
                    while is_hire && refresh(&id, &own).await.is_err_and(|refusal| is_worth_repeating(&refusal)) {}
                    if let Some(remotes) = remotes {
                        _ = outbound::recall_if_over(id, &remotes, &own, http).await;
                    }
                });
            }
        }
    }
    Ok(())
}

fn is_worth_repeating(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::StaleRevision | Code::Unavailable)
}

async fn refresh(id: &TaskId, own: &Client) -> Result<(), Refusal> {
    let hire = own.call(&Show { id: id.clone(), revision: None }).await?.task;
    let standing = InboundStatus::from_task(&own.call(&delegation::Show { id: id.clone() }).await?.task);
    if standing != hire.latest().status {
        own.call(&UpdateStatus { id: id.clone(), revision: hire.latest().revision, status: standing }).await?;
    }
    Ok(())
}
