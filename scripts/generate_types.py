#!/usr/bin/env python3
"""Generates the types of the dashboard's page and of the Python client from `schemas/`.

Run it after a change to the schemas or to the page's `requests.json`, and commit what it writes. It uses the tools
that `tests/install-tools` installs.
"""

import argparse
import difflib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target") / "tools"
PAGE_REQUESTS = ROOT / "services/dashboard/page/requests.json"
PAGE_OUTPUT = ROOT / "services/dashboard/page/generated.d.ts"
PYTHON_OUTPUT = ROOT / "bus/python/src/crewbus/_generated.py"
NOTICE = "Generated from `schemas/` by `scripts/generate_types.py`. Do not edit it."

# The types that get a name. Each is found by its place in a reply: a verb, and then a path of fields. Lists and maps on
# the way are entered. So the names here are our own, and do not change when a schema renames one of its `$defs`.
# A path that begins with `request.` is in the verb's request instead.
PAGE_TYPES = {
    "AgentSnapshot": "status/show agent",
    "Artifact": "artifacts/read request.artifact",
    "Attempt": "delegation/show task.history",
    "Budget": "usage/budgets budgets",
    "Confidence": "memory/trust kinds",
    "Conversation": "ofp/list conversations",
    "DiffSummary": "artifacts/read summary",
    "Escalation": "escalation/show escalation",
    "EscalationOption": "escalation/show escalation.options",
    "FixEvidence": "delegation/show task.submission.evidence",
    "Lease": "lease/list leases",
    "LeaseWaiter": "lease/list waiters",
    "LineComment": "delegation/show task.reworks.comments",
    "Mail": "mail/inbox messages",
    "Member": "access/whoami member",
    "OutcomeCosts": "usage/tasks total",
    "Priority": "delegation/show task.priority",
    "PromptSummary": "prompts/list prompts",
    "PromptVersion": "prompts/history versions",
    "RegisteredAgent": "registry/show agent",
    "ReworkRequest": "delegation/show task.reworks",
    "Role": "access/whoami member.roles",
    "StackSummary": "delegation/board stacks",
    "Submission": "delegation/show task.submission",
    "Target": "delegation/board claimed.target",
    "Task": "delegation/show task",
    "TaskState": "delegation/show task.state",
    "TaskSummary": "delegation/board claimed",
    "Usage": "usage/cost rows",
}
PYTHON_TYPES = {
    "Decision": "escalation/show escalation.decision",
    "Escalation": "escalation/show escalation",
    "Message": "mail/inbox messages",
    "Option": "escalation/show escalation.options",
    "Priority": "delegation/show task.priority",
    "Task": "delegation/show task",
}

# These verbs have subjects of their own. Any other verb's subject is `cmd.<service>.<verb>`.
CUSTOM_SUBJECTS = {"mail/send": "send", "status/report": "asp", "escalation/raise": "escalate"}
# Every command accepts these fields, and the page uses neither.
COMMON_REQUEST_FIELDS = ("request_id", "wait_ms")
# Keywords that are copied as they are. A type cannot express the others, such as `maxLength` and `if`.
COPIED_KEYWORDS = ("type", "enum", "const", "required", "description")


@dataclass(frozen=True)
class VerbSchemas:
    request: Schema
    reply: Schema


def load_schemas(verb: str) -> VerbSchemas:
    """Reads the schemas of a verb such as `delegation/show`. Its row in `subjects.md` links to both."""
    subject = CUSTOM_SUBJECTS.get(verb, "cmd." + verb.replace("/", "."))
    for row in (ROOT / "subjects.md").read_text().splitlines():
        if row.startswith(f"| [`{subject}`]"):
            paths = re.findall(r"\]\((schemas/[^)]+)\)", row)
            request = json.loads((ROOT / paths[0]).read_text())
            reply = json.loads((ROOT / paths[-1]).read_text())
            return VerbSchemas(request, reply)
    sys.exit(f"subjects.md lists no verb {verb}")


def resolve(reference: Schema, document: Schema) -> Schema:
    """Returns the definition that a `$ref` points to."""
    definition: Schema = document["$defs"][reference["$ref"].removeprefix("#/$defs/")]
    return definition


def element_definition(field: Schema, document: Schema) -> Schema:
    """Returns the definition of what a field holds, looking through lists, maps and "or null"."""
    while "$ref" not in field:
        if "anyOf" in field:
            field = field["anyOf"][0]
        elif "items" in field:
            field = field["items"]
        else:
            field = field["additionalProperties"]
    return resolve(field, document)


@dataclass(frozen=True)
class NamedType:
    name: str
    definition: Schema
    # The schema file in which the definition's own references are resolved.
    document: Schema


def find_type(name: str, place: str) -> NamedType:
    verb, path = place.split()
    schemas = load_schemas(verb)
    document = schemas.request if path.startswith("request.") else schemas.reply
    definition = document
    for field in path.removeprefix("request.").split("."):
        definition = element_definition(definition["properties"][field], document)
    return NamedType(name, definition, document)


class Bundler:
    """Merges parts of many schema files into one schema, whose only `$defs` are the named types.

    Any other definition is written out in place. With `opaque_objects`, an object that has no name becomes a plain
    dictionary instead.
    """

    def __init__(self, places: dict[str, str], *, opaque_objects: bool) -> None:
        self._types = [find_type(name, place) for name, place in places.items()]
        self._opaque_objects = opaque_objects

    def definitions(self) -> Schema:
        return {named.name: self.simplify(named.definition, named.document) for named in self._types}

    def simplify(self, schema: Schema | bool, document: Schema) -> Schema:
        """Returns a copy of the schema that has only what a type can express."""
        if isinstance(schema, bool):
            return {}  # `true` allows any value.

        simple = {keyword: schema[keyword] for keyword in COPIED_KEYWORDS if keyword in schema}
        if "$ref" in schema:
            return self._replace_reference(schema, document) | simple

        if "properties" in schema:
            fields = schema["properties"]
            simple["properties"] = {name: self.simplify(field, document) for name, field in fields.items()}
        if "items" in schema:
            simple["items"] = self.simplify(schema["items"], document)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                simple[keyword] = [self.simplify(variant, document) for variant in schema[keyword]]

        other_fields = schema.get("additionalProperties")
        if other_fields is True:
            simple["additionalProperties"] = True
        elif other_fields:
            simple["additionalProperties"] = self.simplify(other_fields, document)
        return simple

    def _replace_reference(self, reference: Schema, document: Schema) -> Schema:
        definition = resolve(reference, document)
        for named in self._types:
            if named.definition == definition:
                return {"$ref": f"#/$defs/{named.name}"}

        if self._opaque_objects and is_object(definition):
            return {"type": "object"}
        inlined = self.simplify(definition, document)
        inlined.pop("description", None)  # It would be repeated at every use.
        return inlined


def is_object(schema: Schema) -> bool:
    if "oneOf" in schema:
        return all(is_object(variant) for variant in schema["oneOf"])
    return schema.get("type") == "object"


def object_schema(fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields)}


def run_tool(name: str, arguments: list[str], stdin: str) -> str:
    """Runs one of the installed tools, and returns what it prints."""
    folders = [TOOLS / "python/bin", TOOLS / "npm/node_modules/.bin", os.environ["PATH"], TOOLS / "node/bin"]
    env = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    try:
        result = subprocess.run([name, *arguments], input=stdin, stdout=subprocess.PIPE, text=True, env=env, cwd=ROOT)
    except FileNotFoundError:
        sys.exit(f"{name} is not installed; run tests/install-tools")
    if result.returncode != 0:
        sys.exit(f"{name} failed")
    return result.stdout


def generate_page_types() -> str:
    """Returns the named types, and `Verbs`, which has the request and the reply of each verb in `requests.json`."""
    bundler = Bundler(PAGE_TYPES, opaque_objects=False)
    verbs = {}
    for verb in json.loads(PAGE_REQUESTS.read_text()):
        schemas = load_schemas(verb)
        request = bundler.simplify(schemas.request, schemas.request)
        for field in COMMON_REQUEST_FIELDS:
            request["properties"].pop(field, None)
        reply = bundler.simplify(schemas.reply, schemas.reply)
        verbs[verb] = object_schema({"request": request, "reply": reply})

    bundle = object_schema(verbs) | {"title": "Verbs", "$defs": bundler.definitions()}
    options = ["--additionalProperties=false", "--unreachableDefinitions", f"--bannerComment=// {NOTICE}\n"]
    source = run_tool("json2ts", options, json.dumps(bundle))
    # The doc comments would double the file's length, and the schemas have the same text.
    source = re.sub(r" */\*\*.*?\*/\n", "", source, flags=re.DOTALL)
    return run_tool("biome", ["format", f"--stdin-file-path={PAGE_OUTPUT}"], source)


def generate_python_types() -> str:
    bundle = {"$defs": Bundler(PYTHON_TYPES, opaque_objects=True).definitions()}
    options = [
        "--input-file-type=jsonschema",
        "--output-model-type=typing.TypedDict",
        "--target-python-version=3.11",
        "--skip-root-model",
        "--use-schema-description",
        "--use-field-description",
        "--use-single-line-docstring",
        "--no-formatters",
        f'--custom-file-header="""{NOTICE}"""',
        # Closed dictionaries would make the client depend on `typing_extensions`.
        "--no-use-closed-typed-dict",
        # With postponed annotations, a TypedDict does not know at run time which of its keys are required.
        "--disable-future-imports",
    ]
    source = run_tool("datamodel-codegen", options, json.dumps(bundle))
    source = run_tool("ruff", ["check", "--fix-only", "--quiet", f"--stdin-filename={PYTHON_OUTPUT}"], source)
    return run_tool("ruff", ["format", f"--stdin-filename={PYTHON_OUTPUT}"], source)


def check(outputs: dict[Path, str]) -> None:
    """Prints how the files differ from what they should be, and fails if any does."""
    differences: list[str] = []
    for path, expected in outputs.items():
        actual = path.read_text() if path.exists() else ""
        name = str(path.relative_to(ROOT))
        differences += difflib.unified_diff(actual.splitlines(), expected.splitlines(), name, name, lineterm="")
    if differences:
        print("\n".join(differences))
        sys.exit("the generated types are out of date; run scripts/generate_types.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    arguments = parser.parse_args()

    outputs = {PAGE_OUTPUT: generate_page_types(), PYTHON_OUTPUT: generate_python_types()}
    if arguments.check:
        check(outputs)
    else:
        for path, text in outputs.items():
            path.write_text(text)


if __name__ == "__main__":
    main()
