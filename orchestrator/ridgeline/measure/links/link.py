"""How the coordinator has an agent do a task, over any kind of link."""

import base64
import contextlib
import errno
import threading
from typing import Protocol

from ridgeline.core.errors import RidgelineError
from ridgeline.core.sweeps import TidiedCache
from ridgeline.core.text import printable
from ridgeline.measure.planning.spec import checked, sent_name
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.errors import JobError
from ridgeline_agents.file_cache import read_chunks
from ridgeline_agents.machine.slot import slot_for_transfer, slot_identity
from ridgeline_agents.protocol import codec, tasks
from ridgeline_agents.protocol.devices import Host
from ridgeline_agents.protocol.enums import FailureCode, Status
from ridgeline_agents.protocol.files import ChunkHeader, HashedFile, MissingFile, ModelFiles
from ridgeline_agents.protocol.measurements import Examination
from ridgeline_agents.protocol.tasks import AnyReply, AnyRequest, Job, Reply, Task

GONE = "Its machine stopped answering."
# As much as a user may upload by default.
MOST_FETCHED_BYTES = 16 * 10**9
# Each chunk in transit is in memory, so only this many are at once.
_transfers = threading.Semaphore(16)


class AgentLost(Exception):
    """The agent died or went out of reach. Its task may still be running."""


class Link(Protocol):
    """A way to reach one agent. An `Agent` is a link to itself."""

    def describe(self) -> Host: ...

    def answer(self, message: str) -> str:
        """Carry a request's JSON to the agent, and its reply's JSON back."""

    def store(self, header: ChunkHeader, chunk: bytes) -> Reply: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...


def read_reply(reply_type: type[AnyReply], text: str | bytes) -> AnyReply:
    try:
        return codec.decode(reply_type, text)
    except codec.CodecError as error:
        raise JobError(f"The agent's reply could not be read: {error}.") from None


class AgentClient:
    """Asks one agent for tasks, sends it the files that it lacks, and fetches those that it offers."""

    def __init__(self, link: Link, model_store: ModelStore) -> None:
        self._link = link
        self._model_store = model_store
        # While this is set, nothing more is asked or sent.
        self.aborted = False

    def run(self, task: Task[AnyRequest, AnyReply], request: AnyRequest) -> AnyReply:
        """The agent's reply, or one that says why there is none. Raises AgentLost as the link does."""
        message = tasks.encode_request(task, request)
        try:
            reply = self._ask(message, task.reply)
            for missing in dict.fromkeys(reply.missing):
                # The agent chose this path, so it is not opened unless the request named it.
                if missing.part_of not in request.files or missing.file not in missing.part_of.files:
                    raise JobError("The agent asked for a file that is no part of its task.")
                self._send(missing)
            return self._ask(message, task.reply) if reply.missing else reply
        except JobError as error:
            return task.reply(error.status, str(error), failure_code=error.code)

    def tidy(self, machine: str, request: tasks.TidyRequest) -> TidiedCache:
        """Have it drop files from its cache."""
        reply = self.run(tasks.TIDY, request)
        if reply.status != Status.OK:
            return TidiedCache(machine=machine, bytes=None, problem=printable(reply.reason or reply.status))
        return TidiedCache(machine=machine, bytes=reply.freed_bytes)

    def fetch(self, job: Job, examination: Examination) -> dict[str, ModelFiles]:
        """Bring what a job wanted into the lab's store, under the names that it gets in its sweep. Raises JobError."""
        store = self._model_store
        offered = {sent_name(kind): examination.offered[kind] for kind in job.wanted if kind in examination.offered}
        try:
            for name, cached in offered.items():
                if checked(cached.files).size > MOST_FETCHED_BYTES:
                    raise JobError(f"Its files are over the limit of {MOST_FETCHED_BYTES / 1e9:g} GB.")
                for file in cached.files.files:
                    if not store.has(file.sha256):
                        self._fetch_file(cached.key, file)
                store.assemble(name, cached.files)
        except (ValueError, OSError, RidgelineError) as error:
            code = FailureCode.DISK_FULL if isinstance(error, OSError) and error.errno == errno.ENOSPC else None
            raise JobError(f"The agent's files could not be taken: {error}", code=code) from None
        return {name: cached.files for name, cached in offered.items()}

    def _fetch_file(self, key: str, file: HashedFile) -> None:
        with contextlib.closing(self._model_store.arrival(file.sha256, file.size)) as arrival:
            offset = 0
            while not arrival.whole:
                piece = self.run(tasks.READ, tasks.ReadRequest(key, file.path, offset))
                content = base64.b64decode(piece.base64)
                if piece.status != Status.OK or not content:
                    raise JobError(piece.reason or "The agent's file was cut short.", code=piece.failure_code)
                arrival.write(content)
                offset += len(content)
            arrival.finish()

    def _stop_if_aborted(self) -> None:
        if self.aborted:
            raise JobError("Cancelled.", Status.CANCELLED)

    def _ask(self, message: str, reply_type: type[AnyReply]) -> AnyReply:
        self._stop_if_aborted()
        return read_reply(reply_type, self._link.answer(message))

    def _send(self, missing: MissingFile) -> None:
        path = self._model_store.path(missing.part_of, missing.file)
        if not path.is_file():
            raise JobError("The lab no longer has this model's files. Submit the sweep again.")
        held_slot = slot_identity()
        with _transfers, slot_for_transfer():  # an agent beside the coordinator may be measuring
            for index, chunk in enumerate(read_chunks(path)):
                self._stop_if_aborted()
                reply = self._link.store(ChunkHeader(missing, is_first=index == 0, held_slot=held_slot), chunk)
                if reply.status != Status.OK:
                    reason = reply.reason or "The agent did not take the model's files."
                    raise JobError(reason, reply.status, reply.failure_code)
