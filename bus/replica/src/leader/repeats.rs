//! A request whose id has been seen. If it has an answer, that is read back from the ledger.

use std::collections::BTreeMap;

use crewbus_protocol::{Code, Refusal};
use foldhash::HashMap;

use super::{Turn, requests::Job, waiting::Parked};
use crate::{Answers, Output, Service};

/// A request that is repeated while it waits is answered at the reply subjects of this many of its copies.
const MAX_COPIES: usize = 4;
/// Beyond this many repeats that wait for their answers to be read, more are turned away.
const MAX_REPEATS: usize = 100_000;

pub(super) struct Repeats<S: Service> {
    /// The fingerprints of answers that are not stored yet, with the repeats that have come meanwhile.
    unstored: HashMap<u64, Vec<Job<S>>>,
    /// By the record that their answers' record follows.
    by_place: BTreeMap<u64, Vec<Job<S>>>,
    count: usize,
    /// One record is read at a time: the read's id, and the place.
    reading: Option<(u64, u64)>,
}

impl<S: Service> Repeats<S> {
    pub fn new() -> Self {
        Self { unstored: HashMap::default(), by_place: BTreeMap::new(), count: 0, reading: None }
    }

    pub fn answered(&mut self, mark: u64) {
        self.unstored.insert(mark, Vec::new());
    }

    pub fn stored(&mut self, mark: u64, after: u64) {
        if let Some(jobs) = self.unstored.remove(&mark).filter(|jobs| !jobs.is_empty()) {
            self.by_place.entry(after).or_default().extend(jobs);
        }
    }
}

fn reused() -> String {
    Refusal::invalid("request_id", "this id was used for a different request; make a new one").to_json()
}

impl<S: Service> Turn<'_, S> {
    /// Gives the job back unless its id has been seen.
    pub(super) fn catch_repeat(&mut self, job: Job<S>) -> Option<Job<S>> {
        let Some(mark) = job.mark else { return Some(job) };
        let repeats = &mut self.leader.repeats;
        let jobs = match (repeats.unstored.get_mut(&mark), self.core.state.dedup.place(mark)) {
            (Some(jobs), _) => jobs,
            (None, Some(after)) => repeats.by_place.entry(after).or_default(),
            (None, None) => return self.join_first(job),
        };
        if repeats.count < MAX_REPEATS {
            repeats.count += 1;
            jobs.push(job);
        } else {
            self.turn_away(job, &Code::Unavailable.because("too many repeated requests are waiting; try again"));
        }
        None
    }

    /// A repeat of a request that has no answer yet waits with it.
    fn join_first(&mut self, job: Job<S>) -> Option<Job<S>> {
        let pending = self.core.state.dedup.pending.get(&job.ticket).map(|pending| &pending.digest);
        let parked = self.leader.waiting.get(&job.ticket).map(|parked| &parked.job.parsed.digest);
        let Some(digest) = pending.or(parked) else { return Some(job) };
        if *digest != job.parsed.digest {
            self.confirm(job, reused());
        } else if let Some(Parked { job: mut first, key, .. }) = self.leader.waiting.take(&job.ticket) {
            first.reply_to.extend(job.reply_to);
            first.reply_to.dedup();
            first.reply_to.drain(..first.reply_to.len().saturating_sub(MAX_COPIES));
            first.wait_until = job.wait_until;
            self.park(first, key);
        } else {
            self.park(job, None);
        }
        None
    }

    fn confirm(&mut self, job: Job<S>, body: String) {
        self.leader.writer.open();
        self.send_reply(job.reply_to, body);
    }

    pub(super) fn recall(&mut self) {
        let repeats = &mut self.leader.repeats;
        if let (None, Some(&after)) = (repeats.reading, repeats.by_place.keys().next()) {
            let id = self.core.next_id();
            repeats.reading = Some((id, after));
            self.core.outputs.push(Output::Recall { id, after });
        }
    }

    pub(super) fn recalled(&mut self, read: u64, result: Result<Answers, String>) {
        let repeats = &mut self.leader.repeats;
        let Some((_, after)) = repeats.reading.take_if(|(id, _)| *id == read) else { return };
        let jobs = repeats.by_place.remove(&after).unwrap_or_default();
        repeats.count -= jobs.len();
        for job in jobs {
            let answer = match &result {
                // With no answer there, another ticket has the same fingerprint.
                Ok(answers) => answers.get(&job.ticket).filter(|answer| answer.digest == job.parsed.digest),
                Err(why) => {
                    let message = format!("the first answer to this request cannot be read ({why}); try again");
                    self.turn_away(job, &Code::Unavailable.because(message));
                    continue;
                }
            };
            let body = match answer {
                None => reused(),
                Some(answer) if answer.grant.is_none_or(|fence| self.core.state.service.still_grants(fence)) => {
                    answer.reply.get().to_owned()
                }
                Some(_) => Code::StaleFence
                    .because("this was granted, and the grant has since ended; ask again under a new id")
                    .to_json(),
            };
            self.confirm(job, body);
        }
    }
}
