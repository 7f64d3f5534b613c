//! Answers questions about costs and budgets.

use crewbus_protocol::{
    Name, Refusal, TaskId,
    usage::{Budget, Budgets, Cost, Costs, Dimension, Group, ListBudgets, Payer, Spending, Totals},
};
use crewbus_replica::{ArchiveIndex, Context, Outcome, Reply, RollupQuery, paginate};

use crate::{
    budget::{id_prefix, with_current_state},
    prices::OwnerPrices,
    rows::{DAY_SERIES, Row, RowLabels, TASK_SERIES},
    state::Usage,
};

impl Usage {
    pub(crate) fn cost(&self, request: &Cost, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if let Some(name) = &request.agent_id {
            cx.crew.require_known(name)?;
        }

        let mut rows = Vec::new();
        let mut total = Totals::default();
        for (group, totals) in self.sum_usage(request, &self.prices, &cx.archive)? {
            total += &totals;
            rows.push(to_spending(group, totals));
        }
        Reply::success(&Costs { rows, total: to_spending(Group::default(), total) }).into()
    }

    /// The total of each group that the query selects. Tokens that had no price may get one from `prices`.
    pub(crate) fn sum_usage(
        &self,
        query: &Cost,
        prices: &OwnerPrices,
        archive: &ArchiveIndex,
    ) -> Result<Vec<(Group, Totals)>, Refusal> {
        let filters = [
            (Dimension::Agent, query.agent_id.as_ref().map(Name::as_str)),
            (Dimension::Task, query.task_id.as_ref().map(TaskId::as_str)),
        ];
        let rollup_query = RollupQuery { from: query.from, to: query.to, filters: &filters, group_by: &query.by };
        let is_about_tasks = query.task_id.is_some() || query.by.contains(&Dimension::Task);
        let rollup = if is_about_tasks { &self.task_totals } else { &self.day_totals };
        let series = if is_about_tasks { &TASK_SERIES } else { &DAY_SERIES };

        let read_row = |stored: &[&str], row: &Row| {
            let labels = RowLabels::read(series, stored);
            // An empty refund hides a group that has nothing else.
            if labels.is_time_of_service(row) {
                Row::refund(Totals::default())
            } else {
                row.with_later_price(&labels, prices)
            }
        };
        let groups = rollup.sum(series, &rollup_query, archive, read_row)?;
        Ok(groups.into_iter().filter(|(_, row)| !row.is_canceled()).map(|(group, row)| (group, row.net())).collect())
    }

    pub(crate) fn budgets_of<'a>(&'a self, payer: &'a Payer) -> impl Iterator<Item = &'a Budget> {
        let prefix = id_prefix(payer);
        let with_prefix = self.budgets.range(prefix.clone()..).take_while(move |(id, _)| id.starts_with(&prefix));
        // A task's id may contain `/`, so the prefix alone does not prove whose budget it is.
        with_prefix.map(|(_, budget)| budget).filter(move |budget| budget.payer() == *payer)
    }

    pub(crate) fn list_budgets(&self, request: &ListBudgets) -> Result<Outcome<Self>, Refusal> {
        let is_after_cursor = |id: &String| request.cursor.as_ref().is_none_or(|cursor| id > cursor);
        let budgets = self.budgets.iter().filter(|(id, _)| is_after_cursor(id));
        let page = paginate(budgets.map(|(id, budget)| (id, with_current_state(budget))));
        Reply::success(&Budgets { budgets: page.items, cursor: page.cursor }).into()
    }
}

fn to_spending(group: Group, totals: Totals) -> Spending {
    Spending {
        group,
        tokens: totals.tokens,
        cost_usd: totals.cost_usd(),
        unpriced_tokens: totals.unpriced_tokens(),
        running_ms: totals.running_ms,
        estimated_usd: totals.estimated_usd(),
    }
}
