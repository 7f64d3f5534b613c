//! Decisions, their marks, and the confidence that follows from those.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crewbus_protocol::{
    Code, Label, Name, Refusal, Role, ServiceName,
    decision::{
        self, Confidence, Decision, DecisionReply, DecisionTotals, ListDecisions, Mark, Marking, Measure, Measurement,
        Measurements, RecordDecision, Trust, TrustLevel, Verdict,
    },
    liveness::{Calibration, DecisionCounts, Liveness},
    memory::Event,
    prompts::VersionRef,
    sanitize_line, secret,
    service_message::ServiceMessage,
    usage::{Channel, Dimension, LatencyHistogram, Sample},
};
use crewbus_replica::{Crew, Deadline, Effects, Reply, Rollup, RollupQuery, Series};
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided, Timer};

const RESULTS: Series =
    Series { name: "results", dimensions: &[Dimension::Agent, Dimension::Kind, Dimension::Model, Dimension::Prompt] };
/// Confidence rests on this many of the latest marks, so that an agent can live down a bad start.
const MARKS: usize = 50;
const KINDS: usize = 100;
const PAGE: usize = 100;
/// A busy crew's decisions reach the registry together.
const REPORT_AFTER: Deadline = Deadline::After(Duration::from_millis(500));

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decisions {
    last_number: u64,
    /// The numbers of each agent's latest marked decisions of each kind, and whether each was accepted.
    marks: BTreeMap<Name, BTreeMap<Label, VecDeque<(u64, bool)>>>,
    results: Rollup<DecisionTotals>,
    pub unreported: BTreeMap<Name, Calibration>,
}

fn number(id: &str) -> Option<u64> {
    id.trim().to_ascii_lowercase().strip_prefix("d-")?.parse().ok()
}

/// The newest sorts first.
fn key(number: u64) -> String {
    format!("decision {:020}", u64::MAX - number)
}

fn counted(verdict: Verdict, by: i64) -> DecisionCounts {
    let accepted = if verdict == Verdict::Accepted { by } else { 0 };
    DecisionCounts { accepted, corrected: by - accepted, ..DecisionCounts::default() }
}

/// Only the form `id@version` names one of the bus's prompts.
fn tell_prompts(decision: &Decision, counts: DecisionCounts, cx: Cx) {
    if let Some(by) = decision.prompt_version.as_deref().and_then(VersionRef::parse) {
        cx.send_message(ServiceName::Prompts, ServiceMessage::PromptServed { prompt: by, counts });
    }
}

/// A judge in its role sees nothing of how work was made.
pub(crate) fn may_read(cx: &Cx) -> Result<(), Refusal> {
    match cx.crew.is_isolated(cx.caller_name()) {
        true => Err(Code::Forbidden.because("a judge sees only a submission and its criteria")),
        false => Ok(()),
    }
}

pub(crate) fn mark(Mark { id, verdict, note }: &Mark, cx: Cx) -> Decided {
    let found = number(id).map(|number| cx.archive.get::<Decision>(&key(number))).transpose()?.flatten();
    let mut decision = found
        .ok_or_else(|| Code::NotFound.because(format!("there is no decision {id:?}; see `crewbus decisions list`")))?;
    if [cx.caller_name(), cx.caller.credential()].contains(&&decision.agent_id) {
        return Err(Code::SelfVerification.because(format!("{id} is your own, so someone else must mark it")));
    }
    let note = note.as_ref().map(|note| secret::redact(note).into_owned());
    let replaced =
        decision.mark.replace(Marking { verdict: *verdict, by: cx.caller_name().clone(), at: cx.now.wall, note });
    if let Some(Marking { verdict, by, .. }) = replaced.as_ref().filter(|_| !cx.caller_has_role(Role::Chief)) {
        return Err(
            Code::AlreadyDecided.because(format!("{by} has marked {id} {verdict}, and only the Chief changes that"))
        );
    }
    let mut counts = counted(*verdict, 1);
    replaced.iter().for_each(|old| counts += &counted(old.verdict, -1));
    tell_prompts(&decision, counts, cx);
    cx.record_for(&decision.agent_id, Event::DecisionMarked { decision: Box::new(decision.clone()), replaced });
    Reply::success(&DecisionReply { decision }).into()
}

pub(crate) fn list(ListDecisions { agent_id, kind, unmarked, cursor }: &ListDecisions, cx: &Cx) -> Decided {
    may_read(cx)?;
    agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
    let after = cursor.as_deref().and_then(number).map_or("decision ".to_owned(), key);
    let read = cx.archive.between::<Decision>(&after, "decision ~", 10 * PAGE)?;
    let is_wanted = |one: &Decision| {
        agent_id.as_ref().is_none_or(|name| *name == one.agent_id)
            && kind.as_ref().is_none_or(|kind| *kind == one.kind)
            && !(*unmarked && one.mark.is_some())
    };
    let (mut decisions, mut cursor, mut bytes) = (Vec::new(), None, 0);
    for (_, one) in read {
        cursor = Some(one.id.clone()).filter(|id| id != "d-1");
        let texts = [&one.summary, &one.error, &one.mark.as_ref().and_then(|mark| mark.note.clone())];
        if is_wanted(&one) {
            bytes += texts.into_iter().flatten().map(|text| crewbus_protocol::json_encoded_len(text)).sum::<usize>();
            decisions.push(one);
        }
        if decisions.len() == PAGE || bytes > crewbus_protocol::limits::MAX_PART_BYTES {
            break;
        }
    }
    Reply::success(&decision::Decisions { decisions, cursor }).into()
}

impl Decisions {
    fn draft(&self, agent_id: Name, record: RecordDecision, cx: &Cx) -> Decision {
        let RecordDecision { kind, summary, model, prompt_version, latency_ms, usage, task_id, error } = record;
        let [summary, error] = [summary, error].map(|text| text.map(|text| secret::redact(&text).into_owned()));
        let model = model.or_else(|| cx.crew.rights(&agent_id).model.clone());
        let (id, at, prompt_version) =
            (format!("d-{}", self.last_number + 1), cx.now.wall, prompt_version.map(sanitize_line));
        Decision {
            id,
            agent_id,
            at,
            kind,
            summary,
            model,
            prompt_version,
            latency_ms,
            usage,
            task_id,
            error,
            mark: None,
        }
    }

    pub fn record(&self, record: &RecordDecision, cx: Cx) -> Decided {
        let (me, RecordDecision { kind, usage, task_id, .. }) = (cx.caller_name().clone(), record.clone());
        if self.marks.get(&me).is_some_and(|kinds| kinds.len() >= KINDS && !kinds.contains_key(&kind)) {
            return Err(Code::TooLarge.because(format!("an agent has at most {KINDS} kinds of decision; reuse one")));
        }
        let decision = self.draft(me.clone(), record.clone(), &cx);
        if !usage.is_empty() {
            let samples = vec![Sample { usage, kind: Some(kind), model: decision.model.clone(), task_id, day: None }];
            cx.send_message(
                ServiceName::Usage,
                ServiceMessage::UsageReported { agent: me.clone(), channel: Channel::Reported, samples },
            );
        }
        // What a disabled agent has spent is counted even so.
        if let Err(refusal) = cx.crew.liveness(&me).require_working(&me) {
            return Reply::refusal(refusal).into();
        }
        tell_prompts(
            &decision,
            DecisionCounts { decisions: 1, errors: decision.error.is_some().into(), ..DecisionCounts::default() },
            cx,
        );
        cx.record(Event::DecisionRecorded { decision: Box::new(decision.clone()) });
        Reply::success(&DecisionReply { decision }).into()
    }

    /// Delegation's own events tell everyone of it.
    pub fn attempted(&self, holder: Name, record: RecordDecision, verdict: Option<(Verdict, Name)>, cx: Cx) {
        let mark = verdict.map(|(verdict, by)| Marking { verdict, by, at: cx.now.wall, note: None });
        let decision = Box::new(Decision { mark, ..self.draft(holder.clone(), record, &cx) });
        cx.record_private(&holder, vec![holder.clone()], Event::DecisionRecorded { decision });
    }

    pub fn report(&self, cx: Cx) {
        for (name, added) in &self.unreported {
            cx.send_message(
                ServiceName::Registry,
                ServiceMessage::CalibrationAdded { name: name.clone(), added: added.clone() },
            );
        }
        cx.record_private(&cx.caller_name().clone(), Vec::new(), Event::CalibrationReported {});
    }

    pub fn timer(&self) -> Option<(Timer, Deadline)> {
        (!self.unreported.is_empty()).then_some((Timer::Report, REPORT_AFTER))
    }

    /// A mark counts on the day of its decision.
    fn count(&mut self, decision: &Decision, results: DecisionTotals, effects: &mut Effects<Timer>) {
        let Decision { agent_id, kind, model, prompt_version, at, .. } = decision;
        let labels = [
            agent_id.as_str(),
            kind.as_str(),
            model.as_ref().map_or("", Label::as_str),
            prompt_version.as_deref().unwrap_or_default(),
        ];
        self.results.add(&RESULTS, at.date_naive(), &labels, &results, effects);
        self.unreported.entry(agent_id.clone()).or_default().add_counts(at.date_naive(), kind, &results.counts);
        effects.start_timer_unless_running(Timer::Report, REPORT_AFTER);
    }

    pub fn add(&mut self, decision: &Decision, effects: &mut Effects<Timer>) {
        self.last_number += 1;
        let counts =
            DecisionCounts { decisions: 1, errors: decision.error.is_some().into(), ..DecisionCounts::default() };
        self.count(
            decision,
            DecisionTotals { counts, latencies: LatencyHistogram::from_latency(decision.latency_ms) },
            effects,
        );
        self.unreported.entry(decision.agent_id.clone()).or_default().last_decision_at = Some(decision.at);
        self.weigh(decision, None, effects);
    }

    pub fn weigh(&mut self, decision: &Decision, replaced: Option<&Marking>, effects: &mut Effects<Timer>) {
        let number = number(&decision.id).expect("the bus numbers decisions");
        effects.archive(key(number), decision);
        let marks = self.marks.entry(decision.agent_id.clone()).or_default().entry(decision.kind.clone()).or_default();
        let Some(Marking { verdict, .. }) = decision.mark else { return };
        marks.retain(|(own, _)| *own != number);
        marks.push_back((number, verdict == Verdict::Accepted));
        marks.drain(..marks.len().saturating_sub(MARKS));
        let mut counts = counted(verdict, 1);
        replaced.iter().for_each(|old| counts += &counted(old.verdict, -1));
        self.count(decision, DecisionTotals { counts, ..DecisionTotals::default() }, effects);
    }

    /// With no marks an agent is unproven, which is advisory. It is quarantined if every kind that has marks is below
    /// the threshold, on enough of them, or if it is not active.
    pub fn confidence(&self, name: &Name, kind: &Label, crew: &Crew) -> Confidence {
        let (limits, kinds) = (crew.thresholds(), self.marks.get(name));
        let share = |marks: &VecDeque<(u64, bool)>| {
            (!marks.is_empty())
                .then(|| marks.iter().filter(|(_, accepted)| *accepted).count() as f64 / marks.len() as f64)
        };
        let (own, all) = (kinds.and_then(|kinds| kinds.get(kind)), || kinds.into_iter().flat_map(BTreeMap::values));
        let is_distrusted = all().map(VecDeque::len).sum::<usize>() >= limits.min_samples as usize
            && all().filter_map(share).all(|confidence| confidence < limits.trust);
        let confidence = own.and_then(share);
        let standing = match confidence {
            _ if crew.has_role(name, Role::Chief) => TrustLevel::Authoritative,
            _ if is_distrusted || crew.liveness(name) != Liveness::Active || crew.is_quarantined(name) => {
                TrustLevel::Quarantined
            }
            Some(confidence) if confidence >= limits.trust => TrustLevel::Authoritative,
            _ => TrustLevel::Advisory,
        };
        Confidence { confidence, samples: own.map_or(0, VecDeque::len), standing }
    }

    pub fn show_trust(&self, name: &Name, cx: &Cx) -> Decided {
        cx.crew.require_known(name)?;
        let kinds = self.marks.get(name).into_iter().flat_map(BTreeMap::keys);
        let kinds = kinds.map(|kind| (kind.clone(), self.confidence(name, kind, cx.crew))).collect();
        Reply::success(&Trust { agent_id: name.clone(), kinds }).into()
    }

    pub fn measure(&self, Measure { from, to, agent_id, by }: &Measure, cx: &Cx) -> Decided {
        agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
        let query = RollupQuery {
            from: *from,
            to: *to,
            filters: &[(Dimension::Agent, agent_id.as_ref().map(Name::as_str))],
            group_by: by,
        };
        let sums = self.results.sum(&RESULTS, &query, &cx.archive, |_, results| results.clone())?;
        let rows = sums.into_iter().map(|(group, DecisionTotals { counts, latencies })| {
            let [p50_ms, p95_ms, p99_ms] = [50, 95, 99].map(|percent| latencies.percentile(percent));
            let correction_rate = (counts.marks() > 0).then(|| counts.corrected as f64 / counts.marks() as f64);
            Measurement { group, counts, correction_rate, error_rate: counts.error_rate(), p50_ms, p95_ms, p99_ms }
        });
        Reply::success(&Measurements { rows: rows.collect() }).into()
    }
}
