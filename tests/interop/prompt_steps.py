"""Steps for tests in which an agent has a definition and versioned prompts."""

import json
from pathlib import Path

from fake_provider import write_prompt, write_suite
from support import Bus, write_file


class PromptAuthor:
    """Deploys versions of the prompt `style`. Their gate is a suite that the provider `fake` always passes."""

    def __init__(self, bus: Bus, folder: Path):
        self.bus = bus
        self.folder = folder
        folder.mkdir()
        write_suite(folder / "suite.yml", {"ping": "ping"})

    def write(self, text: str, gate: str = "suite.yml") -> Path:
        return write_prompt(self.folder, "style", text, eval_suite=gate)

    def deploy(self, text: str, *flags: str) -> None:
        self.bus.chief.ok("prompt", "deploy", self.write(text), *flags)

    def versions(self) -> list[dict]:
        return self.bus.chief.ok("prompt", "history", "style")["versions"]

    def stages(self) -> list[str]:
        return [version["stage"] for version in self.versions()]

    def marks(self) -> list[tuple[int, int]]:
        """Returns each version's numbers of accepted and of corrected marks."""
        return [(version["results"]["accepted"], version["results"]["corrected"]) for version in self.versions()]


def define(bus: Bus, name: str, **fields: object) -> None:
    """Applies a definition with these fields."""
    path = write_file(bus.logs / f"{name}.yml", json.dumps({"agent_id": name, **fields}))
    bus.chief.ok("agent", "apply", path)


def prompt_versions(attempt: dict) -> list[int]:
    return [reference["version"] for reference in attempt["profile"]["prompt_versions"]]
