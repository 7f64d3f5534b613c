"""A session of a harness with no model in it. The test decides what it does, and the hooks' input is the real one's."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

GEMINI = {
    "UserPromptSubmit": "BeforeAgent",
    "PreToolUse": "BeforeTool",
    "PostToolUse": "AfterTool",
    "Stop": "AfterAgent",
}


def denial(output):
    specific = output.get("hookSpecificOutput", {})
    if specific.get("permissionDecision") == "deny":
        return specific["permissionDecisionReason"]
    assert "permissionDecision" not in specific, "an allow would skip the user's own prompt"
    return output["reason"] if output.get("decision") else None


def context(output):
    return output.get("hookSpecificOutput", {}).get("additionalContext", "")


class Session:
    def __init__(self, harness, directory, scratch, **variables):
        self.harness, self.directory, self.id, self._calls = harness, Path(directory), str(uuid.uuid4()), 0
        # crewbus knows a harness by its process's name.
        program = scratch / harness.removesuffix("-code")
        if not program.exists():
            program.symlink_to(Path(sys.executable).resolve())
        command = [program, Path(__file__).with_name("stand_in.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=directory, env=os.environ | variables, **pipes)

    def _order(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def sh(self, command, text=""):
        """Runs a command as a script would, with no hook before it."""
        return subprocess.CompletedProcess(command, *self._order(run=command, input=text))

    def hook(self, event, **fields):
        event = GEMINI.get(event, event) if self.harness == "gemini" else event
        text = json.dumps({"session_id": self.id, "cwd": str(self.directory), "hook_event_name": event, **fields})
        done = self.sh(f"crewbus hook {self.harness}", text)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")

    def start(self, source="startup"):
        return self.hook("SessionStart", source=source)

    def prompt(self):
        return self.hook("UserPromptSubmit", prompt="Go on")

    def before_edit(self, path, **fields):
        tool, arguments = {
            "claude-code": ("Write", {"file_path": str(self.directory / path)}),
            "codex": ("apply_patch", {"command": f"*** Begin Patch\n*** Update File: {path}\n*** End Patch"}),
            "gemini": ("write_file", {"file_path": path}),
        }[self.harness]
        return self.hook("PreToolUse", tool_name=tool, tool_input=arguments, **fields)

    def edit(self, path, text=None):
        """Makes an edit that must be allowed, and gives all that the model is told round it."""
        before = self.before_edit(path)
        assert denial(before) is None
        (self.directory / path).write_text(text or f"by {self.id}\n")
        return context(before) + context(self.hook("PostToolUse", tool_name="Write"))

    def shell(self, command):
        """Runs a command as the shell tool does. It gives the hook's denial, or else how the command ended."""
        tool = "run_shell_command" if self.harness == "gemini" else "Bash"
        if denied := denial(self.hook("PreToolUse", tool_name=tool, tool_input={"command": command})):
            return denied
        done = self.sh(command)
        self.hook("PostToolUse", tool_name=tool)
        return done

    def tool(self, name, **arguments):
        if not self._calls:
            hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}}
            self._order(mcp={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
            self._order(mcp={"jsonrpc": "2.0", "method": "notifications/initialized"})
        self._calls += 1
        call = {"name": name, "arguments": arguments}
        answer = self._order(mcp={"jsonrpc": "2.0", "id": self._calls, "method": "tools/call", "params": call})
        return answer["result"]["structuredContent"]

    def kill(self):
        self.process.kill()
        self.process.communicate()
