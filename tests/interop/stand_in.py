"""Plays a harness's process: it runs hooks, shell commands and an MCP server as its children, one JSON line each."""

import json
import subprocess
import sys

server = None
for line in sys.stdin:
    order = json.loads(line)
    if "mcp" in order:
        server = server or subprocess.Popen(
            ["crewbus", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        print(json.dumps(order["mcp"]), file=server.stdin, flush=True)
        answer = json.loads(server.stdout.readline()) if "id" in order["mcp"] else None
    else:
        done = subprocess.run(order["run"], shell=True, input=order["input"], capture_output=True, text=True)
        answer = [done.returncode, done.stdout, done.stderr]
    print(json.dumps(answer), flush=True)
