"""Messages as lines of JSON, and the connection over which the coordinator is dialled."""

from __future__ import annotations

import dataclasses
import hmac
import json
import socket
import traceback
from typing import Any, TypeVar

from deeppool import messages
from deeppool.errors import BadInput, DeepPoolError, Disconnected, ProtocolError, VersionMismatch
from deeppool.messages import Failed, Message
from deeppool.network import Address
from deeppool.records import from_json

LARGEST_MESSAGE = 2 * 2**20
LONGEST_REASON = 16_000
CONNECT_SECONDS = 10

_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}
Expected = TypeVar("Expected", bound=Message)


def encode(message: Any, token: str | None = None) -> bytes:
    envelope = {
        "version": messages.VERSION,
        "kind": type(message).__name__,
        "body": dataclasses.asdict(message),
    }
    if token is not None:
        envelope["token"] = token
    return json.dumps(envelope).encode() + b"\n"


def decode(line: bytes, required_token: str | None = None) -> Message:
    try:
        envelope = json.loads(line)
    except (ValueError, RecursionError):
        envelope = None
    if not isinstance(envelope, dict):
        raise ProtocolError("The message is not a JSON object.")
    if required_token is not None and not _is_token(envelope.get("token"), required_token):
        raise ProtocolError("The request does not carry this cluster's token.")
    if envelope.get("version") != messages.VERSION:
        raise VersionMismatch(
            "The coordinator and this program are different versions of the runtime."
        )
    kind = _KINDS.get(str(envelope.get("kind")))
    if kind is None:
        raise ProtocolError("The message is of an unknown kind.")
    return from_json(kind, envelope.get("body"))


def _is_token(offered: object, token: str) -> bool:
    return hmac.compare_digest(str(offered).encode(errors="replace"), token.encode())


def as_error(failed: Failed) -> DeepPoolError:
    kind = BadInput if failed.exit_status == BadInput.exit_status else DeepPoolError
    return kind(failed.reason)


def as_failure(error: BaseException) -> Failed:
    """Describes the exception that is being handled."""
    if isinstance(error, DeepPoolError):
        return Failed(str(error)[-LONGEST_REASON:], error.exit_status)
    return Failed(traceback.format_exc()[-LONGEST_REASON:].strip())


def watch_for_dead_peer(connection: socket.socket) -> None:
    """Have the kernel break the connection about 20 seconds after the peer's host vanishes."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)


class Channel:
    """A blocking connection to the coordinator, which puts the token on every request."""

    def __init__(self, address: Address, token: str) -> None:
        self._address = address
        self._token = token
        self._unread = b""
        try:
            self._socket = socket.create_connection(address, CONNECT_SECONDS)
        except OSError as error:
            raise Disconnected(f"Cannot reach the coordinator at {address}: {error}.") from None
        watch_for_dead_peer(self._socket)

    def close(self) -> None:
        self._socket.close()

    def send(self, message: Message) -> None:
        try:
            self._socket.settimeout(None)
            self._socket.sendall(encode(message, self._token))
        except OSError:
            raise self._lost() from None

    def receive(self, timeout: float | None = None) -> Message | None:
        """Returns the next message, or None if `timeout` seconds pass without one."""
        self._socket.settimeout(timeout)
        while b"\n" not in self._unread:
            if len(self._unread) > LARGEST_MESSAGE:
                raise ProtocolError("The message is too large.")
            try:
                chunk = self._socket.recv(65536)
            except OSError as error:
                # Our own time limit has no errno, unlike the kernel's verdict on a dead peer.
                if error.errno is None:
                    return None
                raise self._lost() from None
            if not chunk:
                raise self._lost()
            self._unread += chunk
        line, self._unread = self._unread.split(b"\n", 1)
        return decode(line)

    def expect(self, kind: type[Expected], timeout: float | None = None) -> Expected:
        message = self.receive(timeout)
        if isinstance(message, kind):
            return message
        if isinstance(message, Failed):
            raise as_error(message)
        if message is None:
            raise Disconnected(f"The coordinator at {self._address} does not answer.")
        raise ProtocolError(f"Expected {kind.__name__}, but got {type(message).__name__}.")

    def _lost(self) -> Disconnected:
        return Disconnected(f"Lost the connection to the coordinator at {self._address}.")
