"""HTTP to a served lab, with every failure turned into one message."""

import ssl
from typing import Any

import httpx

from ridgeline.errors import RidgelineError
from ridgeline.lab.login import Login

CONNECT_S = 5
# Longer than the limit on a query.
ANSWER_S = 120


class Unreachable(RidgelineError):
    """The lab or its database is away, and may come back."""


class Client:
    def __init__(self, login: Login) -> None:
        self.url = login.url
        if not (login.token.isascii() and login.token.isprintable()):
            raise RidgelineError("The token holds odd characters. Copy it again from `ridgeline serve`.")
        # Loading the system's certificates takes longer than most commands, and plain HTTP needs none.
        secure = login.url.startswith("https:")
        trust = ssl.create_default_context(cafile=login.tls_ca) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # A proxy meant for the internet should see neither the lab's address nor its token.
        self._http = httpx.Client(
            base_url=f"{login.url}/v1",
            headers={"Authorization": f"Bearer {login.token}".strip()},
            verify=trust,
            trust_env=False,
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, patience_s: float | None = ANSWER_S, **options: Any) -> httpx.Response:
        options["params"] = {name: value for name, value in options.get("params", {}).items() if value is not None}
        try:
            response = self._http.request(method, path, timeout=httpx.Timeout(patience_s, connect=CONNECT_S), **options)
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise RidgelineError(f"The certificate of {self.url} is not trusted: {error}. See --tls-ca.") from None
            raise Unreachable(f"Cannot reach the lab at {self.url}: {str(error) or 'it does not answer'}.") from None
        kind = Unreachable if response.status_code in (502, 503, 504) else RidgelineError
        if response.headers.get("content-type") != "application/json":
            raise kind(f"{self.url} does not answer as a Ridgeline lab does (HTTP {response.status_code}).")
        if response.status_code == 404:
            raise RidgelineError(f"The lab at {self.url} is too old for this command, or is no Ridgeline lab.")
        if response.is_error:
            raise kind(response.json().get("detail", f"The lab answered HTTP {response.status_code}."))
        return response
