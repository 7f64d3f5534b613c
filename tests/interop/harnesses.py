"""Runs the real Claude Code, Codex CLI and Gemini CLI against the scripted model, and against nothing else.

    harness = HARNESSES["codex"]
    env = harness.setup(home, model.url, project)
    subprocess.run(harness.headless("Fix it"), cwd=project, env=env, stdin=subprocess.DEVNULL)

Pass the environment whole, not merged into `os.environ`: it is built from scratch so that no real credential, proxy
or setting of the developer's can reach a harness. Each is set to retry a failed request only once, to save time.
"""

import json
import os
import shlex
import shutil
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

API_KEY = "not-a-real-key"
REPOSITORY = Path(__file__).resolve().parents[2]


def programs() -> Path:
    """The directory that holds `claude`, `codex` and `gemini`."""
    if chosen := os.environ.get("CREWBUS_HARNESSES"):
        return Path(chosen).resolve()
    return REPOSITORY / (os.environ.get("CARGO_TARGET_DIR") or "target") / "tools/npm/node_modules/.bin"


def processes_mentioning(folder: Path) -> list[str]:
    """The command lines of the processes that have `folder` in an argument or a variable, other than this one."""
    listing = subprocess.check_output(["ps", "axeww", "-o", "pid=,command="], env={"PATH": os.environ["PATH"]})
    rows = (line.split(maxsplit=1) for line in listing.decode(errors="replace").splitlines())
    return [command[:200] for pid, command in rows if f"{folder}/" in command and int(pid) != os.getpid()]


def _write(path: Path, content: str | dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


class Harness(ABC):
    name: str
    """What `crewbus` calls it."""
    command: str

    @property
    def program(self) -> Path:
        return programs() / self.command

    def setup(
        self,
        home: Path,
        model_url: str,
        project: Path | None = None,
        worktrees: Path | None = None,
        path: Iterable[Path] = (),
    ) -> dict[str, str]:
        """Fill `home` with the user's settings, and return the harness's whole environment.

        `project` and its worktrees under `worktrees` are trusted as if the user had accepted every dialog. Call this
        after `crewbus init` has written the hooks, or call `trust_hooks` then. `path` goes at the front of PATH.
        """
        home = Path(home).resolve()
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        tools = [Path(found).parent for found in map(shutil.which, ("node", "git")) if found]
        directories = dict.fromkeys(map(str, [*path, programs(), *tools, "/usr/bin", "/bin"]))
        trusted = [Path(directory).resolve() for directory in (project, worktrees) if directory]
        env = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": os.pathsep.join(directories),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "NO_COLOR": "1",
            "DO_NOT_TRACK": "1",
            "npm_config_update_notifier": "false",
        }
        # Codex runs commands in a login shell, and /etc/profile may reset PATH.
        _write(home / ".bash_profile", f"export PATH={shlex.quote(env['PATH'])}\n")
        env |= self._configure(home, model_url, trusted)
        if project:
            self.trust_hooks(Path(project), env)
        return env

    def trust_hooks(self, project: Path, env: dict[str, str]) -> None:  # noqa: B027
        """Approve the hooks that `project` has now. `setup` does this too; only Codex needs it."""

    def list_mcp(self) -> list[str]:
        """The argv that lists the MCP servers that the working directory gets. Gemini prints the list on stderr."""
        return [str(self.program), "mcp", "list"]

    @abstractmethod
    def headless(self, prompt: str) -> list[str]:
        """The argv that runs one prompt with the project's own settings, and prints JSON lines."""

    @abstractmethod
    def _configure(self, home: Path, model_url: str, trusted: list[Path]) -> dict[str, str]:
        """Write the user's settings, and return the variables of this harness alone."""


class ClaudeCode(Harness):
    name = "claude-code"
    command = "claude"

    def headless(self, prompt):
        return [str(self.program), "-p", prompt, "--output-format", "stream-json", "--verbose"]

    def _configure(self, home, model_url, trusted):
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [API_KEY[-20:]], "rejected": []},
            "projects": {str(directory): {"hasTrustDialogAccepted": True} for directory in trusted},
        }
        _write(home / ".claude.json", state)
        return {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": API_KEY,
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
            "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
        }


class Codex(Harness):
    name = "codex"
    command = "codex"

    def headless(self, prompt):
        return [str(self.program), "exec", "--json", prompt]

    def _configure(self, home, model_url, trusted):
        config = f"""\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}

[features]
api_key_model_discovery = false
apps = false
daemon_auto_start = false
daemon_updates = false
plugins = false
remote_plugin = false

[model_providers.scripted]
name = "scripted"
base_url = "{model_url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 1
"""
        for directory in trusted:
            config += f'\n[projects.{json.dumps(str(directory))}]\ntrust_level = "trusted"\n'
        _write(home / ".codex/config.toml", config)
        return {"OPENAI_API_KEY": API_KEY}

    def trust_hooks(self, project, env):
        """Record what `/hooks` would, with the hashes that Codex itself reports."""
        if not (project / ".codex").is_dir():
            return
        messages = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "crewbus-tests", "version": "0"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project.resolve())]}},
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([self.program, "app-server"], cwd=project, env=env, text=True, **pipes) as server:
            deadline = threading.Timer(60, server.terminate)
            deadline.start()
            try:
                print(*map(json.dumps, messages), sep="\n", file=server.stdin, flush=True)
                answer = next((line for line in map(json.loads, server.stdout) if line.get("id") == 2), {})
            finally:
                deadline.cancel()
        if "result" not in answer:
            raise RuntimeError(f"codex app-server did not list the hooks of {project}: {answer}")

        config = Path(env["HOME"]) / ".codex/config.toml"
        settings, _, _ = config.read_text().partition("\n[hooks.state]\n")
        trusted = "".join(
            f'{json.dumps(hook["key"])}.trusted_hash = "{hook["currentHash"]}"\n'
            for hook in answer["result"]["data"][0]["hooks"]
        )
        config.write_text(f"{settings}\n[hooks.state]\n{trusted}")


class Gemini(Harness):
    name = "gemini"
    command = "gemini"

    def headless(self, prompt):
        return [str(self.program), "-p", prompt, "--output-format", "stream-json"]

    def _configure(self, home, model_url, trusted):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
            # A named model, since "auto" asks a second model to choose one.
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "telemetry": {"enabled": False},
        }
        _write(home / ".gemini/settings.json", settings)
        _write(home / ".gemini/trustedFolders.json", {str(directory): "TRUST_FOLDER" for directory in trusted})
        return {"GEMINI_API_KEY": API_KEY, "GOOGLE_GEMINI_BASE_URL": model_url}


HARNESSES: dict[str, Harness] = {harness.name: harness for harness in (ClaudeCode(), Codex(), Gemini())}
