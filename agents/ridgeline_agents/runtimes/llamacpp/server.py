"""A `llama-server` on loopback, and generation through it."""

import functools
import http.client
import itertools
import json
import re
import secrets
import socket
import string
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline_agents.errors import JobError
from ridgeline_agents.processes import helpers
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.runtimes import Array, Call, Layer, require
from ridgeline_agents.runtimes.llamacpp import tools
from ridgeline_agents.runtimes.sequences import Sequences

LOOPBACK = "127.0.0.1"
LOG_FILE = Path("llama-server.log")
POLL_S = 0.01
# No template of the file's is read, no earlier prompt is kept aside, and the log says where the layers went.
PLAIN = ("--offline", "--no-webui", "--no-jinja", "--chat-template", "chatml", "--cache-ram", "0", "--verbosity", "4")
# The server withholds, or fails on, a token that is part of a character. So it chooses among so many plain words.
WORDS, FAR_AHEAD = 32, 1e4
CACHE_SIZE = re.compile(r"kv_cache\w*: size = +([\d.]+) MiB \( *(\d+) cells.*?(\d+)/\d+ seqs")


def read_log() -> str:
    return LOG_FILE.read_text("utf-8", "replace")


class Server:
    """It ends with this process's group. A key keeps the machine's other users out."""

    def __init__(self, arguments: Sequence[str]) -> None:
        with socket.create_server((LOOPBACK, 0)) as free:
            self._port = free.getsockname()[1]
        self._key = secrets.token_hex()
        command = [tools.find(tools.SERVER), *arguments, *PLAIN, "--host", LOOPBACK, "--port", str(self._port)]
        with LOG_FILE.open("wb") as log:
            variables = tools.variables() | {"LLAMA_API_KEY": self._key}
            self._process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while not self._is_ready():
            time.sleep(POLL_S)
        helpers.running.append(require("psutil", "pip install psutil").Process(self._process.pid))

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise tools.failure(tools.SERVER, read_log())
        try:
            return self._request("GET", "/health", None).status == http.HTTPStatus.OK
        except ConnectionError:
            return False

    def _request(self, method: str, path: str, body: object) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(LOOPBACK, self._port)
        headers = {"Authorization": f"Bearer {self._key}", "Connection": "close"}
        connection.request(method, path, json.dumps(body) if body else None, headers)
        if sys.platform == "linux":  # sleep until it closes, since waking for each token takes a core from it
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 2**16)
        return connection.getresponse()

    def post(self, path: str, **body: object) -> list[Any]:
        """Its answer, or each event of a stream. They are parsed only once the server is idle again."""
        try:
            text = self._request("POST", path, body).read().decode(errors="replace")
        except (ConnectionError, http.client.HTTPException):
            raise tools.failure(tools.SERVER, read_log()) from None
        events = [json.loads(line.removeprefix("data: ")) for line in text.split("\n") if line and line[0] != ":"]
        answers = [answer for event in events for answer in (event if isinstance(event, list) else [event])]
        if error := next((answer["error"] for answer in answers if "error" in answer), None):
            raise JobError(f"{tools.SERVER} said: {error['message']}")
        return answers

    def tokenize(self, text: str, add_special: bool = False) -> list[int]:
        return list(self.post("/tokenize", content=text, add_special=add_special)[0]["tokens"])

    @functools.cached_property
    def sampling(self) -> dict[str, object]:
        """How a request has it choose among the plain words."""
        words = dict.fromkeys(self.tokenize(f" {letter}")[-1] for letter in string.ascii_letters[:WORDS])
        evenly = {"samplers": ["top_k", "temperature"], "top_k": len(words), "temperature": 100, "seed": 0}
        return evenly | {"logit_bias": [[token, FAR_AHEAD] for token in words]}

    @property
    def log(self) -> str:
        """Of the loading that stands. One before it only tried what would fit."""
        text = read_log()
        return text[max(text.rfind("llama_model_loader: loaded meta data"), 0) :]

    def stop(self) -> None:
        helpers.running.clear()
        self._process.kill()
        self._process.wait()


class ServerSequences(Sequences):
    """Each request holds all the tokens so far, and the server goes on from what its cache has of them."""

    cache_use = CacheUse.SHARED
    worked_s: float = 0.0

    def __init__(self, server: Server, batch: int, capacity: int) -> None:
        self._server, self._capacity = server, capacity
        self._rows: list[list[int]] = [[] for _ in range(batch)]
        self._given, self._sampling = 0, server.sampling  # now, since a prompt's time must not hold its making
        caches = [tuple(map(float, found)) for found in CACHE_SIZE.findall(server.log)]
        places = max((cells * sequences for _, cells, sequences in caches), default=1)
        self.token_bytes = round(sum(size for size, _, _ in caches) * 2**20 / places)

    def _complete(self, **asked: object) -> list[Any]:
        return self._server.post("/completion", prompt=self._rows, return_tokens=True, **self._sampling, **asked)

    def append(self, tokens: Array) -> Array:
        """It gives no logits."""
        goes_on = bool(self._rows[0])
        self._rows = [row + new for row, new in zip(self._rows, tokens.tolist(), strict=True)]
        self._given = len(self._rows[0])
        timings = [answer["timings"] for answer in self._complete(n_predict=1, cache_prompt=goes_on)]
        if (read := sum(each["prompt_n"] for each in timings)) != tokens.size:
            raise JobError(f"{tools.SERVER} read {read:,} tokens for a prompt of {tokens.size:,}. Leave out --depth.")
        self.worked_s += max(each["prompt_ms"] for each in timings) / 1e3
        return np.zeros((len(tokens), 1))

    def generate(self, latest: Array, steps: int) -> Iterator[Array]:
        """A request first does the last step again, which bears the request's own cost and is not counted."""
        while steps:
            if len(self._rows[0]) + 1 >= self._capacity:  # only the sensors' long run gets here
                self._rows = [row[: self._given] for row in self._rows]
            count = min(steps, self._capacity - len(self._rows[0]) - 1)
            events = self._complete(n_predict=count + 1, cache_prompt=True, stream=True, timings_per_token=True)
            chosen = [
                [each for each in events if each["index"] == row and each["tokens"]] for row in range(len(latest))
            ]
            if any(len(own) != count + 1 for own in chosen):
                raise JobError(f"{tools.SERVER} gave {len(chosen[0])} tokens of {count + 1}.")
            self._rows = [
                row + [each["tokens"][0] for each in own[:-1]] for row, own in zip(self._rows, chosen, strict=True)
            ]
            for before, after in itertools.pairwise(each["timings"]["predicted_ms"] for each in chosen[0]):
                self.worked_s += (after - before) / 1e3
                yield latest
            steps -= count

    def reset(self) -> None:
        self._rows = [[] for _ in self._rows]

    def profile(self, call: Call, runs: int) -> list[Layer]:
        return []
