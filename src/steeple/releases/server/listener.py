"""Opens a TCP port, and runs an ASGI application on it with uvicorn until Ctrl-C or SIGTERM."""

import asyncio
import signal
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from steeple.errors import InputError

UVICORN_OPTIONS: dict[str, Any] = {
    "access_log": False,
    "log_level": "warning",
    "lifespan": "off",
    "loop": "asyncio",  # Otherwise it would be uvloop's wherever some other package has brought that along.
    "proxy_headers": False,
}

_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 10


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host`. With a `port` of 0, the system picks one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} of {host} cannot be opened ({error}).",
            kind="port_unavailable",
            advice="Pass another to --port.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_until_stopped(app: ASGIApp, listener: socket.socket) -> None:
    """Answer requests until Ctrl-C or SIGTERM, finish those that are under way, and return normally."""
    config = uvicorn.Config(
        app, timeout_keep_alive=_KEEP_ALIVE_SECONDS, timeout_graceful_shutdown=_SHUTDOWN_SECONDS, **UVICORN_OPTIONS
    )
    server = uvicorn.Server(config)

    # Once it has stopped, uvicorn raises the signal again. That must not end the process: there are models to close.
    with _sigterm_as_keyboard_interrupt(), suppress(KeyboardInterrupt):
        if _is_event_loop_running():
            _run_in_thread(server, listener)
        else:
            server.run([listener])


@contextmanager
def _sigterm_as_keyboard_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only that one may set handlers.
        yield
        return

    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _is_event_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _run_in_thread(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serve from a second thread and wait for it. A notebook's thread has an event loop, and cannot run another."""
    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(server.run, [listener]).result()
        finally:
            server.should_exit = True
