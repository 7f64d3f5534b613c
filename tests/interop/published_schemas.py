"""Checks of our messages against the JSON schemas that the A2A and Open Floor projects publish."""

import functools
import json

import jsonschema
import openfloor
import referencing

from support import shared


@functools.cache
def _load_schema(path):
    return json.loads(shared(f"data/{path}").read_text())


def check_a2a(value, type_name, version="1.0"):
    """Raises an error unless the value is a valid instance of this A2A type."""
    definitions = _load_schema(f"a2a/a2a-{version}.schema.json")["definitions"]
    if version == "0.3":
        schema = {"definitions": definitions, "$ref": f"#/definitions/{type_name}"}
        jsonschema.Draft7Validator(schema).validate(value)
        return

    # In version 1.0, the definitions' names have spaces, and a reference looks like `PACKAGE.Type.jsonschema.json`.
    schemas_by_name = {title.replace(" ", ""): schema for title, schema in definitions.items()}

    def retrieve(uri):
        referenced_name = uri.split(".")[-3]
        return referencing.Resource.from_contents(schemas_by_name[referenced_name])

    registry = referencing.Registry(retrieve=retrieve)
    jsonschema.Draft202012Validator(schemas_by_name[type_name], registry=registry).validate(value)


def _check_open_floor(value, schema_name):
    schema = _load_schema(f"ofp/{schema_name}-schema.json") | {"$schema": ""}
    jsonschema.Draft202012Validator(schema).validate(value)


def check_envelope(envelope):
    """Raises an error unless an Open Floor envelope is valid, and the `openfloor` package can read it."""
    _check_open_floor(envelope, "conversation-envelope")

    # The envelope's schema does not cover the dialog events and manifests inside it.
    for event in envelope["openFloor"]["events"]:
        parameters = event.get("parameters", {})
        for dialog_event in parameters.get("dialogHistory", []):
            _check_open_floor(dialog_event, "dialog-event")
        if parameters.get("dialogEvent"):
            _check_open_floor(parameters["dialogEvent"], "dialog-event")
        for manifest in parameters.get("servicingManifests", []) + parameters.get("discoveryManifests", []):
            _check_open_floor(manifest, "assistant-manifest")

    openfloor.Envelope.from_json(json.dumps(envelope), as_payload=True)
