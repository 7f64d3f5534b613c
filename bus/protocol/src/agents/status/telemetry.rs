//! What the gateway takes from OpenTelemetry exports, and passes to the `status` service.

use crate::{Label, usage::TokenCounts};

/// The samples in one `observe` request.
pub const MAX_SAMPLES: usize = 400;

string_enum! {
    /// A kind of OpenTelemetry data.
    Signal {
        Traces = "traces",
        Logs = "logs",
        Metrics = "metrics",
    }
}

requests! {
    /// Reports what OpenTelemetry data shows about an agent. If `agent_id` is not one of the caller's ids, it is put
    /// under the caller's name.
    pub struct Observe {
        #[schemars(length(min = 1, max = 160))]
        pub agent_id: String,
        #[schemars(length(max = 100))]
        pub name: Option<String>,
        #[schemars(length(max = 40))]
        pub version: Option<String>,
        pub signal: Signal,
        #[schemars(length(max = MAX_SAMPLES))]
        pub samples: Vec<TelemetrySample>,
    }
}

data! {
    /// The figures from one span, log record or data point, without any of its content.
    #[derive(Default)]
    pub struct TelemetrySample {
        /// Only what exceeds the last amount with this key is counted. So a repeat adds nothing, and a running total
        /// adds only its increase.
        #[schemars(length(min = 1, max = 32))]
        pub key: String,
        #[serde(default)]
        pub amount: TelemetryCounts,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<Label>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub latency_ms: Option<u64>,
        /// Present if the sample is the end of a task.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task: Option<EndedTask>,
    }

    /// The tokens, cost and steps that telemetry has shown.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct TelemetryCounts {
        #[serde(flatten)]
        pub tokens: TokenCounts,
        /// The cost, in millionths of a dollar.
        pub micro_usd: u64,
        /// The number of calls to a model or a tool.
        pub steps: u64,
    }

    /// A task that telemetry has shown to have ended.
    pub struct EndedTask {
        #[schemars(length(min = 1, max = 64))]
        pub id: String,
        #[schemars(length(max = 256))]
        pub context_id: Option<String>,
        pub has_failed: bool,
    }

    /// The ASP id under which the samples were counted.
    pub struct Observed {
        pub agent_id: String,
    }
}

impl TelemetryCounts {
    /// Applies `operation` to each field of the two.
    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            tokens: self.tokens.combine(other.tokens, &operation),
            micro_usd: operation(self.micro_usd, other.micro_usd),
            steps: operation(self.steps, other.steps),
        }
    }
}
