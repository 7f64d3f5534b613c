//! Drives the queue through random events. `World` asserts the invariants at every step, and at the end of each seed
//! nothing may have been lost.

use std::{panic, time::Duration};

use fastrand::Rng;

use super::{
    ledger::{State, is_named},
    world::{Fault, World},
};
use crate::{CandidateEvent, CandidateId, Event, RECHECK_INTERVAL, WaitsFor};

const SEEDS: u64 = 300;
const STEPS_PER_SEED: usize = 200;
/// Once the faults have stopped, the queue must be done within this many boards.
const MAX_BOARDS_TO_FINISH: usize = 100;

#[test]
fn the_invariants_hold_and_nothing_is_lost_whatever_happens() {
    for seed in 0..SEEDS {
        let result = panic::catch_unwind(|| simulate(seed));
        assert!(result.is_ok(), "seed {seed} failed");
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new();
    if rng.bool() {
        world.ledger.head = None;
    }
    for _ in 0..STEPS_PER_SEED {
        take_random_step(&mut world, &mut rng);
    }

    world.fault = None;
    world.ledger.owner_commits_good_change();
    for _ in 0..MAX_BOARDS_TO_FINISH {
        world.now += RECHECK_INTERVAL / 10;
        world.send_board();
        while let Some(id) = random_running_candidate(&world, &mut rng) {
            world.advance(id);
        }
    }
    assert_nothing_is_lost(&world);
}

fn take_random_step(world: &mut World, rng: &mut Rng) {
    match rng.u32(0..100) {
        0..50 => step_a_candidate(world, rng),
        50..72 => world.send_board(),
        72..84 => {
            let kind = rng.choice(["good", "good", "good", "good", "bad", "conflict", "protected"]).unwrap();
            world.ledger.submit(&format!("{kind}-{}", world.ledger.submissions.len()));
        }
        84..86 => {
            if let Some(submission) = rng.choice(&mut world.ledger.submissions)
                && matches!(submission.state, State::Waiting(_))
            {
                submission.state = State::Withdrawn;
            }
        }
        86..89 => world.ledger.owner_commits_good_change(),
        89 => world.ledger.owner_commits_bad_change(),
        90 => world.ledger.move_head(),
        91 => world.process(Event::Standby),
        92..94 => world.fault = Some(Fault::ActionFails { after: rng.u32(0..5) }),
        94 => world.fault = Some(Fault::ReportFails),
        95 => world.fault = Some(Fault::ReplyIsLost),
        96 => send_late_event(world, rng),
        _ => world.now += Duration::from_secs(rng.u64(0..700)),
    }
}

fn step_a_candidate(world: &mut World, rng: &mut Rng) {
    let Some(id) = random_running_candidate(world, rng) else { return };
    let is_at_front = world.candidates[&id].is_at_front;
    match rng.u32(0..20) {
        0..3 => world.fail_with_error(id),
        3 if is_at_front => world.process(Event::Candidate(id, CandidateEvent::MustRunAlone)),
        4 if is_at_front => world.process(Event::Candidate(id, CandidateEvent::MayRunWithOthers)),
        _ => world.advance(id),
    }
}

/// Sends an event from a candidate that is no longer in the queue.
fn send_late_event(world: &mut World, rng: &mut Rng) {
    let id = CandidateId(rng.u64(0..20));
    if !world.candidates.contains_key(&id) {
        world.process(Event::Candidate(id, CandidateEvent::Errored("it was discarded".to_owned())));
    }
}

fn random_running_candidate(world: &World, rng: &mut Rng) -> Option<CandidateId> {
    let running = world.candidates.iter().filter(|(_, candidate)| candidate.is_running);
    let ids: Vec<_> = running.map(|(id, _)| *id).collect();
    rng.choice(ids)
}

fn assert_nothing_is_lost(world: &World) {
    let ledger = &world.ledger;
    assert!(world.candidates.is_empty());
    for submission in &ledger.submissions {
        let task = &submission.id.task;
        let expected = if submission.state == State::Withdrawn {
            State::Withdrawn
        } else if is_named(task, "bad") {
            State::Rejected
        } else if is_named(task, "conflict") {
            State::Returned
        } else if is_named(task, "protected") {
            State::Waiting(WaitsFor::Chief)
        } else {
            State::Merged
        };
        assert_eq!(submission.state, expected, "{task}");
    }
    if let Some(head) = &ledger.head {
        assert_eq!(ledger.content(head).version, ledger.content(&ledger.tip).version, "the stack follows the branch");
    }
}
