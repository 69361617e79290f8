"""A served lab, used over HTTP. It needs neither Ray nor a database driver. Every failure becomes one message."""

from __future__ import annotations

import contextlib
import hashlib
import io
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPMethod, HTTPStatus
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from ridgeline.core.errors import RidgelineError, Unreachable
from ridgeline.core.owners import user_name
from ridgeline.core.records import Imported, Tables
from ridgeline.core.sweeps import SweepStatus
from ridgeline.core.text import printable
from ridgeline.lab.connect import Login
from ridgeline.lab.interface import Lab
from ridgeline.measure.base_lab import OnNotice, OnProgress, ignore, plan_of
from ridgeline.measure.operations import Operation
from ridgeline.storage.bundles import write_bundle
from ridgeline_agents.file_cache import CHUNK_BYTES, read_chunks
from ridgeline_agents.protocol.files import HashedFile

if TYPE_CHECKING:
    from ridgeline.measure.planning.spec import SweepSpec

# A lab is on the local network, and connects at once or not at all.
CONNECT_S = 5
# Longer than the limit on a query.
ANSWER_S = 120
# What a restarting lab, or a proxy before it, answers.
AWAY = (
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
BYTES = "application/octet-stream"
# Says whose sweeps a name or a default means. It is percent-encoded.
USER_HEADER = "Ridgeline-User"

Reply = TypeVar("Reply")
# The pause before asking a lab that is away again. A restart takes a few of these.
RETRY_S = 2
# An upload of this size is slow enough to be worth a word.
NOTABLE_BYTES = 20e6


def _trust(login: Login) -> ssl.SSLContext:
    if login.url.startswith("https:"):
        return ssl.create_default_context(cafile=login.tls_ca)
    # Loading the system's certificates takes longer than most commands, and plain HTTP needs none.
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Client:
    """Paths are under /v1. `reply` is the type that the answer is read as."""

    def __init__(self, login: Login) -> None:
        self.url = login.url
        if not (login.token.isascii() and login.token.isprintable()):
            raise RidgelineError("The token holds odd characters. Copy it again from `ridgeline serve`.")
        self._http = httpx.Client(
            base_url=f"{login.url}/v1",
            headers={"Authorization": f"Bearer {login.token}".strip(), USER_HEADER: quote(printable(user_name()))},
            verify=_trust(login),
            trust_env=False,  # a proxy meant for the internet should see neither the lab's address nor its token
        )

    def close(self) -> None:
        self._http.close()

    def get(
        self, path: str, reply: type[Reply], *, query: Mapping[str, Any] | None = None, timeout_s: float = ANSWER_S
    ) -> Reply:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        return TypeAdapter(reply).validate_json(self._send("GET", path, timeout_s, params=given))

    def post(self, path: str, reply: type[Reply], *, body: Any = None, timeout_s: float | None = ANSWER_S) -> Reply:
        return TypeAdapter(reply).validate_json(self._send("POST", path, timeout_s, json=body))

    def put(self, path: str, chunks: Iterable[bytes], size: int) -> None:
        """Upload `size` bytes, however long that takes."""
        self._send("PUT", path, None, content=chunks, headers={"Content-Length": str(size)})

    def download(self, path: str, body: Any) -> Iterator[bytes]:
        """The answer to a POST, in chunks. One that is cut off raises Unreachable."""
        timeout = httpx.Timeout(ANSWER_S, connect=CONNECT_S)
        with self._failures_explained(), self._http.stream("POST", path, json=body, timeout=timeout) as response:
            if response.headers.get("content-type") != BYTES:
                response.read()
                self._check(response)
            yield from response.iter_bytes()

    def _send(self, method: str, path: str, timeout_s: float | None, **options: Any) -> bytes:
        with self._failures_explained():
            response = self._http.request(method, path, timeout=httpx.Timeout(timeout_s, connect=CONNECT_S), **options)
        self._check(response)
        return response.content

    @contextlib.contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise RidgelineError(f"The certificate of {self.url} is not trusted: {error}. See --tls-ca.") from None
            why = str(error).rstrip(".") or "it does not answer"
            raise Unreachable(f"Cannot reach the lab at {self.url}: {why}.") from None

    def _check(self, response: httpx.Response) -> None:
        error_type = Unreachable if response.status_code in AWAY else RidgelineError
        if response.headers.get("content-type") != "application/json":
            raise error_type(f"{self.url} does not answer as a Ridgeline lab does (HTTP {response.status_code}).")
        if response.status_code == HTTPStatus.NOT_FOUND:
            raise RidgelineError(f"The lab at {self.url} is too old for this command, or is no Ridgeline lab.")
        if response.is_error:
            raise error_type(response.json().get("detail", f"The lab answered HTTP {response.status_code}."))


@dataclass(frozen=True)
class StoredFile:
    """Whether a served lab has a file, and the largest that it accepts."""

    present: bool
    limit_bytes: int


def _json_body(operation: Operation, arguments: Mapping[str, Any]) -> Any:
    if not operation.takes_model:
        return to_jsonable_python(arguments)
    (model,) = arguments.values()
    # Defaults stay out, so that a newer laptop can use an older lab until it asks for something new.
    body = model.model_dump(mode="json", exclude_defaults=True)
    if hasattr(model, "owner"):  # its default is this computer's user, whom the lab cannot know
        body["owner"] = model.owner
    return body


def _from_the_start(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    yield from iter(lambda: file.read(CHUNK_BYTES), b"")


class RemoteLab(Lab):
    served = True

    def __init__(self, login: Login, on_notice: OnNotice = ignore) -> None:
        self._client = Client(login)
        self._on_notice = on_notice

    def close(self) -> None:
        self._client.close()

    def _perform(self, operation: Operation, arguments: Mapping[str, Any]) -> Any:
        reply = operation.signature.return_annotation
        if operation.method == HTTPMethod.GET:
            return self._client.get(operation.path, reply, query=arguments)
        return self._client.post(operation.path, reply, body=_json_body(operation, arguments))

    def submit(self, spec: SweepSpec) -> SweepStatus:
        plan = plan_of(spec)
        plan.targets(self.machines())  # The lab makes the points. This only finds mistakes, before a long upload.
        for file, path in plan.paths.items():
            self.upload(file, path)
        return self.enqueue(plan.submission)

    def upload(self, file: HashedFile, path: Path) -> None:
        self._upload(file, path.name, read_chunks(path))

    def _upload(self, file: HashedFile, name: str, chunks: Iterator[bytes]) -> None:
        stored = self._client.get(f"/files/{file.sha256}", StoredFile)
        if stored.present:
            return
        if file.size > stored.limit_bytes:
            raise RidgelineError(f"{name} is over the lab's limit of {stored.limit_bytes / 1e9:g} GB a file.")
        if file.size > NOTABLE_BYTES:
            self._on_notice(f"Uploading {file.size / 1e6:,.0f} MB.")
        self._client.put(f"/files/{file.sha256}", chunks, file.size)

    def bundle(self, sweeps: Sequence[str] = (), anonymize: bool = False, compress: bool = True) -> Iterator[bytes]:
        return self._client.download("/bundle", {"sweeps": list(sweeps), "anonymize": anonymize, "compress": compress})

    def download(self, file: HashedFile) -> Iterator[bytes]:
        return self._client.download("/download", {"sha256": file.sha256})

    def restore(self, tables: Tables, relabel: bool = False) -> Imported:
        return self._import(io.BytesIO(b"".join(write_bundle(tables.items()))), "The bundle", relabel)

    def restore_file(self, file: IO[bytes], name: str = "The file") -> Imported:
        return self._import(file, name, relabel=False)

    def _import(self, file: IO[bytes], name: str, relabel: bool) -> Imported:
        """The bundle travels as a file, since it may be far larger than a request's body."""
        digest = hashlib.sha256()
        for chunk in _from_the_start(file):
            digest.update(chunk)
        sha256 = digest.hexdigest()
        self._upload(HashedFile(name, sha256, file.tell()), name, _from_the_start(file))
        body = {"sha256": sha256, "relabel": relabel, "name": name, "discard": True}
        return self._client.post("/import", Imported, body=body, timeout_s=None)

    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        status = self.status(sweep)
        lab_is_away = False
        while not status.ended:
            on_progress(status)
            try:
                status = self._client.get("/status", SweepStatus, query={"sweep": status.id, "after": status.trials})
                lab_is_away = False
            except Unreachable as error:
                if not lab_is_away:
                    self._on_notice(f"{error} Still trying.")
                lab_is_away = True
                time.sleep(RETRY_S)
        return status
