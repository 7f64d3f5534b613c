"""The Python client, against a real bus."""

import asyncio
import contextlib
import logging
import math
import sys
import textwrap
import traceback
from urllib.parse import urlsplit

import pytest

import crewbus
from crewbus import _clock, _renewer, _requester
from support import TIMEOUT_SECONDS, Bus, wait_until, wait_until_async

pytestmark = pytest.mark.anyio

OPTIONS = [
    {"label": "drop", "description": "Remove it", "tradeoff": "Two users need it"},
    {"label": "keep", "description": "Port it", "tradeoff": "Two more days"},
]


@contextlib.contextmanager
def raises(code, match=None):
    """Expects a `crewbus.Error` with this code."""
    with pytest.raises(crewbus.Error, match=match) as caught:
        yield caught
    assert caught.value.code == code


async def wait_to_be_interrupted():
    await asyncio.sleep(TIMEOUT_SECONDS)
    pytest.fail("the block was not interrupted")


def lease_holders(bus):
    """Who holds each lease, by its first resource."""
    return {lease["resources"][0]: lease["holder"] for lease in bus.chief.ok("lease", "list")["leases"]}


def lease_waiters(bus):
    return [waiter["agent"] for waiter in bus.chief.ok("lease", "list")["waiters"]]


def attempt_outcomes(bus):
    """How each attempt at the first task ended."""
    return [attempt["outcome"] for attempt in bus.task("t-1")["history"]]


async def sleep_on_bus_clock(bus, duration):
    """Returns once this much time has passed for the bus, as shown by the expiry of a lease."""
    await asyncio.to_thread(bus.chief.ok, "lease", "acquire", "test:timer", "--ttl", duration)
    await wait_until_async(lambda: "test:timer" not in lease_holders(bus))


class LossyProxy:
    """A TCP proxy between a client and the bus. While `drops_replies` is set, all that the bus sends is lost."""

    def __init__(self, bus):
        self.drops_replies = False
        self._bus_port = urlsplit(bus.url).port
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"nats://127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, from_client, to_client):
        # Tests crash the bus, so either end may go away at any time.
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_bus, to_bus = await asyncio.open_connection("127.0.0.1", self._bus_port)
            self._writers += [to_client, to_bus]
            requests = self._copy(from_client, to_bus, is_lossy=False)
            replies = self._copy(from_bus, to_client, is_lossy=True)
            await asyncio.gather(requests, replies)

    async def _copy(self, reader, writer, *, is_lossy):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if not (is_lossy and self.drops_replies):
                    writer.write(data)


@pytest.fixture
def connect_as(bus):
    """`crewbus.connect`, with a new token for this name."""

    def connect(name, **options):
        return crewbus.connect(token=bus.issue_token(name), **options)

    return connect


async def test_a_lease_and_a_claim_outlive_their_ttl_and_are_freed_at_exit(bus, connect_as):
    bus.chief.ok("task", "add", "Serve")
    async with connect_as("ana", heartbeat=1) as ana:
        async with ana.lease("port:8080", ttl=2) as lease, ana.claim(ttl=2):
            await sleep_on_bus_clock(bus, "3s")
            assert lease_holders(bus) == {"port:8080": "ana"}
            assert bus.task("t-1")["holder"] == "ana"
            status = await ana.call("status", "show", {"agent_id": "ana"})
            assert status["agent"]["lifecycle"] == "busy"
        assert lease_holders(bus) == {}
        assert bus.task("t-1")["state"] == "ready"
        assert attempt_outcomes(bus) == ["released"]
        with raises("stale_fence"):
            lease.check()
    assert [agent["lifecycle"] for agent in bus.chief.ok("status")["agents"]] == ["offline"]
    with raises("unavailable", "closed"):
        await ana.inbox()


async def test_the_lease_of_a_killed_holder_goes_to_the_next_agent(bus, connect_as):
    script = textwrap.dedent("""
        import asyncio, crewbus
        async def main():
            async with crewbus.connect() as bus, bus.lease("port:8080", ttl=2) as lease:
                print(lease.fence, flush=True)
                await asyncio.Future()
        asyncio.run(main())
    """)
    holder = bus.agent("ana").spawn(sys.executable, "-c", script)
    fence = int(holder.first_line())
    async with connect_as("bo") as bo:
        with raises("lease_held") as refusal:
            async with bo.lease("port:8080"):
                pytest.fail("two agents hold the lease")
        assert refusal.value.details["holder"] == "ana"
        assert not refusal.value.outcome_unknown
        holder.kill()
        async with bo.lease("port:8080", wait=TIMEOUT_SECONDS) as lease:
            assert lease.fence > fence


async def test_a_long_wait_keeps_its_place_in_the_queue_and_a_cancelled_one_leaves_it(bus, connect_as):
    async def wait_for_lease(agent):
        async with agent.lease("port:8080", wait=math.inf):
            return agent.name

    bus.chief.ok("lease", "acquire", "port:8080", "--ttl", "10m")
    async with connect_as("ana") as ana, connect_as("bo") as bo:
        first = asyncio.create_task(wait_for_lease(ana))
        await wait_until_async(lambda: lease_waiters(bus) == ["ana"])
        second = asyncio.create_task(wait_for_lease(bo))
        await sleep_on_bus_clock(bus, f"{_requester.WAIT_SLICE_SECONDS + 1:g}s")
        assert lease_waiters(bus) == ["ana", "bo"]
        assert len(bus.events("lease_wait_began")) == 2
        first.cancel()
        await asyncio.wait([first])
        bus.chief.ok("lease", "release", "port:8080")
        assert await second == "bo"
    assert "ana" not in [event["agent_id"] for event in bus.events("lease_granted")]


async def test_a_claim_that_is_cancelled_as_it_is_granted_is_handed_back(bus, connect_as):
    async with connect_as("ana") as ana:
        bus.chief.ok("task", "add", "Serve")
        claiming = asyncio.create_task(ana.claim().__aenter__())
        for _ in range(2):  # The event loop takes one turn to make the request, and one to write it.
            await asyncio.sleep(0)
        claiming.cancel()
        await asyncio.wait([claiming])
        assert bus.task("t-1")["state"] == "ready"
        assert attempt_outcomes(bus) == ["released"]


async def test_a_forced_release_interrupts_the_block(bus, connect_as):
    async with connect_as("ana") as ana:
        with raises("stale_fence", "the lease on port:8080 is lost"):
            async with ana.lease("port:8080", ttl=4):
                bus.chief.ok("lease", "release", "port:8080", "--force")
                await wait_to_be_interrupted()
        assert asyncio.current_task().cancelling() == 0
        with raises("stale_fence"):
            async with ana.lease("port:8080"):  # This block ends before a renewal can notice the loss.
                bus.chief.ok("lease", "release", "port:8080", "--force")


async def test_a_lease_that_cannot_be_confirmed_interrupts_the_block(bus, connect_as):
    async with connect_as("ana", patience=1) as ana:
        with raises("unavailable", "could not be confirmed within 2s"):
            async with ana.lease("port:8080", ttl=2):
                bus.crash()
                await wait_to_be_interrupted()


async def test_time_that_the_machine_slept_counts_against_a_claim(bus, connect_as, monkeypatch):
    bus.chief.ok("task", "add", "Serve")
    async with connect_as("ana") as ana:
        with raises("unavailable", "the claim on t-1 could not be confirmed"):
            async with ana.claim(ttl=600):
                monkeypatch.setattr(_renewer, "now", lambda: _clock.now() + 601)
        assert attempt_outcomes(bus) == ["released"]


async def test_a_second_process_with_the_same_name_stops_the_first(bus):
    token = bus.issue_token("ana")
    with raises("stale_fence", "another process has started as ana"):
        async with crewbus.connect(token=token, heartbeat=0.5):
            await asyncio.to_thread(bus.chief.run, "run", "ana", "--", "true")
            await wait_to_be_interrupted()


async def test_calls_take_effect_once_when_a_crash_loses_their_replies(bus, connect_as):
    bus.chief.ok("task", "add", "Serve")
    bo = bus.agent("bo")
    async with LossyProxy(bus) as proxy, connect_as("ana", url=proxy.url, heartbeat=30) as ana:
        async with ana.lease("port:8080"), ana.claim("t-1") as task:
            proxy.drops_replies = True
            calls = asyncio.gather(ana.add_task("Document it"), ana.send("bo", "It is up."), task.submit("Done."))
            await wait_until_async(lambda: bus.events("task_submitted") and len(bus.events("task_added")) == 2)
            await wait_until_async(lambda: bo.ok("inbox", "--peek")["messages"])
            await asyncio.to_thread(bus.crash_and_restart)
            assert not calls.done()
            proxy.drops_replies = False
            added, sent, submitted = await calls
            assert lease_holders(bus) == {"port:8080": "ana"}
        assert lease_holders(bus) == {}
    assert added["id"] == "t-2"
    assert submitted["state"] == "verifying"
    assert len(bus.events("task_submitted")) == 1
    assert [task["id"] for task in bus.chief.ok("task", "list")["tasks"]] == ["t-1", "t-2"]
    assert bo.ok("inbox")["messages"] == [sent]


async def test_a_claim_and_a_wait_carry_on_after_a_crash(bus, connect_as):
    bus.chief.ok("task", "add", "Serve")
    async with connect_as("ana", heartbeat=30) as ana, ana.claim() as task:
        mail = asyncio.create_task(ana.inbox(wait=math.inf))
        await asyncio.to_thread(bus.crash_and_restart)
        bus.chief.ok("send", "ana", "Carry on.")
        assert [message["payload"]["summary"] for message in await mail] == ["Carry on."]
        submitted = await task.submit()
    assert submitted["state"] == "verifying"
    assert submitted["fence"] == task.fence
    assert submitted["attempts"] == 1


async def test_a_command_that_timed_out_while_the_bus_was_down_is_never_sent(bus, connect_as):
    async with connect_as("ana", patience=0.5, register=False) as ana:
        bus.crash()
        with raises("unavailable") as unknown:
            await ana.add_task("Too late")
        assert unknown.value.outcome_unknown
        await asyncio.to_thread(bus.start)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reply = None
            while reply is None:
                with contextlib.suppress(crewbus.Error):  # It fails until the client has reconnected.
                    reply = await ana.call("delegation", "list")
        assert reply["tasks"] == []


async def test_a_request_is_not_repeated_once_the_bus_may_have_forgotten_it(bus, connect_as, monkeypatch):
    monkeypatch.setattr(_requester, "MAX_REQUESTS_SINCE_FIRST_COPY", 1)
    monkeypatch.setattr(_requester, "WAIT_SLICE_SECONDS", 0.5)
    async with LossyProxy(bus) as proxy, connect_as("ana", url=proxy.url, register=False) as ana:
        proxy.drops_replies = True
        first, *others = [asyncio.create_task(ana.add_task(title)) for title in ["a", "b", "c"]]
        await wait_until_async(lambda: len(bus.events("task_added")) == 3)
        await asyncio.wait([first], timeout=TIMEOUT_SECONDS / 2)
        proxy.drops_replies = False
        with raises("unavailable", "may or may not"):
            await first
        assert [task["title"] for task in await asyncio.gather(*others)] == ["b", "c"]


async def test_a_task_goes_from_claim_to_submit_to_verdict(bus, connect_as):
    async with connect_as("ana", capabilities=["web"]) as ana, connect_as("bo") as bo:
        await bo.add_task("Serve", criteria="It answers.", needs=["web"])
        async with ana.claim(wait=TIMEOUT_SECONDS) as task:
            assert task.id == "t-1"
            assert task.title == "Serve"
            assert task.task["criteria"] == "It answers."
            await task.progress("Half way")
            assert bus.task("t-1")["progress"] == "Half way"
            with raises("invalid"):
                await task.submit(commit="HEAD")
            task.check()
            await task.submit("It answers.")
        with raises("self_verification"):
            await ana.verify(task.id, fence=task.fence, passed=True, evidence="Trust me.")
        verified = await bo.verify(task.id, fence=task.fence, passed=True, evidence="It does.")
        assert verified["state"] == "done"


async def test_the_way_a_block_ends_decides_the_outcome_of_its_attempt(bus):
    token = bus.issue_token("ana")
    bus.chief.ok("task", "add", "Serve")
    async with crewbus.connect(token=token) as ana:
        with pytest.raises(TimeoutError):
            async with ana.claim():
                raise TimeoutError(f"no luck with {token}")
        assert "TimeoutError: no luck with crewbus.main.ana.[secret]" in bus.task("t-1")["history"][0]["output"]
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as scope, ana.claim():
                scope.reschedule(0)
                await wait_to_be_interrupted()
        async with ana.claim() as task:
            await task.fail("The port is taken.")
        with raises("stale_fence", "the claim on t-1 is lost"):
            async with ana.claim(ttl=4):
                bus.chief.ok("task", "cancel", "t-1")
                await wait_to_be_interrupted()
    assert attempt_outcomes(bus) == ["failed", "released", "failed", "canceled"]


async def test_mail_stays_unread_until_it_is_acknowledged(connect_as):
    async with connect_as("ana") as ana, connect_as("bo") as bo:
        assert await bo.inbox(wait=0.1) == []
        sent = await ana.send("bo", "The parser is in.", priority="high", details="See src/parser.")
        assert sent["payload"] == {"summary": "The parser is in.", "details": "See src/parser."}
        assert await bo.inbox() == await bo.inbox() == [sent]
        await bo.ack(sent)
        assert await bo.inbox() == []


async def test_an_escalation_gets_the_chiefs_decision(bus, connect_as):
    async with connect_as("ana") as ana:
        asked = await ana.escalate("Drop XML?", escalation_type="scope_change", impact="Two days.", options=OPTIONS)
        with raises("undecided"):
            await ana.decision(asked["escalation_id"])
        waiting = asyncio.create_task(ana.decision(asked["escalation_id"], wait=TIMEOUT_SECONDS))
        await asyncio.to_thread(bus.chief.ok, "decide", asked["escalation_id"], "keep", "--note", "They pay.")
        decision = await waiting
        assert decision["label"] == "keep"
        assert decision["note"] == "They pay."


def test_under_crewbus_run_the_client_joins_the_existing_run(bus):
    script = textwrap.dedent("""
        import asyncio, crewbus, os
        async def main():
            async with crewbus.connect() as bus, bus.lease("port:8080"):
                print((await bus.call("lease", "list"))["leases"][0]["run"] == os.environ["CREWBUS_RUN"])
        asyncio.run(main())
    """)
    process = bus.chief.spawn("crewbus", "--chief", "run", "ana", "--", sys.executable, "-c", script)
    assert process.wait() == 0, process.stderr
    assert process.stdout == "True\n"
    wait_until(lambda: bus.chief.ok("status")["agents"][0]["lifecycle"] == "offline")
    types = [event["event"]["type"] for event in bus.events("status_changed")]
    assert types.count("register") == 1
    assert types.count("deregister") == 1


@pytest.mark.parametrize("config", ["", 'repository = "Shop"'])
async def test_a_file_has_the_name_that_the_command_line_gives_it(bus, connect_as, repo, config, monkeypatch, tmp_path):
    repo.commit({".crewbus/config.toml": config, "src/db/pool.py": "", "conf.d/a": ""})
    (repo.path / "link").symlink_to("src/db")
    repo.git("worktree", "add", tmp_path / "other")
    monkeypatch.chdir(repo.path / "src")
    paths = ["db/pool.py", "../link/new.py", "**/*.py", "../conf.d", "..", str(tmp_path / "other/README.md")]
    async with connect_as("ana") as ana:
        # All are named first, before the command line has run and saved the repository's root commit.
        resources = {path: crewbus.file_resource(path) for path in paths}
        for path, resource in resources.items():
            async with ana.lease(resource, shared=True) as lease:
                from_cli = bus.chief.at(repo.path / "src").ok("lease", "acquire", path, "--shared")["lease"]
                assert lease.resources == from_cli["resources"]
        task = await ana.add_task("Pool", files=[crewbus.file_resource("db")])
    from_cli = bus.chief.at(repo.path).ok("task", "add", "Pool")["task"]
    assert task["repository"] == from_cli["repository"] == crewbus.repository_id()
    with raises("invalid", "not in a git repository"):
        crewbus.file_resource(tmp_path)


async def test_the_client_needs_its_own_token_and_never_reveals_it(bus, caplog):
    caplog.set_level(logging.DEBUG)
    token = bus.issue_token("ana")
    secret = token.rpartition(".")[2]
    for code, options in [
        ("unauthenticated", {}),  # It must not fall back on the Chief's token in the home.
        ("unauthenticated", {"token": secret}),
        ("unauthenticated", {"token": f"{token}x"}),
        ("invalid", {"token": token, "url": bus.url.replace("//", f"//{token}@")}),
        ("invalid", {"token": token, "patience": 600}),
    ]:
        with raises(code) as refusal:
            async with crewbus.connect(**options):
                pytest.fail("the connection was accepted")
        assert secret not in repr(refusal.value) + "".join(traceback.format_exception(refusal.value))
    with raises("unauthenticated"):
        async with crewbus.connect(token=token, heartbeat=0.5) as ana:
            assert secret not in f"{ana!r} {vars(ana)} {vars(ana._requester)}"
            bus.chief.ok("token", "revoke", "ana")
            await wait_to_be_interrupted()
    assert secret not in caplog.text


async def test_a_bad_call_is_refused_and_not_left_unknown(connect_as):
    async with connect_as("ana") as ana:
        for code, call in [
            ("invalid", ("lease", "acquire", {"resource": "port:8080"})),
            ("not_found", ("lease", "borrow")),
            ("invalid", ("lease", "list all")),
            ("too_large", ("delegation", "add", {"title": "x" * 10_000_000})),
        ]:
            with raises(code):
                await ana.call(*call)


async def test_the_client_trusts_only_the_certificate_that_it_is_given(tmp_path, monkeypatch):
    with Bus(tmp_path / "secure", "--tls") as bus:
        token = bus.issue_token("ana")
        with raises("unavailable", "no safe connection"):
            async with crewbus.connect(url=bus.url, token=token):
                pytest.fail("an unknown certificate was trusted")
        variables = {"CREWBUS_CA": bus.address["ca_file"], "CREWBUS_HOME": str(bus.home)}
        for variable, value in variables.items():
            with monkeypatch.context() as patch:
                patch.setenv(variable, value)
                async with crewbus.connect(url=bus.url, token=token) as ana:
                    assert await ana.inbox() == []
