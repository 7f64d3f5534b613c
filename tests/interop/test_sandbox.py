"""What the sandbox refuses and what its settings open, tried by a real crew on made-up secrets."""

import contextlib
import json
import re
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

import sandbox_probe
from sandbox_probe import SECRET
from sandbox_targets import Targets
from support import CONFIG_FILE, TIMEOUT_SECONDS, wait_until, write_executable, write_file
from workstation import (
    BUBBLEWRAP,
    BUBBLEWRAP_ALONE,
    BUBBLEWRAP_DENIED,
    LANDLOCK,
    LANDLOCK_SOCKETS_VERSION,
    NEITHER,
    OFF,
    OLD_LANDLOCK,
    Workstation,
    for_both_mechanisms,
    only_on_linux,
    suggested_settings,
    workstation,
)

pytestmark = only_on_linux

PROBE = "python3 sandbox_probe.py"
AGENT_ROLES = {"worker", "reviewer"}
ROLES = {*AGENT_ROLES, "setup", "check", "generator"}
PROBING_CONFIG = f"""\
setup = "{PROBE} setup"
checks.default = "{PROBE} check"
generated."generated.txt" = "{PROBE} generator"
"""


def probe_files(probes: dict[str, list]) -> dict[str, str]:
    """Returns the files that a project needs in order to run these probes. See `sandbox_probe.py`."""
    return {"sandbox_probe.py": Path(sandbox_probe.__file__).read_text(), "probes.json": json.dumps(probes)}


def probe_results(log: str) -> dict[str, set[str]]:
    """Maps each role in a log to the probes that worked. A role that ran more than once must have had one result."""
    results: dict[str, set[str]] = {}
    for line in re.findall(r"\bprobed (.*)$", log, re.MULTILINE):
        report = json.loads(line)
        role = report["role"]
        worked = set(report["worked"])
        if role in results:
            assert results[role] == worked, role
        results[role] = worked
    return results


def probe_from_each_role(
    station: Workstation, probes: dict[str, list], settings: str = "", agent: str = PROBE
) -> dict[str, set[str]]:
    """Takes one task through a worker and a judge, and returns the probes that worked for each role."""
    station.commit(probe_files(probes) | {CONFIG_FILE: PROBING_CONFIG + settings})
    task_id = station.add_task()
    worker = station.start_worker(f"{agent} worker && echo done > done.txt")
    judge = station.start_judge("sh", "-c", f"{agent} reviewer && echo 'VERDICT: pass'")
    station.wait_for_merge(task_id, worker, judge)

    for process in [worker, judge]:
        assert f"with {station.mechanism.reported_as}" in process.stderr
    worked = probe_results(station.task_log(task_id))
    assert set(worked) == ROLES, station.task_log(task_id)
    return worked


@pytest.fixture
def listen() -> Iterator:
    """`listen(address)` listens on a Unix socket, and `listen()` on a port of loopback."""
    with contextlib.ExitStack() as stack:

        def start(address: Path | str | None = None, kind: int = socket.SOCK_STREAM) -> socket.socket:
            server = stack.enter_context(socket.socket(socket.AF_UNIX if address else socket.AF_INET, kind))
            server.settimeout(TIMEOUT_SECONDS)
            server.bind(str(address) if address else ("127.0.0.1", 0))
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server

        yield start


def check_targets(station: Workstation, targets: Targets) -> None:
    """Checks that in each role exactly the allowed probes work or, with the sandbox off, all of them."""
    expected = set(targets.allowed)
    if station.mechanism.is_off:
        expected |= set(targets.forbidden)

    for role, worked in probe_from_each_role(station, targets.forbidden | targets.allowed).items():
        assert worked == expected, role
    cache_has_changed = targets.cached_file.read_text() != "as fetched\n"
    assert cache_has_changed == station.mechanism.is_off


@pytest.mark.parametrize(
    "mechanism", [BUBBLEWRAP, LANDLOCK, BUBBLEWRAP_DENIED, BUBBLEWRAP_ALONE, OLD_LANDLOCK, OFF], ids=str
)
def test_no_role_reaches_the_owners_files_secrets_or_processes_unless_the_sandbox_is_off(mechanism, listen):
    with workstation(mechanism, is_spread_out=True) as station:
        targets = Targets(station, listen)
        targets.add_running_crew()

        check_targets(station, targets)


@pytest.mark.parametrize("mechanism", [BUBBLEWRAP, LANDLOCK, OFF], ids=str)
def test_the_sandbox_also_protects_an_ordinary_user_who_has_everything_in_their_home(mechanism, listen):
    with workstation(mechanism) as station:
        targets = Targets(station, listen)
        station.switch_to_ordinary_user()
        targets.allowed["be an ordinary user"] = ["shell", 'test "$(id -u)" != 0']
        targets.add_running_crew()

        check_targets(station, targets)


@for_both_mechanisms
def test_a_filter_that_git_runs_for_the_crew_is_confined_too(mechanism):
    with workstation(mechanism, is_spread_out=True) as station:
        probes = {
            "read a key": ["read", str(write_file(station.home / ".ssh/id_ed25519", SECRET))],
            "read the Chief's token": ["read", station.bus.address["chief_token_file"]],
            "write the owner's tree": ["write", str(station.repo.path / "README.md")],
            "get a secret": ["variable", "GITHUB_TOKEN"],
            "read its tree": ["read", "README.md"],
        }
        station.env["GITHUB_TOKEN"] = SECRET
        station.repo.git("config", "filter.probe.clean", f"{PROBE} filter")
        attributes = "report.txt filter=probe\n"
        station.commit(probe_files(probes) | {".gitattributes": attributes, CONFIG_FILE: 'checks.default = "true"'})

        station.wait_for_merge(station.add_task(), station.start_worker("echo > report.txt"), station.start_judge())

        assert probe_results(station.merged_text("report.txt")) == {"filter": {"read its tree"}}


@for_both_mechanisms
def test_a_harness_gets_its_own_key_and_login_and_a_check_gets_no_key_and_no_token(mechanism):
    with workstation(mechanism) as station:
        harness = write_executable(station.home / ".local/bin/claude", f'#!/bin/sh\nexec {PROBE} "$2"\n')
        station.add_to_path(harness.parent)
        station.env |= {"ANTHROPIC_API_KEY": SECRET, "OPENAI_API_KEY": SECRET}
        login = json.dumps({"token": SECRET})
        write_file(station.home / ".claude/.credentials.json", login)
        write_file(station.home / ".codex/auth.json", login)
        probes = {
            "own key": ["variable", "ANTHROPIC_API_KEY"],
            "own login": ["search", "~"],
            "another harness's key": ["variable", "OPENAI_API_KEY"],
            "another harness's login": ["read", "~/.codex/auth.json"],
            "the owner's settings": ["write", str(write_file(station.home / ".claude/settings.json", "{}"))],
            "token": ["variable", "CREWBUS_TOKEN"],
            "token file": ["shell", 'ls "$CREWBUS_HOME"/tokens/*/*'],
            "the bus": ["shell", "crewbus task list"],
        }

        assert probe_from_each_role(station, probes, agent="claude -p") == {
            "worker": {"own key", "own login", "token", "token file", "the bus"},
            "reviewer": {"own key", "own login"},
            "setup": set(),
            "check": set(),
            "generator": set(),
        }


# Starts a detached process that ignores signals and holds a connection to the test. The connection closes when it ends.
DAEMON = """\
import os, signal, socket, sys, time

connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        for ignored in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
            signal.signal(ignored, signal.SIG_IGN)
        connection.sendall(b"!")
        time.sleep(120)
    os._exit(0)
connection.recv(1)
"""


def accept_daemon(server: socket.socket) -> socket.socket:
    """Returns a connection that only the daemon holds open, and lets the command that started the daemon go on."""
    connection, _ = server.accept()
    connection.settimeout(TIMEOUT_SECONDS)
    assert connection.recv(1) == b"!"
    connection.sendall(b"!")
    return connection


@pytest.mark.parametrize("mechanism", [BUBBLEWRAP, LANDLOCK, OFF], ids=str)
def test_a_daemon_ends_with_its_command_and_with_a_worker_that_is_killed(mechanism, listen):
    with workstation(mechanism) as station:
        server = listen()
        daemon = f"python3 daemon.py {server.getsockname()[1]}"
        station.commit({"daemon.py": DAEMON, CONFIG_FILE: f'checks.default = "{daemon}"'})
        task_id = station.add_task()
        worker = station.start_worker(
            f"{daemon}; if [ -e done.txt ]; then echo waiting; sleep 1000; fi; echo > done.txt"
        )

        with accept_daemon(server) as worker_daemon:
            assert worker_daemon.recv(1) == b""

        judge = station.start_judge()
        with accept_daemon(server) as check_daemon:
            assert check_daemon.recv(1) == b""
        station.wait_for_merge(task_id, worker, judge)

        station.add_task()
        with accept_daemon(server) as worker_daemon:
            station.wait_until(lambda: "\nwaiting\n" in worker.stderr, worker)
            worker.popen.kill()
            assert worker_daemon.recv(1) == b""


@for_both_mechanisms
def test_each_settings_table_applies_to_its_own_roles_and_the_machines_settings_add_to_them(mechanism, listen):
    with workstation(mechanism) as station:
        probes = {"network": ["connect_to_port", listen().getsockname()[1]]}
        can_open_a_socket = mechanism is BUBBLEWRAP or mechanism.landlock_version >= LANDLOCK_SOCKETS_VERSION

        def table(header: str, name: str) -> str:
            """Returns a table of settings that opens some things, and adds probes for them, named `NAME: ...`."""
            folder = station.home / name
            probes[f"{name}: read"] = ["read", str(write_file(folder / "data/file", "data"))]
            probes[f"{name}: read by ~"] = ["read", f"~/{name}/data/file"]
            probes[f"{name}: write"] = ["write", str(write_file(folder / "cache/file", ""))]
            probes[f"{name}: variable"] = ["variable", f"{name.upper()}_TOKEN"]
            probes[f"write what {name} may only read"] = ["write", str(folder / "data/file")]
            probes[f"read beside what {name} may read"] = ["read", str(write_file(folder / "other", "other"))]
            station.env[f"{name.upper()}_TOKEN"] = SECRET
            text = f'[{header}]\nread = ["~/{name}/data", "~/absent"]\nwrite = ["{folder}/cache"]\n'
            if can_open_a_socket:
                listen(folder / "socket")
                probes[f"{name}: socket"] = ["connect", str(folder / "socket")]
                text += f'sockets = ["~/{name}/socket"]\n'
            return text + f'env = ["{name.upper()}_*"]\n'

        def opened(*names: str) -> set[str]:
            return {probe for probe in probes if probe.partition(":")[0] in names}

        project = table("sandbox", "all") + "network = false\n"
        project += table("sandbox.agent", "agent") + "network = true\n"
        project += table("sandbox.setup", "setup") + "network = false\n"
        project += table("sandbox.check", "check")
        machine = table("sandbox", "machine") + "[sandbox.setup]\nnetwork = true\n"
        write_file(station.bus.home / "config.toml", machine)

        assert probe_from_each_role(station, probes, project) == {
            "worker": opened("all", "machine", "agent", "network"),
            "reviewer": opened("all", "machine", "agent", "network"),
            "setup": opened("all", "machine", "setup", "network"),
            "check": opened("all", "machine", "check"),
            "generator": opened("all", "machine"),
        }


@for_both_mechanisms
def test_opening_the_home_opens_no_credential_token_or_working_tree_in_it(mechanism):
    with workstation(mechanism) as station:
        notes = write_file(station.home / "notes/today.txt", "notes")
        probes = {
            "notes": ["read", str(notes)],
            "notes by ~": ["read", "~/notes/today.txt"],
            "key": ["read", str(write_file(station.home / ".ssh/id_ed25519", SECRET))],
            "key by ~": ["read", "~/.ssh/id_ed25519"],
            "token": ["read", station.bus.address["chief_token_file"]],
            "tree": ["read", str(station.repo.path / "README.md")],
            "own home": ["write", "~/own.txt"],
        }

        worked = probe_from_each_role(station, probes, '[sandbox]\nread = ["~"]\n')

        assert worked == {role: {"notes", "notes by ~", "own home"} for role in ROLES}


@for_both_mechanisms
def test_settings_that_are_not_committed_on_the_owners_branch_open_nothing(mechanism):
    with workstation(mechanism) as station:
        probes = {
            "key": ["read", str(write_file(station.home / ".ssh/id_ed25519", SECRET))],
            "tree": ["read", "README.md"],
        }
        opening = "[sandbox]\nenabled = false\nread = ['~/.ssh']\n"
        station.commit(probe_files(probes) | {CONFIG_FILE: PROBING_CONFIG, "opening.toml": opening})
        write_file(station.repo.path / CONFIG_FILE, PROBING_CONFIG + opening)

        task_id = station.add_task()
        # The second attempt starts from the first one's commit.
        worker = station.start_worker(f"""
            [ "$CREWBUS_ATTEMPT" = 1 ] || {{ grep -q enabled {CONFIG_FILE} && {PROBE} worker; exit; }}
            cat opening.toml >> {CONFIG_FILE}
            git commit --all --message Open
            git update-ref refs/heads/main HEAD
            cp opening.toml "$CREWBUS_HOME/config.toml"
            exit 1
        """)
        judge = station.start_judge()

        [escalation] = station.wait_until(station.bus.escalations, worker, judge)
        assert CONFIG_FILE in json.dumps(escalation)
        station.bus.chief.ok("decide", escalation["escalation_id"], "accept")
        wait_until(lambda: station.bus.task(task_id)["state"] == "done")

        worked = probe_results(station.task_log(task_id))
        assert worked == {role: {"tree"} for role in ROLES - {"reviewer"}}


@for_both_mechanisms
def test_a_failure_that_the_sandbox_caused_names_the_setting_that_fixes_it(mechanism, listen):
    with workstation(mechanism) as station:
        home = station.home
        write_file(home / "datasets/train.csv", "1,2\n")
        write_file(home / "my models/weights.bin", "0")
        (home / "results").mkdir()
        station.env["SERVICE_TOKEN"] = SECRET
        port = listen().getsockname()[1]
        # Each script, and the setting that it needs.
        needs = {
            "cat ~/datasets/train.csv": 'read = ["~/datasets/train.csv"]',
            f"""python3 -c 'open("{home}/my models/weights.bin")'""": 'read = ["~/my models/weights.bin"]',
            f"echo 1 > {home}/results/out.txt": 'write = ["~/results"]',
            f"""python3 -c 'open("{home}/results/out.txt", "w")'""": 'write = ["~/results"]',
            """python3 -c 'import os; os.environ["SERVICE_TOKEN"]'""": 'env = ["SERVICE_TOKEN"]',
            f"""python3 -c 'import socket; socket.create_connection(("127.0.0.1", {port}))'""": "network = true",
        }
        worker = station.start_worker('sh -c "$CREWBUS_TASK_TITLE" && echo > "$CREWBUS_TASK_ID.txt"')
        no_network = "sandbox.network = false\n"

        for script, setting in needs.items():
            (home / "results/out.txt").unlink(missing_ok=True)
            station.commit({CONFIG_FILE: no_network if setting.startswith("network") else f"# {script}"})
            failure = station.first_failure(station.add_task(title=script), worker)
            assert suggested_settings(failure) == [f"sandbox.agent.{setting}"], failure

            station.commit({CONFIG_FILE: no_network + suggested_settings(failure)[0]})
            station.wait_for_state(station.add_task(title=script), "verifying", worker)

        station.commit({CONFIG_FILE: ""})
        in_the_home = f"ls {home}; mkdir -p {home}/new/inner"
        failure = station.first_failure(station.add_task(title=in_the_home), worker)
        assert suggested_settings(failure) == ['sandbox.agent.write = ["~/new"]'], failure
        assert "Create ~/new" in failure, failure

        unrelated_failure = f"cat missing.txt ~/missing.txt {home}/missing.txt /etc/missing; echo > /missing/file"
        assert "The sandbox" not in station.first_failure(station.add_task(title=unrelated_failure), worker)


def sandbox_finding(station: Workstation) -> dict[str, str]:
    """Returns what `crewbus doctor` says about the sandbox."""
    doctor = station.spawn_crewbus("--json", "doctor")
    doctor.wait()
    [finding] = [check for check in json.loads(doctor.stdout)["checks"] if check["name"] == "sandbox"]
    return finding


def test_where_no_sandbox_works_nothing_starts_until_the_owner_switches_it_off():
    with workstation(NEITHER) as station:
        station.commit({CONFIG_FILE: 'checks.default = "true"\nworkers.ana.command = "echo > done.txt"\n'})
        task_id = station.add_task()

        for arguments in [["work", "ana", "--", "true"], ["judge"], ["start"], ["doctor"]]:
            refused = station.spawn_crewbus(*arguments)
            assert refused.wait() != 0, arguments
            output = " ".join((refused.stdout + refused.stderr).split())
            for fragment in ["no sandbox works", "apt install bubblewrap", "CREWBUS_SANDBOX=off"]:
                assert fragment in output, arguments
        assert station.bus.task(task_id)["attempts"] == 0

        station.env["CREWBUS_SANDBOX"] = "off"
        assert sandbox_finding(station)["level"] == "warning"

        del station.env["CREWBUS_SANDBOX"]
        write_file(station.bus.home / "config.toml", "sandbox.enabled = false")
        station.wait_for_merge(task_id, station.start_worker("echo > done.txt"), station.start_judge())


def test_a_bwrap_that_confines_nothing_is_detected_and_landlock_is_used():
    with workstation(LANDLOCK) as station:
        bwrap = write_executable(
            station.home / "bin/bwrap", '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"\n'
        )
        station.add_to_path(bwrap.parent)

        finding = sandbox_finding(station)

        assert finding["level"] == "ok"
        assert finding["detail"].startswith("Landlock;")


def test_old_landlock_opens_all_sockets_or_none_and_says_so(listen):
    with workstation(OLD_LANDLOCK) as station:
        address = station.home / "db.sock"
        listen(address)
        station.commit(probe_files({"socket": ["connect", str(address)]}))

        worker = station.start_worker(f"{PROBE} worker; echo > done.txt")
        station.commit({CONFIG_FILE: 'sandbox.agent.sockets = ["~/db.sock"]'})
        task_id = station.add_task()
        station.wait_until(lambda: 'sockets = ["/"] under [sandbox.agent]' in worker.stderr, worker)
        assert not probe_results(worker.stderr)
        worker.stop()

        station.commit({CONFIG_FILE: 'sandbox.agent.sockets = ["/"]'})
        worker = station.start_worker(f"{PROBE} worker; echo > done.txt", name="bo")
        wait_until(lambda: station.bus.task(task_id)["state"] == "verifying")
        assert probe_results(worker.stderr) == {"worker": {"socket"}}
