"""Checks the docs: their commands run as they are written, their links resolve, and the tests that they name exist.

All the `sh` blocks of one page run in order, as one script, in a new repository with a bus of its own.
"""

import contextlib
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import fake_provider
import support
from external_agents import UppercaseAgent, WeatherBot, serve_json_posts
from support import PROGRAM, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# A block that contains one of these texts is not run here, for the reason given.
SKIPPED_COMMANDS = {
    "cargo ": "it builds",
    "benches/run": "it is the benchmark",
    "tests/run": "it runs a part of this suite, on projects that the reader has cloned",
    "docker compose": "it needs Docker; the fault suite runs the same file",
    "crewbus broker": "it takes the usual ports; tests/it/serve.rs does the same on free ones",
}

# Text that is replaced on every page. The original is a placeholder, or would wait for a person, run for ever or call
# an outside service. `fake` is the provider that `fake_provider.serve` adds.
REPLACEMENTS = {
    "crewbus init ": "crewbus init --yes --harness claude-code ",
    "crewbus dashboard ": "crewbus dashboard --print ",
    "crewbus status --watch": "crewbus status",
    "crewbus demo --stay": "crewbus demo --help",
    "crewbus ofp follow": "crewbus ofp show",
    "crewbus work ana --with claude-code": "crewbus work ana --until-idle --with claude-code",
    "crewbus work ana --with ollama:llama3": "crewbus work ana --until-idle --with fake",
    "--role triage --": "--role triage --until-idle --",
    "crewbus judge --": "crewbus task cancel t-1; crewbus judge --until-idle --",
    "YOUR-AGENT": "true",
    "\nclaude ": "\nclaude --version ",
    "ollama:llama3": "fake",
    "openai:MODEL": "fake",
    "claude-code,codex-cli": "fake,fake",
    "--with claude-code --draft": "--with fake --draft",
    "cd ~/your-project": "",
    "1276:f47d85d0…": '"$head"',
    'with = "claude-code"': 'command = "true"',
    # The stand-in for a tool's API answers only POST.
    "method: GET": "method: POST",
}

WAIT_FOR_ALL_TASKS = "while crewbus task list | grep -qE ' (blocked|ready|claimed|verifying) '; do sleep 0.2; done"
APPROVE_SHIPPING = r"""crewbus decide "$(crewbus --json ship | sed 's/.*"escalation_id":"\([^"]*\).*/\1/')" merge"""

# Text that is replaced on one page only. These override `REPLACEMENTS`.
PAGE_REPLACEMENTS = {
    "tutorial": {
        # The test has a home already, with a bus on free ports.
        "export CREWBUS_HOME=~/crewbus-tutorial/bus": "",
        # The reader watches until the tasks are done.
        "crewbus status --watch": WAIT_FOR_ALL_TASKS,
        # The reader presses the key for `merge`.
        "crewbus ship": APPROVE_SHIPPING,
    },
}

ADD_SEVEN_TASKS = "for n in 1 2 3 4 5 6 7; do crewbus task add $n; done"
FINISH_FOUR_TASKS = f"""
mkdir .crewbus
echo 'checks.default = "true"' > .crewbus/config.toml
echo 'workers.builder.command = "echo new > $CREWBUS_TASK_ID.txt"' >> .crewbus/config.toml
git add .crewbus; git commit -m "Add a crew"
crewbus start
for n in 1 2 3 4; do crewbus task add $n; done
{WAIT_FOR_ALL_TASKS}
"""

# Commands that run first, to create what a page assumes that its reader already has.
PAGE_SETUP = {
    "a2a": "crewbus agent add ana",
    "assumptions": "mkdir scripts; echo '#!/bin/sh' > scripts/try-paging; chmod +x scripts/try-paging",
    "backups": r"""head=$(crewbus --json ledger verify | sed 's/.*"head":"\([^"]*\).*/\1/')""",
    "cost": f"crewbus agent add ana; {ADD_SEVEN_TASKS}",
    "crew": """mkdir .crewbus; echo 'checks.unit = "true"' > .crewbus/config.toml; git add .; git commit -m A""",
    "decisions": ADD_SEVEN_TASKS,
    "evals": "crewbus agent add guide",
    "open-floor": "crewbus token issue ana",
    "review": FINISH_FOUR_TASKS,
    "shipping": FINISH_FOUR_TASKS,
    "status": "crewbus agent add ana",
    "tools": "echo key > key.txt",
    "tutorial": "export GIT_AUTHOR_NAME=You GIT_COMMITTER_NAME=You EMAIL=you@example.com",
}


def code_blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def runnable_commands(page: Path) -> str:
    """The page's `sh` blocks as one script, without the blocks that are skipped."""
    script = ""
    for block in code_blocks(page, "sh"):
        if not any(command in block for command in SKIPPED_COMMANDS):
            script += block
    return script


def replace_all(text: str, replacements: dict[str, str]) -> str:
    """Makes all the replacements in one pass, so that the result of one is never replaced again."""
    pattern = "|".join(re.escape(original) for original in replacements)
    return re.sub(pattern, lambda match: replacements[match[0]], text)


def write_yaml_files(page: Path, directory: Path, replacements: dict[str, str]) -> None:
    """Saves each YAML block whose first line is a comment with a file name, such as `# tools/get_lead.yml`."""
    for name, text in re.findall(r"^```yaml\n# (\S+\.yml)\n(.*?)^```", page.read_text(), re.M | re.S):
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(replace_all(text, replacements))


def write_prompt_files(page: Path, directory: Path) -> None:
    """Saves the prompt that evals.md shows, with the base and the eval suite that it refers to."""
    prompts = directory / "prompts"
    prompts.mkdir()
    (prompts / "capitals.md").write_text(code_blocks(page, "markdown")[0])
    fake_provider.write_prompt(prompts, "base", "Be kind.")

    evals = directory / "evals"
    evals.mkdir()
    case = {"eval_id": "peru", "input": "Peru?", "assertions": [{"type": "contains", "value": "Lima"}]}
    (evals / "capitals.yml").write_text(json.dumps({"provider": "fake", "cases": [case]}))


def write_chief_shim(directory: Path) -> None:
    """Writes a `crewbus` that adds `--chief`. The reader types on a terminal, where that flag is not needed."""
    directory.mkdir()
    shim = directory / "crewbus"
    shim.write_text(f'#!/bin/sh\n[ -n "$CREWBUS_TOKEN" ] || set -- --chief "$@"\nexec {PROGRAM} "$@"\n')
    shim.chmod(0o755)


def answer_as_model(messages: list[dict[str, str]]) -> str:
    """Gives a plan for the goal in providers.md, and to any other prompt the answer that evals.md expects."""
    if "CSV" in str(messages):
        return '{"tasks": [{"id": "csv", "title": "Export", "files": ["a.py"]}]}'
    return "Lima"


@contextlib.contextmanager
def stand_in_servers(home: Path) -> Iterator[dict[str, str]]:
    """Runs a local server for each outside service in the docs, and maps the docs' addresses to the local ones."""
    weather = WeatherBot("weather")
    with (
        UppercaseAgent() as a2a_agent,
        serve_json_posts(weather.answer) as open_floor_url,
        serve_json_posts(lambda *_: (200, '{"name": "Ada"}')) as api_url,
        fake_provider.serve(home) as model,
    ):
        model.answer = answer_as_model
        yield {
            "https://agent.example": a2a_agent.url,
            "https://bot.example": open_floor_url,
            "https://crm.example": api_url,
            "https://hooks.example.com": api_url,
        }


@pytest.mark.parametrize("page", [page for page in PAGES if runnable_commands(page)], ids=lambda page: page.stem)
def test_a_pages_commands_run(page, bus, repo, tmp_path):
    shims = tmp_path / "shims"
    write_chief_shim(shims)
    path = f"{shims}:{support.TOOLS}/npm/node_modules/.bin:{bus.chief.env['PATH']}"

    with stand_in_servers(bus.home) as addresses:
        replacements = REPLACEMENTS | PAGE_REPLACEMENTS.get(page.stem, {}) | addresses
        write_yaml_files(page, repo.path, replacements)
        if page.stem == "evals":
            write_prompt_files(page, repo.path)

        setup = PAGE_SETUP.get(page.stem, "")
        commands = replace_all(runnable_commands(page), replacements)
        script = f"trap 'crewbus stop' EXIT\n{setup}\n{commands}"
        shell = bus.chief.at(repo.path).spawn("sh", "-exc", script, PATH=path, HOME=str(tmp_path))

        assert shell.wait() == 0, shell.stderr[-3000:]


def git_output(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout


def text_outside_code_blocks(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def link_targets(page: Path) -> list[str]:
    """Where each of the page's links and images points."""
    text = re.sub(r"`[^`\n]*`", "", text_outside_code_blocks(page))
    return re.findall(r"\]\(([^)\s]+)\)", text)


def heading_anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings. A heading that is repeated gets `-1`, `-2` and so on."""
    anchors = set()
    for heading in re.findall(r"^#+ +(.+)$", text_outside_code_blocks(page), re.M):
        without_link_targets = re.sub(r"\]\([^)]*\)", "", heading)
        without_punctuation = re.sub(r"[^\w\- ]", "", without_link_targets)
        name = without_punctuation.lower().replace(" ", "-")

        anchor = name
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{name}-{repeats}"
        anchors.add(anchor)
    return anchors


def is_broken_link(page: Path, target: str) -> bool:
    """Whether a relative link points to a file or a heading that does not exist. Links to other sites are not tried."""
    url = urlsplit(target)
    if url.scheme:
        return False

    file = page.parent / unquote(url.path) if url.path else page
    if not file.exists():
        return True
    if url.fragment and file.suffix == ".md":
        return url.fragment not in heading_anchors(file)
    return False


def test_every_relative_link_and_anchor_resolves():
    # The preface's links are relative to subjects.md, which includes it, and are checked there.
    names = git_output("ls-files", "*.md", ":!*subjects-preface.md").splitlines()
    assert "README.md" in names

    broken = []
    for name in names:
        for target in link_targets(ROOT / name):
            if is_broken_link(ROOT / name, target):
                broken.append(f"{name}: {target}")

    assert broken == []


def test_every_test_that_the_requirements_name_exists():
    named_tests = set()
    for line in (ROOT / "docs/requirements.md").read_text().splitlines():
        # The tables' columns are the section, the requirement and its tests.
        cells = line.split(" | ")
        if len(cells) == 3:
            named_tests.update(re.findall(r"`(\w+)`", cells[2]))

    function_names = set(git_output("grep", "-ohE", r"(fn|def) \w+", "*.rs", "*.py").split())

    assert len(named_tests) > 100
    assert named_tests - function_names == set()
