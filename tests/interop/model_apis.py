"""The three vendor APIs that `ScriptedModel` speaks: how to read a request, and how to answer it with a step."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from model_steps import (
    BuiltinTool,
    ContextOverflow,
    McpTool,
    OutOfCredit,
    RateLimited,
    Say,
    ServerError,
    Shell,
    Step,
    Unauthorized,
    UnknownModel,
    Write,
)

MCP_SERVER_NAME = "crewbus"

# The usage of every answer, unless it is to vary. INPUT_TOKENS excludes the cached ones.
INPUT_TOKENS = 100
CACHED_TOKENS = 40
OUTPUT_TOKENS = 20


@dataclass(frozen=True)
class Tokens:
    """The usage of one answer. No count includes another, and an API leaves out the kinds that it does not have."""

    input: int = INPUT_TOKENS
    cache_read: int = CACHED_TOKENS
    cache_write: int = 0
    answer: int = OUTPUT_TOKENS
    reasoning: int = 0
    fetched: int = 0
    """Input that one of the vendor's own tools has fetched, which only Gemini counts apart."""

    @classmethod
    def varied(cls, serial: int) -> "Tokens":
        """Counts that differ from each other, and from those of every other answer."""
        return cls(101 + 7 * serial, 1009 + 31 * serial, 307 + 13 * serial, 53 + 5 * serial, 17 + 3 * serial, serial)

    @property
    def cache_write_1h(self) -> int:
        """The part of the cache writes that Anthropic keeps for an hour."""
        return self.cache_write // 3

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.fetched

    @property
    def all_output(self) -> int:
        return self.answer + self.reasoning

    def as_crewbus_counts(self) -> dict[str, int]:
        return {
            "tokens_in": self.all_input,
            "tokens_out": self.all_output,
            "tokens_cache_read": self.cache_read,
            "tokens_cache_write": self.cache_write,
            "tokens_reasoning": self.reasoning,
        }


@dataclass(frozen=True)
class Request:
    """One request, as the harness sent it."""

    path: str
    body: dict
    tools: list[str]
    """The tools on offer, in the harness's own spelling. Those deferred behind a tool search are not among them."""

    @property
    def model(self) -> str:
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def text(self) -> str:
        """All the text in the request but the tool definitions: instructions, messages and tool results."""
        return "\n".join(_all_strings({key: value for key, value in self.body.items() if key != "tools"}))

    @property
    def prompt(self) -> str:
        """The messages that came before the model's first answer."""
        messages = self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []
        opening = itertools.takewhile(lambda message: message.get("role") in ("user", "developer", "system"), messages)
        return "\n".join(_all_strings(list(opening)))

    @property
    def running_command_id(self) -> int | None:
        """The id of a command that Codex has just reported as still running, which it does after 30 seconds."""
        last = (self.body.get("input") or [{}])[-1]
        found = re.search(r"^Process running with session ID (\d+)$", "\n".join(_all_strings(last)), re.MULTILINE)
        return int(found[1]) if found else None


def _all_strings(value) -> Iterator[str]:
    """Yields every string in a JSON value, other than the keys of objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _all_strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _all_strings(item)


@dataclass(frozen=True)
class Reply:
    body: str
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    tokens: Tokens | None = None
    """What the vendor would charge for. An error has none."""


def json_reply(value: dict, status: int = 200, headers: dict | None = None) -> Reply:
    return Reply(json.dumps(value), status, headers=headers or {})


def _stream_reply(*events: dict, tokens: Tokens | None = None) -> Reply:
    body = ""
    for event in events:
        if "type" in event:
            body += f"event: {event['type']}\n"
        body += f"data: {json.dumps(event)}\n\n"
    return Reply(body, content_type="text/event-stream", tokens=tokens)


def _seconds_until(moment: float) -> int:
    return max(1, round(moment - time.time()))


class AnthropicApi:
    """Anthropic Messages, which Claude Code uses."""

    @staticmethod
    def tool_names(body: dict) -> list[str]:
        return [tool["name"] for tool in body.get("tools", [])]

    @staticmethod
    def reply(step: Step, request: Request, serial: int, tokens: Tokens) -> Reply:
        def error(status, kind, message, headers=None):
            return json_reply({"type": "error", "error": {"type": kind, "message": message}}, status, headers)

        def call(name, args):
            return {"type": "tool_use", "id": f"toolu_{serial}", "name": name, "input": args}

        match step:
            case RateLimited(resets_at):
                headers = {
                    "retry-after": _seconds_until(resets_at),
                    "anthropic-ratelimit-unified-status": "rejected",
                    "anthropic-ratelimit-unified-reset": int(resets_at),
                    "anthropic-ratelimit-unified-representative-claim": "five_hour",
                }
                return error(429, "rate_limit_error", "This request would exceed your rate limit.", headers)
            case Unauthorized():
                return error(401, "authentication_error", "invalid x-api-key")
            case OutOfCredit():
                reason = "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing."
                return error(400, "invalid_request_error", reason)
            case ServerError(status) if step.is_overload:
                return error(status, "overloaded_error", "Overloaded")
            case ServerError(status):
                return error(status, "api_error", "Internal server error")
            case UnknownModel():
                return error(404, "not_found_error", f"model: {request.body.get('model')}")
            case ContextOverflow():
                return error(400, "invalid_request_error", "prompt is too long: 1200000 tokens > 1000000 maximum")
            case BuiltinTool(name, args):
                block = call(name, args)
            case Write(path, text):
                block = call("Write", {"file_path": path, "content": text})
            case Shell(command):
                block = call("Bash", {"command": command})
            case McpTool(name, args):
                block = call(f"mcp__{MCP_SERVER_NAME}__{name}", args)
            case Say(text):
                block = {"type": "text", "text": text}

        tokens = replace(tokens, fetched=0)
        input_usage = {
            "input_tokens": tokens.input,
            "cache_read_input_tokens": tokens.cache_read,
            "cache_creation_input_tokens": tokens.cache_write,
            "cache_creation": {
                "ephemeral_5m_input_tokens": tokens.cache_write - tokens.cache_write_1h,
                "ephemeral_1h_input_tokens": tokens.cache_write_1h,
            },
        }
        output_details = {"thinking_tokens": tokens.reasoning}
        usage = input_usage | {"output_tokens": tokens.all_output, "output_tokens_details": output_details}
        message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": request.body.get("model")}
        if block["type"] == "text":
            stop_reason = "end_turn"
            empty_block = block | {"text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            stop_reason = "tool_use"
            empty_block = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}

        if not request.body.get("stream"):
            whole = message | {"content": [block], "stop_reason": stop_reason, "usage": usage}
            return replace(json_reply(whole), tokens=tokens)
        return _stream_reply(
            {
                "type": "message_start",
                "message": message | {"content": [], "usage": input_usage | {"output_tokens": 1}},
            },
            {"type": "content_block_start", "index": 0, "content_block": empty_block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
            tokens=tokens,
        )


class OpenAiApi:
    """OpenAI Responses, which Codex uses."""

    @staticmethod
    def tool_names(body: dict) -> list[str]:
        names = []
        for tool in body.get("tools", []):
            if tool["type"] == "namespace":
                names += [f"{tool['name']}__{member['name']}" for member in tool["tools"]]
            else:
                names.append(tool.get("name", tool["type"]))
        return names

    @staticmethod
    def reply(step: Step, request: Request, serial: int, tokens: Tokens) -> Reply:
        def call(name, args):
            return {"type": "function_call", "call_id": f"call_{serial}", "name": name, "arguments": json.dumps(args)}

        match step:
            case RateLimited(resets_at):
                error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": int(resets_at)}
                return json_reply({"error": error | {"message": "The usage limit has been reached"}}, 429)
            case Unauthorized():
                error = {"type": "invalid_request_error", "code": "invalid_api_key"}
                return json_reply({"error": error | {"message": "Incorrect API key provided."}}, 401)
            case OutOfCredit():
                error = {"type": "insufficient_quota", "code": "insufficient_quota"}
                message = "You exceeded your current quota, please check your plan and billing details."
                return json_reply({"error": error | {"message": message}}, 429)
            case ServerError(status) if step.is_overload:
                error = {"type": "service_unavailable_error", "code": "server_is_overloaded"}
                return json_reply({"error": error | {"message": "Our servers are currently overloaded."}}, status)
            case ServerError(status):
                message = "The server had an error while processing your request."
                return json_reply({"error": {"type": "server_error", "message": message}}, status)
            case UnknownModel():
                error = {"type": "invalid_request_error", "code": "model_not_found"}
                return json_reply({"error": error | {"message": "The model does not exist."}}, 404)
            case ContextOverflow():
                message = "Your input exceeds the context window of this model."
                error = {"code": "context_length_exceeded", "message": message}
                return _stream_reply({"type": "response.failed", "response": {"id": f"resp_{serial}", "error": error}})
            case BuiltinTool(name, args) if "." in name:
                namespace, member = name.split(".")
                item = call(member, args) | {"namespace": namespace}
            case BuiltinTool(name, args):
                item = call(name, args)
            case Write(path, text):
                lines = "".join(f"+{line}\n" for line in text.splitlines())
                patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
                item = {"type": "custom_tool_call", "call_id": f"call_{serial}", "name": "apply_patch", "input": patch}
            case Shell(command):
                item = call("exec_command", {"cmd": command, "yield_time_ms": 30_000})
            case McpTool(name, args):
                item = call(name, args) | {"namespace": f"mcp__{MCP_SERVER_NAME}"}
            case Say(text):
                item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

        tokens = replace(tokens, fetched=0)
        usage = {
            "input_tokens": tokens.all_input,
            "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
            "output_tokens": tokens.all_output,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
            "total_tokens": tokens.all_input + tokens.all_output,
        }
        return _stream_reply(
            {"type": "response.created", "response": {"id": f"resp_{serial}"}},
            {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": f"item_{serial}"}},
            {"type": "response.completed", "response": {"id": f"resp_{serial}", "usage": usage}},
            tokens=tokens,
        )


class GeminiApi:
    """Gemini generateContent, which Gemini CLI uses."""

    @staticmethod
    def tool_names(body: dict) -> list[str]:
        return [tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]

    @staticmethod
    def reply(step: Step, request: Request, serial: int, tokens: Tokens) -> Reply:
        def error(code, status, message, details=()):
            return json_reply({"error": {"code": code, "message": message, "status": status, "details": details}}, code)

        def call(name, args):
            return {"functionCall": {"id": f"call_{serial}", "name": name, "args": args}}

        match step:
            case RateLimited(resets_at):
                delay = f"{_seconds_until(resets_at)}s"
                retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
                message = f"You exceeded your current quota. Please retry in {delay}."
                return error(429, "RESOURCE_EXHAUSTED", message, [retry])
            case Unauthorized():
                return error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
            case OutOfCredit():
                message = "Your prepayment credits are depleted. Please go to AI Studio to manage your billing."
                return error(429, "RESOURCE_EXHAUSTED", message)
            case ServerError(status) if step.is_overload:
                return error(status, "UNAVAILABLE", "The model is overloaded. Please try again later.")
            case ServerError(500):
                return error(500, "INTERNAL", "An internal error has occurred.")
            case ServerError(status):
                return error(status, "UNKNOWN", "The upstream server did not answer.")
            case UnknownModel():
                return error(404, "NOT_FOUND", "Requested entity was not found.")
            case ContextOverflow():
                message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
                return error(400, "INVALID_ARGUMENT", message)
            case BuiltinTool(name, args):
                part = call(name, args)
            case Write(path, text):
                part = call("write_file", {"file_path": path, "content": text})
            case Shell(command):
                part = call("run_shell_command", {"command": command})
            case McpTool(name, args):
                part = call(f"mcp_{MCP_SERVER_NAME}_{name}", args)
            case Say(text):
                part = {"text": text}

        # Gemini CLI's totals, which alone have its side requests, cannot tell fetched tokens from thinking.
        tokens = replace(tokens, cache_write=0, fetched=tokens.fetched if request.tools else 0)
        answer = {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": tokens.input + tokens.cache_read,
                "cachedContentTokenCount": tokens.cache_read,
                "toolUsePromptTokenCount": tokens.fetched,
                "candidatesTokenCount": tokens.answer,
                "thoughtsTokenCount": tokens.reasoning,
                "totalTokenCount": tokens.all_input + tokens.all_output,
            },
        }
        if request.path.endswith(":streamGenerateContent"):
            return _stream_reply(answer, tokens=tokens)
        return replace(json_reply(answer), tokens=tokens)


Api = type[AnthropicApi] | type[OpenAiApi] | type[GeminiApi]


def api_for(path: str) -> Api | None:
    """Returns the API whose endpoint for answers has this path."""
    if path.endswith("/messages"):
        return AnthropicApi
    if path.endswith("/responses"):
        return OpenAiApi
    if path.endswith((":streamGenerateContent", ":generateContent")):
        return GeminiApi
    return None
