"""ZeroMQ sockets that only this run can reach: a private path on this machine, or TCP under CURVE."""

import logging
import os
import secrets
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import zmq

from steeple.errors import ChannelError

Socket = zmq.Socket[bytes]


class Keys(NamedTuple):
    """What a peer needs: the listener's public key, and the one pair that the listener lets in."""

    server: bytes
    public: bytes
    secret: bytes


@dataclass(frozen=True)
class Address:
    endpoint: str
    keys: Keys | None = field(default=None, repr=False)


class Listener:
    """A ROUTER socket with a context of its own. Without a `host`, other machines cannot reach it."""

    def __init__(self, largest_frame: int, host: str | None = None) -> None:
        with ExitStack() as cleanup:
            self._context = zmq.Context[Socket]()
            cleanup.callback(self._context.term)
            self.socket = cleanup.enter_context(open_socket(self._context, zmq.ROUTER, largest_frame))
            if host is None and sys.platform == "linux":
                self.address = self._bind_privately(cleanup)
            else:
                self.address = self._bind_with_keys(host or "127.0.0.1", cleanup)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def _bind_privately(self, cleanup: ExitStack) -> Address:
        """The path is removed at once. Our entry in /proc still leads there, and only for this user."""
        with tempfile.TemporaryDirectory(prefix="steeple-") as folder:
            # By number, because the folder's own path may be longer than a socket's can be.
            cleanup.callback(os.close, inside := os.open(folder, os.O_PATH))
            self.socket.bind(f"ipc:///proc/self/fd/{inside}/socket")
            cleanup.callback(os.close, number := os.open(Path(folder, "socket"), os.O_PATH))
        return Address(f"ipc:///proc/{os.getpid()}/fd/{number}")

    def _bind_with_keys(self, host: str, cleanup: ExitStack) -> Address:
        from zmq.auth.thread import ThreadAuthenticator  # Brings asyncio, which nothing else here needs.

        public, secret = zmq.curve_keypair()
        keys = Keys(public, *zmq.curve_keypair())
        quiet = logging.Logger("steeple.channel", logging.ERROR)
        guard = ThreadAuthenticator(self._context, log=quiet)
        guard.start()
        cleanup.callback(guard.stop)
        guard.configure_curve_callback("*", _OneKey(keys.public))
        self.socket.curve_secretkey, self.socket.curve_server = secret, True
        self.socket.ipv6 = ":" in host
        try:
            self.socket.bind(f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*")
        except zmq.ZMQError as error:
            raise ChannelError(f"{host} cannot be listened on ({error}). Give an address of this machine.") from None
        return Address(self.socket.getsockopt_string(zmq.LAST_ENDPOINT), keys)


@dataclass(frozen=True)
class _OneKey:
    key: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        return secrets.compare_digest(key, self.key)


def open_socket(context: zmq.Context[Socket], kind: int, largest_frame: int) -> Socket:
    socket = context.socket(kind)
    # Credits bound what is in flight. At a high-water mark, a ROUTER would drop messages without a word.
    socket.hwm, socket.linger, socket.maxmsgsize = 0, 0, largest_frame
    return socket


def connect(socket: Socket, address: Address) -> None:
    """Once only: a connection that came back by itself could have lost messages in between."""
    if address.keys:
        socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = address.keys
    socket.ipv6, socket.reconnect_ivl = "[" in address.endpoint, -1
    socket.connect(address.endpoint)


def send(socket: Socket, *frames: bytes | bytearray | memoryview) -> None:
    """Never blocks. What is for a peer that has gone is dropped, and its loss is noticed elsewhere."""
    try:
        for frame in frames[:-1]:
            _send(socket, frame, _MORE)
        _send(socket, frames[-1], _LAST)
    except zmq.Again:
        pass


class Inbox:
    """Reads a socket a frame at a time. Setting or getting an option costs as much as a small message does."""

    def __init__(self, socket: Socket) -> None:
        self._socket, self._timeout = socket, -1

    def frame(self, timeout: float | None) -> bytes | None:
        """None if there is none within `timeout` seconds."""
        if (wanted := -1 if timeout is None else max(0, round(timeout * 1000))) != self._timeout:
            self._socket.rcvtimeo = self._timeout = wanted
        try:
            return self._socket.recv()
        except zmq.Again:
            return None

    def rest(self) -> list[bytes]:
        """The other frames of the message that the last one was of."""
        return self._socket.recv_multipart() if self._socket.rcvmore else []

    def message(self) -> list[bytes]:
        """All frames of the next message, if one is waiting."""
        return [] if (first := self.frame(0)) is None else [first, *self.rest()]


# Past pyzmq's Python wrapper and its enumerations, for the same reason.
_send, _MORE, _LAST = zmq.backend.Socket.send, int(zmq.SNDMORE | zmq.DONTWAIT), int(zmq.DONTWAIT)
