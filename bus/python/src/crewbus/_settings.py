"""Finds the bus's address and this agent's token, from arguments, the environment and `CREWBUS_HOME`."""

import ipaddress
import json
import os
import re
import ssl
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ._error import Error, invalid
from ._json import Json

_TOKEN_PATTERN = r"crewbus\.(?P<workspace>[a-z0-9-]{1,40})\.(?P<name>[A-Za-z0-9_-]{1,80})\.(?P<secret>\S+)"


@dataclass(frozen=True)
class Token:
    workspace: str
    name: str
    secret: str = field(repr=False)

    def reveal(self) -> str:
        """The whole token, including its secret."""
        return f"crewbus.{self.workspace}.{self.name}.{self.secret}"


@dataclass(frozen=True)
class Server:
    url: str
    needs_tls: bool


@dataclass(frozen=True)
class BusAddress:
    """The broker's servers, any of which will do, and the certificates to trust."""

    servers: list[Server]
    tls: ssl.SSLContext


def env_var(name: str) -> str | None:
    """The value of an environment variable. An empty one counts as unset."""
    return os.environ.get(name, "").strip() or None


def find_token(given: str | None) -> Token:
    """Parses the given token, or else `CREWBUS_TOKEN`.

    It never falls back on the Chief's token in `CREWBUS_HOME`, so that an agent cannot become the Chief by accident.
    """
    if given is not None:
        return _parse_token(given.strip())

    token = _parse_token(env_var("CREWBUS_TOKEN"))
    workspace = env_var("CREWBUS_WORKSPACE")
    if workspace is not None and workspace != token.workspace:
        raise _token_error(f"CREWBUS_TOKEN is for the workspace {token.workspace}, not {workspace}")
    return token


def _parse_token(text: str | None) -> Token:
    if not text:
        raise _token_error("set CREWBUS_TOKEN to this agent's token")
    match = re.fullmatch(_TOKEN_PATTERN, text)
    if not match:
        raise _token_error("that is not a crewbus token")
    return Token(match["workspace"], match["name"], match["secret"])


def _token_error(problem: str) -> Error:
    return Error("unauthenticated", f"{problem}; the Chief makes one with `crewbus token issue NAME`")


def find_bus(url: str | None, ca: str | os.PathLike[str] | None) -> BusAddress:
    """Uses the arguments, or else the environment, or else the bus that `crewbus up` started on this machine."""
    local_bus = _read_local_bus()
    local_url = local_bus.get("nats_url")
    url = url or env_var("CREWBUS_URL") or local_url
    if not url:
        raise Error("unavailable", f"no bus has been started in {_home()}; run `crewbus up`, or set CREWBUS_URL")

    ca = ca or env_var("CREWBUS_CA")
    if not ca and url == local_url:
        ca = local_bus.get("ca_file")
    tls = _tls_context(ca)

    servers = [_parse_server(part.strip()) for part in url.split(",")]
    return BusAddress(servers, tls)


def _tls_context(ca: str | os.PathLike[str] | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
    except OSError as error:
        raise invalid("CREWBUS_CA", f"it names no certificate that can be read ({error})") from None
    return context


def _home() -> Path:
    if home := env_var("CREWBUS_HOME"):
        return Path(home)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/crewbus"
    data_home = Path(env_var("XDG_DATA_HOME") or "")
    if data_home.is_absolute():
        return data_home / "crewbus"
    return Path.home() / ".local/share/crewbus"


def _read_local_bus() -> Json:
    """The address that `crewbus up` wrote in the home, or an empty dictionary if there is none that can be read."""
    try:
        address = json.loads((_home() / "bus.json").read_bytes())
    except (OSError, ValueError, RuntimeError):
        return {}
    return address if isinstance(address, dict) else {}


def _parse_server(url: str) -> Server:
    # A bad URL may have a secret in it. So the error does not quote it, and is not chained to a `ValueError` that does.
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port and "@" not in parts.netloc:
            # The token never leaves this machine without TLS.
            needs_tls = parts.scheme == "tls" or not _is_loopback(parts.hostname)
            return Server(f"{parts.scheme}://{parts.netloc}", needs_tls)
    raise invalid("CREWBUS_URL", "write it as nats://HOST:PORT or tls://HOST:PORT, with commas between several")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
