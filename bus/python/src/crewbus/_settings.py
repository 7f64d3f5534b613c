"""Which bus to talk to, and as whom."""

import ipaddress
import json
import os
import re
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ._error import Error, invalid
from ._types import Json


def variable(name: str) -> str | None:
    """A variable's value. An empty one counts as unset."""
    return os.environ.get(name, "").strip() or None


@dataclass(frozen=True)
class Token:
    workspace: str
    name: str
    secret: str = field(repr=False)

    def reveal(self) -> str:
        return f"crewbus.{self.workspace}.{self.name}.{self.secret}"


@dataclass(frozen=True)
class Server:
    url: str
    needs_tls: bool


def find_token(text: str | None) -> Token:
    """The Chief's token in the home is never a fallback, so that an agent cannot become the Chief by accident."""
    cure = "the Chief makes one with `crewbus token issue NAME`"
    wanted = variable("CREWBUS_WORKSPACE") if text is None else None
    text = variable("CREWBUS_TOKEN") if text is None else text.strip()
    if not text:
        raise Error("unauthenticated", f"set CREWBUS_TOKEN to this agent's token; {cure}")
    parts = re.fullmatch(r"crewbus\.([a-z0-9-]{1,40})\.([A-Za-z0-9_-]{1,80})\.(\S+)", text)
    if not parts:
        raise Error("unauthenticated", f"that is not a crewbus token; {cure}")
    token = Token(*parts.groups())
    if wanted not in (None, token.workspace):
        raise Error("unauthenticated", f"CREWBUS_TOKEN is for the workspace {token.workspace}, not {wanted}; {cure}")
    return token


def find_bus(url: str | None, ca: str | os.PathLike[str] | None) -> tuple[list[Server], ssl.SSLContext]:
    local = _local_bus()
    url = url or variable("CREWBUS_URL") or local.get("nats_url")
    if not url:
        raise Error("unavailable", f"no bus has been started in {_home()}; run `crewbus up`, or set CREWBUS_URL")
    ca = ca or variable("CREWBUS_CA") or (local.get("ca_file") if url == local.get("nats_url") else None)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            tls.load_verify_locations(ca)
        else:
            tls.load_default_certs()
    except OSError as error:
        raise invalid("CREWBUS_CA", f"it names no certificate that can be read ({error})") from None
    return [_server(one.strip()) for one in url.split(",")], tls


def _home() -> Path:
    if home := variable("CREWBUS_HOME"):
        return Path(home)
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/crewbus"
    data = Path(variable("XDG_DATA_HOME") or "")
    return (data if data.is_absolute() else Path.home() / ".local/share") / "crewbus"


def _local_bus() -> Json:
    try:
        address = json.loads((_home() / "bus.json").read_bytes())
    except (OSError, ValueError, RuntimeError):
        return {}
    return address if isinstance(address, dict) else {}


def _server(url: str) -> Server:
    """No secret leaves the machine without TLS. A bad URL is not quoted, since it may hold one."""
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port and "@" not in parts.netloc:
            return Server(f"{parts.scheme}://{parts.netloc}", parts.scheme == "tls" or not _is_loopback(parts.hostname))
    except ValueError:
        pass
    raise invalid("CREWBUS_URL", "write it as nats://HOST:PORT or tls://HOST:PORT, with commas between several")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
