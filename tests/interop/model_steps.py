"""The steps of a script for `ScriptedModel`. Each is one answer of the model to a harness."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Write:
    """Create a file with the harness's edit tool. The path may be relative to the working directory."""

    path: str
    text: str


@dataclass(frozen=True)
class Shell:
    """Run a command with the harness's shell tool."""

    command: str


@dataclass(frozen=True)
class McpTool:
    """Call a tool of the MCP server named `crewbus`."""

    name: str
    args: dict = field(default_factory=dict)


@dataclass(frozen=True)
class BuiltinTool:
    """Call one of the harness's own tools by its own name, whether or not it is on offer."""

    name: str
    args: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Say:
    """End the turn with a message."""

    text: str


@dataclass(frozen=True)
class Silence:
    """Keep the connection open and never answer."""


@dataclass(frozen=True)
class RateLimited:
    """Answer 429 until `resets_at` (Unix seconds), however often the harness retries; then go on with the script."""

    resets_at: float


@dataclass(frozen=True)
class Unauthorized:
    """Answer 401, as the vendor does for a bad key."""


@dataclass(frozen=True)
class OutOfCredit:
    """Answer as the vendor does for an account with no money."""


@dataclass(frozen=True)
class ServerError:
    """Answer with this status. 503 and 529 say "overloaded"."""

    status: int = 500

    @property
    def is_overload(self) -> bool:
        return self.status in (503, 529)


@dataclass(frozen=True)
class ContextOverflow:
    """Answer that the conversation is too long for the model."""


@dataclass(frozen=True)
class UnknownModel:
    """Answer 404, as the vendor does for a model that it does not have."""


# These steps are not used up. The model answers every request with one until the test calls `ScriptedModel.play`.
LastingError = UnknownModel | Unauthorized | OutOfCredit | ServerError | ContextOverflow
Step = Write | Shell | McpTool | BuiltinTool | Say | Silence | RateLimited | LastingError
