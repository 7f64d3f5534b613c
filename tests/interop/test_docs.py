"""The commands in the docs run as they are written, and the tests that they name exist."""

import re
import subprocess

import pytest

import support
import vendor
from outsiders import Forecaster, Shouter, serving
from support import PROGRAM, ROOT

# A block that holds one of these is not run here.
EXCUSED = {
    "cargo ": "it builds",
    "benches/run": "it is the benchmark",
    "tests/run interop": "it runs a part of this suite, on projects that the reader has cloned",
    "docker compose": "it needs Docker; the fault suite runs the same file",
    "crewbus broker": "it takes the usual ports; tests/it/serve.rs does the same on free ones",
}
# What would wait for a person or for ever, or call the world, and what stands in for it.
EVERYWHERE = {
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
}
TASKS = "for n in 1 2 3 4 5 6 7; do crewbus task add $n; done"
# What each page takes for granted.
GIVEN = {
    "README": "crewbus init --yes --harness claude-code",
    "a2a": "crewbus agent add ana",
    "evals": "crewbus agent add guide",
    "assumptions": "mkdir scripts; echo '#!/bin/sh' > scripts/try-paging; chmod +x scripts/try-paging",
    "backups": r"""head=$(crewbus --json ledger verify | sed 's/.*"head":"\([^"]*\).*/\1/')""",
    "cost": f"crewbus agent add ana; {TASKS}",
    "crew": """mkdir .crewbus; echo 'checks.unit = "true"' > .crewbus/config.toml; git add .; git commit -m A""",
    "decisions": TASKS,
    "status": "crewbus agent add ana",
    "tools": "echo key > key.txt",
    "open-floor": "crewbus token issue ana",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    return "".join(block for block in blocks(page, "sh") if not any(word in block for word in EXCUSED))


def write_files(page, directory, swap):
    """A YAML block that begins with its file's name is that file."""
    for name, text in re.findall(r"^```yaml\n# (\S+\.yml)\n(.*?)^```", page.read_text(), re.M | re.S):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(swap(text))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_a_pages_commands_run(page, bus, repo, tmp_path):
    (shims := tmp_path / "shims").mkdir()
    (shims / "crewbus").write_text(f'#!/bin/sh\n[ -n "$CREWBUS_TOKEN" ] || set -- --chief "$@"\nexec {PROGRAM} "$@"\n')
    (shims / "crewbus").chmod(0o755)
    path = f"{shims}:{support.TOOLS}/npm/node_modules/.bin:{bus.chief.env['PATH']}"
    weather, plan = Forecaster("weather"), '{"tasks": [{"id": "csv", "title": "Export", "files": ["a.py"]}]}'
    with (
        Shouter() as remote,
        serving(weather.answer) as bot,
        serving(lambda *_: (200, '{"name": "Ada"}')) as service,
        vendor.serve(bus.home) as model,
    ):
        model.answer = lambda messages: plan if "CSV" in str(messages) else "Lima"
        addresses = {
            "agent.example": remote.url,
            "bot.example": bot,
            "crm.example": service,
            "hooks.example.com": service,
        }
        swaps = (
            EVERYWHERE | {f"https://{host}": url for host, url in addresses.items()} | {"method: GET": "method: POST"}
        )

        def swap(text):
            return re.sub("|".join(map(re.escape, swaps)), lambda found: swaps[found[0]], text)

        write_files(page, repo.path, swap)
        if page.stem == "evals":
            (repo.path / "prompts").mkdir()
            case = {"eval_id": "peru", "input": "Peru?", "assertions": [{"type": "contains", "value": "Lima"}]}
            (repo.path / "evals").mkdir()
            (repo.path / "evals/capitals.yml").write_text(str({"provider": "fake", "cases": [case]}))
            (repo.path / "prompts/capitals.md").write_text(blocks(page, "markdown")[0])
            vendor.write_prompt(repo.path / "prompts", "base", "Be kind.")
        script = GIVEN.get(page.stem, "") + "\n" + swap(commands(page))
        run = bus.chief.at(repo.path).spawn(
            "sh", "-exc", f"trap 'crewbus stop' EXIT\n{script}", PATH=path, HOME=str(tmp_path)
        )
        assert run.wait() == 0, run.stderr[-3000:]


def test_every_test_that_the_requirements_name_exists():
    rows = [row.split(" | ") for row in (ROOT / "docs/requirements.md").read_text().splitlines()]
    named = {name for row in rows if len(row) == 3 for name in re.findall(r"`(\w+)`", row[2])}
    found = subprocess.run(
        ["git", "grep", "-ohE", r"(fn|def) \w+", "*.rs", "*.py"], cwd=ROOT, capture_output=True, text=True
    )
    assert len(named) > 100 and named - set(found.stdout.split()) == set()
