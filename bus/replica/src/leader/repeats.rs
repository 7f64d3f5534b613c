//! Handles a request whose id has been seen before.
//!
//! If the first request has an answer, the repeat gets that answer, which is read back from the ledger. If the first is
//! still waiting, the repeat waits with it.

use std::collections::BTreeMap;

use crewbus_protocol::{Code, Refusal};
use foldhash::HashMap;

use super::{Turn, job::Job, wait_list::WaitsFor};
use crate::{dedup::Answers, io::Output};

/// A request that is repeated while it waits is answered at the reply subjects of this many of its newest copies.
const MAX_REPLY_SUBJECTS: usize = 4;
/// When this many repeats are waiting for their answers to be read, further ones get `unavailable`.
const MAX_QUEUED_REPEATS: usize = 100_000;

/// The repeats whose first request has been answered.
#[derive(Default)]
pub(super) struct Repeats {
    /// The key fingerprint of each answer that is not stored yet, with the repeats that have come meanwhile.
    awaiting_write: HashMap<u64, Vec<Job>>,
    /// The repeats whose answer is in the first record after a sequence, by that sequence.
    awaiting_read: BTreeMap<u64, Vec<Job>>,
    /// How many jobs the two maps hold.
    count: usize,
    /// One record is read at a time.
    current_read: Option<AnswersRead>,
}

struct AnswersRead {
    id: u64,
    after_seq: u64,
}

impl Repeats {
    pub fn note_unstored_answer(&mut self, key_fingerprint: u64) {
        self.awaiting_write.insert(key_fingerprint, Vec::new());
    }

    /// Notes that an answer is now stored, in the first record after `after_seq`.
    pub fn note_stored_answer(&mut self, key_fingerprint: u64, after_seq: u64) {
        if let Some(jobs) = self.awaiting_write.remove(&key_fingerprint)
            && !jobs.is_empty()
        {
            self.awaiting_read.entry(after_seq).or_default().extend(jobs);
        }
    }
}

fn reused_id_reply() -> String {
    Refusal::invalid("request_id", "this id was used for a different request; make a new one").to_json()
}

impl Turn<'_> {
    /// Takes charge of the job if it is a repeat, and otherwise gives it back.
    pub(super) fn intercept_repeat(&mut self, job: Job) -> Option<Job> {
        let Some(key_fingerprint) = job.key_fingerprint else { return Some(job) };
        let repeats = &mut self.leader.repeats;
        let queue = if let Some(queue) = repeats.awaiting_write.get_mut(&key_fingerprint) {
            queue
        } else if let Some(after_seq) = self.core.state.dedup.find_answer(key_fingerprint) {
            repeats.awaiting_read.entry(after_seq).or_default()
        } else {
            return self.intercept_unanswered_repeat(job);
        };

        if repeats.count < MAX_QUEUED_REPEATS {
            repeats.count += 1;
            queue.push(job);
        } else {
            self.refuse_for_overload(job, "too many repeated requests are waiting; try again");
        }
        None
    }

    /// Takes charge of the job if it repeats a request that is pending or waiting, and otherwise gives it back.
    fn intercept_unanswered_repeat(&mut self, job: Job) -> Option<Job> {
        let first_digest = if let Some(pending) = self.core.state.dedup.pending.get(&job.request_key) {
            &pending.digest
        } else if let Some(waiter) = self.leader.wait_list.get(&job.request_key) {
            &waiter.job.parsed.digest
        } else {
            return Some(job);
        };

        if *first_digest != job.parsed.digest {
            self.reply_to_repeat(job, reused_id_reply());
        } else if let Some(mut first) = self.leader.wait_list.take(&job.request_key) {
            let subjects = &mut first.job.reply_subjects;
            subjects.extend(job.reply_subjects);
            subjects.dedup();
            subjects.drain(..subjects.len().saturating_sub(MAX_REPLY_SUBJECTS));
            first.job.wait_until = job.wait_until;
            self.add_waiter(first.job, first.waits_for);
        } else {
            // The first is pending, but its job has timed out or belonged to an earlier leader.
            self.add_waiter(job, WaitsFor::OtherService);
        }
        None
    }

    /// The reply waits for a write, since it may confirm a grant, which only the true leader may do.
    fn reply_to_repeat(&mut self, job: Job, body: String) {
        self.leader.writes.require_write();
        self.reply_when_stored(job.reply_subjects, body);
    }

    /// Starts to read the oldest record that a repeat needs, unless such a read is under way.
    pub(super) fn read_stored_answers(&mut self) {
        let repeats = &mut self.leader.repeats;
        if repeats.current_read.is_none()
            && let Some(&after_seq) = repeats.awaiting_read.keys().next()
        {
            let id = self.core.next_operation_id();
            repeats.current_read = Some(AnswersRead { id, after_seq });
            self.core.outputs.push(Output::ReadAnswers { id, after: after_seq });
        }
    }

    pub(super) fn receive_stored_answers(&mut self, read_id: u64, result: Result<Answers, String>) {
        let repeats = &mut self.leader.repeats;
        let Some(read) = repeats.current_read.take_if(|read| read.id == read_id) else { return };
        let jobs = repeats.awaiting_read.remove(&read.after_seq).unwrap_or_default();
        repeats.count -= jobs.len();

        for job in jobs {
            match &result {
                Ok(answers) => {
                    let body = self.repeated_answer(&job, answers);
                    self.reply_to_repeat(job, body);
                }
                Err(why) => {
                    let message = format!("the first answer to this request cannot be read ({why}); try again");
                    self.refuse_now(job, &Code::Unavailable.because(message));
                }
            }
        }
    }

    fn repeated_answer(&self, job: &Job, answers: &Answers) -> String {
        // If the record has no answer for this key, another key has the same fingerprint.
        let Some(answer) = answers.get(&job.request_key) else { return reused_id_reply() };
        if answer.digest != job.parsed.digest {
            return reused_id_reply();
        }
        if let Some(fence) = answer.grant
            && !self.service.state().has_valid_grant(fence)
        {
            let message = "this was granted, and the grant has since ended; ask again under a new id";
            return Code::StaleFence.because(message).to_json();
        }
        answer.reply.get().to_owned()
    }
}
