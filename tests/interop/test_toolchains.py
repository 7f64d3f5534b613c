"""Ordinary set-ups work in the sandbox: real toolchains, package managers, a private registry and PostgreSQL."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support import TOOLS, skip_or_fail_in_ci
from workstation import (
    BUBBLEWRAP,
    CONFIG,
    LANDLOCK,
    SOCKETS_VERSION,
    Workstation,
    cures,
    install,
    link,
    only_on_linux,
    system_program,
    under_both,
    workstation,
    write,
)

pytestmark = only_on_linux

TOKEN = "made-up-registry-token"
LOGINS = {TOKEN, f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"ana:{TOKEN}".encode()).decode()}


def tarball(files: dict[str, str]) -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def wheel(name: str) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.py", "ANSWER = 42\n")
        archive.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    return data.getvalue()


class Registry(ThreadingHTTPServer):
    """Serves the package `answer` to pip, npm and Cargo, on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RegistryHandler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.is_private = False
        self.downloads = 0

        manifest = {"name": "answer", "version": "1.0.0"}
        module = tarball({"package/package.json": json.dumps(manifest), "package/index.js": "module.exports = 42"})
        dist = {"tarball": f"{self.url}/files/answer-1.0.0.tgz", "shasum": hashlib.sha1(module).hexdigest()}
        npm = {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest | {"dist": dist}}}
        crate = tarball(
            {
                "answer-1.0.0/Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\n',
                "answer-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;",
            }
        )
        cargo = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}}
        self.files = {
            "/npm/answer": json.dumps(npm).encode(),
            "/files/answer-1.0.0.tgz": module,
            "/pip/answer/": b'<a href="/files/answer-1.0-py3-none-any.whl">answer-1.0-py3-none-any.whl</a>',
            "/files/answer-1.0-py3-none-any.whl": wheel("answer"),
            "/cargo/config.json": json.dumps({"dl": f"{self.url}/files"}).encode(),
            "/cargo/an/sw/answer": json.dumps(cargo | {"cksum": hashlib.sha256(crate).hexdigest()}).encode(),
            "/files/answer/1.0.0/download": crate,
        }


class RegistryHandler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self):
        if self.server.is_private and self.headers["Authorization"] not in LOGINS:
            return self.send_error(401)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.server.downloads += self.path.startswith("/files/")
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry() -> Iterator[Registry]:
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def station(mechanism, registry, environment) -> Iterator[Workstation]:
    with workstation(mechanism) as station:
        # The registry is no proxy, so a tool that turns to a public registry gets nowhere.
        station.env |= {"https_proxy": registry.url, "no_proxy": "127.0.0.1"}
        yield station


def real_folder(variable: str, default: str, tool: str) -> Path:
    """Where the developer who runs the tests has a version manager."""
    folder = Path(os.environ.get(variable) or Path.home() / default)
    if not folder.is_dir():
        pytest.skip(f"this machine has no {tool}")
    return folder


def settings(setup: str, check: str) -> str:
    return f"setup = {json.dumps(setup)}\nchecks.default = {json.dumps(check)}\n"


def do_task(station: Workstation, script: str) -> str:
    """Has a worker run the script and a judge merge the result. Gives what the script printed."""
    station.finish(station.add_task(), station.worker(f"set -e; ({script}) > printed.txt"), station.judge())
    return station.merged("printed.txt")


def files_below(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def check_fetches_and_caches(station: Workstation, registry: Registry, cache: Path, script: str) -> None:
    """The owner has just fetched the dependency into `cache`. Now the crew does, and `script` uses it."""
    assert registry.downloads == 1
    before = files_below(cache)
    assert before
    assert do_task(station, script) == "42"
    assert files_below(cache) == before
    # Under Landlock the worker and the judge each fetch it, once for all that runs in their slots.
    assert registry.downloads == (1 if station.mechanism is BUBBLEWRAP else 3)


def use_rustup(station: Workstation) -> None:
    link(station.home / ".rustup", real_folder("RUSTUP_HOME", ".rustup", "rustup"))
    rustup = install(system_program("rustup"), station.home / ".cargo/bin/rustup")
    for name in "cargo", "rustc":
        link(rustup.with_name(name), Path("rustup"))
    station.add_to_path(rustup.parent)
    station.env["RUSTUP_AUTO_INSTALL"] = "0"


@under_both
def test_cargo_from_rustup_builds_with_a_dependency(station, registry):
    use_rustup(station)
    mirror = (
        f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+{registry.url}/cargo/"\n'
    )
    write(station.home / ".cargo/config.toml", mirror)
    station.commit(
        {
            "Cargo.toml": '[package]\nname = "shop"\nedition = "2021"\n[dependencies]\nanswer = "1"\n',
            "src/main.rs": 'fn main() { println!("{}", answer::ANSWER) }',
            ".gitignore": "target\nCargo.lock\n",
            CONFIG: settings("cargo fetch", "cargo run --offline"),
        }
    )
    station.run("cargo", "fetch")
    check_fetches_and_caches(station, registry, station.home / ".cargo/registry", "cargo run --offline")


@pytest.mark.parametrize("mechanism", [LANDLOCK], ids=str)
def test_a_login_above_the_slot_stays_hidden_and_the_failure_says_to_move_the_slots(station):
    use_rustup(station)
    write(station.home / ".cargo/config.toml", f'[registries.own]\ntoken = "{TOKEN}"\n')
    station.commit({"Cargo.toml": '[package]\nname = "shop"\n', "src/lib.rs": ""})
    failure = station.first_failure(station.add_task(), station.worker("cargo fetch"))
    assert cures(failure) == ['sandbox.agent.read = ["~/.cargo/config.toml"]'], failure
    assert "Set CREWBUS_HOME to a folder outside your home" in failure


@under_both
def test_a_command_that_names_the_python_of_a_virtual_environment_gets_its_packages(station):
    environment = station.home / "environments/agent"
    station.run(sys.executable, "-m", "venv", "--without-pip", environment)
    [packages] = environment.glob("lib/python*/site-packages")
    write(packages / "answer.py", "")
    worker = station.worker(f"{environment}/bin/python -c 'import answer' && echo > done.txt")
    station.await_state(station.add_task(), "verifying", worker)


@under_both
def test_python_from_pyenv_installs_a_dependency_with_pip(station, registry):
    pyenv = real_folder("PYENV_ROOT", ".pyenv", "pyenv")
    program = Path(shutil.which("pyenv") or pyenv / "bin/pyenv").resolve()
    version = subprocess.check_output([program, "latest", "3"], text=True).strip()
    # A copy, since pip makes pyenv rewrite its shims.
    for folder in "bin", "libexec", "pyenv.d":
        shutil.copytree(program.parents[1] / folder, station.home / ".pyenv" / folder, symlinks=True)
    link(station.home / ".pyenv/versions" / version, pyenv / "versions" / version)
    station.add_to_path(station.home / ".pyenv/shims", station.home / ".pyenv/bin")
    station.run("pyenv", "rehash")
    pip = f"[global]\nindex-url = {registry.url}/pip\ntrusted-host = 127.0.0.1\ndisable-pip-version-check = true\n"
    write(station.home / ".config/pip/pip.conf", pip)
    use = f"import answer, sys; assert sys.version.startswith('{version} '); print(answer.ANSWER)"
    setup = "python -m venv --without-pip .venv && python -m pip --python .venv install answer"
    station.commit(
        {
            ".python-version": version,
            ".gitignore": ".venv\n",
            "use.py": use,
            CONFIG: settings(setup, ".venv/bin/python use.py"),
        }
    )
    station.run("sh", "-c", setup)
    check_fetches_and_caches(station, registry, station.home / ".cache/pip", "python use.py")


NPM_SETTINGS = "audit=false\nfund=false\nupdate-notifier=false\n"
NODE_PROJECT = {
    "package.json": json.dumps({"dependencies": {"answer": "1"}, "scripts": {"test": "node -p 'require(`answer`)'"}}),
    ".gitignore": "node_modules\npackage-lock.json\n",
}


@pytest.mark.parametrize(
    ("mechanism", "data"), [(BUBBLEWRAP, ".local/share"), (LANDLOCK, ".local/share"), (BUBBLEWRAP, "data")], ids=str
)
def test_node_from_mise_installs_a_dependency_with_npm(station, registry, data):
    if data != ".local/share":
        station.env["XDG_DATA_HOME"] = str(station.home / data)
        station.env["CREWBUS_HOME"] = str(station.bus.home)
    mise = station.home / data / "mise"
    node = install(system_program("node"), mise / "installs/node/20.0.0/bin/node")
    link(node.with_name("npm"), system_program("npm"))
    link(station.home / ".local/bin/mise", TOOLS / "mise/bin/mise")
    station.add_to_path(mise / "shims", station.home / ".local/bin")
    station.env |= {"MISE_OFFLINE": "1", "MISE_DISABLE_UPDATE_WARNING": "1"}
    write(station.home / ".config/mise/config.toml", f'[env]\nSTRIPE = "{TOKEN}"\n\n[tools]\nnode = "20.0.0"\n')
    write(station.home / ".npmrc", f"{NPM_SETTINGS}registry={registry.url}/npm\n")
    station.run("mise", "reshim")
    is_from_mise = f"""test "$(node -p 'process.execPath + (process.env.STRIPE ?? "")')" = {node}"""
    station.commit(NODE_PROJECT | {CONFIG: settings("npm install", f"{is_from_mise} && npm test")})
    station.run("npm", "install")
    check_fetches_and_caches(station, registry, station.home / ".npm/_cacache", f"{is_from_mise}; npm test --silent")


@under_both
def test_git_describe_gives_the_owner_s_version(station):
    station.commit({CONFIG: settings("git describe > version.txt", "git describe | grep '^v1.2.3-'")})
    station.repo.git("tag", "--annotate", "--message=Release", "v1.2.3")
    station.commit({".gitignore": "version.txt"})
    station.repo.git("gc", "--quiet")
    version = station.repo.git("describe")
    assert do_task(station, "cat version.txt; git describe --dirty").split() == [version, version]


PIP_INSTALL = f"{sys.executable} -m pip install --disable-pip-version-check --target node_modules answer"


def private_npm(station: Workstation, registry: Registry) -> str:
    write(station.home / ".npmrc", f"{NPM_SETTINGS}registry={registry.url}/npm/\n//{registry.host}/:_authToken={TOKEN}")
    return "npm install"


def private_pip(station: Workstation, registry: Registry) -> str:
    index = f"http://ana:{TOKEN}@{registry.host}/pip"
    write(station.home / ".config/pip/pip.conf", f"[global]\nindex-url = {index}\n")
    return PIP_INSTALL


def private_pip_by_variable(station: Workstation, registry: Registry) -> str:
    station.env["PIP_INDEX_URL"] = f"http://ana:{TOKEN}@{registry.host}/pip"
    return PIP_INSTALL


def private_npm_by_variable(station: Workstation, registry: Registry) -> str:
    private_npm(station, registry)
    npmrc = station.home / ".npmrc"
    npmrc.write_text(npmrc.read_text().replace(TOKEN, "${NPM_TOKEN}"))
    station.env["NPM_TOKEN"] = TOKEN
    return "npm install"


@pytest.mark.parametrize(
    ("mechanism", "prepare", "setting"),
    [
        (BUBBLEWRAP, private_npm, 'read = ["~/.npmrc"]'),
        (LANDLOCK, private_npm, 'read = ["~/.npmrc"]'),
        (BUBBLEWRAP, private_npm_by_variable, 'env = ["NPM_TOKEN"]'),
        (LANDLOCK, private_pip, 'read = ["~/.config/pip/pip.conf"]'),
        (BUBBLEWRAP, private_pip_by_variable, 'env = ["PIP_INDEX_URL"]'),
    ],
    ids=["npmrc-bubblewrap", "npmrc-landlock", "npm-variable", "pip.conf", "pip-variable"],
)
def test_a_private_registry_takes_one_setting_and_only_setup_gets_its_token(station, registry, prepare, setting):
    registry.is_private = True
    has_no_token = "! { env; find -L . ~ -type f -exec cat {} +; } 2>/dev/null | grep -q 'made-up[-]registry-token'"
    config = settings(prepare(station, registry), f"ls node_modules/answer* && {has_no_token}")
    station.commit(NODE_PROJECT | {CONFIG: config})
    first = station.worker("true", name="bo")
    failure = station.first_failure(station.add_task(), first)
    first.stop()
    assert registry.downloads == 0
    assert cures(failure) == [f"sandbox.setup.{setting}"], failure

    station.commit({CONFIG: f"{config}sandbox.setup.{setting}\n"})
    station.finish(station.add_task(), station.worker(f"{has_no_token} && echo > done.txt"), station.judge())
    assert registry.downloads == 2


def start_postgres(station: Workstation, sockets: Path) -> Path:
    """Gives the folder of its programs."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        skip_or_fail_in_ci("this machine has no PostgreSQL")
    programs = Path(found).resolve().parent
    data = station.root / "database"
    station.run(programs / "initdb", "--no-sync", "--auth=peer", data)
    server = station.spawn(programs / "postgres", "-D", data, "-k", sockets, "-c", "listen_addresses=")
    station.wait_for(lambda: "ready to accept connections" in server.stderr, server)
    return programs


@under_both
def test_postgresql_s_socket_takes_one_setting(station):
    if station.mechanism is not BUBBLEWRAP and station.mechanism.landlock_version < SOCKETS_VERSION:
        pytest.skip("this kernel's Landlock cannot open one socket alone")
    sockets = station.root / "run"
    sockets.mkdir()
    # PostgreSQL refuses to run as root.
    station.leave_root()
    programs = start_postgres(station, sockets)
    query = f"{programs}/psql --host={sockets} --dbname=postgres --tuples-only --command='select 6 * 7'"
    config = settings("true", f"test ! -e done.txt || {query} | grep 42")
    station.commit({CONFIG: config})
    members = [station.worker(f"! {query} && echo > done.txt"), station.judge()]
    failure = station.first_failure(station.add_task(), *members)
    assert cures(failure) == [f'sandbox.check.sockets = ["{sockets}/.s.PGSQL.5432"]'], failure

    station.commit({CONFIG: config + cures(failure)[0]})
    station.finish(station.add_task(), *members)
