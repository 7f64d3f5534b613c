#!/bin/sh
# Takes two agents to level 3 of `crewbus audit`, on a bus of their own. It needs llama.cpp's server, whose address is
# the argument, and the Python client.
set -eu
address=${1:-http://127.0.0.1:8080}
room=$(mktemp -d)
cp -R "$(dirname "$0")" "$room/project"
cd "$room/project"
export CREWBUS_HOME="$room/home" OPENAI_BASE_URL="$address/v1"
crewbus up --json --port 0 --http-port 0 >"$room/ready" &
bus=$!
trap 'kill $bus; wait; rm -rf "$room"' EXIT
until [ -s "$room/ready" ]; do kill -0 $bus && sleep 0.1; done
chief() { crewbus --chief "$@"; }

sed "s|http://127.0.0.1:8080|$address|" tools/tokenize.yml >"$room/tokenize.yml"
chief tool publish "$room/tokenize.yml"
chief agent apply agents
chief price set smol --input 0.01 --output 0.02
chief prompt deploy prompts

chief run guide --lease lesson:capitals -- sh -ec '
    crewbus ask openai:smol "What is the capital of Italy?" --prompt-id capitals --set max_tokens=32
    crewbus tool call tokenize "{\"content\": \"Rome\"}"'
chief run tutor -- "${PYTHON:-python3}" tutor.py
chief decisions mark d-1 accepted
chief decisions mark d-2 accepted

# The services hear of the marks a moment later.
for _ in 1 2 3 4 5 6 7 8 9 10; do chief audit | grep -q "Level 3" && break || sleep 0.5; done
chief audit
