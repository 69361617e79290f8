"""A guest's requests to its lab, with the standard library alone. It uses no proxy, and follows no redirect."""

import http.client
import json
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from urllib.parse import urlsplit

from ridgeline_agents.protocol import guests

# What only a person can mend. After any other failure, a guest tries again.
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)


class Refused(Exception):
    """The lab will not have this guest. The message says what to do."""


class LabAway(Exception):
    """The lab cannot be reached, or has ended the session."""


class Untrusted(LabAway):
    """The certificate is not one that this guest trusts. On a strange network, it may be a sign-in page's."""


@dataclass(frozen=True)
class LabAddress:
    url: str
    token: str = field(repr=False)
    tls_ca: str | None = None

    @cached_property
    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.tls_ca)


class LabConnection:
    """For one thread. It stays open between requests."""

    def __init__(self, lab: LabAddress, session: str = "") -> None:
        self._url = lab.url
        self._headers = {"Authorization": f"Bearer {lab.token}", guests.SESSION_HEADER: session}
        parts = urlsplit(lab.url)
        self._prefix = parts.path + guests.ROUTES
        self._http = http.client.HTTPConnection(parts.netloc, timeout=guests.PATIENCE_S)
        if parts.scheme == "https":
            self._http = http.client.HTTPSConnection(parts.netloc, timeout=guests.PATIENCE_S, context=lab.trust)

    def close(self) -> None:
        self._http.close()

    def post(self, route: str, body: str = "") -> bytes:
        try:
            self._http.request("POST", f"{self._prefix}/{route}", body.encode(), self._headers)
            response = self._http.getresponse()
            content = response.read()
        except ssl.SSLCertVerificationError as error:
            untrusted = f"The certificate of {self._url} is not trusted: {error.verify_message}. See --tls-ca."
            raise Untrusted(untrusted) from None
        except (OSError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or str(error) or "it does not answer"
            raise LabAway(f"Cannot reach the lab at {self._url}: {why.rstrip('.')}.") from None
        if response.status != HTTPStatus.OK:
            raise self._failure(response.status, content)
        return content

    def _failure(self, status: int, content: bytes) -> Exception:
        try:
            detail = str(json.loads(content)["detail"])
        except (ValueError, LookupError, TypeError):  # a proxy's page, or a strange network's
            return LabAway(f"{self._url} does not answer as a Ridgeline lab does (HTTP {status}).")
        if status == HTTPStatus.NOT_FOUND:
            detail = f"The lab at {self._url} is too old for guests, or is no Ridgeline lab."
        return Refused(detail) if status in REFUSALS else LabAway(detail)
