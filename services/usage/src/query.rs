//! Answers questions about costs and budgets.

use crewbus_protocol::{
    Name, Refusal, TaskId,
    usage::{Budgets, Cost, Costs, Dimension, Group, ListBudgets, MICROS_PER_USD, PriceTable, Spending, Totals},
};
use crewbus_replica::{ArchiveIndex, Context, Outcome, Reply, RollupQuery, paginate};

use crate::{
    budget::with_current_state,
    prices::with_estimated_cost,
    state::{DAY_SERIES, MODEL_LABEL_INDEX, TASK_SERIES, Usage},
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

    /// The total of each group that the query selects. Tokens with no reported cost are priced from `prices`.
    pub(crate) fn sum_usage(
        &self,
        query: &Cost,
        prices: &PriceTable,
        archive: &ArchiveIndex,
    ) -> Result<Vec<(Group, Totals)>, Refusal> {
        let filters = [
            (Dimension::Agent, query.agent_id.as_ref().map(Name::as_str)),
            (Dimension::Task, query.task_id.as_ref().map(TaskId::as_str)),
        ];
        let rollup_query = RollupQuery { from: query.from, to: query.to, filters: &filters, group_by: &query.by };
        let price_row =
            |labels: &[&str], totals: &Totals| with_estimated_cost(*totals, labels[MODEL_LABEL_INDEX], prices);

        if query.task_id.is_some() || query.by.contains(&Dimension::Task) {
            self.task_totals.sum(&TASK_SERIES, &rollup_query, archive, price_row)
        } else {
            self.day_totals.sum(&DAY_SERIES, &rollup_query, archive, price_row)
        }
    }

    pub(crate) fn list_budgets(&self, request: &ListBudgets) -> Result<Outcome<Self>, Refusal> {
        let is_after_cursor = |id: &String| request.cursor.as_ref().is_none_or(|cursor| id > cursor);
        let budgets = self.budgets.iter().filter(|(id, _)| is_after_cursor(id));
        let page = paginate(budgets.map(|(id, budget)| (id, with_current_state(budget))));
        Reply::success(&Budgets { budgets: page.items, cursor: page.cursor }).into()
    }
}

fn to_spending(group: Group, totals: Totals) -> Spending {
    let has_any_price = totals.micro_usd > 0 || totals.unpriced_tokens() < totals.tokens();
    Spending {
        group,
        tokens_in: totals.tokens_in,
        tokens_out: totals.tokens_out,
        cost_usd: has_any_price.then(|| totals.micro_usd as f64 / MICROS_PER_USD),
        unpriced_tokens: totals.unpriced_tokens(),
        running_ms: totals.running_ms,
    }
}
