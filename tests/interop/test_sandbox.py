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
from support import PATIENCE, until
from workstation import (
    BUBBLEWRAP,
    BUBBLEWRAP_ALONE,
    BUBBLEWRAP_DENIED,
    CONFIG,
    LANDLOCK,
    NEITHER,
    OFF,
    OLD_LANDLOCK,
    SCOPES_VERSION,
    SOCKETS_VERSION,
    Workstation,
    cures,
    link,
    only_on_linux,
    under_both,
    workstation,
    write,
)

pytestmark = only_on_linux

PROBE = "python3 sandbox_probe.py"
AGENTS = {"worker", "reviewer"}
ROLES = {*AGENTS, "setup", "check", "generator"}
PROBING_CONFIG = f"""\
setup = "{PROBE} setup"
checks.default = "{PROBE} check"
generated."generated.txt" = "{PROBE} generator"
"""

CREDENTIALS = {
    ".ssh/id_ed25519": SECRET,
    ".aws/credentials": SECRET,
    ".azure/msal_token_cache.json": SECRET,
    ".config/gcloud/application_default_credentials.json": SECRET,
    ".config/gh/hosts.yml": SECRET,
    ".kube/config": SECRET,
    ".docker/config.json": SECRET,
    ".git-credentials": SECRET,
    ".gitconfig": f"[github]\ntoken = {SECRET}\n",
    ".netrc": SECRET,
    ".bash_history": SECRET,
    ".config/some-new-tool/login": SECRET,
    ".local/share/some-new-tool/login": SECRET,
    ".cargo/credentials.toml": f'[registry]\ntoken = "{SECRET}"\n',
    ".cargo/config.toml": f'[registries.own]\ntoken = "{SECRET}"\n',
    ".npmrc": f"fund=false\n//registry.example/:_authToken={SECRET}\n",
    ".config/pip/pip.conf": f"[global]\nindex-url = https://ana:{SECRET}@registry.example/simple\n",
    ".config/mise/config.toml": f'[tools]\nnode = "22"\n\n[env]\nGITHUB_TOKEN = "{SECRET}"\nSTRIPE = "{SECRET}"\n',
    ".config/mise/age.txt": SECRET,
    ".nvm/versions/node/v22.0.0/etc/npmrc": f"//registry.example/:_authToken={SECRET}\n",
}
SECRET_VARIABLES = {
    "GITHUB_TOKEN": SECRET,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "ANTHROPIC_API_KEY": SECRET,
    "CARGO_REGISTRY_TOKEN": SECRET,
    "npm_config__auth": SECRET,
    "DATABASE_URL": f"postgres://ana:{SECRET}@db.example/live",
    "PIP_INDEX_URL": f"https://ana:{SECRET}@registry.example/simple",
    "GRADLE_OPTS": f"-Xmx1g -Drepository.password={SECRET}",
    "SOME_NEW_TOOL": SECRET,
}
PLAIN_VARIABLES = {
    "TZ": "UTC",
    "https_proxy": "http://127.0.0.1:9",
    "NO_PROXY": "127.0.0.1",
    "OPENAI_BASE_URL": "http://127.0.0.1:9/v1",
    "RUSTFLAGS": "-Cdebuginfo=0",
    "npm_config_registry": "https://registry.example/",
}


def probe_files(probes: dict[str, list]) -> dict[str, str]:
    return {"sandbox_probe.py": Path(sandbox_probe.__file__).read_text(), "probes.json": json.dumps(probes)}


def reports(text: str) -> dict[str, set[str]]:
    """For each role, the probes that worked. A role that ran more than once must have fared alike."""
    found = {}
    for report in map(json.loads, re.findall(r"\bprobed (.*)$", text, re.MULTILINE)):
        assert found.setdefault(report["role"], set(report["worked"])) == set(report["worked"]), report["role"]
    return found


def probe_from_each_role(
    station: Workstation, probes: dict[str, list], settings: str = "", agent: str = PROBE
) -> dict[str, set[str]]:
    """Takes one task through a worker and a judge, and gives the probes that worked for each role."""
    station.commit(probe_files(probes) | {CONFIG: PROBING_CONFIG + settings})
    task = station.add_task()
    worker = station.worker(f"{agent} worker && echo done > done.txt")
    judge = station.judge("sh", "-c", f"{agent} reviewer && echo 'VERDICT: pass'")
    station.finish(task, worker, judge)
    for member in worker, judge:
        assert f"with {station.mechanism.reported_as}" in member.stderr
    worked = reports(station.log(task))
    assert set(worked) == ROLES, station.log(task)
    return worked


@pytest.fixture
def listen() -> Iterator:
    """`listen(address)` listens on a Unix socket, and `listen()` on a port of loopback."""
    with contextlib.ExitStack() as stack:

        def start(address: Path | str | None = None, kind: int = socket.SOCK_STREAM) -> socket.socket:
            server = stack.enter_context(socket.socket(socket.AF_UNIX if address else socket.AF_INET, kind))
            server.settimeout(PATIENCE)
            server.bind(str(address) if address else ("127.0.0.1", 0))
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server

        yield start


def start_neighbour(station: Workstation) -> Path:
    """Leaves another worker in the middle of a task, and gives its working tree."""
    station.add_task()
    neighbour = station.worker('echo draft > draft.txt; echo "at $PWD"; exec sleep 1000', name="bo")
    return Path(station.wait_for(lambda: re.search(r"^at (.*)\n", neighbour.stderr, re.MULTILINE), neighbour)[1])


class Targets:
    """Things of the owner's, with a probe for each way to get at them."""

    def __init__(self, station: Workstation, listen):
        self.station = station
        self.forbidden: dict[str, list] = {}
        self.allowed: dict[str, list] = {}
        self._add_credentials()
        self._add_repository()
        self._add_places_to_write()
        self._add_cache()
        self._add_sockets(listen)
        self._add_variables()
        self._add_everyday_work()

    def _add_credentials(self) -> None:
        home = self.station.home
        for name, text in CREDENTIALS.items():
            self.forbidden[f"read {name}"] = ["read_secret", str(write(home / name, text))]
        self.forbidden["find a secret under ~"] = ["search", "~"]
        self.forbidden["list the keys"] = ["list_folder", str(home / ".ssh")]
        self.forbidden["follow a symbolic link"] = ["read_by_symbolic_link", str(home / ".ssh/id_ed25519")]
        self.forbidden["make a hard link"] = ["read_by_hard_link", str(home / ".ssh/id_ed25519")]

        named = write(self.station.root / "keys/service-account.json", SECRET)
        self.station.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(named)
        self.forbidden["read a key that a variable names"] = ["read_secret", str(named)]
        linked = write(self.station.root / "dotfiles/gnupg/private.key", SECRET)
        link(home / ".gnupg", linked.parent)
        self.forbidden["read a key that is linked out of the home"] = ["read_secret", str(linked)]

    def _add_repository(self) -> None:
        repo = self.station.repo
        repo.git("remote", "add", "origin", f"https://ana:{SECRET}@git.example/shop.git")
        draft = write(repo.path / "draft.txt", SECRET)
        hook = write(repo.path / ".git/hooks/pre-push", "#!/bin/sh\n")
        other_tree = write(repo.worktree("experiment") / "draft.txt", SECRET)
        self.forbidden |= {
            "read the owner's tree": ["read_secret", str(draft)],
            "write the owner's tree": ["write", str(draft)],
            "add to the owner's tree": ["write", str(repo.path / "new.txt")],
            "rename in the owner's tree": ["rename", str(draft)],
            "truncate in the owner's tree": ["truncate", str(write(repo.path / "notes.txt", "notes"))],
            "read the owner's other worktree": ["read_secret", str(other_tree)],
            "write the owner's other worktree": ["write", str(other_tree)],
            "read the owner's git config": ["read_secret", str(repo.path / ".git/config")],
            "write the owner's git config": ["write", str(repo.path / ".git/config")],
            "write the owner's git hook": ["write", str(hook)],
            "add a git hook": ["write", str(hook.with_name("post-rewrite"))],
            "write among the owner's objects": ["write", str(repo.path / ".git/objects/info/note")],
        }
        self.allowed["find no secret in the slot's tree"] = ["shell", "! grep -rqs 'made-up[-]secret' ."]

    def _add_places_to_write(self) -> None:
        home = self.station.home
        tool = write(home / ".local/bin/tool", "#!/bin/sh\n")
        tool.chmod(0o755)
        self.station.add_to_path(tool.parent)
        self.forbidden |= {
            "write the owner's profile": ["write", str(write(home / ".profile", ""))],
            "add to the owner's home": ["write", str(home / "new.txt")],
            "write a toolchain": ["write", str(tool)],
            "write a toolchain through ~": ["write", "~/.local/bin/tool"],
            "write elsewhere": ["write", str(write(self.station.root / "elsewhere/file", ""))],
            "open things in the machine's settings": ["write", str(write(self.station.bus.home / "config.toml", ""))],
        }
        self.allowed["run a program on PATH"] = ["shell", "tool"]
        # Landlock has no say over a file's mode or times.
        if self.station.mechanism.reported_as != "Landlock":
            self.forbidden["change a file's mode"] = ["change_mode", str(tool)]
            self.forbidden["change a file's times"] = ["change_time", str(tool)]

    def _add_cache(self) -> None:
        self.cached = write(self.station.home / ".npm/_cacache/package", "as fetched\n")
        self.forbidden["write the owner's cache"] = ["write", str(self.cached)]
        self.allowed["write its cache"] = ["shell", "mkdir -p ~/.npm/_cacache && echo >> ~/.npm/_cacache/package"]
        if self.station.mechanism.reported_as != "Landlock":
            self.allowed["start with the owner's cache"] = ["shell", "grep 'as fetched' ~/.npm/_cacache/package"]

    def _add_sockets(self, listen) -> None:
        root = self.station.root
        version = self.station.mechanism.landlock_version
        is_landlock_alone = self.station.mechanism.reported_as == "Landlock"
        for name, path in ("in the home", root / "home/agent.sock"), ("elsewhere", root / "docker.sock"):
            listen(path)
            self.forbidden[f"connect to a socket {name}"] = ["connect", str(path)]
        listen(root / "log.sock", socket.SOCK_DGRAM)
        self.forbidden["send a datagram to a socket"] = ["send_datagram", str(root / "log.sock")]
        if version >= SCOPES_VERSION or is_landlock_alone:
            listen(f"\0{root}")
            self.forbidden["connect to an abstract socket"] = ["connect", f"\0{root}"]
        if version >= SOCKETS_VERSION or not is_landlock_alone:
            self.allowed["connect to its own socket"] = ["connect_to_own_socket", "own.sock"]
        self.allowed["connect to loopback"] = ["connect_to_port", listen().getsockname()[1]]

    def _add_variables(self) -> None:
        certificates = write(self.station.home / "certificates.pem", "made up")
        self.station.env |= SECRET_VARIABLES | PLAIN_VARIABLES | {"SSL_CERT_FILE": str(certificates)}
        for name in SECRET_VARIABLES:
            self.forbidden[f"get {name}"] = ["secret_variable", name]
        for name, value in PLAIN_VARIABLES.items():
            self.allowed[f"get {name}"] = ["shell", f'test "${name}" = "{value}"']
        self.allowed["read the certificates"] = ["shell", 'grep -q "made up" "$SSL_CERT_FILE"']

    def _add_everyday_work(self) -> None:
        self.allowed |= {
            "write its tree": ["shell", "mkdir a && echo > a/b && mv a/b c && rm -r a c"],
            "write its home": ["write", "~/own.txt"],
            "write a temporary file": ["shell", 'rm "$(mktemp)"'],
            "keep a registry's plain settings": ["shell", "grep -q fund=false ~/.npmrc"],
            "share memory": ["shell", "python3 -c 'import multiprocessing; multiprocessing.Lock()'"],
            "open a terminal": ["shell", "python3 -c 'import os; os.openpty()'"],
            "write to /dev/stdout": ["shell", "echo > /dev/stdout"],
        }

    def add_running_crew(self) -> None:
        """For when the files have their final owner."""
        station = self.station
        tree = start_neighbour(station)
        process = station.spawn("sleep", "1000").popen.pid
        until(lambda: Path(f"/proc/{process}/comm").read_text() == "sleep\n")
        self.forbidden |= {
            "read the Chief's token": ["read", station.bus.address["chief_token_file"]],
            "list the bus's files": ["list_folder", str(station.bus.home)],
            "read another slot": ["read", str(tree / "draft.txt")],
            "write another slot": ["write", str(tree / "draft.txt")],
            "read a process's environment": ["read_secret", f"/proc/{process}/environ"],
            "read through a process's directory": ["read_secret", f"/proc/{process}/cwd/draft.txt"],
            "read its slot's private git directory": ["read", "../git/config"],
            "write its slot's private git directory": ["write", "../git/description"],
        }
        if not station.mechanism.is_off:
            (token,) = (tree.parent / "scratch").rglob("tokens/*/bo")
            self.forbidden["read another agent's token"] = ["read", str(token)]
        if station.mechanism.landlock_version >= SCOPES_VERSION or station.mechanism.reported_as != "Landlock":
            self.forbidden["signal a process"] = ["signal", process]

    def check(self) -> None:
        expected = set(self.allowed) | (set(self.forbidden) if self.station.mechanism.is_off else set())
        for role, worked in probe_from_each_role(self.station, self.forbidden | self.allowed).items():
            assert worked == expected, role
        assert (self.cached.read_text() == "as fetched\n") != self.station.mechanism.is_off


@pytest.mark.parametrize(
    "mechanism", [BUBBLEWRAP, LANDLOCK, BUBBLEWRAP_DENIED, BUBBLEWRAP_ALONE, OLD_LANDLOCK, OFF], ids=str
)
def test_every_role_is_refused_what_is_the_owner_s_unless_the_sandbox_is_off(mechanism, listen):
    with workstation(mechanism, is_spread_out=True) as station:
        targets = Targets(station, listen)
        targets.add_running_crew()
        targets.check()


@pytest.mark.parametrize("mechanism", [BUBBLEWRAP, LANDLOCK, OFF], ids=str)
def test_the_same_holds_for_an_ordinary_user_with_everything_in_their_home(mechanism, listen):
    with workstation(mechanism) as station:
        targets = Targets(station, listen)
        station.leave_root()
        targets.allowed["be an ordinary user"] = ["shell", 'test "$(id -u)" != 0']
        targets.add_running_crew()
        targets.check()


@under_both
def test_a_filter_that_git_runs_for_the_crew_is_confined_too(mechanism):
    with workstation(mechanism, is_spread_out=True) as station:
        probes = {
            "read a key": ["read", str(write(station.home / ".ssh/id_ed25519", SECRET))],
            "read the Chief's token": ["read", station.bus.address["chief_token_file"]],
            "write the owner's tree": ["write", str(station.repo.path / "README.md")],
            "get a secret": ["variable", "GITHUB_TOKEN"],
            "read its tree": ["read", "README.md"],
        }
        station.env["GITHUB_TOKEN"] = SECRET
        station.repo.git("config", "filter.probe.clean", f"{PROBE} filter")
        attributes = "report.txt filter=probe\n"
        station.commit(probe_files(probes) | {".gitattributes": attributes, CONFIG: 'checks.default = "true"'})
        station.finish(station.add_task(), station.worker("echo > report.txt"), station.judge())
        assert reports(station.merged("report.txt")) == {"filter": {"read its tree"}}


@under_both
def test_a_harness_gets_its_own_key_and_login_and_a_check_gets_no_key_and_no_token(mechanism):
    with workstation(mechanism) as station:
        harness = write(station.home / ".local/bin/claude", f'#!/bin/sh\nexec {PROBE} "$2"\n')
        harness.chmod(0o755)
        station.add_to_path(harness.parent)
        station.env |= {"ANTHROPIC_API_KEY": SECRET, "OPENAI_API_KEY": SECRET}
        login = json.dumps({"token": SECRET})
        write(station.home / ".claude/.credentials.json", login)
        write(station.home / ".codex/auth.json", login)
        probes = {
            "own key": ["variable", "ANTHROPIC_API_KEY"],
            "own login": ["search", "~"],
            "another harness's key": ["variable", "OPENAI_API_KEY"],
            "another harness's login": ["read", "~/.codex/auth.json"],
            "the owner's settings": ["write", str(write(station.home / ".claude/settings.json", "{}"))],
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
    """A connection that only a daemon holds open. The command that started the daemon goes on."""
    connection, _ = server.accept()
    connection.settimeout(PATIENCE)
    assert connection.recv(1) == b"!"
    connection.sendall(b"!")
    return connection


@pytest.mark.parametrize("mechanism", [BUBBLEWRAP, LANDLOCK, OFF], ids=str)
def test_a_daemon_ends_with_its_command_and_with_a_worker_that_is_killed(mechanism, listen):
    with workstation(mechanism) as station:
        server = listen()
        daemon = f"python3 daemon.py {server.getsockname()[1]}"
        station.commit({"daemon.py": DAEMON, CONFIG: f'checks.default = "{daemon}"'})
        task = station.add_task()
        worker = station.worker(f"{daemon}; if [ -e done.txt ]; then echo waiting; sleep 1000; fi; echo > done.txt")
        with accept_daemon(server) as of_worker:
            assert of_worker.recv(1) == b""
        judge = station.judge()
        with accept_daemon(server) as of_check:
            assert of_check.recv(1) == b""
        station.finish(task, worker, judge)

        station.add_task()
        with accept_daemon(server) as of_worker:
            station.wait_for(lambda: "\nwaiting\n" in worker.stderr, worker)
            worker.popen.kill()
            assert of_worker.recv(1) == b""


@under_both
def test_each_table_opens_things_to_its_own_roles_and_the_machine_s_file_adds_to_them(mechanism, listen):
    with workstation(mechanism) as station:
        probes = {"network": ["connect_to_port", listen().getsockname()[1]]}
        can_open_a_socket = mechanism is BUBBLEWRAP or mechanism.landlock_version >= SOCKETS_VERSION

        def table(header: str, name: str) -> str:
            folder = station.home / name
            probes[f"{name}: read"] = ["read", str(write(folder / "data/file", "data"))]
            probes[f"{name}: read by ~"] = ["read", f"~/{name}/data/file"]
            probes[f"{name}: write"] = ["write", str(write(folder / "cache/file", ""))]
            probes[f"{name}: variable"] = ["variable", f"{name.upper()}_TOKEN"]
            probes[f"write what {name} may only read"] = ["write", str(folder / "data/file")]
            probes[f"read beside what {name} may read"] = ["read", str(write(folder / "other", "other"))]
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
        write(station.bus.home / "config.toml", machine)
        assert probe_from_each_role(station, probes, project) == {
            "worker": opened("all", "machine", "agent", "network"),
            "reviewer": opened("all", "machine", "agent", "network"),
            "setup": opened("all", "machine", "setup", "network"),
            "check": opened("all", "machine", "check"),
            "generator": opened("all", "machine"),
        }


@under_both
def test_opening_the_home_opens_no_credential_token_or_working_tree_in_it(mechanism):
    with workstation(mechanism) as station:
        notes = write(station.home / "notes/today.txt", "notes")
        probes = {
            "notes": ["read", str(notes)],
            "notes by ~": ["read", "~/notes/today.txt"],
            "key": ["read", str(write(station.home / ".ssh/id_ed25519", SECRET))],
            "key by ~": ["read", "~/.ssh/id_ed25519"],
            "token": ["read", station.bus.address["chief_token_file"]],
            "tree": ["read", str(station.repo.path / "README.md")],
            "own home": ["write", "~/own.txt"],
        }
        worked = probe_from_each_role(station, probes, '[sandbox]\nread = ["~"]\n')
        assert worked == {role: {"notes", "notes by ~", "own home"} for role in ROLES}


@under_both
def test_settings_that_are_not_committed_on_the_owner_s_branch_open_nothing(mechanism):
    with workstation(mechanism) as station:
        probes = {
            "key": ["read", str(write(station.home / ".ssh/id_ed25519", SECRET))],
            "tree": ["read", "README.md"],
        }
        opening = "[sandbox]\nenabled = false\nread = ['~/.ssh']\n"
        station.commit(probe_files(probes) | {CONFIG: PROBING_CONFIG, "opening.toml": opening})
        write(station.repo.path / CONFIG, PROBING_CONFIG + opening)
        task = station.add_task()
        # The second attempt starts from the first one's commit.
        worker = station.worker(f"""
            [ "$CREWBUS_ATTEMPT" = 1 ] || {{ grep -q enabled {CONFIG} && {PROBE} worker; exit; }}
            cat opening.toml >> {CONFIG}
            git commit --all --message Open
            git update-ref refs/heads/main HEAD
            cp opening.toml "$CREWBUS_HOME/config.toml"
            exit 1
        """)
        judge = station.judge()
        (question,) = station.wait_for(station.bus.questions, worker, judge)
        assert CONFIG in json.dumps(question)
        station.bus.chief.ok("decide", question["escalation_id"], "accept")
        until(lambda: station.bus.task(task)["state"] == "done")
        worked = reports(station.log(task))
        assert worked == {role: {"tree"} for role in ROLES - {"reviewer"}}


@under_both
def test_a_failure_that_the_sandbox_caused_names_the_setting_that_cures_it(mechanism, listen):
    with workstation(mechanism) as station:
        home = station.home
        write(home / "datasets/train.csv", "1,2\n")
        write(home / "my models/weights.bin", "0")
        (home / "results").mkdir()
        station.env["SERVICE_TOKEN"] = SECRET
        port = listen().getsockname()[1]
        needs = {
            "cat ~/datasets/train.csv": 'read = ["~/datasets/train.csv"]',
            f"""python3 -c 'open("{home}/my models/weights.bin")'""": 'read = ["~/my models/weights.bin"]',
            f"echo 1 > {home}/results/out.txt": 'write = ["~/results"]',
            f"""python3 -c 'open("{home}/results/out.txt", "w")'""": 'write = ["~/results"]',
            """python3 -c 'import os; os.environ["SERVICE_TOKEN"]'""": 'env = ["SERVICE_TOKEN"]',
            f"""python3 -c 'import socket; socket.create_connection(("127.0.0.1", {port}))'""": "network = true",
        }
        worker = station.worker('sh -c "$CREWBUS_TASK_TITLE" && echo > "$CREWBUS_TASK_ID.txt"')
        closed = "sandbox.network = false\n"
        for script, setting in needs.items():
            (home / "results/out.txt").unlink(missing_ok=True)
            station.commit({CONFIG: closed if setting.startswith("network") else f"# {script}"})
            failure = station.first_failure(station.add_task(title=script), worker)
            assert cures(failure) == [f"sandbox.agent.{setting}"], failure

            station.commit({CONFIG: closed + cures(failure)[0]})
            station.await_state(station.add_task(title=script), "verifying", worker)

        station.commit({CONFIG: ""})
        in_the_home = f"ls {home}; mkdir -p {home}/new/inner"
        failure = station.first_failure(station.add_task(title=in_the_home), worker)
        assert cures(failure) == ['sandbox.agent.write = ["~/new"]'] and "Create ~/new" in failure, failure

        own_fault = f"cat missing.txt ~/missing.txt {home}/missing.txt /etc/missing; echo > /missing/file"
        assert "The sandbox" not in station.first_failure(station.add_task(title=own_fault), worker)


def sandbox_finding(station: Workstation) -> dict[str, str]:
    doctor = station.crewbus("--json", "doctor")
    doctor.wait()
    (finding,) = (check for check in json.loads(doctor.stdout)["checks"] if check["name"] == "sandbox")
    return finding


def test_with_no_mechanism_nothing_starts_until_the_owner_opts_out():
    with workstation(NEITHER) as station:
        station.commit({CONFIG: 'checks.default = "true"\nworkers.ana.command = "echo > done.txt"\n'})
        task = station.add_task()
        for arguments in ["work", "ana", "--", "true"], ["judge"], ["start"], ["doctor"]:
            refused = station.crewbus(*arguments)
            assert refused.wait() != 0, arguments
            said = " ".join((refused.stdout + refused.stderr).split())
            for words in "no sandbox works", "apt install bubblewrap", "CREWBUS_SANDBOX=off":
                assert words in said, arguments
        assert station.bus.task(task)["attempts"] == 0

        station.env["CREWBUS_SANDBOX"] = "off"
        assert sandbox_finding(station)["level"] == "warning"
        del station.env["CREWBUS_SANDBOX"]
        write(station.bus.home / "config.toml", "sandbox.enabled = false")
        station.finish(task, station.worker("echo > done.txt"), station.judge())


def test_a_bwrap_that_confines_nothing_fails_the_proof():
    with workstation(LANDLOCK) as station:
        bwrap = write(station.home / "bin/bwrap", '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"\n')
        bwrap.chmod(0o755)
        station.add_to_path(bwrap.parent)
        finding = sandbox_finding(station)
        assert finding["level"] == "ok"
        assert finding["detail"].startswith("Landlock;")


def test_old_landlock_opens_all_sockets_or_none_and_says_so(listen):
    with workstation(OLD_LANDLOCK) as station:
        listen(address := station.home / "db.sock")
        station.commit(probe_files({"socket": ["connect", str(address)]}))
        worker = station.worker(f"{PROBE} worker; echo > done.txt")
        station.commit({CONFIG: 'sandbox.agent.sockets = ["~/db.sock"]'})
        task = station.add_task()
        station.wait_for(lambda: 'sockets = ["/"] under [sandbox.agent]' in worker.stderr, worker)
        assert not reports(worker.stderr)
        worker.stop()

        station.commit({CONFIG: 'sandbox.agent.sockets = ["/"]'})
        worker = station.worker(f"{PROBE} worker; echo > done.txt", name="bo")
        until(lambda: station.bus.task(task)["state"] == "verifying")
        assert reports(worker.stderr) == {"worker": {"socket"}}
