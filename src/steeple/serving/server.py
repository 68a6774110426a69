"""Opening the models and the port, and running until a signal."""

import logging
import signal
import socket
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import uvicorn
from threadpoolctl import threadpool_limits

from steeple.errors import InputError
from steeple.releasing.alerts import interventions, log
from steeple.releasing.deployment import Place, open_steward
from steeple.serving.access import TOKEN, Access
from steeple.serving.front import Front, Models
from steeple.serving.model import Model
from steeple.serving.routes import routes

UVICORN: dict[str, Any] = {"access_log": False, "log_level": "warning", "lifespan": "off", "proxy_headers": False}
_KEEP_ALIVE_SECONDS, _FINISH_SECONDS = 75, 10


def run_server(sources: Sequence[Place], host: str, port: int, registry: Place | None, largest: int) -> None:
    access, models, answered = Access(host), Models(), Counter[int]()
    if not (log.hasHandlers() or log.level):
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.setLevel(logging.INFO)
        interventions.setLevel(logging.WARNING)  # They are in the registry.
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))  # One observation gains nothing from more, and spinning costs.
        for source in sources:
            steward = open_steward(source, registry)
            stack.callback(steward.close)
            if models.setdefault(steward.name.lower(), model := Model(steward)) is not model:
                raise InputError(f"Two of the models are called {steward.name}. Rename a file, or start two servers.")
        if registry and not any(each.steward.registry for each in models.values()):
            raise InputError("--registry has no effect on policy files. Name a model in it, or leave it out.")
        listener = stack.enter_context(_listen(host, port))
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        for model in models.values():
            view = model.dispatcher.view
            which = f", version {view.champion.number}," * bool(view.champion.number)
            pinned = " It takes no part in rollouts." * view.pinned
            log.info("Serving %s%s at %s/v2/models/%s%s", model.name, which, address, model.name, pinned)
            if view.champion.settings.approval_seconds and not access.has_control:
                log.warning("Nobody can approve an action of %s, since %s is not set.", model.name, TOKEN)
        app = Front(routes(models, answered), models, access, largest, answered)
        waits = {"timeout_keep_alive": _KEEP_ALIVE_SECONDS, "timeout_graceful_shutdown": _FINISH_SECONDS}
        # Once it has stopped, uvicorn raises the signal again. The records are still to be written then.
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, **UVICORN, **waits)).run([listener])  # type: ignore[arg-type]


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} of {host} cannot be opened ({error}). Pass another to --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
