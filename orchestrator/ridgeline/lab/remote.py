"""A served lab, used over HTTP. It needs neither Ray nor a database driver."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter

from ridgeline.errors import RidgelineError
from ridgeline.lab.client import Client, Unreachable
from ridgeline.lab.interface import Lab, OnNotice, OnProgress, ignore
from ridgeline.lab.login import Login
from ridgeline.records import CeilingRow, Imported, LayerRow, Machine, ProbeFailure, Result, SweepStatus, Table, Trial
from ridgeline.storage.bundles import Tables, write_bundle
from ridgeline_agents.cache.store import read_chunks
from ridgeline_agents.protocol.files import HashedFile

if TYPE_CHECKING:
    from ridgeline.sweeps.calibration import CalibrationSpec
    from ridgeline.sweeps.submission import Submission

Answer = TypeVar("Answer")
RETRY_S = 2
# An upload of this size is slow enough to be worth a word.
NOTABLE_BYTES = 20e6


class RemoteLab(Lab):
    served = True

    def __init__(self, login: Login, on_notice: OnNotice = ignore) -> None:
        self._client, self._on_notice = Client(login), on_notice

    def close(self) -> None:
        self._client.close()

    def _get(self, kind: type[Answer], path: str, **params: Any) -> Answer:
        return TypeAdapter(kind).validate_json(self._client.send("GET", path, params=params).content)

    def _post(self, kind: type[Answer], path: str, **body: Any) -> Answer:
        return TypeAdapter(kind).validate_json(self._client.send("POST", path, json=body).content)

    def upload(self, file: HashedFile, path: Path) -> None:
        stored = self._client.send("GET", f"/files/{file.sha256}").json()
        if stored["present"]:
            return
        if file.size > stored["limit_bytes"]:
            raise RidgelineError(f"{path.name} is over the lab's limit of {stored['limit_bytes'] / 1e9:g} GB a file.")
        if file.size > NOTABLE_BYTES:
            self._on_notice(f"Uploading {file.size / 1e6:,.0f} MB.")
        length = {"Content-Length": str(file.size)}
        self._client.send("PUT", f"/files/{file.sha256}", None, content=read_chunks(path), headers=length)

    def enqueue(self, submission: Submission) -> SweepStatus:
        # Defaults stay out, so that a newer laptop can use an older lab until it asks for something new.
        body = submission.model_dump(mode="json", exclude_defaults=True) | {"owner": submission.owner}
        return self._post(SweepStatus, "/sweeps", **body)

    def wait(self, sweep: str | None = None, on_progress: OnProgress = ignore) -> SweepStatus:
        status, away = self.status(sweep), False
        while not status.ended:
            on_progress(status)
            try:
                status, away = self._get(SweepStatus, "/status", sweep=status.id, after=status.trials), False
            except Unreachable as error:
                if not away:
                    self._on_notice(f"{error} Still trying.")
                away = True
                time.sleep(RETRY_S)
        return status

    def calibrate(self, spec: CalibrationSpec) -> SweepStatus:
        return self._post(SweepStatus, "/calibrations", **spec.model_dump(mode="json", exclude_defaults=True))

    def ceilings(self, sweep: str | None = None) -> list[CeilingRow]:
        return self._get(list[CeilingRow], "/ceilings", sweep=sweep)

    def probe_failures(self) -> list[ProbeFailure]:
        return self._get(list[ProbeFailure], "/probe-failures")

    def cancel(self, sweep: str | None = None) -> SweepStatus:
        return self._post(SweepStatus, "/cancel", sweep=sweep)

    def resume(self, sweep: str | None = None) -> SweepStatus:
        return self._post(SweepStatus, "/resume", sweep=sweep)

    def pause(self, machine: str, paused: bool = True) -> Machine:
        return self._post(Machine, "/pause", machine=machine, paused=paused)

    def machines(self) -> list[Machine]:
        return self._get(list[Machine], "/machines")

    def status(self, sweep: str | None = None) -> SweepStatus:
        return self._get(SweepStatus, "/status", sweep=sweep)

    def submission(self, sweep: str | None = None) -> Submission:
        from ridgeline.sweeps.submission import Submission

        return Submission.model_validate(self._get(dict[str, Any], "/submission", sweep=sweep))

    def sweeps(self, limit: int = 20) -> list[SweepStatus]:
        return self._get(list[SweepStatus], "/sweeps", limit=limit)

    def results(self, sweep: str | None = None) -> list[Result]:
        return self._get(list[Result], "/results", sweep=sweep)

    def result(self, result_id: str) -> Result:
        return self._get(Result, "/result", result_id=result_id)

    def model_results(self, model: str) -> list[Result]:
        return self._get(list[Result], "/model-results", model=model)

    def trials(self, result_ids: Sequence[str], raw: bool = False) -> list[Trial]:
        return self._post(list[Trial], "/trials", result_ids=list(result_ids), raw=raw)

    def layers(self, result_id: str) -> list[LayerRow]:
        return self._get(list[LayerRow], "/layers", result_id=result_id)

    def view(self, name: str, sweeps: Sequence[str] = ()) -> Table:
        return self._post(Table, "/view", name=name, sweeps=list(sweeps))

    def export(self, sweeps: Sequence[str] = (), anonymize: bool = False) -> Tables:
        return self._post(dict[str, list[dict[str, Any]]], "/export", sweeps=list(sweeps), anonymize=anonymize)

    def restore(self, tables: Tables, relabel: bool = False) -> Imported:
        packed = write_bundle(tables)
        self._client.send("PUT", f"/files/{(sha256 := hashlib.sha256(packed).hexdigest())}", None, content=packed)
        return self._post(Imported, "/import", sha256=sha256, relabel=relabel)

    def query(self, sql: str) -> Table:
        return self._post(Table, "/query", sql=sql)
