"""The Python client, against a real bus."""

import asyncio
import contextlib
import logging
import math
import sys
import traceback
from urllib.parse import urlsplit

import pytest

import crewbus
from crewbus import _calls, _keeper
from support import PATIENCE, Bus, eventually, until

pytestmark = pytest.mark.anyio

OPTIONS = [
    {"label": "drop", "description": "Remove it", "tradeoff": "Two users need it"},
    {"label": "keep", "description": "Port it", "tradeoff": "Two more days"},
]


@contextlib.contextmanager
def raises(code, match=None):
    with pytest.raises(crewbus.Error, match=match) as caught:
        yield caught
    assert caught.value.code == code


async def interruption():
    await asyncio.sleep(PATIENCE)
    pytest.fail("the block was not interrupted")


def leases(bus):
    return {lease["resources"][0]: lease["holder"] for lease in bus.chief.ok("lease", "list")["leases"]}


def waiters(bus):
    return [waiter["agent"] for waiter in bus.chief.ok("lease", "list")["waiters"]]


def shown(bus, id="t-1"):
    return bus.chief.ok("task", "show", id)["task"]


def outcomes(bus):
    return [attempt["outcome"] for attempt in shown(bus)["history"]]


async def pass_on_the_bus(bus, duration):
    """Returns once a countdown of this length has run out on the bus's own clock."""
    await asyncio.to_thread(bus.chief.ok, "lease", "acquire", "egg:timer", "--ttl", duration)
    await eventually(lambda: "egg:timer" not in leases(bus))


class Relay:
    """Stands between a client and the bus, and while `is_deaf` loses all that the bus says."""

    def __init__(self, bus):
        self.port, self.is_deaf, self.writers = urlsplit(bus.url).port, False, []

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0)
        self.url = f"nats://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        for end in self.server, *self.writers:
            end.close()

    async def serve(self, from_client, to_client):
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_bus, to_bus = await asyncio.open_connection("127.0.0.1", self.port)
            self.writers += to_client, to_bus
            await asyncio.gather(self.copy(from_client, to_bus, False), self.copy(from_bus, to_client, True))

    async def copy(self, reader, writer, is_lossy):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if not (is_lossy and self.is_deaf):
                    writer.write(data)


@pytest.fixture
def join(bus):
    return lambda name, *roles, **options: crewbus.connect(token=bus.issue(name, *roles), **options)


async def test_a_lease_and_a_claim_outlive_their_ttl_and_are_freed_at_exit(bus, join):
    bus.chief.ok("task", "add", "Serve")
    async with join("ana", heartbeat=1) as ana:
        async with ana.lease("port:8080", ttl=2) as lease, ana.claim(ttl=2):
            await pass_on_the_bus(bus, "3s")
            assert (leases(bus), shown(bus)["holder"]) == ({"port:8080": "ana"}, "ana")
            assert (await ana.call("status", "show", {"agent_id": "ana"}))["agent"]["lifecycle"] == "busy"
        assert (leases(bus), shown(bus)["state"], outcomes(bus)) == ({}, "ready", ["released"])
        with raises("stale_fence"):
            lease.check()
    assert [agent["lifecycle"] for agent in bus.chief.ok("status")["agents"]] == ["offline"]
    with raises("unavailable", "closed"):
        await ana.inbox()


async def test_the_lease_of_a_killed_holder_goes_to_the_next(bus, join):
    script = """if True:
        import asyncio, crewbus
        async def main():
            async with crewbus.connect() as bus, bus.lease("port:8080", ttl=2) as lease:
                print(lease.fence, flush=True)
                await asyncio.Future()
        asyncio.run(main())"""
    holder = bus.agent("ana").spawn(sys.executable, "-c", script)
    fence = int(holder.first_line())
    async with join("bo") as bo:
        with raises("lease_held") as refusal:
            async with bo.lease("port:8080"):
                pytest.fail("two hold it")
        assert (refusal.value.details["holder"], refusal.value.outcome_unknown) == ("ana", False)
        holder.kill()
        async with bo.lease("port:8080", wait=PATIENCE) as lease:
            assert lease.fence > fence


async def test_a_wait_keeps_its_place_beyond_a_slice_and_a_cancelled_one_leaves(bus, join):
    async def take(agent):
        async with agent.lease("port:8080", wait=math.inf):
            return agent.name

    bus.chief.ok("lease", "acquire", "port:8080", "--ttl", "10m")
    async with join("ana") as ana, join("bo") as bo:
        first = asyncio.create_task(take(ana))
        await eventually(lambda: waiters(bus) == ["ana"])
        second = asyncio.create_task(take(bo))
        await pass_on_the_bus(bus, f"{_calls.WAIT_SLICE + 1:g}s")
        assert (waiters(bus), len(bus.events("lease_wait_began"))) == (["ana", "bo"], 2)
        first.cancel()
        await asyncio.wait([first])
        bus.chief.ok("lease", "release", "port:8080")
        assert await second == "bo"
    assert "ana" not in [event["agent_id"] for event in bus.events("lease_granted")]


async def test_a_claim_that_is_cancelled_as_it_is_granted_is_handed_back(bus, join):
    async with join("ana") as ana:
        bus.chief.ok("task", "add", "Serve")
        claiming = asyncio.create_task(ana.claim().__aenter__())
        for _ in range(2):  # One turn of the loop to make the request, and one to write it.
            await asyncio.sleep(0)
        claiming.cancel()
        await asyncio.wait([claiming])
        assert (shown(bus)["state"], outcomes(bus)) == ("ready", ["released"])


async def test_a_forced_release_interrupts_the_block(bus, join):
    async with join("ana") as ana:
        with raises("stale_fence", "the lease on port:8080 is lost"):
            async with ana.lease("port:8080", ttl=4):
                bus.chief.ok("lease", "release", "port:8080", "--force")
                await interruption()
        assert asyncio.current_task().cancelling() == 0
        with raises("stale_fence"):
            async with ana.lease("port:8080"):  # It ends before a renewal can notice.
                bus.chief.ok("lease", "release", "port:8080", "--force")


async def test_a_right_that_cannot_be_confirmed_interrupts_the_block(bus, join):
    async with join("ana", patience=1) as ana:
        with raises("unavailable", "could not be confirmed within 2s"):
            async with ana.lease("port:8080", ttl=2):
                bus.crash()
                await interruption()


async def test_time_that_the_machine_slept_counts_against_a_claim(bus, join, monkeypatch):
    bus.chief.ok("task", "add", "Serve")
    async with join("ana") as ana:
        with raises("unavailable", "the claim on t-1 could not be confirmed"):
            async with ana.claim(ttl=600):
                monkeypatch.setattr(_keeper, "now", lambda: _calls.now() + 601)
        assert outcomes(bus) == ["released"]


async def test_a_second_process_of_one_name_stops_the_first(bus):
    token = bus.issue("ana")
    with raises("stale_fence", "another process has started as ana"):
        async with crewbus.connect(token=token, heartbeat=0.5):
            await asyncio.to_thread(bus.chief.run, "run", "ana", "--", "true")
            await interruption()


async def test_calls_whose_answers_a_crash_loses_take_effect_once(bus, join):
    bus.chief.ok("task", "add", "Serve")
    bo = bus.agent("bo")
    async with Relay(bus) as relay, join("ana", url=relay.url, heartbeat=30) as ana:
        async with ana.lease("port:8080"), ana.claim("t-1") as task:
            relay.is_deaf = True
            calls = asyncio.gather(ana.add_task("Document it"), ana.send("bo", "It is up."), task.submit("Done."))
            await eventually(lambda: bus.events("task_submitted") and len(bus.events("task_added")) == 2)
            await eventually(lambda: bo.ok("inbox", "--peek")["messages"])
            await asyncio.to_thread(bus.crash_and_restart)
            assert not calls.done()
            relay.is_deaf = False
            added, sent, submitted = await calls
            assert leases(bus) == {"port:8080": "ana"}
        assert leases(bus) == {}
    assert (added["id"], submitted["state"], len(bus.events("task_submitted"))) == ("t-2", "verifying", 1)
    assert [task["id"] for task in bus.chief.ok("task", "list")["tasks"]] == ["t-1", "t-2"]
    assert bo.ok("inbox")["messages"] == [sent]


async def test_a_claim_and_a_wait_carry_on_after_a_crash(bus, join):
    bus.chief.ok("task", "add", "Serve")
    async with join("ana", heartbeat=30) as ana, ana.claim() as task:
        mail = asyncio.create_task(ana.inbox(wait=math.inf))
        await asyncio.to_thread(bus.crash_and_restart)
        bus.chief.ok("send", "ana", "Carry on.")
        assert [message["payload"]["summary"] for message in await mail] == ["Carry on."]
        submitted = await task.submit()
    assert (submitted["state"], submitted["fence"], submitted["attempts"]) == ("verifying", task.fence, 1)


async def test_a_command_given_up_while_the_bus_is_away_is_never_sent(bus, join):
    async with join("ana", patience=0.5, register=False) as ana:
        bus.crash()
        with raises("unavailable") as unknown:
            await ana.add_task("Too late")
        assert unknown.value.outcome_unknown
        await asyncio.to_thread(bus.start)
        async with asyncio.timeout(PATIENCE):
            while True:
                with contextlib.suppress(crewbus.Error):
                    assert (await ana.call("delegation", "list"))["tasks"] == []
                    break


async def test_a_request_is_not_repeated_once_the_bus_may_have_forgotten_it(bus, join, monkeypatch):
    monkeypatch.setattr(_calls, "SAFE_TO_REPEAT", 1)
    monkeypatch.setattr(_calls, "WAIT_SLICE", 0.5)
    async with Relay(bus) as relay, join("ana", url=relay.url, register=False) as ana:
        relay.is_deaf = True
        first, *others = [asyncio.create_task(ana.add_task(title)) for title in "abc"]
        await eventually(lambda: len(bus.events("task_added")) == 3)
        await asyncio.wait([first], timeout=PATIENCE / 2)
        relay.is_deaf = False
        with raises("unavailable", "may or may not"):
            await first
        assert [task["title"] for task in await asyncio.gather(*others)] == ["b", "c"]


async def test_a_task_goes_from_claim_to_submit_to_verdict(bus, join):
    async with join("ana", capabilities=["web"]) as ana, join("bo") as bo:
        await bo.add_task("Serve", criteria="It answers.", needs=["web"])
        async with ana.claim(wait=PATIENCE) as task:
            assert (task.id, task.title, task.task["criteria"]) == ("t-1", "Serve", "It answers.")
            await task.progress("Half way")
            assert shown(bus)["progress"] == "Half way"
            with raises("invalid"):
                await task.submit(commit="HEAD")
            task.check()
            await task.submit("It answers.")
        with raises("self_verification"):
            await ana.verify(task.id, fence=task.fence, passed=True, evidence="Trust me.")
        assert (await bo.verify(task.id, fence=task.fence, passed=True, evidence="It does."))["state"] == "done"


async def test_how_a_block_ends_decides_how_its_attempt_does(bus):
    token = bus.issue("ana")
    bus.chief.ok("task", "add", "Serve")
    async with crewbus.connect(token=token) as ana:
        with pytest.raises(TimeoutError):
            async with ana.claim():
                raise TimeoutError(f"no luck with {token}")
        assert "TimeoutError: no luck with crewbus.main.ana.[secret]" in shown(bus)["history"][0]["output"]
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as scope, ana.claim():
                scope.reschedule(0)
                await interruption()
        async with ana.claim() as task:
            await task.fail("The port is taken.")
        with raises("stale_fence", "the claim on t-1 is lost"):
            async with ana.claim(ttl=4):
                bus.chief.ok("task", "cancel", "t-1")
                await interruption()
    assert outcomes(bus) == ["failed", "released", "failed", "canceled"]


async def test_mail_stays_unread_until_it_is_acknowledged(join):
    async with join("ana") as ana, join("bo") as bo:
        assert await bo.inbox(wait=0.1) == []
        sent = await ana.send("bo", "The parser is in.", priority="high", details="See src/parser.")
        assert sent["payload"] == {"summary": "The parser is in.", "details": "See src/parser."}
        assert await bo.inbox() == await bo.inbox() == [sent]
        await bo.ack(sent)
        assert await bo.inbox() == []


async def test_an_escalation_gets_the_chiefs_decision(bus, join):
    async with join("ana") as ana:
        asked = await ana.escalate("Drop XML?", escalation_type="scope_change", impact="Two days.", options=OPTIONS)
        with raises("undecided"):
            await ana.decision(asked["escalation_id"])
        waiting = asyncio.create_task(ana.decision(asked["escalation_id"], wait=PATIENCE))
        await asyncio.to_thread(bus.chief.ok, "decide", asked["escalation_id"], "keep", "--note", "They pay.")
        decision = await waiting
        assert (decision["label"], decision["note"]) == ("keep", "They pay.")


def test_under_a_wrapper_it_joins_the_wrappers_run(bus):
    script = """if True:
        import asyncio, crewbus, os
        async def main():
            async with crewbus.connect() as bus, bus.lease("port:8080"):
                print((await bus.call("lease", "list"))["leases"][0]["run"] == os.environ["CREWBUS_RUN"])
        asyncio.run(main())"""
    wrapper = bus.chief.spawn("crewbus", "--chief", "run", "ana", "--", sys.executable, "-c", script)
    assert (wrapper.wait(), wrapper.stdout) == (0, "True\n"), wrapper.stderr
    until(lambda: bus.chief.ok("status")["agents"][0]["lifecycle"] == "offline")
    types = [event["event"]["type"] for event in bus.events("status_changed")]
    assert (types.count("register"), types.count("deregister")) == (1, 1)


@pytest.mark.parametrize("config", ["", 'repository = "Shop"'])
async def test_a_file_has_the_name_that_the_command_line_gives_it(bus, join, repo, config, monkeypatch, tmp_path):
    repo.commit({".crewbus/config.toml": config, "src/db/pool.py": "", "conf.d/a": ""})
    (repo.path / "link").symlink_to("src/db")
    repo.git("worktree", "add", tmp_path / "other")
    monkeypatch.chdir(repo.path / "src")
    paths = ["db/pool.py", "../link/new.py", "**/*.py", "../conf.d", "..", str(tmp_path / "other/README.md")]
    async with join("ana") as ana:
        for path, resource in [(path, crewbus.file_resource(path)) for path in paths]:
            async with ana.lease(resource, shared=True) as lease:
                theirs = bus.chief.at(repo.path / "src").ok("lease", "acquire", path, "--shared")["lease"]
                assert lease.resources == theirs["resources"]
        task = await ana.add_task("Pool", files=[crewbus.file_resource("db")])
    theirs = bus.chief.at(repo.path).ok("task", "add", "Pool")["task"]
    assert task["repository"] == theirs["repository"] == crewbus.repository_id()
    with raises("invalid", "not in a git repository"):
        crewbus.file_resource(tmp_path)


async def test_it_needs_a_token_of_its_own_and_never_shows_one(bus, caplog):
    caplog.set_level(logging.DEBUG)
    token = bus.issue("ana")
    secret = token.rpartition(".")[2]
    for code, options in [
        ("unauthenticated", {}),  # The Chief's is in the home.
        ("unauthenticated", {"token": secret}),
        ("unauthenticated", {"token": f"{token}x"}),
        ("invalid", {"token": token, "url": bus.url.replace("//", f"//{token}@")}),
        ("invalid", {"token": token, "patience": 600}),
    ]:
        with raises(code) as refusal:
            async with crewbus.connect(**options):
                pytest.fail("it was let in")
        assert secret not in repr(refusal.value) + "".join(traceback.format_exception(refusal.value))
    with raises("unauthenticated"):
        async with crewbus.connect(token=token, heartbeat=0.5) as ana:
            assert secret not in f"{ana!r} {vars(ana)} {vars(ana._caller)}"
            bus.chief.ok("token", "revoke", "ana")
            await interruption()
    assert secret not in caplog.text


async def test_a_bad_call_is_refused_and_not_left_unknown(join):
    async with join("ana") as ana:
        for code, call in [
            ("invalid", ("lease", "acquire", {"resource": "port:8080"})),
            ("not_found", ("lease", "borrow")),
            ("invalid", ("lease", "list all")),
            ("too_large", ("delegation", "add", {"title": "x" * 10_000_000})),
        ]:
            with raises(code):
                await ana.call(*call)


async def test_it_trusts_only_the_certificate_that_it_is_given(tmp_path, monkeypatch):
    with Bus(tmp_path / "secure", "--tls") as bus:
        token = bus.issue("ana")
        with raises("unavailable", "no safe connection"):
            async with crewbus.connect(url=bus.url, token=token):
                pytest.fail("it trusted a stranger")
        for variable, value in ("CREWBUS_CA", bus.address["ca_file"]), ("CREWBUS_HOME", str(bus.home)):
            with monkeypatch.context() as patch:
                patch.setenv(variable, value)
                async with crewbus.connect(url=bus.url, token=token) as ana:
                    assert await ana.inbox() == []
