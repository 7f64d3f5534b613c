//! Granting, renewing and ending leases.

use crewbus_protocol::{
    Fence, Role, RunId, ServiceName, TaskId,
    limits::Quotas,
    service_message::{AgentChange, Caller, ServiceMessage},
};
use crewbus_replica::test_service::{TestService, outcome};

use super::{Call, acquire, expect, new_service, release};
use crate::Leases;

fn renew(agent: &'static str, paths: &str, fence: u64) -> Call {
    Call::for_files(agent, "renew", paths).with("fence", fence)
}

fn check(agent: &'static str, paths: &str) -> Call {
    Call::for_files(agent, "check", paths)
}

fn force(agent: &'static str, paths: &str) -> Call {
    Call::for_files(agent, "force", paths)
}

fn run_id(text: &str) -> RunId {
    text.parse().unwrap()
}

#[test]
fn a_former_holder_cannot_disturb_the_next_one() {
    let service = &mut new_service();
    expect(service, acquire("ana", "src/db").with("ttl_ms", 1000), "ok");
    service.advance_ms(999);
    expect(service, acquire("bo", "src/db/a.rs"), "lease_held");
    service.advance_ms(1);
    expect(service, acquire("bo", "src/db"), "ok");

    expect(service, release("ana", "src/db", 1), "stale_fence");
    expect(service, renew("ana", "src/db", 2), "stale_fence");
    expect(service, check("ana", "src/db"), "lease_held");

    expect(service, check("bo", "src/db/a.rs"), "ok");
    expect(service, check("bo", "src").with("fence", 2), "stale_fence");
    expect(service, release("bo", "src/db", 2), "ok");
    expect(service, acquire("eve", "src/db"), "forbidden");
}

#[test]
fn a_grant_is_all_or_none_and_shared_leases_exclude_only_exclusive_ones() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a b").with("shared", true), "ok");
    expect(service, acquire("bo", "b").with("shared", true), "ok");
    expect(service, acquire("cy", "c a"), "lease_held");
    expect(service, acquire("bo", "c"), "ok");
    expect(service, acquire("ana", "c").with("shared", true), "lease_held");

    expect(service, release("ana", "a", 1), "ok");
    expect(service, acquire("cy", "a"), "ok");
    expect(service, check("ana", "b").with("fence", 1), "ok");

    expect(service, force("cy", "b"), "forbidden");
    expect(service, force("chief", "b"), "ok");
    expect(service, acquire("cy", "b"), "ok");
}

#[test]
fn a_late_force_does_not_end_the_next_holders_lease() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a"), "ok");
    expect(service, release("ana", "a", 1), "ok");
    expect(service, acquire("bo", "a"), "ok");

    expect(service, force("chief", "a").with("fence", 1), "stale_fence");
    expect(service, force("chief", "b").with("fence", 2), "stale_fence");
    expect(service, check("bo", "a"), "ok");

    expect(service, force("chief", "a").with("fence", 2), "ok");
    expect(service, acquire("cy", "a"), "ok");
}

#[test]
fn forcing_one_holder_off_a_shared_lease_leaves_the_others() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a").with("shared", true), "ok");
    expect(service, acquire("bo", "a").with("shared", true), "ok");

    expect(service, force("chief", "a").with("fence", 1), "ok");

    expect(service, renew("ana", "a", 1), "stale_fence");
    expect(service, renew("bo", "a", 2), "ok");
}

#[test]
fn a_repeat_gets_the_first_answer_until_the_grant_has_ended() {
    let service = &mut new_service();
    let first_reply = acquire("ana", "a").with("request_id", "1").send(service);
    expect(service, acquire("bo", "a").with("request_id", "1"), "lease_held");

    service.fail_over();
    assert_eq!(acquire("ana", "a").with("request_id", "1").send(service), first_reply);
    expect(service, acquire("ana", "b").with("request_id", "1"), "invalid");

    expect(service, release("ana", "a", 1).with("request_id", "2"), "ok");
    expect(service, release("ana", "a", 1).with("request_id", "2"), "ok");
    expect(service, acquire("ana", "a").with("request_id", "1"), "stale_fence");
    expect(service, acquire("bo", "a").with("request_id", "1"), "lease_held");
}

#[test]
fn a_takeover_or_a_suspend_restarts_the_countdown_in_full() {
    fn suspend_for_an_hour(service: &mut TestService<Leases>) {
        service.suspend_ms(3_600_000);
    }

    for interrupt in [TestService::fail_over, suspend_for_an_hour] {
        let service = &mut new_service();
        expect(service, acquire("ana", "a").with("ttl_ms", 1000), "ok");
        expect(service, renew("ana", "a", 1).with("ttl_ms", 10_000), "ok");
        service.advance_ms(9_000);

        interrupt(service);
        service.advance_ms(10_000);
        expect(service, acquire("bo", "a"), "lease_held");
        service.advance_ms(2_000);
        expect(service, acquire("bo", "a"), "ok");
    }
}

#[test]
fn a_lease_is_freed_at_once_if_its_run_ends_and_only_by_expiry_if_its_run_goes_silent() {
    let service = &mut new_service();
    service.announce("ana", AgentChange::RunStarted(run_id("1")));
    expect(service, acquire("ana", "a").with("ttl_ms", 5000), "ok");

    service.announce("ana", AgentChange::RunStarted(run_id("2")));
    let old_run = Caller { run: Some(run_id("1")), ..Caller::new("ana".parse().unwrap()) };
    let late_request = service.start_call_as(old_run, "acquire", acquire("ana", "c").body);
    assert_eq!(outcome(&service.reply_at(&late_request)), "stale_fence");
    expect(service, acquire("ana", "b").with("ttl_ms", 5000), "ok");
    expect(service, renew("ana", "a", 1), "stale_fence");
    expect(service, acquire("bo", "a"), "lease_held");

    service.announce("ana", AgentChange::RunEnded(run_id("1")));
    expect(service, acquire("bo", "a"), "ok");
    expect(service, renew("ana", "b", 2), "ok");

    service.announce("ana", AgentChange::RunLost(run_id("2")));
    expect(service, renew("ana", "b", 2), "stale_fence");
    expect(service, acquire("bo", "b"), "lease_held");
    service.advance_ms(5000);
    expect(service, acquire("bo", "b"), "ok");
}

#[test]
fn an_agent_over_its_ledger_quota_can_still_renew_and_can_acquire_again_later() {
    let quotas = Quotas { ledger_bytes_per_second: 1, ..Quotas::default() };
    let service = &mut TestService::with_quotas(&[("ana", Role::Agent), ("bo", Role::Agent)], quotas);
    let mut granted = 0;
    while granted < 100 {
        let reply = acquire("ana", &format!("p{granted}")).with("ttl_ms", 3_600_000).send(service);
        if outcome(&reply) != "ok" {
            break;
        }
        granted += 1;
    }
    assert!((5..30).contains(&granted), "{granted}");

    expect(service, acquire("ana", "a"), "rate_limited");
    expect(service, renew("ana", "p0", 1), "ok");
    expect(service, acquire("bo", "b"), "ok");

    service.advance_ms(600_000);
    expect(service, acquire("ana", "a"), "ok");
}

#[test]
fn a_paused_agent_keeps_what_it_has_and_gets_nothing_new() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a"), "ok");

    service.announce("ana", AgentChange::Paused);
    expect(service, acquire("ana", "b"), "agent_paused");
    expect(service, renew("ana", "a", 1), "ok");
}

#[test]
fn a_tasks_files_conflict_with_its_own_agent_and_never_expire() {
    let service = &mut new_service();
    let task_id: TaskId = "t-1".parse().unwrap();
    let lease_files = ServiceMessage::LeaseFiles {
        task_id: task_id.clone(),
        attempt: Fence(9),
        holder: "ana".parse().unwrap(),
        files: vec!["file:r/a".parse().unwrap()],
    };

    expect(service, acquire("ana", "a/b"), "ok");
    service.deliver_message(ServiceName::Delegation, lease_files.clone());
    expect(service, release("ana", "a/b", 1), "ok");
    service.deliver_message(ServiceName::Delegation, lease_files);
    assert!(matches!(
        service.take_sent_messages()[..],
        [
            ServiceMessage::FilesUnavailable { .. },
            ServiceMessage::FilesFreed { .. },
            ServiceMessage::FilesLeased { .. }
        ]
    ));

    service.advance_ms(100_000);
    expect(service, acquire("ana", "a"), "lease_held");
    expect(service, release("ana", "a", 2), "forbidden");

    service.deliver_message(ServiceName::Delegation, ServiceMessage::ReleaseFiles { task_id });
    expect(service, acquire("bo", "a"), "ok");
}
