//! The `measure` verb: counts, rates and latencies for groups of decisions.

use crewbus_protocol::{
    Name,
    decision::{DecisionTotals, Measure, Measurement, Measurements},
    usage::{Dimension, Group},
};
use crewbus_replica::{Reply, RollupQuery};

use crate::{
    Context, Decided,
    permissions::require_known_if_given,
    state::{Memory, TOTALS_SERIES},
};

impl Memory {
    pub(crate) fn measure(&self, request: &Measure, cx: &Context) -> Decided {
        let agent = request.agent_id.as_ref();
        require_known_if_given(agent, cx)?;

        let query = RollupQuery {
            from: request.from,
            to: request.to,
            filters: &[(Dimension::Agent, agent.map(Name::as_str))],
            group_by: &request.by,
        };
        let sums = self.decisions.totals.sum(&TOTALS_SERIES, &query, &cx.archive, |_, totals| totals.clone())?;
        let rows = sums.into_iter().map(|(group, totals)| measurement(group, &totals)).collect();
        Reply::success(&Measurements { rows }).into()
    }
}

fn measurement(group: Group, totals: &DecisionTotals) -> Measurement {
    let counts = totals.counts;
    let correction_rate = (counts.marks() > 0).then(|| counts.corrected as f64 / counts.marks() as f64);
    Measurement {
        group,
        counts,
        correction_rate,
        error_rate: counts.error_rate(),
        p50_ms: totals.latencies.percentile(50),
        p95_ms: totals.latencies.percentile(95),
        p99_ms: totals.latencies.percentile(99),
    }
}
