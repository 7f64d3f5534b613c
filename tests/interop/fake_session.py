"""A session of a harness, with no harness and no model in it.

The test decides what the session does. The hooks get the same input as the real harness would give them.
"""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

# Gemini CLI's names for the hook events. The tests use the names of Claude Code and Codex.
GEMINI_EVENT_NAMES = {
    "UserPromptSubmit": "BeforeAgent",
    "PreToolUse": "BeforeTool",
    "PostToolUse": "AfterTool",
    "Stop": "AfterAgent",
}
MCP_INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "0"},
}


def denial_reason(hook_output):
    """Returns the reason that a hook gave for blocking an action, or `None` if it let the action go on."""
    specific = hook_output.get("hookSpecificOutput", {})
    if specific.get("permissionDecision") == "deny":
        return specific["permissionDecisionReason"]
    assert "permissionDecision" not in specific, "an allow would skip the user's own prompt"
    return hook_output["reason"] if hook_output.get("decision") else None


def added_context(hook_output):
    """Returns the text that a hook adds to the model's context."""
    return hook_output.get("hookSpecificOutput", {}).get("additionalContext", "")


class FakeSession:
    """Drives `fake_harness_process.py`, so that hooks and commands run as children of a harness's process."""

    def __init__(self, harness, directory, scratch, **variables):
        self.harness = harness
        self.directory = Path(directory)
        self.id = str(uuid.uuid4())
        self._mcp_calls = 0

        # crewbus recognises a harness by the name of its process, so Python runs under that name.
        program = scratch / harness.removesuffix("-code")
        if not program.exists():
            program.symlink_to(Path(sys.executable).resolve())
        self.process = subprocess.Popen(
            [program, Path(__file__).with_name("fake_harness_process.py")],
            cwd=directory,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _request(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def run_without_hooks(self, command, stdin=""):
        """Runs a shell command as a script would, with no hook before it."""
        result = self._request(run=command, input=stdin)
        return subprocess.CompletedProcess(command, result["returncode"], result["stdout"], result["stderr"])

    def hook(self, event, **fields):
        """Runs `crewbus hook` for an event, and returns its output."""
        if self.harness == "gemini":
            event = GEMINI_EVENT_NAMES.get(event, event)
        hook_input = {"session_id": self.id, "cwd": str(self.directory), "hook_event_name": event, **fields}

        result = self.run_without_hooks(f"crewbus hook {self.harness}", json.dumps(hook_input))
        assert result.stderr == ""
        assert result.returncode == 0
        return json.loads(result.stdout or "{}")

    def start(self, source="startup"):
        return self.hook("SessionStart", source=source)

    def prompt(self):
        return self.hook("UserPromptSubmit", prompt="Go on")

    def before_edit(self, path, **fields):
        """Runs the hook that comes before an edit of this file, and returns its output. It makes no edit."""
        if self.harness == "claude-code":
            tool = "Write"
            arguments = {"file_path": str(self.directory / path)}
        elif self.harness == "codex":
            tool = "apply_patch"
            arguments = {"command": f"*** Begin Patch\n*** Update File: {path}\n*** End Patch"}
        else:
            tool = "write_file"
            arguments = {"file_path": path}
        return self.hook("PreToolUse", tool_name=tool, tool_input=arguments, **fields)

    def edit(self, path):
        """Makes an edit that must be allowed. Returns the context that the hooks add before it and after it."""
        before = self.before_edit(path)
        assert denial_reason(before) is None
        (self.directory / path).write_text(f"by {self.id}\n")
        after = self.hook("PostToolUse", tool_name="Write")
        return added_context(before) + added_context(after)

    @property
    def _shell_tool(self):
        return "run_shell_command" if self.harness == "gemini" else "Bash"

    def _before_shell(self, command):
        return self.hook("PreToolUse", tool_name=self._shell_tool, tool_input={"command": command})

    def shell(self, command):
        """Runs a command as the shell tool does, between its hooks. The first hook must allow it."""
        assert not denial_reason(self._before_shell(command))
        result = self.run_without_hooks(command)
        self.hook("PostToolUse", tool_name=self._shell_tool)
        return result

    def denied_shell(self, command):
        """Asks to run a command that the hook must deny, and returns the reason."""
        reason = denial_reason(self._before_shell(command))
        assert reason, f"the hook allowed: {command}"
        return reason

    def call_tool(self, name, **arguments):
        """Calls a tool of `crewbus mcp`, and returns its structured result. The first call starts the server."""
        if self._mcp_calls == 0:
            self._request(mcp={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": MCP_INITIALIZE_PARAMS})
            self._request(mcp={"jsonrpc": "2.0", "method": "notifications/initialized"})

        self._mcp_calls += 1
        call = {"name": name, "arguments": arguments}
        reply = self._request(mcp={"jsonrpc": "2.0", "id": self._mcp_calls, "method": "tools/call", "params": call})
        return reply["result"]["structuredContent"]

    def kill(self):
        self.process.kill()
        self.process.communicate()
