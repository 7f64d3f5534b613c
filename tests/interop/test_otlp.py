"""OTLP ingest, from the official Python SDK and from recorded shapes."""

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

from asp import Client
from support import shared, until

PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture
def ana(bus):
    return Client(bus, "ana")


def attributes(values):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]


def test_the_published_examples_are_accepted(ana):
    for name, signal in ("trace", "traces"), ("logs", "logs"), ("events", "logs"), ("metrics", "metrics"):
        reply = ana.request(f"/v1/{signal}", shared(f"data/otlp/{name}.json").read_bytes())
        assert (reply.status, reply.json) == (200, {}), name
    assert [(agent["agentId"], agent["lifecycle"]) for agent in ana.request("/v1/agents").json] == [
        ("ana:my.service", "online")
    ]


def test_an_agent_with_only_opentelemetry_appears_with_its_tasks_and_tokens_and_no_content(bus, ana):
    options = {"headers": {"Authorization": f"Bearer {ana.token}"}, "compression": Compression.Gzip}
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{bus.http_url}/v1/traces", **options)))
    span, operation = provider.get_tracer("test").start_as_current_span, "gen_ai.operation.name"
    usage = {
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.input.messages": "my-private-words",
    }
    for status in StatusCode.OK, StatusCode.ERROR:
        agent = {operation: "invoke_agent", "gen_ai.agent.id": "urn:buyer", "gen_ai.agent.name": "Buyer"}
        with span("invoke_agent my-private-words", attributes=agent | usage) as invocation:
            with (
                span("chat", attributes={operation: "chat"} | usage),
                span("tool", attributes={operation: "execute_tool"}),
            ):
                pass
            invocation.set_status(status)
    provider.shutdown()
    bus.crash_and_restart()
    [agent] = ana.request("/v1/agents").json
    assert (agent["agentId"], agent["name"], agent["progressSeq"]) == ("ana:urn:buyer", "Buyer", 4)
    assert (sorted(agent["tasks"].values()), agent["metrics"]) == (
        ["completed", "failed"],
        {"tokensIn": 200, "tokensOut": 14},
    )
    assert not any(b"my-private-words" in file.read_bytes() for file in bus.home.rglob("*") if file.is_file())

    reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{bus.http_url}/v1/metrics", **options))
    meters = MeterProvider([reader], Resource({"service.name": "ana"}))
    tokens = meters.get_meter("test").create_counter("gemini_cli.token.usage")
    for _ in range(2):
        tokens.add(30, {"type": "input"})
        meters.force_flush()
    meters.shutdown()
    assert ana.show()["metrics"]["tokensIn"] == 60, "a running total counts by its rise"


def test_a_repeat_and_a_second_signal_count_nothing_twice(bus, ana):
    resource = {"attributes": attributes({"gen_ai.agent.id": "ana", "user.email": "someone@example.com"})}
    values = {
        "event.name": "api_request",
        "input_tokens": 10,
        "cache_read_tokens": 90,
        "output_tokens": 5,
        "cost_usd": 0.25,
    }
    records = [{"timeUnixNano": str(n), "attributes": attributes(values)} for n in range(500)]
    logs = {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}
    point = {"asInt": "2500", "timeUnixNano": 1, "attributes": attributes({"type": "output"})}
    metric = {"name": "claude_code.token.usage", "sum": {"aggregationTemporality": 1, "dataPoints": [point]}}
    metrics = {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]}
    ana.register().post("heartbeat", lifecycle="busy")
    for signal, body in [("logs", logs), ("metrics", metrics)] * 2:
        assert ana.request(f"/v1/{signal}", body).status == 200
    assert (ana.show()["metrics"], ana.show()["lifecycle"]) == (
        {"tokensIn": 50_000, "tokensOut": 2_500, "costUsd": 125},
        "busy",
    )
    ana.post("heartbeat", lifecycle="busy", metrics={"tokensIn": 50_001, "tokensOut": 2_500})
    until(lambda: bus.chief.ok("cost")["total"]["tokens_in"] > 50_000)
    [row] = bus.chief.ok("cost")["rows"]
    assert (row["agent_id"], row["tokens_in"], row["tokens_out"], row["cost_usd"]) == ("ana", 50_001, 2_500, 125)


def test_a_bad_export_gets_its_status_in_its_own_encoding(bus, ana):
    zipped = {"Content-Encoding": "gzip"}
    for body, headers, status in [
        (b"", PROTOBUF, 200),
        (b"\xff\xff", PROTOBUF, 400),
        (b"{", {}, 400),
        (b"[]", {}, 400),
        (json.dumps({"resourceSpans": [{"scopeSpans": 1}]}).encode(), {}, 400),
        (b"{}", zipped, 400),
        (gzip.compress(b" " * 2**26), zipped, 413),
        (b"{}", {"Authorization": ""}, 401),
    ]:
        reply = ana.request("/v1/traces", body, headers)
        assert (reply.status, reply.headers["Content-Type"]) == (
            status,
            headers.get("Content-Type", "application/json"),
        )
    assert ana.request("/v1/traces", b"{}", {"Content-Type": "text/plain"}).status == 415
    assert ana.request("/v1/agents").json == []
