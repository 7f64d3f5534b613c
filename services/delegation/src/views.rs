//! Reading tasks: one, a list, the board, and why one waits.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use crewbus_protocol::{
    Refusal, Resource, TaskId,
    delegation::{
        self, Board, HasProgressed, HasProgressedReply, Impact, Impacts, List, Overlap, Reasons, TaskReply,
        TaskSummary, WatchBoard,
    },
    error::success_reply,
    format_duration, shorten,
    task::{Inquiry, MaintenanceCause, Submission, Task, TaskState},
};
use crewbus_replica::{Outcome, Reply, paginate};
use serde_json::value::RawValue;

use crate::{
    BOARD, Cx, Decided, Tasks, Timer,
    chores::FLAKY_FOR,
    lanes::Lane,
    routing::is_in,
    tasks::{Entry, Taken, not_found},
};

const CARDS: usize = 100;
const OVERLAPS: usize = 10;
const NOTE_CHARS: usize = 300;
/// How many of a task's blockers `why` spells out.
const BLOCKERS_TOLD: usize = 20;

/// The task as the decision leaves it.
pub(crate) fn task_reply(id: &TaskId) -> Decided {
    reply_listing(id, 0)
}

pub(crate) fn task_reply_with_overlaps(id: &TaskId) -> Decided {
    reply_listing(id, OVERLAPS)
}

fn reply_listing(id: &TaskId, overlaps: usize) -> Decided {
    let id = id.clone();
    Reply::json_from_state(move |tasks: &Tasks, finished| {
        let Some(Entry { task, .. }) = tasks.live.get(&id) else {
            let task = finished.get::<Box<RawValue>>(id.as_str())?.ok_or_else(|| not_found(&id))?;
            return Ok(success_reply(&TaskReply { task, overlaps: Vec::new() }));
        };
        let others = tasks.index.planned.overlapping(&task.files).filter(|(other, _)| **other != id).take(overlaps);
        let overlap =
            |(other, resource): (&TaskId, &Resource)| Overlap { task_id: other.clone(), resource: resource.clone() };
        Ok(success_reply(&TaskReply {
            task,
            overlaps: others.collect::<BTreeMap<_, _>>().into_iter().map(overlap).collect(),
        }))
    })
    .into()
}

pub(crate) fn needs_review(entry: &Entry) -> Option<&String> {
    entry.task.submission.as_ref()?.needs_review.as_ref()
}

/// Why only the Chief can move the task, if that is so.
fn stuck(entry @ Entry { task, stranded_by, .. }: &Entry) -> Option<String> {
    match task.state {
        TaskState::Failed => {
            let last = task.history.last().and_then(|attempt| attempt.output.lines().next()).unwrap_or_default();
            Some(format!("it {}; the last time, {last}", entry.how_it_failed()))
        }
        TaskState::Abandoned => Some("its time ran out with no result".to_owned()),
        _ => {
            let held = task.held_by.first().map(|id| format!("it rests on the assumption {id}, which has failed"));
            let asked = task.open_inquiry().map(|Inquiry { asked_by, question, .. }| {
                let (id, delegator, question) = (&task.id, &task.delegator, shorten(question, 200));
                format!("{asked_by} asks {delegator} {question:?}, which `crewbus task reply {id} TEXT` answers")
            });
            held.or(stranded_by.first().map(|blocker| format!("it waits for {blocker}, which was canceled"))).or(asked)
        }
    }
}

fn card(entry: &Entry) -> TaskSummary {
    let Task { id, title, state, fence, progress, .. } = &entry.task;
    let note = stuck(entry).or_else(|| needs_review(entry).or(progress.as_ref()).cloned());
    let (holder, note) = (entry.grant().map(|(holder, _)| holder.clone()), note.map(|note| shorten(&note, NOTE_CHARS)));
    TaskSummary {
        id: id.clone(),
        title: title.clone(),
        state: *state,
        holder,
        fence: *fence,
        note,
        is_asking: entry.task.open_inquiry().is_some(),
    }
}

impl Tasks {
    pub(crate) fn list(&self, List { state, cursor }: &List, cx: Cx) -> Decided {
        let after =
            cursor.as_deref().map(str::parse::<TaskId>).transpose().map_err(|why| Refusal::invalid("cursor", why))?;
        let is_wanted = |task: &Task| state.is_none_or(|state| state == task.state);
        let live = self.live.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let live =
            live.filter(|(_, entry)| is_wanted(&entry.task)).map(|(id, entry)| (id.to_string(), entry.task.clone()));
        let crewbus_replica::Page { items: mut tasks, cursor } = match state {
            None | Some(TaskState::Done | TaskState::Canceled) => cx.archive.paginate_with(cursor.as_deref(), live)?,
            Some(_) => paginate(live),
        };
        tasks.retain(is_wanted);
        Reply::success(&delegation::Tasks { tasks, cursor }).into()
    }

    pub(crate) fn watch(&self, WatchBoard { repository, version, holder }: &WatchBoard, cx: Cx) -> Decided {
        if cx.can_wait && *version == Some(self.version) {
            return Ok(Outcome::Wait(BOARD.to_owned()));
        }
        let is_here = |entry: &&Entry| is_in(entry.task.repository.as_ref(), repository.as_ref());
        // A note is its author's word on how the work was done.
        let is_isolated = cx.crew.is_isolated(cx.caller_name());
        let shown = |entry: &Entry| if is_isolated { TaskSummary { note: None, ..card(entry) } } else { card(entry) };
        let cards =
            |entries: &mut dyn Iterator<Item = &Entry>| entries.filter(is_here).take(CARDS).map(shown).collect();
        let entries = |ids: &BTreeSet<TaskId>| ids.iter().take(CARDS).map(|id| &self.live[id]).collect::<Vec<_>>();
        let verifying = || self.in_state(TaskState::Verifying);
        let submitted = || verifying().filter(|entry| needs_review(entry).is_none());
        let is_behind_triage = |entry: &&Entry| self.held_for(entry, repository.as_ref()).is_some();
        let red = self.index.repairs.iter().filter(|((_, cause), _)| *cause == MaintenanceCause::RedBase);
        let flaky = self.flaky.iter().filter(|flaky| cx.now.wall - flaky.last_at < FLAKY_FOR);
        let given_up = self.in_state(TaskState::Failed).chain(self.in_state(TaskState::Abandoned));
        let stranded = entries(&self.index.stranded).into_iter().filter(|entry| entry.task.held_by.is_empty());
        let stopped = stranded.chain(entries(&self.index.held)).chain(entries(&self.index.inquiring));
        let stopped = stopped.filter(|entry| entry.task.state.is_open());
        let is_held =
            |entry: &&Entry| holder.as_ref().is_none_or(|holder| entry.grant().is_some_and(|(own, _)| own == holder));
        let head = repository.as_ref().and_then(|repository| self.heads.get(repository)).cloned();
        let shipping = repository.as_ref().and_then(|repository| self.shipping.get(repository));
        let count_of = |state| self.index.counts.count(state) + self.finished.get(state).unwrap_or(&0);
        // A paused agent's tasks wait for the Chief. One whose files another task has moves when that task does.
        let is_offered = |entry: &Entry| entry.lane().is_some_and(|lane| self.has_taker(&lane, cx.crew));
        let mut board = Board {
            version: self.version,
            tasks: TaskState::ALL.iter().map(|state| (*state, count_of(state))).collect(),
            is_shipped: shipping.is_none_or(|shipping| shipping.unshipped.is_none()),
            to_ship: shipping.and_then(|shipping| shipping.approved.clone()),
            head,
            claimed: cards(&mut self.in_state(TaskState::Claimed).chain(entries(&self.index.reserved)).filter(is_held)),
            to_judge: cards(&mut submitted().filter(|entry| !is_behind_triage(entry))),
            red_bases: cards(&mut red.clone().map(|(_, id)| &self.live[id])),
            held: if red.count() == 0 { Vec::new() } else { cards(&mut submitted().filter(is_behind_triage)) },
            flaky: flaky.filter(|flaky| is_in(Some(&flaky.repository), repository.as_ref())).cloned().collect(),
            to_review: cards(&mut verifying().filter(|entry| needs_review(entry).is_some())),
            stuck: cards(&mut given_up.chain(stopped)),
            wants_any_worker: false,
            wants_workers: BTreeSet::new(),
            waits_for_lease: self.index.obstructed.iter().map(|id| &self.live[id]).filter(is_here).any(is_offered),
        };
        let lanes = self.index.lanes.iter().filter(|(lane, _)| lane.is_in(repository.as_ref()));
        for (Lane { to, .. }, queue) in lanes.filter(|(lane, _)| self.has_taker(lane, cx.crew)) {
            let startable = self.startable(queue, |_, _| {}).next().is_some();
            match to {
                Some(to) if startable && board.wants_workers.len() < CARDS => {
                    _ = board.wants_workers.insert(to.clone())
                }
                _ => board.wants_any_worker |= startable && to.is_none(),
            }
        }
        Reply::success(&board).into()
    }

    pub(crate) fn impact(&self, Impact { groups }: &Impact) -> Decided {
        Reply::success(&Impacts { counts: groups.iter().map(|ids| self.downstream(ids)).collect() }).into()
    }

    pub(crate) fn progressed(&self, HasProgressed { agents, since }: &HasProgressed) -> Decided {
        Reply::success(&HasProgressedReply {
            progressed: agents.iter().any(|agent| self.progress.get(agent) >= Some(since)),
        })
        .into()
    }

    pub(crate) fn why(&self, id: &TaskId, cx: Cx) -> Decided {
        let Some(entry) = self.live.get(id) else {
            let task = self.lookup(id, &cx.archive)?;
            let verifier = task.history.last().and_then(|attempt| attempt.verified_by.as_ref());
            let by = verifier.filter(|_| task.state == TaskState::Done).map(|name| format!(", verified by {name}"));
            let reason = format!("it is {}{}, and waits for nothing", task.state, by.unwrap_or_default());
            return Reply::success(&Reasons { reasons: vec![reason] }).into();
        };
        let task = &entry.task;
        let choice =
            |why| format!("{why}; `crewbus task reopen {id}` lets it go on, and `crewbus task cancel {id}` drops it");
        let mut reasons = Vec::from_iter(stuck(entry).map(choice));
        reasons.extend(task.deferred.then(|| choice("it was imported as deferred".to_owned())));
        reasons.extend(self.reason_of_state(entry, cx));
        reasons.extend(
            task.over_budget.iter().map(|reason| format!("a budget is spent: {reason}; see `crewbus budget list`")),
        );
        reasons.extend(
            task.questions
                .iter()
                .map(|question| format!("it waits for the Chief's decision on {question}; see `crewbus escalations`")),
        );
        let blockers = task.waits_for.iter().filter_map(|blocker| self.live.get(blocker)).map(|blocker| &blocker.task);
        reasons.extend(blockers.take(BLOCKERS_TOLD).map(|blocker| {
            let child = if blocker.parents.contains(id) { "its child " } else { "" };
            let holder = blocker.holder.as_ref().map(|holder| format!(", with {holder}")).unwrap_or_default();
            let cure =
                if blocker.state.is_open() { String::new() } else { format!("; see `crewbus why {}`", blocker.id) };
            format!("it waits for {child}{} ({}{holder}): {}{cure}", blocker.id, blocker.state, blocker.title)
        }));
        reasons.extend(
            task.waits_for.len().checked_sub(BLOCKERS_TOLD + 1).map(|more| format!("it waits for {} more", more + 1)),
        );
        Reply::success(&Reasons { reasons }).into()
    }

    fn reason_of_state(&self, entry: &Entry, cx: Cx) -> Option<String> {
        let (task, id) = (&entry.task, &entry.task.id);
        let left = format_duration(cx.time_left(&Timer::Claim(id.clone())).unwrap_or_default());
        let triage = self.held_for(entry, None).filter(|_| task.submission.is_some() && needs_review(entry).is_none());
        if let Some(triage) = triage {
            return Some(format!(
                "it is submitted, but the base is red, so the queue is held until {triage} mends that"
            ));
        }
        let over_budget = cx.crew.exceeded_budget(task.to.as_ref().unwrap_or(&crewbus_protocol::Name::crew()));
        let reason = match (entry.grant(), &task.submission) {
            (_, Some(Submission { needs_review: Some(why), .. })) => {
                format!(
                    "it waits for a verdict, because {why}; give one with `crewbus task verify {id} --pass --evidence \
                     TEXT`, or --fail"
                )
            }
            (_, Some(Submission { approved_by: Some(by), .. })) => {
                format!("{by} approved it, and it waits for `crewbus judge` to merge it")
            }
            (_, Some(_)) => "it is submitted, and waits for `crewbus judge` to check it".to_owned(),
            (Some((holder, _)), _) if entry.reservation.is_some() => {
                format!("{holder} is claiming it, and waits for the lease on its files")
            }
            (Some((holder, _)), _) if entry.revoked.is_some() => {
                format!("{holder} lost its claim but may still be writing, so it is ready again in {left}")
            }
            (Some((holder, _)), _) => format!(
                "{holder} is working on it (attempt {}); the claim ends in {left} unless renewed",
                task.attempts
            ),
            (None, _) if task.state != TaskState::Ready => return None,
            (None, _) => match (self.taken(&task.files).next(), &task.to) {
                (Some(Taken { resource, held_for: Some(other), .. }), _) => {
                    format!("it needs {resource}, which {other} has until its verdict")
                }
                (Some(Taken { resource, holder, .. }), _) => {
                    format!("it needs {resource}, which is leased to {holder}")
                }
                (.., Some(to)) if cx.crew.is_quarantined(to) => {
                    format!("it is for {to}, who is quarantined; `crewbus agent release {to}` ends that")
                }
                (.., Some(to)) if cx.crew.is_paused(to) => {
                    format!("it is for {to}, who is paused; `crewbus agent resume {to}` ends that")
                }
                (.., Some(to)) if !cx.crew.liveness(to).may_work() => {
                    cx.crew.liveness(to).require_working(to).err()?.message
                }
                _ if over_budget.is_some() => {
                    format!("a budget is spent: {}; see `crewbus budget list`", over_budget?)
                }
                (.., None) if task.scope.is_some() && task.needs.is_empty() => {
                    format!("it is ready, and waits for a worker whose definition reaches {}", task.scope.as_ref()?)
                }
                (.., Some(to)) if !task.files.is_empty() && !cx.crew.rights(to).permissions.can_commit_to_repo => {
                    format!("it names files, and the definition of {to} lacks canCommitToRepo")
                }
                _ if self.all_workers_are_benched(cx.crew) => {
                    "every worker is paused for failing; see `crewbus escalations`".to_owned()
                }
                _ if entry.lane().is_some_and(|lane| !self.has_taker(&lane, cx.crew)) => {
                    format!(
                        "it needs {}, and no agent that may take it can do that; see `crewbus work --capability`",
                        entry.needs()
                    )
                }
                (.., Some(to)) if self.require_available(to, cx.crew).is_err() => {
                    self.require_available(to, cx.crew).err()?.message
                }
                (.., Some(to)) => {
                    format!("it is ready, and waits for {to} to claim it: `crewbus work {to} -- COMMAND`")
                }
                _ => match &entry.kept_for {
                    Some(author) => format!("it was returned to {author}, and goes to anyone if {author} stays busy"),
                    None if !self.index.by_holder.is_empty() => {
                        "it is ready, and waits for a worker to be free; `crewbus work NAME -- COMMAND` adds one"
                            .to_owned()
                    }
                    None => "it is ready, and waits for a worker: `crewbus work NAME -- COMMAND`".to_owned(),
                },
            },
        };
        Some(reason)
    }
}
