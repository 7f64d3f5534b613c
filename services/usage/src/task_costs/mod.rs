//! Answers what each task has cost, and what each worker and model has spent on accepted and on rejected work.
//!
//! The totals are stored by attempt, and each attempt's outcome is stored beside them. The two are joined when they are
//! read, so it does not matter that usage can arrive after the verdict, or that a verdict can be overturned.

mod pages;

use std::{cmp::Reverse, collections::BTreeMap, ops::AddAssign};

use crewbus_protocol::{
    Code, Fence, Refusal, TaskId,
    task::AttemptOutcome,
    usage::{CostOfTasks, Dimension, OutcomeCosts, REVIEW_KIND, TaskCost, TaskCosts, Totals, WorkerCost},
};
use crewbus_replica::{ArchiveIndex, Context, Outcome, Reply, RollupQuery};

pub use self::pages::RecentLists;
use crate::{
    rows::{Row, RowLabels, TASK_SERIES},
    state::{Usage, outcome_key},
};

/// With the longest names, this many workers and a page of tasks still fit in a reply.
const MAX_WORKER_ROWS: usize = 500;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AttemptId {
    task: String,
    fence: Option<Fence>,
    /// Usage that belongs to no attempt is kept apart by agent.
    agent_without_fence: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Worker {
    agent: String,
    model: String,
}

#[derive(Default)]
struct AttemptUsage {
    work: BTreeMap<Worker, Row>,
    reviews: BTreeMap<Worker, Row>,
}

/// The usage of some attempts, by how they ended.
#[derive(Default)]
struct Sums {
    accepted_count: u64,
    /// Those of the accepted attempts whose cost is known.
    priced_accepted_count: u64,
    rejected_count: u64,
    accepted: Totals,
    rejected: Totals,
    review: Totals,
    other: Totals,
}

#[derive(Default)]
struct TaskSums {
    worker: Worker,
    latest_fence: Option<Fence>,
    sums: Sums,
}

impl Usage {
    pub(crate) fn cost_of_tasks(
        &self,
        request: &CostOfTasks,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        if let Some(name) = &request.agent_id {
            cx.crew.require_known(name)?;
        }
        if let Some(page) = cx.memory.next_page(request)? {
            return Reply::success(&page).into();
        }
        let costs = self.all_task_costs(request, &cx.archive)?;
        Reply::success(&cx.memory.page_of(costs, request)?).into()
    }

    fn all_task_costs(&self, request: &CostOfTasks, archive: &ArchiveIndex) -> Result<TaskCosts, Refusal> {
        let mut total = Sums::default();
        let mut workers = BTreeMap::<Worker, Sums>::new();
        let mut tasks = BTreeMap::<String, TaskSums>::new();
        for (id, usage) in self.usage_by_attempt(request, archive)? {
            let Some(worker) = usage.main_worker() else { continue };
            if request.agent_id.as_ref().is_some_and(|agent| agent.as_str() != worker.agent) {
                continue;
            }
            let outcome = match id.fence {
                Some(fence) => archive.get(&outcome_key(fence))?,
                None => None,
            };
            let sums = usage.to_sums(outcome);
            total += &sums;
            *workers.entry(worker.clone()).or_default() += &sums;

            // A task's attempts come in the order of their fences.
            let task = tasks.entry(id.task).or_default();
            if task.sums.accepted_count == 0 || sums.accepted_count > 0 {
                task.worker = worker.clone();
            }
            task.latest_fence = id.fence;
            task.sums += &sums;
        }
        if workers.len() > MAX_WORKER_ROWS {
            let message = format!("that makes over {MAX_WORKER_ROWS} rows; ask for fewer days, or for one agent");
            return Err(Code::TooLarge.because(message));
        }

        let mut tasks: Vec<_> = tasks.into_iter().collect();
        tasks.sort_by_key(|(_, task)| Reverse(task.latest_fence));
        Ok(TaskCosts {
            workers: workers.into_iter().map(|(worker, sums)| worker_row(worker, &sums)).collect(),
            tasks: tasks.into_iter().map(|(id, task)| task_row(id, task)).collect(),
            cursor: None,
            total: total.to_costs(),
        })
    }

    fn usage_by_attempt(
        &self,
        request: &CostOfTasks,
        archive: &ArchiveIndex,
    ) -> Result<BTreeMap<AttemptId, AttemptUsage>, Refusal> {
        let filters = [(Dimension::Task, request.task_id.as_ref().map(TaskId::as_str))];
        let query = RollupQuery { from: request.from, to: request.to, filters: &filters, group_by: &[] };

        let mut attempts = BTreeMap::<AttemptId, AttemptUsage>::new();
        self.task_totals.for_each_row(&TASK_SERIES, &query, archive, |_day, stored, row| {
            let labels = RowLabels::read(&TASK_SERIES, stored);
            if labels.task.is_empty() || labels.is_time_of_service(row) {
                return Ok(());
            }
            let agent_without_fence = labels.fence.is_none().then(|| labels.agent.to_owned());
            let id = AttemptId { task: labels.task.to_owned(), fence: labels.fence, agent_without_fence };
            let attempt = attempts.entry(id).or_default();

            let rows = if labels.kind == REVIEW_KIND { &mut attempt.reviews } else { &mut attempt.work };
            let worker = Worker { agent: labels.agent.to_owned(), model: labels.model.to_owned() };
            *rows.entry(worker).or_default() += &row.with_later_price(&labels, &self.prices);
            Ok(())
        })?;
        Ok(attempts)
    }
}

impl AttemptUsage {
    /// The agent and the model that cost most. If there was only a review, they are the reviewer's.
    fn main_worker(&self) -> Option<&Worker> {
        fn dearest(rows: &BTreeMap<Worker, Row>) -> Option<&Worker> {
            let used = rows.iter().filter(|(_, row)| !row.is_canceled()).map(|(worker, row)| (worker, row.net()));
            // Tokens with no price cannot be compared by cost.
            let has_unpriced = used.clone().any(|(_, totals)| totals.unpriced_tokens() > 0);
            let size = |totals: &Totals| (if has_unpriced { 0 } else { totals.micro_usd }, totals.tokens.total());
            used.max_by_key(|(_, totals)| size(totals)).map(|(worker, _)| worker)
        }
        dearest(&self.work).or_else(|| dearest(&self.reviews))
    }

    fn to_sums(&self, outcome: Option<AttemptOutcome>) -> Sums {
        let sum = |rows: &BTreeMap<Worker, Row>| {
            let mut sum = Row::default();
            for row in rows.values() {
                sum += row;
            }
            sum.net()
        };
        let work = sum(&self.work);
        let reviews = Sums { review: sum(&self.reviews), ..Sums::default() };
        match outcome {
            Some(AttemptOutcome::Passed) => {
                let priced_accepted_count = work.cost_usd().is_some().into();
                Sums { accepted_count: 1, priced_accepted_count, accepted: work, ..reviews }
            }
            Some(AttemptOutcome::Rejected | AttemptOutcome::Failed | AttemptOutcome::Lost) => {
                Sums { rejected_count: 1, rejected: work, ..reviews }
            }
            _ => Sums { other: work, ..reviews },
        }
    }
}

impl Sums {
    fn to_costs(&self) -> OutcomeCosts {
        let mut all = self.accepted;
        for part in [&self.rejected, &self.review, &self.other] {
            all += part;
        }
        // A worker that reports no usage at all has an unknown cost, and not one of zero.
        let cost_usd = all.cost_usd();
        let part_usd = |part: &Totals| part.cost_usd().or((part.tokens.is_zero() && cost_usd.is_some()).then_some(0.0));
        OutcomeCosts {
            accepted: self.accepted_count,
            rejected: self.rejected_count,
            cost_usd,
            accepted_usd: part_usd(&self.accepted),
            rejected_usd: part_usd(&self.rejected),
            review_usd: part_usd(&self.review),
            other_usd: part_usd(&self.other),
            per_accepted_usd: cost_usd
                .filter(|_| self.priced_accepted_count > 0)
                .map(|usd| usd / self.priced_accepted_count as f64),
            unpriced_tokens: all.unpriced_tokens(),
            estimated_usd: all.estimated_usd(),
        }
    }
}

impl AddAssign<&Self> for Sums {
    fn add_assign(&mut self, other: &Self) {
        self.accepted_count += other.accepted_count;
        self.priced_accepted_count += other.priced_accepted_count;
        self.rejected_count += other.rejected_count;
        self.accepted += &other.accepted;
        self.rejected += &other.rejected;
        self.review += &other.review;
        self.other += &other.other;
    }
}

fn worker_row(worker: Worker, sums: &Sums) -> WorkerCost {
    WorkerCost { agent_id: worker.agent, model: worker.model, costs: sums.to_costs() }
}

fn task_row(task_id: String, task: TaskSums) -> TaskCost {
    TaskCost { task_id, agent_id: task.worker.agent, model: task.worker.model, costs: task.sums.to_costs() }
}
