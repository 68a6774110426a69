"""Putting a policy to work. This imports nothing of training."""

from collections.abc import Sequence

from steeple.api.arguments import many
from steeple.errors import InputError
from steeple.extras import lacking
from steeple.files import Place
from steeple.releasing.deployment import Approver, Deployment, open_steward


def deploy(policy: Place, *, registry: Place | None = None, approve: Approver | None = None) -> Deployment:
    """Open a released model in this process, with its filter, fallback, rollouts and monitoring. Close it after use.

    Args:
        policy: Its name; or `name@champion`, `name@candidate` or `name@3` to stay out of rollouts; or a policy file.
        registry: A file or a database's URL. By default, `STEEPLE_REGISTRY` or else `registry.db`.
        approve: Called with the observation, the action and the reason if the filter marks an action as high-risk.
            It returns the approver's name or True to let it be taken. Without it, the fallback acts.
    """
    return Deployment(open_steward(policy, registry), approve)


def serve(
    policies: Place | Sequence[Place],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    registry: Place | None = None,
    max_body_mb: float = 16,
) -> None:
    """Answer the Open Inference Protocol for each of `policies`, which are as in `deploy`, until Ctrl-C or SIGTERM.

    Any other `host` than loopback needs a token in `STEEPLE_TOKEN`. With `port` 0 the system picks one.
    """
    if problem := lacking("serve", "fastapi", "uvicorn", "httptools", "prometheus_client"):
        raise InputError(f"Serving {problem}")
    if not (sources := many(policies)):
        raise InputError("There is nothing to serve. Name a released model, or a policy file.")
    if not 0 < max_body_mb <= 4096:
        raise InputError(f"--max-body-mb must be above 0 and at most 4096, not {max_body_mb:g}.")
    from steeple.serving.server import run_server

    run_server(sources, host, port, registry, int(1e6 * max_body_mb))
