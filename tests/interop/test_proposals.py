"""The `setup` and the check that `init` proposes."""

import json
import subprocess
import tomllib

import pytest

from support import PATIENCE, PROGRAM

JEST = '{"scripts": {"test": "jest"}}'
PROJECT = '[project]\nname = "my-app"\n'
TEST = {"tests/test_app.py": ""}
VENV = "python3 -m venv .venv"
PIP = ".venv/bin/python -m pip install"
PYTEST = ".venv/bin/python -m pytest"
POETRY = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"

CASES = {
    "npm": ({"package.json": JEST, "package-lock.json": ""}, "npm ci", "npm test"),
    "npm with an ignored lockfile": (
        {"package.json": JEST, "package-lock.json": "", ".gitignore": "package-lock.json"},
        "npm install --no-package-lock",
        "npm test",
    ),
    "npm with no tests": ({"package.json": "{}", "npm-shrinkwrap.json": ""}, "npm ci", None),
    "pnpm": ({"package.json": JEST, "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "pnpm test"),
    "pnpm by name": (
        {"package.json": '{"packageManager": "pnpm@10.0.0"}', "package-lock.json": ""},
        "pnpm install --no-lockfile",
        None,
    ),
    "yarn classic": ({"package.json": JEST, "yarn.lock": "# v1\n"}, "yarn install --frozen-lockfile", "yarn test"),
    "yarn berry": ({"package.json": JEST, "yarn.lock": "#\r__metadata: \r\n"}, "yarn install --immutable", "yarn test"),
    "yarn berry by name": ({"package.json": '{"packageManager": "yarn@4.1.0"}'}, "yarn install --no-immutable", None),
    "cargo": ({"Cargo.toml": "[package]", "Cargo.lock": ""}, "cargo fetch --locked", "cargo test"),
    "cargo workspace": ({"Cargo.toml": "[workspace]"}, "cargo fetch", "cargo test --workspace"),
    "go": ({"go.mod": ""}, "go mod download", "go test ./..."),
    "pip with requirements": (
        TEST | {"requirements.txt": "", "requirements/dev.txt": "", "docs/requirements.txt": ""},
        f"{VENV} && {PIP} -r requirements.txt -r requirements/dev.txt && {PIP} pytest",
        PYTEST,
    ),
    "pip with extras": (
        TEST | {"pyproject.toml": PROJECT + 'optional-dependencies = { qa = ["pytest>=8"], gpu = ["torch"] }'},
        f"{VENV} && {PIP} -e '.[qa]' pytest",
        PYTEST,
    ),
    "pip with groups": (
        TEST | {"pyproject.toml": PROJECT + "[dependency-groups]\ntest = []"},
        f"{VENV} && {PIP} 'pip>=25.1' && {PIP} -e . --group test pytest",
        PYTEST,
    ),
    "setuptools": (
        TEST | {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting =\n  mock\n[other]\ndev = 1"},
        f"{VENV} && {PIP} -e '.[testing]' pytest",
        PYTEST,
    ),
    "uv": (
        TEST | {"uv.lock": "", "pyproject.toml": PROJECT + '[dependency-groups]\ntest = ["pytest"]\ndocs = []'},
        "uv sync --locked --group test",
        "uv run --locked --group test python -m pytest",
    ),
    "uv with no lockfile or pytest": (
        TEST | {"pyproject.toml": PROJECT + "[tool.uv]"},
        "uv sync && uv pip install pytest",
        "uv run --with pytest python -m pytest",
    ),
    "poetry": (
        TEST
        | {"src/my_app/__init__.py": "", "pyproject.toml": PROJECT + '[tool.poetry.group.qa.dependencies]\npytest="*"'},
        f"{POETRY} --with qa",
        "poetry run python -m pytest",
    ),
    "poetry with no package or pytest": (
        TEST | {"poetry.lock": "", "pyproject.toml": PROJECT},
        f"{POETRY} --no-root && poetry run python -m pip install pytest",
        "poetry run python -m pytest",
    ),
    "two languages": (
        {"go.mod": "", "web app/package.json": JEST, "web app/package-lock.json": "", "docs/package.json": JEST},
        "(cd 'web app' && npm ci) && go mod download",
        "(cd 'web app' && npm test) && go test ./...",
    ),
    "settings for a Python linter": (
        {"go.mod": "", "pyproject.toml": "[tool.ruff]"},
        "go mod download",
        "go test ./...",
    ),
    "a manifest that does not parse": ({"package.json": "{"}, "npm install --no-package-lock", None),
    "make": ({"Makefile": "test:\n"}, None, "make test"),
}


def propose(repo, files, *flags):
    """The settings that `init` leaves in a project with these files."""
    for name, text in files.items():
        (repo.path / name).parent.mkdir(parents=True, exist_ok=True)
        (repo.path / name).write_text(text)
    subprocess.run([PROGRAM, "init", "--yes", "--harness=codex", *flags], cwd=repo.path, check=True)
    return tomllib.loads((repo.path / ".crewbus/config.toml").read_text())


@pytest.mark.parametrize(("files", "setup", "check"), CASES.values(), ids=CASES)
def test_the_proposal_fits_the_project(repo, files, setup, check):
    config = propose(repo, files)
    assert config.get("setup") == setup
    assert config.get("checks", {}).get("default") == check


def test_a_check_that_is_given_gets_a_setup(repo):
    config = propose(repo, {"go.mod": ""}, "--check", "make")
    assert config == {"base": "main", "setup": "go mod download", "checks": {"default": "make"}}


def test_a_check_that_is_there_gets_a_setup_which_undo_takes_out(repo):
    own = '# Mine.\n[checks]\ndefault = "make"\n'
    config = propose(repo, {"go.mod": "", ".crewbus/config.toml": own})
    assert config == {"base": "main", "setup": "go mod download", "checks": {"default": "make"}}
    subprocess.run([PROGRAM, "init", "--undo", "--yes"], cwd=repo.path, check=True)
    assert (repo.path / ".crewbus/config.toml").read_text() == own


def test_the_user_s_own_setup_stays(repo):
    assert propose(repo, {"go.mod": "", ".crewbus/config.toml": 'setup = "make deps"'})["setup"] == "make deps"


def test_the_proposed_check_passes_only_after_the_proposed_setup(repo, monkeypatch, tmp_path):
    package = {"scripts": {"test": "node -e 'require(\"helper\")'"}, "devDependencies": {"helper": "file:lib/helper"}}
    files = {"package.json": json.dumps(package), "lib/helper/package.json": "{}", "lib/helper/index.js": ""}
    config = propose(repo, files)
    monkeypatch.setenv("HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("npm_config_offline", "true")

    def passes(command):
        return subprocess.run(command, shell=True, cwd=repo.path, timeout=PATIENCE).returncode == 0

    assert not passes(config["checks"]["default"])
    assert passes(config["setup"])
    assert passes(config["checks"]["default"])
