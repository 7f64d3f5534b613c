"""The endpoints for OpenTelemetry (OTLP) exports, called by the official Python SDK and with exports written here."""

import gzip
import json

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode

from asp_client import AspClient
from support import shared, wait_until

PROTOBUF = {"Content-Type": "application/x-protobuf"}
GZIP = {"Content-Encoding": "gzip"}
OPERATION = "gen_ai.operation.name"


@pytest.fixture
def ana(bus):
    return AspClient(bus, "ana")


def otlp_attributes(values):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]


def test_the_published_otlp_examples_are_accepted(ana):
    for name, signal in {"trace": "traces", "logs": "logs", "events": "logs", "metrics": "metrics"}.items():
        reply = ana.request(f"/v1/{signal}", shared(f"data/otlp/{name}.json").read_bytes())
        assert reply.status == 200, name
        assert reply.json == {}, name

    [agent] = ana.request("/v1/agents").json
    assert agent["agentId"] == "ana:my.service"
    assert agent["lifecycle"] == "online"


def export_two_invocations(bus, token):
    """Exports traces of one invocation that succeeds and one that fails. Each has a model call and a tool call."""
    headers = {"Authorization": f"Bearer {token}"}
    exporter = OTLPSpanExporter(f"{bus.http_url}/v1/traces", headers=headers, compression=Compression.Gzip)
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("test")

    agent = {OPERATION: "invoke_agent", "gen_ai.agent.id": "urn:buyer", "gen_ai.agent.name": "Buyer"}
    usage = {
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.input.messages": "my-private-words",
    }
    for status in [StatusCode.OK, StatusCode.ERROR]:
        with tracer.start_as_current_span("invoke_agent my-private-words", attributes=agent | usage) as invocation:
            with (
                tracer.start_as_current_span("chat", attributes={OPERATION: "chat"} | usage),
                tracer.start_as_current_span("tool", attributes={OPERATION: "execute_tool"}),
            ):
                pass
            invocation.set_status(status)
    provider.shutdown()


def export_running_total(bus, token):
    """Exports a counter of input tokens when it is at 30, and again when it is at 60."""
    headers = {"Authorization": f"Bearer {token}"}
    exporter = OTLPMetricExporter(f"{bus.http_url}/v1/metrics", headers=headers, compression=Compression.Gzip)
    provider = MeterProvider([PeriodicExportingMetricReader(exporter)], Resource({"service.name": "ana"}))
    tokens = provider.get_meter("test").create_counter("gemini_cli.token.usage")

    for _ in range(2):
        tokens.add(30, {"type": "input"})
        provider.force_flush()
    provider.shutdown()


def test_an_agent_with_only_opentelemetry_appears_with_its_tasks_and_tokens_and_no_content(bus, ana):
    export_two_invocations(bus, ana.token)
    bus.crash_and_restart()

    [agent] = ana.request("/v1/agents").json
    assert agent["agentId"] == "ana:urn:buyer"
    assert agent["name"] == "Buyer"
    assert agent["progressSeq"] == 4
    assert sorted(agent["tasks"].values()) == ["completed", "failed"]
    assert agent["metrics"] == {"tokensIn": 200, "tokensOut": 14}
    assert not any(b"my-private-words" in file.read_bytes() for file in bus.home.rglob("*") if file.is_file())

    export_running_total(bus, ana.token)
    assert ana.snapshot()["metrics"]["tokensIn"] == 60, "only the increase of a running total should count"


def test_usage_counts_once_when_it_is_exported_twice_or_reported_in_several_ways(bus, ana):
    resource = {"attributes": otlp_attributes({"gen_ai.agent.id": "ana", "user.email": "someone@example.com"})}
    model_call = {
        "event.name": "api_request",
        "input_tokens": 10,
        "cache_read_tokens": 90,
        "output_tokens": 5,
        "cost_usd": 0.25,
    }
    records = [{"timeUnixNano": str(number), "attributes": otlp_attributes(model_call)} for number in range(500)]
    logs = {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}
    # This metric reports the output tokens of the same 500 calls.
    point = {"asInt": "2500", "timeUnixNano": 1, "attributes": otlp_attributes({"type": "output"})}
    metric = {"name": "claude_code.token.usage", "sum": {"aggregationTemporality": 1, "dataPoints": [point]}}
    metrics = {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]}
    ana.register()
    ana.post("heartbeat", lifecycle="busy")

    for _ in range(2):
        assert ana.request("/v1/logs", logs).status == 200
        assert ana.request("/v1/metrics", metrics).status == 200
    assert ana.snapshot()["metrics"] == {"tokensIn": 50_000, "tokensOut": 2_500, "costUsd": 125}
    assert ana.snapshot()["lifecycle"] == "busy"

    # A heartbeat reports the same calls once more, with one further token.
    ana.post("heartbeat", lifecycle="busy", metrics={"tokensIn": 50_001, "tokensOut": 2_500})
    wait_until(lambda: bus.chief.ok("cost")["total"]["tokens_in"] > 50_000)
    [row] = bus.chief.ok("cost")["rows"]
    assert row["agent_id"] == "ana"
    assert row["tokens_in"] == 50_001
    assert row["tokens_out"] == 2_500
    assert row["cost_usd"] == 125


def test_a_bad_export_gets_an_error_in_the_encoding_of_the_request(bus, ana):
    def status_of(body, headers):
        reply = ana.request("/v1/traces", body, headers)
        assert reply.headers["Content-Type"] == headers.get("Content-Type", "application/json")
        return reply.status

    assert status_of(b"", PROTOBUF) == 200
    assert status_of(b"\xff\xff", PROTOBUF) == 400
    assert status_of(b"{", {}) == 400
    assert status_of(b"[]", {}) == 400
    assert status_of(json.dumps({"resourceSpans": [{"scopeSpans": 1}]}).encode(), {}) == 400
    assert status_of(b"{}", GZIP) == 400
    assert status_of(gzip.compress(b" " * 2**26), GZIP) == 413
    assert status_of(b"{}", {"Authorization": ""}) == 401
    assert ana.request("/v1/traces", b"{}", {"Content-Type": "text/plain"}).status == 415

    assert ana.request("/v1/agents").json == []
