"""The page that describes the API. FastAPI's own loads its scripts from an outside host."""

import json
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from ridgeline.lab.remote import BYTES
from ridgeline.server.context import render
from ridgeline_agents.protocol import guests

router = APIRouter()
Schema = dict[str, Any]

HASH = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
# A value for each field that an example gives: all that are required, and these optional ones.
EXAMPLES: dict[str, Any] = {
    "sweep": "nightly",
    "sweeps": ["nightly"],
    "machine": "desk",
    "per_hour": 0.2,
    "words": "resnet",
    "model": "resnet.onnx",
    "result_id": "res_1a2b3c",
    "result_ids": ["res_1a2b3c4d5e6f7a8b9c0d"],
    "device_id": "dev_1a2b3c4d5e6f7a8b9c0d",
    "endings": ["5e6f7a8b9c0d"],
    "sha256": HASH,
    "sql": "SELECT device, latency_ms FROM results",
    "name": "results",
    "spec": {"models": ["resnet.onnx"], "batch": [1, 8]},
    "files": {"resnet.onnx": {"files": [{"path": "_main.onnx", "sha256": HASH, "size": 46_750_000}]}},
}
# It is optional only where it means something else than the example's.
ONLY_IF_REQUIRED = {"name"}
FOR_AGENTS = ("/v1/agent/", f"{guests.ROUTES}/")


@dataclass(frozen=True, kw_only=True)
class Parameter:
    name: str
    # `query`, `path`, `header` or `body`.
    place: str
    schema: Schema
    is_required: bool


@dataclass(frozen=True, kw_only=True)
class Route:
    method: str
    path: str
    description: str
    parameters: list[Parameter]
    # None if it answers with bytes.
    reply: Schema | None

    @property
    def example(self) -> str:
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        for each in self.parameters:
            if each.name in EXAMPLES and (each.is_required or each.name not in ONLY_IF_REQUIRED):
                values[each.place][each.name] = EXAMPLES[each.name]
        address = self.path.format(**values["path"]) + (f"?{urlencode(values['query'])}" if values["query"] else "")
        words = ["curl", '-H "Authorization: Bearer $RIDGELINE_TOKEN"', f'"$RIDGELINE_LAB{address}"']
        if self.method == "POST":
            words += ["--json", shlex.quote(json.dumps(values["body"]))]
        if self.method == "PUT":
            words += ["--upload-file", "resnet.onnx"]
        if self.reply is None:
            words += ["--output", "FILE"]
        return " ".join(words)


def _body_parameters(operation: Schema, records: dict[str, Schema]) -> list[Parameter]:
    schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    record = records.get(schema.get("$ref", "").rpartition("/")[2], schema)
    return [
        Parameter(name=name, place="body", schema=value, is_required=name in record.get("required", []))
        for name, value in record.get("properties", {}).items()
    ]


def _route(method: str, path: str, operation: Schema, records: dict[str, Schema]) -> Route:
    parameters = [
        Parameter(name=each["name"], place=each["in"], schema=each["schema"], is_required=each.get("required", False))
        for each in operation.get("parameters", [])
    ]
    replies = operation["responses"]["200"]["content"]
    return Route(
        method=method.upper(),
        path=path,
        description=operation.get("description", ""),
        parameters=parameters + _body_parameters(operation, records),
        reply=None if BYTES in replies else replies["application/json"]["schema"],
    )


def routes_for_users(api: Schema) -> list[Route]:
    return [
        _route(method, path, operation, api["components"]["schemas"])
        for path, methods in api["paths"].items()
        if path.startswith("/v1/") and not path.startswith(FOR_AGENTS)
        for method, operation in methods.items()
    ]


@router.get("/docs")
def docs(request: Request) -> Response:
    api = request.app.openapi()
    records = {name: record for name, record in api["components"]["schemas"].items() if not name.startswith("Body_")}
    routes = routes_for_users(api)
    return render(request, "lab/api.html", version=api["info"]["version"], routes=routes, records=records)
