"""Runs the real Claude Code, Codex CLI and Gemini CLI against the scripted model, and against nothing else.

    harness = HARNESSES["codex"]
    env = harness.prepare_home(home, model.url, project)
    subprocess.run(harness.headless_command("Fix it"), cwd=project, env=env, stdin=subprocess.DEVNULL)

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

from support import TIMEOUT_SECONDS, TOOLS, write_file

API_KEY = "not-a-real-key"
MAX_COMMAND_CHARS = 200
SIGNALS = ("traces", "logs", "metrics")


def harness_directory() -> Path:
    """Returns the directory that holds `claude`, `codex` and `gemini`."""
    chosen = os.environ.get("CREWBUS_HARNESSES")
    if chosen:
        return Path(chosen).resolve()
    return TOOLS / "npm/node_modules/.bin"


def processes_mentioning(folder: Path) -> list[str]:
    """Returns the command lines of the other processes that have `folder` in an argument or a variable."""
    listing = subprocess.check_output(["ps", "axeww", "-o", "pid=,command="], env={"PATH": os.environ["PATH"]})
    commands = []
    for line in listing.decode(errors="replace").splitlines():
        pid, command = line.split(maxsplit=1)
        if f"{folder}/" in command and int(pid) != os.getpid():
            commands.append(command[:MAX_COMMAND_CHARS])
    return commands


def _write_json(path: Path, content: dict) -> None:
    write_file(path, json.dumps(content, indent=2))


def _search_path(first: Iterable[Path]) -> str:
    """Returns a PATH with these directories, and then those of the harnesses, Node, git and the system."""
    directories = [*first, harness_directory()]
    for tool in ["node", "git"]:
        found = shutil.which(tool)
        if found:
            directories.append(Path(found).parent)
    directories += [Path("/usr/bin"), Path("/bin")]
    without_repeats = dict.fromkeys(directories)
    return os.pathsep.join(map(str, without_repeats))


class Harness(ABC):
    name: str
    """What `crewbus` calls it."""
    command: str
    """The name of its program."""

    @property
    def program(self) -> Path:
        return harness_directory() / self.command

    def prepare_home(
        self,
        home: Path,
        model_url: str,
        project: Path | None = None,
        worktrees: Path | None = None,
        path: Iterable[Path] = (),
    ) -> dict[str, str]:
        """Fills `home` with the user's settings, and returns the harness's whole environment.

        `project` and its worktrees under `worktrees` are trusted as if the user had accepted every dialog. Call this
        after `crewbus init` has written the hooks, or call `trust_hooks` then. `path` goes at the front of PATH.
        """
        home = Path(home).resolve()
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        trusted = [Path(directory).resolve() for directory in (project, worktrees) if directory]
        env = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": _search_path(path),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "NO_COLOR": "1",
            "DO_NOT_TRACK": "1",
            "npm_config_update_notifier": "false",
        }

        # Codex runs commands in a login shell, and /etc/profile may reset PATH.
        write_file(home / ".bash_profile", f"export PATH={shlex.quote(env['PATH'])}\n")
        env |= self._configure(home, model_url, trusted)
        if project:
            self.trust_hooks(Path(project), env)
        return env

    def trust_hooks(self, project: Path, env: dict[str, str]) -> None:  # noqa: B027
        """Approves the hooks that `project` has now. `prepare_home` does this too; only Codex needs it."""

    def list_mcp_command(self) -> list[str]:
        """Returns the command that lists the working directory's MCP servers. Gemini prints the list on stderr."""
        return [str(self.program), "mcp", "list"]

    def export_telemetry(self, env: dict[str, str], url: str, token: str) -> dict[str, str]:
        """Has it send every OpenTelemetry signal to `url` at once. Returns the variables to add to `env`."""
        return {
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{token}",
            "OTEL_BLRP_SCHEDULE_DELAY": "10",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        } | self._configure_telemetry(Path(env["HOME"]), url, token)

    @abstractmethod
    def _configure_telemetry(self, home: Path, url: str, token: str) -> dict[str, str]:
        """Turns its exporters on, and returns the variables that only this harness needs for that."""

    @abstractmethod
    def headless_command(self, prompt: str) -> list[str]:
        """Returns the command that runs one prompt with the project's own settings, and prints JSON lines."""

    @abstractmethod
    def _configure(self, home: Path, model_url: str, trusted: list[Path]) -> dict[str, str]:
        """Writes the user's settings, and returns the variables that only this harness needs."""


class ClaudeCode(Harness):
    name = "claude-code"
    command = "claude"

    def headless_command(self, prompt):
        return [str(self.program), "-p", prompt, "--output-format", "stream-json", "--verbose"]

    def _configure_telemetry(self, home, url, token):
        return {
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_LOGS_EXPORT_INTERVAL": "10",
            "OTEL_METRIC_EXPORT_INTERVAL": "500",
            **{f"OTEL_{signal.upper()}_EXPORTER": "otlp" for signal in SIGNALS},
        }

    def _configure(self, home, model_url, trusted):
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [API_KEY[-20:]], "rejected": []},
            "projects": {str(directory): {"hasTrustDialogAccepted": True} for directory in trusted},
        }
        _write_json(home / ".claude.json", state)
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

    def headless_command(self, prompt):
        return [str(self.program), "exec", "--json", prompt]

    def _configure_telemetry(self, home, url, token):
        config = home / ".codex/config.toml"
        # Its metrics are sent only if analytics are on. They then go to this exporter in place of the vendor's.
        text = config.read_text().replace("analytics.enabled = false", "analytics.enabled = true")
        for setting, signal in zip(["trace_exporter", "exporter", "metrics_exporter"], SIGNALS, strict=True):
            options = f'endpoint = "{url}/v1/{signal}", protocol = "binary", headers.Authorization = "Bearer {token}"'
            text = text.replace(f' {setting} = "none"', f" {setting}.otlp-http = {{ {options} }}")
        config.write_text(text)
        return {}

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
        write_file(home / ".codex/config.toml", config)
        return {"OPENAI_API_KEY": API_KEY}

    def trust_hooks(self, project, env):
        """Records what Codex's `/hooks` command would, with the hashes that Codex itself reports."""
        if not (project / ".codex").is_dir():
            return
        hooks = self._list_hooks(project, env)

        config = Path(env["HOME"]) / ".codex/config.toml"
        settings, _, _ = config.read_text().partition("\n[hooks.state]\n")
        trusted = "".join(f'{json.dumps(hook["key"])}.trusted_hash = "{hook["currentHash"]}"\n' for hook in hooks)
        config.write_text(f"{settings}\n[hooks.state]\n{trusted}")

    def _list_hooks(self, project, env):
        messages = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "crewbus-tests", "version": "0"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project.resolve())]}},
        ]
        with subprocess.Popen(
            [self.program, "app-server"],
            cwd=project,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as server:
            deadline = threading.Timer(TIMEOUT_SECONDS, server.terminate)
            deadline.start()
            try:
                for message in messages:
                    print(json.dumps(message), file=server.stdin, flush=True)
                replies = (json.loads(line) for line in server.stdout)
                answer = next((reply for reply in replies if reply.get("id") == 2), {})
            finally:
                deadline.cancel()

        if "result" not in answer:
            raise RuntimeError(f"codex app-server did not list the hooks of {project}: {answer}")
        return answer["result"]["data"][0]["hooks"]


class Gemini(Harness):
    name = "gemini"
    command = "gemini"

    def headless_command(self, prompt):
        return [str(self.program), "-p", prompt, "--output-format", "stream-json"]

    def _configure_telemetry(self, home, url, token):
        return {
            "GEMINI_TELEMETRY_ENABLED": "true",
            "GEMINI_TELEMETRY_LOG_PROMPTS": "false",
            "GEMINI_TELEMETRY_OTLP_ENDPOINT": url,
            "GEMINI_TELEMETRY_OTLP_PROTOCOL": "http",
        }

    def _configure(self, home, model_url, trusted):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
            # A named model, since "auto" asks a second model to choose one.
            "model": {"name": "gemini-2.5-pro"},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "telemetry": {"enabled": False},
        }
        _write_json(home / ".gemini/settings.json", settings)
        _write_json(home / ".gemini/trustedFolders.json", {str(directory): "TRUST_FOLDER" for directory in trusted})
        return {"GEMINI_API_KEY": API_KEY, "GOOGLE_GEMINI_BASE_URL": model_url}


HARNESSES: dict[str, Harness] = {harness.name: harness for harness in (ClaudeCode(), Codex(), Gemini())}
