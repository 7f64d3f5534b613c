"""The `setup` command and the check that `crewbus init` proposes for each kind of project."""

import json
import subprocess
import tomllib
from dataclasses import dataclass

import pytest

from support import CONFIG_FILE, PROGRAM, TIMEOUT_SECONDS, write_file

PACKAGE_WITH_JEST = '{"scripts": {"test": "jest"}}'
PYPROJECT = '[project]\nname = "my-app"\n'
PYTHON_TESTS = {"tests/test_app.py": ""}
VENV = "python3 -m venv .venv"
PIP = ".venv/bin/python -m pip install"
PYTEST = ".venv/bin/python -m pytest"
POETRY = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"


@dataclass(frozen=True)
class Case:
    """A project's files, and the commands that `init` should propose for it."""

    files: dict[str, str]
    setup: str | None
    check: str | None


CASES = {
    "npm": Case(files={"package.json": PACKAGE_WITH_JEST, "package-lock.json": ""}, setup="npm ci", check="npm test"),
    "npm with an ignored lockfile": Case(
        files={"package.json": PACKAGE_WITH_JEST, "package-lock.json": "", ".gitignore": "package-lock.json"},
        setup="npm install --no-package-lock",
        check="npm test",
    ),
    "npm with no tests": Case(files={"package.json": "{}", "npm-shrinkwrap.json": ""}, setup="npm ci", check=None),
    "pnpm": Case(
        files={"package.json": PACKAGE_WITH_JEST, "pnpm-lock.yaml": ""},
        setup="pnpm install --frozen-lockfile",
        check="pnpm test",
    ),
    "pnpm by name": Case(
        files={"package.json": '{"packageManager": "pnpm@10.0.0"}', "package-lock.json": ""},
        setup="pnpm install --no-lockfile",
        check=None,
    ),
    "yarn classic": Case(
        files={"package.json": PACKAGE_WITH_JEST, "yarn.lock": "# v1\n"},
        setup="yarn install --frozen-lockfile",
        check="yarn test",
    ),
    "yarn berry": Case(
        files={"package.json": PACKAGE_WITH_JEST, "yarn.lock": "#\r__metadata: \r\n"},
        setup="yarn install --immutable",
        check="yarn test",
    ),
    "yarn berry by name": Case(
        files={"package.json": '{"packageManager": "yarn@4.1.0"}'}, setup="yarn install --no-immutable", check=None
    ),
    "cargo": Case(
        files={"Cargo.toml": "[package]", "Cargo.lock": ""}, setup="cargo fetch --locked", check="cargo test"
    ),
    "cargo workspace": Case(files={"Cargo.toml": "[workspace]"}, setup="cargo fetch", check="cargo test --workspace"),
    "go": Case(files={"go.mod": ""}, setup="go mod download", check="go test ./..."),
    "pip with requirements": Case(
        files=PYTHON_TESTS | {"requirements.txt": "", "requirements/dev.txt": "", "docs/requirements.txt": ""},
        setup=f"{VENV} && {PIP} -r requirements.txt -r requirements/dev.txt && {PIP} pytest",
        check=PYTEST,
    ),
    "pip with extras": Case(
        files=(
            PYTHON_TESTS
            | {"pyproject.toml": PYPROJECT + 'optional-dependencies = { qa = ["pytest>=8"], gpu = ["torch"] }'}
        ),
        setup=f"{VENV} && {PIP} -e '.[qa]' pytest",
        check=PYTEST,
    ),
    "pip with groups": Case(
        files=PYTHON_TESTS | {"pyproject.toml": PYPROJECT + "[dependency-groups]\ntest = []"},
        setup=f"{VENV} && {PIP} 'pip>=25.1' && {PIP} -e . --group test pytest",
        check=PYTEST,
    ),
    "setuptools": Case(
        files=(
            PYTHON_TESTS
            | {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting =\n  mock\n[other]\ndev = 1"}
        ),
        setup=f"{VENV} && {PIP} -e '.[testing]' pytest",
        check=PYTEST,
    ),
    "uv": Case(
        files=(
            PYTHON_TESTS
            | {"uv.lock": "", "pyproject.toml": PYPROJECT + '[dependency-groups]\ntest = ["pytest"]\ndocs = []'}
        ),
        setup="uv sync --locked --group test",
        check="uv run --locked --group test python -m pytest",
    ),
    "uv with no lockfile or pytest": Case(
        files=PYTHON_TESTS | {"pyproject.toml": PYPROJECT + "[tool.uv]"},
        setup="uv sync && uv pip install pytest",
        check="uv run --with pytest python -m pytest",
    ),
    "poetry": Case(
        files=(
            PYTHON_TESTS
            | {
                "src/my_app/__init__.py": "",
                "pyproject.toml": PYPROJECT + '[tool.poetry.group.qa.dependencies]\npytest="*"',
            }
        ),
        setup=f"{POETRY} --with qa",
        check="poetry run python -m pytest",
    ),
    "poetry with no package or pytest": Case(
        files=PYTHON_TESTS | {"poetry.lock": "", "pyproject.toml": PYPROJECT},
        setup=f"{POETRY} --no-root && poetry run python -m pip install pytest",
        check="poetry run python -m pytest",
    ),
    "two languages": Case(
        files={
            "go.mod": "",
            "web app/package.json": PACKAGE_WITH_JEST,
            "web app/package-lock.json": "",
            "docs/package.json": PACKAGE_WITH_JEST,
        },
        setup="(cd 'web app' && npm ci) && go mod download",
        check="(cd 'web app' && npm test) && go test ./...",
    ),
    "settings for a Python linter": Case(
        files={"go.mod": "", "pyproject.toml": "[tool.ruff]"}, setup="go mod download", check="go test ./..."
    ),
    "a manifest that does not parse": Case(
        files={"package.json": "{"}, setup="npm install --no-package-lock", check=None
    ),
    "make": Case(files={"Makefile": "test:\n"}, setup=None, check="make test"),
}


def settings_after_init(repo, files, *flags):
    """Writes these files, runs `init`, and returns the settings that it leaves."""
    for name, text in files.items():
        write_file(repo.path / name, text)
    subprocess.run([PROGRAM, "init", "--yes", "--harness=codex", *flags], cwd=repo.path, check=True)
    return tomllib.loads((repo.path / CONFIG_FILE).read_text())


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_proposed_commands_fit_the_project(repo, case):
    config = settings_after_init(repo, case.files)

    assert config.get("setup") == case.setup
    assert config.get("checks", {}).get("default") == case.check


def test_a_setup_is_proposed_beside_a_check_from_the_command_line(repo):
    config = settings_after_init(repo, {"go.mod": ""}, "--check", "make")

    assert config == {"setup": "go mod download", "checks": {"default": "make"}}


def test_a_setup_is_added_beside_an_existing_check_and_undo_removes_it(repo):
    own_settings = '# Mine.\n[checks]\ndefault = "make"\n'

    config = settings_after_init(repo, {"go.mod": "", CONFIG_FILE: own_settings})
    assert config == {"setup": "go mod download", "checks": {"default": "make"}}

    subprocess.run([PROGRAM, "init", "--undo", "--yes"], cwd=repo.path, check=True)
    assert (repo.path / CONFIG_FILE).read_text() == own_settings


def test_the_users_own_setup_is_kept(repo):
    config = settings_after_init(repo, {"go.mod": "", CONFIG_FILE: 'setup = "make deps"'})

    assert config["setup"] == "make deps"


def test_the_proposed_check_passes_only_after_the_proposed_setup(repo, monkeypatch, tmp_path):
    package = {"scripts": {"test": "node -e 'require(\"helper\")'"}, "devDependencies": {"helper": "file:lib/helper"}}
    files = {"package.json": json.dumps(package), "lib/helper/package.json": "{}", "lib/helper/index.js": ""}
    config = settings_after_init(repo, files)
    monkeypatch.setenv("HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("npm_config_offline", "true")

    def passes(command):
        return subprocess.run(command, shell=True, cwd=repo.path, timeout=TIMEOUT_SECONDS).returncode == 0

    assert not passes(config["checks"]["default"])
    assert passes(config["setup"])
    assert passes(config["checks"]["default"])
