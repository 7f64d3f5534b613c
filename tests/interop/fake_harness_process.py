"""The process behind a `FakeSession`. Like a harness, it runs hooks, shell commands and an MCP server as its children.

It reads one JSON request from each line of its input, and prints one line of JSON in reply:

    {"run": COMMAND, "input": TEXT}  ->  {"returncode": ..., "stdout": ..., "stderr": ...}
    {"mcp": MESSAGE}                 ->  the reply of `crewbus mcp`, or null for a notification
"""

import functools
import json
import subprocess
import sys


@functools.cache
def mcp_server():
    """Returns the MCP server, which starts on first use."""
    return subprocess.Popen(["crewbus", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def send_to_mcp_server(message):
    server = mcp_server()
    print(json.dumps(message), file=server.stdin, flush=True)
    if "id" not in message:
        return None
    return json.loads(server.stdout.readline())


def run_command(command, stdin):
    result = subprocess.run(command, shell=True, input=stdin, capture_output=True, text=True)
    return {"returncode": result.returncode, "stdout": result.stdout, "stderr": result.stderr}


def main():
    for line in sys.stdin:
        request = json.loads(line)
        if "mcp" in request:
            reply = send_to_mcp_server(request["mcp"])
        else:
            reply = run_command(request["run"], request["input"])
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
