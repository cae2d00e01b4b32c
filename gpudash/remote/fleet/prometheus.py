"""A client of Prometheus's HTTP API. Nothing that it raises or gives has a credential in it."""

import base64
import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests

from gpudash.model import clock
from gpudash.model.errors import InvalidArgumentError, UnavailableError
from gpudash.model.units import MIB, printable

R = TypeVar("R")

TOKEN, USER, PASSWORD = (f"GPUDASH_PROMETHEUS_{name}" for name in ("TOKEN", "USER", "PASSWORD"))
TIMEOUT_SECONDS = 15
MOST_BYTES = 128 * MIB
_LONGEST_TEXT = 300
_PAGES = re.compile(r"(/(graph|query|targets|alerts|api/v1(/.*)?))?/*$")  # what a browser's address bar adds

Labels = Mapping[str, str]


class SeriesRows(msgspec.Struct, gc=False):
    """One series of an answer. It has one `value` at an instant, or `values` over a range."""

    metric: dict[str, str]
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Data(msgspec.Struct, Generic[R]):
    """The `data` of an answer."""

    result: R


class _Reply(msgspec.Struct, Generic[R]):
    """What every answer of the API is wrapped in."""

    status: str
    data: _Data[R] | None = None
    error: str = ""
    warnings: list[str] = []
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # VictoriaMetrics has this for a warning


def equal_to(labels: Labels) -> str:
    """Writes label matchers. A value stays a value, whatever is in it, since PromQL reads JSON's strings."""
    return ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())


def one_of(label: str, values: Iterable[str]) -> str:
    return f"{label}=~{json.dumps('|'.join(map(re.escape, sorted(values))), ensure_ascii=False)}"


def checked_url(url: object) -> str:
    """Gives the server's address with its path prefix. The errors do not repeat a bad one, which may hold a secret."""
    text = url.strip() if isinstance(url, str) else ""
    if "@" in text:
        raise InvalidArgumentError(
            f"Leave the user and the password out of Prometheus's address, and set {USER} and {PASSWORD}."
        )
    with contextlib.suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc}{_PAGES.sub('', parts.path, count=1)}"
    raise InvalidArgumentError("That is not a Prometheus server's address, such as http://localhost:9090.")


def _credentials() -> tuple[str | None, list[str]]:
    """Gives the Authorization header that the environment asks for, and the texts that must never be shown."""
    token, user, password = (os.environ.get(name, "") for name in (TOKEN, USER, PASSWORD))
    if token := token.strip():
        if user or password:
            raise InvalidArgumentError(f"Set either {TOKEN}, or {USER} and {PASSWORD}, and not both.")
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgumentError(f"{TOKEN} has a character that no token has, such as a line break.")
        return f"Bearer {token}", [token]
    encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    return (f"Basic {encoded}", [encoded, password]) if user or password else (None, [])


def _cause_of(error: BaseException) -> str:
    """requests wraps the system's own few words in three layers of its own."""
    if isinstance(error, ValueError):  # its text has the whole address, with any password
        return "its address, or that of the proxy in the environment, is malformed"
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return f"it has not answered within {TIMEOUT_SECONDS} s"
    return getattr(error, "strerror", None) or str(error)


class Prometheus:
    """Asks one server. Use one for each reading, since it gathers that reading's `warnings`."""

    def __init__(self, url: str) -> None:
        self.url = checked_url(url)
        self.warnings: dict[str, None] = {}
        self._authorization, self._secrets = _credentials()

    def now(self) -> float:
        """Gives the server's time, which this machine's need not agree with."""
        return self._ask("query", {"query": "time()"}, tuple[float, str])[0]

    def at(self, time: float, query: str) -> list[SeriesRows]:
        return self._ask("query", {"query": query, "time": f"{time:.3f}"}, list[SeriesRows])

    def over(self, start: float, end: float, step_seconds: int, query: str) -> list[SeriesRows]:
        """The server refuses a range of over 11,000 steps."""
        fields = {"query": query, "start": f"{start:.3f}", "end": f"{end:.3f}", "step": str(step_seconds)}
        return self._ask("query_range", fields, list[SeriesRows])

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._authorization or ""
        return request

    def _shown(self, text: str) -> str:
        """A proxy can repeat a request's headers in its complaint."""
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return printable(text[:_LONGEST_TEXT]).rstrip(".")

    def _failure(self, cause: str) -> UnavailableError:
        return UnavailableError(f"Cannot read Prometheus at {printable(self.url)}: {self._shown(cause)}.")

    def _post(self, endpoint: str, fields: dict[str, str]) -> tuple[int, bytearray]:
        deadline, body = clock.now() + TIMEOUT_SECONDS, bytearray()
        with requests.post(
            f"{self.url}/api/v1/{endpoint}",
            data=fields | {"timeout": f"{TIMEOUT_SECONDS}s"},
            auth=self._authorize if self._authorization else None,
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,  # it would lose the query, and could lead to a page for signing in
            stream=True,
        ) as response:
            for piece in response.iter_content(MIB):
                body += piece
                if len(body) > MOST_BYTES:
                    raise self._failure(f"an answer is larger than {MOST_BYTES // MIB} MiB, which is the limit")
                if clock.now() > deadline:
                    raise TimeoutError
            return response.status_code, body

    def _ask(self, endpoint: str, fields: dict[str, str], result_type: type[R]) -> R:
        try:
            status, body = self._post(endpoint, fields)
        except (OSError, ValueError) as error:
            raise self._failure(_cause_of(error)) from None
        try:
            reply: _Reply[Any] = msgspec.json.decode(body, type=_Reply[result_type])  # type: ignore[valid-type]
        except (ValueError, msgspec.DecodeError, RecursionError):
            reply = _Reply("unreadable")
        if reply.status != "success" or reply.data is None:
            raise self._failure(self._refusal(status, reply.error))
        partial = ["Some of its stores did not answer"] if reply.is_partial else []
        self.warnings |= dict.fromkeys(map(self._shown, reply.warnings + partial))
        result: R = reply.data.result
        return result

    def _refusal(self, status: int, error: str) -> str:
        if status in (401, 403):
            if self._authorization:
                return f"it refused the credentials from the environment (HTTP {status})"
            return f"it wants credentials (HTTP {status}). Set {TOKEN}, or {USER} and {PASSWORD}"
        if error:
            return f"it answered: {error}"
        if status >= 500:
            return f"it is down or overloaded (HTTP {status})"
        if 300 <= status < 400:
            return f"it redirects to another address (HTTP {status}). Give that one, with its scheme and path prefix"
        return f"its API is not at that address (HTTP {status}). Check the port, and the path prefix if it has one"
