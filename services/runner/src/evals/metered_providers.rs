//! Calls providers for a batch of eval cases, and reports the results and the usage.
//!
//! A call that has begun is never abandoned, since its usage would be lost while its vendor still charges for it. When
//! a run is canceled or its budget is spent, it is the next call that is not made.

use std::{
    mem::take,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crewbus_nats::Client;
use crewbus_protocol::usage::EVAL_KIND;
use crewbus_protocol::{
    eval::{Batch, CaseResult, Report},
    usage::{ListBudgets, Sample},
};
use crewbus_providers::{Providers, Request, Response};

use crate::{USAGE_REPORT_TIMEOUT, convert::usage_samples};

pub struct MeteredProviders<'a> {
    providers: &'a Providers,
    client: &'a Client,
    batch: &'a Batch,
    /// It is set once the `eval` service wants no more of the run's cases.
    is_stopped: &'a AtomicBool,
    /// Whether any budget is set. It is `None` until that matters.
    has_budget: Option<bool>,
    /// Whether a call has not been made, because the run had stopped.
    has_skipped_a_call: bool,
    /// These and the samples have yet to be reported.
    results: Vec<CaseResult>,
    samples: Vec<Sample>,
}

impl<'a> MeteredProviders<'a> {
    pub fn new(providers: &'a Providers, client: &'a Client, batch: &'a Batch, is_stopped: &'a AtomicBool) -> Self {
        Self {
            providers,
            client,
            batch,
            is_stopped,
            has_budget: None,
            has_skipped_a_call: false,
            results: Vec::new(),
            samples: Vec::new(),
        }
    }

    /// The error is the provider's message. A call that fails is still charged for what it used.
    pub async fn call(&mut self, provider: &str, request: &Request) -> Result<Response, String> {
        // A budget can stop the run only for the usage that it knows of. Without one, a report for each batch is faster.
        if !self.samples.is_empty() && self.has_budget().await {
            self.report().await;
        }
        if self.is_stopped.load(Relaxed) {
            self.has_skipped_a_call = true;
            return Err("the run has stopped".to_owned());
        }

        let result = self.providers.call(provider, request).await;
        let usage = match &result {
            Ok(response) => &response.usage,
            Err(failure) => &failure.usage,
        };
        self.samples.extend(usage_samples(usage, EVAL_KIND));
        result.map_err(|failure| failure.message)
    }

    /// Keeps a result for the next report. Once a call has been skipped, results say nothing about the model, and are
    /// dropped.
    pub fn add_result(&mut self, result: CaseResult) {
        if !self.has_skipped_a_call {
            self.results.push(result);
        }
    }

    /// Reports the results and the usage that are new.
    pub async fn report(&mut self) {
        let Batch { run_id, payer, .. } = self.batch;
        let results = take(&mut self.results);
        let report = Report { run_id: *run_id, results, payer: payer.clone(), samples: take(&mut self.samples) };
        match self.client.clone().with_timeout(USAGE_REPORT_TIMEOUT).call(&report).await {
            Ok(reply) if reply.is_running => {}
            Ok(_) => self.is_stopped.store(true, Relaxed),
            Err(refusal) => {
                tracing::warn!("results and usage of the eval run {run_id} were not reported: {refusal}");
                // The claim will expire, and the cases will be run again.
                self.is_stopped.store(true, Relaxed);
            }
        }
    }

    /// If the budgets cannot be read, there may be one.
    async fn has_budget(&mut self) -> bool {
        if self.has_budget.is_none() {
            let reply = self.client.call(&ListBudgets::default()).await;
            self.has_budget = Some(!reply.is_ok_and(|reply| reply.budgets.is_empty()));
        }
        self.has_budget == Some(true)
    }
}
