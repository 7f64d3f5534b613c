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
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from http_servers import Handler, LoopbackServer
from support import CONFIG_FILE, TOOLS, skip_or_fail_in_ci, write_file
from workstation import (
    BUBBLEWRAP,
    LANDLOCK,
    LANDLOCK_SOCKETS_VERSION,
    Workstation,
    for_both_mechanisms,
    install,
    only_on_linux,
    suggested_settings,
    symlink,
    system_program,
    workstation,
)

pytestmark = only_on_linux

TOKEN = "made-up-registry-token"
VALID_AUTHORIZATIONS = {TOKEN, f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"ana:{TOKEN}".encode()).decode()}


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


class Registry(LoopbackServer):
    """Serves the package `answer` to pip, npm and Cargo, on loopback."""

    def __init__(self):
        super().__init__(RegistryHandler)
        self.host = f"127.0.0.1:{self.server_port}"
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


class RegistryHandler(Handler):
    server: Registry

    def do_GET(self):
        if self.server.is_private and self.headers["Authorization"] not in VALID_AUTHORIZATIONS:
            self.send_error(401)
            return
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return

        if self.path.startswith("/files/"):
            self.server.downloads += 1
        content_type = "text/html" if self.path.endswith("/") else "application/json"
        self.reply(200, body, {"Content-Type": content_type, "Cache-Control": "max-age=3600"})


@pytest.fixture
def registry() -> Iterator[Registry]:
    with Registry() as server:
        yield server


@pytest.fixture
def station(mechanism, registry, isolated_environment) -> Iterator[Workstation]:
    with workstation(mechanism) as station:
        # Our registry cannot act as a proxy, so a tool that tries a public registry fails.
        station.env |= {"https_proxy": registry.url, "no_proxy": "127.0.0.1"}
        yield station


def version_manager_folder(variable: str, default: str, tool: str) -> Path:
    """Returns the folder of the developer's own version manager. It is optional: without it, the test is skipped."""
    folder = Path(os.environ.get(variable) or Path.home() / default)
    if not folder.is_dir():
        pytest.skip(f"this machine has no {tool}")
    return folder


def config_text(setup: str, check: str) -> str:
    return f"setup = {json.dumps(setup)}\nchecks.default = {json.dumps(check)}\n"


def run_task(station: Workstation, script: str) -> str:
    """Has a worker run the script and a judge merge the result. Returns what the script printed."""
    station.wait_for_merge(
        station.add_task(), station.start_worker(f"set -e; ({script}) > printed.txt"), station.start_judge()
    )
    return station.merged_text("printed.txt")


def modification_times(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def check_fetches_and_caches(station: Workstation, registry: Registry, cache: Path, script: str) -> None:
    """Checks that the crew can use a dependency in `script`, and leaves the owner's `cache` unchanged.

    The owner must have just fetched the dependency into that cache.
    """
    assert registry.downloads == 1
    before = modification_times(cache)
    assert before

    assert run_task(station, script) == "42"
    assert modification_times(cache) == before
    # Under Landlock the worker and the judge each fetch it, once for all that runs in their slots.
    assert registry.downloads == (1 if station.mechanism is BUBBLEWRAP else 3)


def use_rustup(station: Workstation) -> None:
    """Gives the workstation the developer's Rust toolchains, through a rustup of its own."""
    symlink(station.home / ".rustup", version_manager_folder("RUSTUP_HOME", ".rustup", "rustup"))
    rustup = install(system_program("rustup"), station.home / ".cargo/bin/rustup")
    for name in ["cargo", "rustc"]:
        symlink(rustup.with_name(name), Path("rustup"))
    station.add_to_path(rustup.parent)
    station.env["RUSTUP_AUTO_INSTALL"] = "0"


@for_both_mechanisms
def test_cargo_from_rustup_builds_with_a_dependency(station, registry):
    use_rustup(station)
    mirror = (
        f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+{registry.url}/cargo/"\n'
    )
    write_file(station.home / ".cargo/config.toml", mirror)
    station.commit(
        {
            "Cargo.toml": '[package]\nname = "shop"\nedition = "2021"\n[dependencies]\nanswer = "1"\n',
            "src/main.rs": 'fn main() { println!("{}", answer::ANSWER) }',
            ".gitignore": "target\nCargo.lock\n",
            CONFIG_FILE: config_text("cargo fetch", "cargo run --offline"),
        }
    )

    station.run("cargo", "fetch")

    check_fetches_and_caches(station, registry, station.home / ".cargo/registry", "cargo run --offline")


@pytest.mark.parametrize("mechanism", [LANDLOCK], ids=str)
def test_a_token_in_a_folder_above_the_slot_stays_hidden_and_the_failure_says_to_move_the_slots(station):
    use_rustup(station)
    write_file(station.home / ".cargo/config.toml", f'[registries.own]\ntoken = "{TOKEN}"\n')
    station.commit({"Cargo.toml": '[package]\nname = "shop"\n', "src/lib.rs": ""})

    failure = station.first_failure(station.add_task(), station.start_worker("cargo fetch"))

    assert suggested_settings(failure) == ['sandbox.agent.read = ["~/.cargo/config.toml"]'], failure
    assert "Set CREWBUS_HOME to a folder outside your home" in failure


@for_both_mechanisms
def test_a_command_that_names_the_python_of_a_virtual_environment_gets_its_packages(station):
    environment = station.home / "environments/agent"
    station.run(sys.executable, "-m", "venv", "--without-pip", environment)
    [packages] = environment.glob("lib/python*/site-packages")
    write_file(packages / "answer.py", "")

    worker = station.start_worker(f"{environment}/bin/python -c 'import answer' && echo > done.txt")
    station.wait_for_state(station.add_task(), "verifying", worker)


@for_both_mechanisms
def test_python_from_pyenv_installs_a_dependency_with_pip(station, registry):
    pyenv = version_manager_folder("PYENV_ROOT", ".pyenv", "pyenv")
    program = Path(shutil.which("pyenv") or pyenv / "bin/pyenv").resolve()
    version = subprocess.check_output([program, "latest", "3"], text=True).strip()
    # The workstation gets a copy of pyenv, since pip makes pyenv rewrite its shims.
    for folder in ["bin", "libexec", "pyenv.d"]:
        shutil.copytree(program.parents[1] / folder, station.home / ".pyenv" / folder, symlinks=True)
    symlink(station.home / ".pyenv/versions" / version, pyenv / "versions" / version)
    station.add_to_path(station.home / ".pyenv/shims", station.home / ".pyenv/bin")
    station.run("pyenv", "rehash")

    pip = f"[global]\nindex-url = {registry.url}/pip\ntrusted-host = 127.0.0.1\ndisable-pip-version-check = true\n"
    write_file(station.home / ".config/pip/pip.conf", pip)
    use = f"import answer, sys; assert sys.version.startswith('{version} '); print(answer.ANSWER)"
    setup = "python -m venv --without-pip .venv && python -m pip --python .venv install answer"
    station.commit(
        {
            ".python-version": version,
            ".gitignore": ".venv\n",
            "use.py": use,
            CONFIG_FILE: config_text(setup, ".venv/bin/python use.py"),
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
    ("mechanism", "data_home"),
    [(BUBBLEWRAP, ".local/share"), (LANDLOCK, ".local/share"), (BUBBLEWRAP, "data")],
    ids=str,
)
def test_node_from_mise_installs_a_dependency_with_npm(station, registry, data_home):
    if data_home != ".local/share":
        station.env["XDG_DATA_HOME"] = str(station.home / data_home)
        station.env["CREWBUS_HOME"] = str(station.bus.home)
    mise = station.home / data_home / "mise"
    node = install(system_program("node"), mise / "installs/node/20.0.0/bin/node")
    symlink(node.with_name("npm"), system_program("npm"))
    symlink(station.home / ".local/bin/mise", TOOLS / "mise/bin/mise")
    station.add_to_path(mise / "shims", station.home / ".local/bin")
    station.env |= {"MISE_OFFLINE": "1", "MISE_DISABLE_UPDATE_WARNING": "1"}
    write_file(station.home / ".config/mise/config.toml", f'[env]\nSTRIPE = "{TOKEN}"\n\n[tools]\nnode = "20.0.0"\n')
    write_file(station.home / ".npmrc", f"{NPM_SETTINGS}registry={registry.url}/npm\n")
    station.run("mise", "reshim")

    is_from_mise = f"""test "$(node -p 'process.execPath + (process.env.STRIPE ?? "")')" = {node}"""
    station.commit(NODE_PROJECT | {CONFIG_FILE: config_text("npm install", f"{is_from_mise} && npm test")})

    station.run("npm", "install")
    check_fetches_and_caches(station, registry, station.home / ".npm/_cacache", f"{is_from_mise}; npm test --silent")


@for_both_mechanisms
def test_git_describe_in_a_slot_gives_the_owners_version(station):
    station.commit({CONFIG_FILE: config_text("git describe > version.txt", "git describe | grep '^v1.2.3-'")})
    station.repo.git("tag", "--annotate", "--message=Release", "v1.2.3")
    station.commit({".gitignore": "version.txt"})
    station.repo.git("gc", "--quiet")
    version = station.repo.git("describe")

    assert run_task(station, "cat version.txt; git describe --dirty").split() == [version, version]


PIP_INSTALL = f"{sys.executable} -m pip install --disable-pip-version-check --target node_modules answer"


# Each of these functions gives the owner a token for the registry in one way, and returns a `setup` that needs it.


def private_npm(station: Workstation, registry: Registry) -> str:
    write_file(
        station.home / ".npmrc", f"{NPM_SETTINGS}registry={registry.url}/npm/\n//{registry.host}/:_authToken={TOKEN}"
    )
    return "npm install"


def private_pip(station: Workstation, registry: Registry) -> str:
    index = f"http://ana:{TOKEN}@{registry.host}/pip"
    write_file(station.home / ".config/pip/pip.conf", f"[global]\nindex-url = {index}\n")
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
def test_a_private_registry_needs_one_setting_and_only_setup_gets_its_token(station, registry, prepare, setting):
    registry.is_private = True
    has_no_token = "! { env; find -L . ~ -type f -exec cat {} +; } 2>/dev/null | grep -q 'made-up[-]registry-token'"
    config = config_text(prepare(station, registry), f"ls node_modules/answer* && {has_no_token}")
    station.commit(NODE_PROJECT | {CONFIG_FILE: config})

    first_worker = station.start_worker("true", name="bo")
    failure = station.first_failure(station.add_task(), first_worker)
    first_worker.stop()
    assert registry.downloads == 0
    assert suggested_settings(failure) == [f"sandbox.setup.{setting}"], failure

    station.commit({CONFIG_FILE: f"{config}sandbox.setup.{setting}\n"})
    station.wait_for_merge(
        station.add_task(), station.start_worker(f"{has_no_token} && echo > done.txt"), station.start_judge()
    )
    assert registry.downloads == 2


def start_postgres(station: Workstation, sockets: Path) -> Path:
    """Starts a server with its socket in `sockets`, and returns the folder of PostgreSQL's programs."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        skip_or_fail_in_ci("this machine has no PostgreSQL")
    programs = Path(found).resolve().parent

    data = station.root / "database"
    station.run(programs / "initdb", "--no-sync", "--auth=peer", data)
    server = station.spawn(programs / "postgres", "-D", data, "-k", sockets, "-c", "listen_addresses=")
    station.wait_until(lambda: "ready to accept connections" in server.stderr, server)
    return programs


@for_both_mechanisms
def test_a_postgresql_socket_needs_one_setting(station):
    if station.mechanism is not BUBBLEWRAP and station.mechanism.landlock_version < LANDLOCK_SOCKETS_VERSION:
        pytest.skip("this kernel's Landlock cannot open one socket alone")

    sockets = station.root / "run"
    sockets.mkdir()
    # PostgreSQL refuses to run as root.
    station.switch_to_ordinary_user()
    programs = start_postgres(station, sockets)
    query = f"{programs}/psql --host={sockets} --dbname=postgres --tuples-only --command='select 6 * 7'"
    config = config_text("true", f"test ! -e done.txt || {query} | grep 42")
    station.commit({CONFIG_FILE: config})

    processes = [station.start_worker(f"! {query} && echo > done.txt"), station.start_judge()]
    failure = station.first_failure(station.add_task(), *processes)
    assert suggested_settings(failure) == [f'sandbox.check.sockets = ["{sockets}/.s.PGSQL.5432"]'], failure

    station.commit({CONFIG_FILE: config + suggested_settings(failure)[0]})
    station.wait_for_merge(station.add_task(), *processes)
