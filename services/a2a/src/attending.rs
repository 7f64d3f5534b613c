//! The leader's jobs: a worker for each remote agent, pushes, and following the tasks of hires and errands.

use std::{collections::BTreeSet, time::Duration};

use crewbus_http::{Allowed, Jobs, PAUSE, outgoing::Outgoing};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, TaskId,
    a2a::{Agenda, Note, Remote, Show, ShowAgenda, Standing},
    delegation,
    subject::Outbound,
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
    pub http: Outgoing,
    /// Where pushes may go.
    pub allowed: Allowed,
    pub seal: Seal,
}

#[derive(Default, PartialEq)]
struct Watched {
    hires: BTreeSet<TaskId>,
    errands: BTreeSet<TaskId>,
    remotes: Vec<Remote>,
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
    let (mut workers, mut pushes, mut seen) = (Jobs::default(), Jobs::default(), None);
    loop {
        let request = ShowAgenda { version: seen.take() };
        let agenda = tokio::select! {
            agenda = own.wait(&request, LONG) => agenda,
            () = pushes.next_ended() => continue,
            () = workers.next_ended() => continue,
        };
        let Ok(Agenda { version, remotes, open, to_push, errands }) = agenda else {
            sleep(PAUSE).await;
            continue;
        };
        seen = Some(version);
        let key = |remote: &Remote| serde_json::to_string(remote).expect("a remote is plain data");
        let keys = BTreeSet::from_iter(remotes.iter().map(key));
        workers.retain(|key| keys.contains(key));
        for remote in &remotes {
            workers.ensure(key(remote), outbound::work(remote.clone(), own.clone(), setting.http.clone()));
        }
        for id in to_push {
            let (own, setting) = (own.clone(), setting.clone());
            pushes.ensure(id.clone(), async move {
                if push::deliver(id, &own, &setting).await.is_err() {
                    sleep(PAUSE).await;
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
        let subjects = KINDS.map(|kind| Outbound::Event(kind.to_owned()));
        let mut events = select_all(try_join_all(subjects.iter().map(|subject| own.listen(subject))).await?);
        let (mut known, mut due) = (watched.borrow_and_update().ids(), BTreeSet::new());
        let (mut looks, mut sweeps) = (Jobs::<TaskId>::default(), interval(SWEEP));
        while !known.is_empty() {
            tokio::select! {
                _ = sweeps.tick() => due.clone_from(&known),
                () = looks.next_ended() => {}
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
            let free = due.iter().filter(|id| !looks.has(id)).take(AT_ONCE - looks.count());
            for id in Vec::from_iter(free.cloned()) {
                let (now, own, http) = (watched.borrow(), own.clone(), setting.http.clone());
                let (is_hire, remotes) =
                    (now.hires.contains(&id), now.errands.contains(&id).then(|| now.remotes.clone()));
                due.remove(&id);
                looks.ensure(id.clone(), async move {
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
    let hire = own.call(&Show { id: id.clone(), revision: None }).await?.hire;
    let standing = Standing::of(&own.call(&delegation::Show { id: id.clone() }).await?.task);
    if standing != hire.latest().standing {
        own.call(&Note { id: id.clone(), revision: hire.latest().revision, standing }).await?;
    }
    Ok(())
}
