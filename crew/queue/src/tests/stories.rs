//! The queue's rules, one story each. A row is something that happens, and what the queue does about it.
//!
//! `v1+a` is the owner's version 1 with task `a` on top. `replay` is the candidate that replays the stack.

use std::time::Duration;

use self::Step::*;
use super::{
    ledger::State,
    world::{Fault, World},
};
use crate::{CandidateEvent, CandidateId, Event};

enum Step {
    // A board comes after each of these.
    Submit(&'static [&'static str]),
    Withdraw(&'static str),
    OwnerCommits,
    OwnerBreaksTheCheck,
    TriageChangesNothing,
    HeadMoves,
    WaitSeconds(u64),
    NextBoard,

    // These happen to the candidate with this name.
    MergeBuilt(&'static str),
    Checked(&'static str),
    Error(&'static str),
    MustRunAlone(&'static str),
    MayRunWithOthers(&'static str),

    /// The head moves, and no board has shown that yet.
    HeadMovesUnseen,
    StackIsNew,
    AnotherJudgeLeads,
    Inject(Fault),
}

#[track_caller]
fn check<const N: usize>(story: [(Step, &str); N]) {
    let mut world = World::new();
    for (index, (step, expected)) in story.into_iter().enumerate() {
        take_step(&mut world, step);
        assert_eq!(world.transcript.join(", "), expected, "row {}", index + 1);
        world.transcript.clear();
    }
}

fn take_step(world: &mut World, step: Step) {
    match step {
        Submit(names) => {
            for name in names {
                world.ledger.submit(name);
            }
        }
        Withdraw(name) => world.ledger.submission(name).state = State::Withdrawn,
        OwnerCommits => world.ledger.owner_commits_good_change(),
        OwnerBreaksTheCheck => world.ledger.owner_commits_bad_change(),
        TriageChangesNothing => world.ledger.is_triage_in_review = true,
        HeadMoves => world.ledger.move_head(),
        WaitSeconds(seconds) => world.now += Duration::from_secs(seconds),
        NextBoard => {}

        MergeBuilt(name) => return world.advance(find(world, name)),
        Checked(name) => return finish_check(world, find(world, name)),
        Error(name) => return world.fail_with_error(find(world, name)),
        MustRunAlone(name) => return world.process(Event::Candidate(find(world, name), CandidateEvent::MustRunAlone)),
        MayRunWithOthers(name) => {
            return world.process(Event::Candidate(find(world, name), CandidateEvent::MayRunWithOthers));
        }

        HeadMovesUnseen => return world.ledger.move_head(),
        StackIsNew => {
            world.ledger.head = None;
            return;
        }
        AnotherJudgeLeads => return world.process(Event::Standby),
        Inject(fault) => {
            world.fault = Some(fault);
            return;
        }
    }
    world.send_board();
}

fn find(world: &World, name: &str) -> CandidateId {
    let found = world.candidates.iter().find(|(_, candidate)| candidate.name() == name);
    *found.unwrap_or_else(|| panic!("{name} is not being checked")).0
}

fn finish_check(world: &mut World, id: CandidateId) {
    while world.candidates.get(&id).is_some_and(|candidate| candidate.is_running) {
        world.advance(id);
    }
}

#[test]
#[rustfmt::skip]
fn submissions_are_checked_side_by_side_and_merged_in_order() {
    check([
        (Submit(&["a", "b", "c"]), "start a on v0"),
        (MergeBuilt("a"),          "start b on v0+a"),
        (MergeBuilt("b"),          "start c on v0+a+b"),
        (Checked("c"),             ""),
        (Checked("b"),             ""),
        (Checked("a"),             "merge a, merge b, merge c"),
    ]);
}

#[test]
#[rustfmt::skip]
fn no_more_checks_run_at_once_than_the_settings_allow() {
    check([
        (Submit(&["a", "b", "c", "d", "e"]), "start a on v0"),
        (MergeBuilt("a"),                    "start b on v0+a"),
        (MergeBuilt("b"),                    "start c on v0+a+b"),
        (MergeBuilt("c"),                    "start d on v0+a+b+c"),
        (MergeBuilt("d"),                    ""),
        (Checked("a"),                       "merge a, start e on v0+a+b+c+d"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_was_stacked_on_a_failure_is_checked_again_without_it() {
    check([
        (Submit(&["bad", "a"]), "start bad on v0"),
        (MergeBuilt("bad"),     "start a on v0+bad"),
        (Checked("a"),          ""),
        (Checked("bad"),        "reject bad, discard a"),
        (NextBoard,             "start a on v0"),
        (Checked("a"),          "merge a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_conflict_does_not_disturb_the_candidates_behind_it() {
    check([
        (Submit(&["a", "conflict", "b"]), "start a on v0"),
        (MergeBuilt("a"),                 "start conflict on v0+a"),
        (Checked("conflict"),             "start b on v0+a"),
        (Checked("a"),                    "merge a, return conflict"),
        (Checked("b"),                    "merge b"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_candidate_that_keeps_failing_is_checked_alone() {
    check([
        (Submit(&["a", "b"]),   "start a on v0"),
        (MergeBuilt("a"),       "start b on v0+a"),
        (MustRunAlone("a"),     "discard b"),
        (NextBoard,             ""),
        (MayRunWithOthers("a"), "start b on v0+a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_withdrawn_submission_is_discarded_with_those_behind_it() {
    check([
        (Submit(&["a", "b", "c"]), "start a on v0"),
        (MergeBuilt("a"),          "start b on v0+a"),
        (MergeBuilt("b"),          "start c on v0+a+b"),
        (Withdraw("b"),            "discard b, discard c, start c on v0+a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_check_on_an_old_head_does_not_count() {
    check([
        (Submit(&["a", "b"]), "start a on v0"),
        (Checked("a"),        "start b on v0+a, merge a"),
        (HeadMoves,           "discard b, start b on v0+a"),
        (HeadMovesUnseen,     ""),
        (Checked("b"),        "too late for b"),
        (NextBoard,           "start b on v0+a"),
        (Checked("b"),        "merge b"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_error_is_retried_and_then_left_for_a_person_for_a_while() {
    check([
        (Submit(&["a", "b"]), "start a on v0"),
        (Error("a"),          "error in a"),
        (NextBoard,           "start a on v0"),
        (Error("a"),          "error in a"),
        (NextBoard,           "start a on v0"),
        (Error("a"),          "error in a, refer a"),
        (NextBoard,           "start b on v0"),
        (Checked("b"),        "merge b"),
        (WaitSeconds(599),    ""),
        (WaitSeconds(2),      "start a on v0+b"),
        (Checked("a"),        "merge a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_error_behind_the_front_waits_for_its_turn() {
    check([
        (Submit(&["a", "b"]), "start a on v0"),
        (MergeBuilt("a"),     "start b on v0+a"),
        (Error("b"),          ""),
        (Checked("a"),        "merge a, error in b"),
        (NextBoard,           "start b on v0+a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_verdict_whose_reply_was_lost_is_not_given_twice() {
    check([
        (Submit(&["a", "b"]),        "start a on v0"),
        (MergeBuilt("a"),            "start b on v0+a"),
        (Inject(Fault::ReplyIsLost), ""),
        (Checked("a"),               "merge a, error in a, discard b"),
        (NextBoard,                  "start b on v0+a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_queue_starts_over_after_a_failed_action() {
    check([
        (Submit(&["a", "b"]),                     "start a on v0"),
        (Inject(Fault::ActionFails { after: 0 }), ""),
        (MergeBuilt("a"),                         "start over"),
        (NextBoard,                               "start a on v0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_referred_submission_keeps_its_second_look_if_its_candidate_cannot_start() {
    check([
        (Submit(&["a"]),                          "start a on v0"),
        (Error("a"),                              "error in a"),
        (NextBoard,                               "start a on v0"),
        (Error("a"),                              "error in a"),
        (NextBoard,                               "start a on v0"),
        (Error("a"),                              "error in a, refer a"),
        (Inject(Fault::ActionFails { after: 2 }), ""),
        (WaitSeconds(601),                        "start over"),
        (NextBoard,                               "start a on v0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_submission_for_the_chief_is_not_checked_again() {
    check([
        (Submit(&["protected"]), "start protected on v0"),
        (Checked("protected"),   "refer protected"),
        (NextBoard,              ""),
        (OwnerCommits,           "start replay on v1"),
        (Checked("replay"),      "merge replay"),
        (NextBoard,              ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn replays_and_submissions_take_turns_and_moves_of_the_base_are_taken_together() {
    check([
        (Submit(&["a", "b", "c"]), "start a on v0"),
        (OwnerCommits,             ""),
        (MergeBuilt("a"),          ""),
        (OwnerCommits,             ""),
        (Checked("a"),             "merge a, start replay on v2"),
        (OwnerCommits,             ""),
        (MergeBuilt("replay"),     "start b on v2+a"),
        (Checked("replay"),        "merge replay"),
        (OwnerCommits,             ""),
        (MergeBuilt("b"),          "start c on v2+a+b"),
        (Checked("c"),             ""),
        (Checked("b"),             "merge b, merge c, start replay on v4"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_red_base_holds_the_submissions_until_the_owner_fixes_it() {
    check([
        (OwnerBreaksTheCheck, "start replay on v1"),
        (Checked("replay"),   "blame the base for replay"),
        (Submit(&["a"]),      ""),
        (OwnerCommits,        "start replay on v2"),
        (Checked("replay"),   "merge replay"),
        (NextBoard,           "start a on v2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_red_base_is_checked_again_now_and_then_and_when_its_triage_changes_nothing() {
    check([
        (OwnerBreaksTheCheck,  "start replay on v1"),
        (Checked("replay"),    "blame the base for replay"),
        (WaitSeconds(599),     ""),
        (WaitSeconds(2),       "start replay on v1"),
        (Checked("replay"),    "blame the base for replay"),
        (NextBoard,            ""),
        (TriageChangesNothing, "start replay on v1"),
        (Checked("replay"),    "blame the base for replay"),
        (NextBoard,            ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn errors_in_a_replay_hold_up_no_submission() {
    check([
        (Submit(&["a"]),  "start a on v0"),
        (Checked("a"),    "merge a"),
        (OwnerCommits,    "start replay on v1"),
        (Error("replay"), "error in replay"),
        (NextBoard,       "start replay on v1"),
        (Error("replay"), "error in replay"),
        (NextBoard,       "start replay on v1"),
        (Error("replay"), "error in replay"),
        (Submit(&["b"]),  "start b on v0+a"),
        (Checked("b"),    "merge b"),
        (WaitSeconds(31), "start replay on v1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_judge_that_stands_by_checks_nothing() {
    check([
        (Submit(&["a"]),    "start a on v0"),
        (AnotherJudgeLeads, "discard a"),
        (NextBoard,         "start a on v0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn nothing_is_built_on_the_first_replay_of_a_new_stack() {
    check([
        (StackIsNew,           ""),
        (Submit(&["a"]),       "start replay on v0"),
        (MergeBuilt("replay"), ""),
        (Checked("replay"),    "merge replay"),
        (NextBoard,            "start a on v0"),
    ]);
}
