"""The errors for what the user's environment does wrong, with tracebacks that show the user's frames and not ours."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gymnasium.error import DependencyNotInstalled

from steeple.credentials.redaction import redact
from steeple.errors import EnvFault, InputError, SteepleError
from steeple.processes.child import ProcessLost

STEP_CONTRACT = (
    "`step` must return five values: (observation, reward, terminated, truncated, info). The old Gym `done` "
    "is `terminated` when the task itself ends and `truncated` at a time limit"
)
RESET_CONTRACT = (
    "`reset` must be declared as `reset(self, *, seed=None, options=None)`, call `super().reset(seed=seed)` "
    "and return two values: (observation, info)"
)
"""What Gymnasium's API asks of `step` and `reset`, as errors quote it."""
CANNOT_DRAW = (
    "cannot draw itself. Give its constructor a render_mode argument, and have render() return an array of "
    '[height, width, 3] bytes when that is "rgb_array".'
)
"""The message for an environment that gives no pictures. It follows the environment's name."""
UNEXPECTED_ARGUMENT = "unexpected_argument"
"""The error code (`kind`) that `blame_user_code` gives a call with a keyword that the callee does not take."""

_ENVS_FOLDER = Path(__file__).parent
_STEEPLE_FOLDER = _ENVS_FOLDER.parent
_PASS_THROUGH_FILES = (
    "gymnasium/core.py",
    "gymnasium/wrappers/common.py",
    "gymnasium/envs/registration.py",
    "importlib/__init__.py",
)
"""Library files whose frames only pass a call along."""


class EnvContractError(EnvFault):
    """The environment does not follow Gymnasium's API, so no seed or setting could make it train."""

    kind = "env_contract_broken"


class EnvRuntimeError(EnvFault):
    """The environment's own code raised an exception. A second try may work, as with a simulator's passing fault."""

    kind = "env_raised"


class ApiViolation(Exception):
    """A value that an environment returned breaks Gymnasium's API. `explain_env_failure` adds where that happened."""

    def __init__(self, cause: str, *, kind: str, advice: str) -> None:
        super().__init__(cause)
        self.kind = kind
        self.advice = advice


def normalizing_wrapper_error(wrapper_name: str, normalized: str) -> EnvContractError:
    """Return the refusal of a wrapper that normalises `observations` or `rewards` by running statistics."""
    return EnvContractError(
        f"The wrapper {wrapper_name} keeps statistics that differ from copy to copy and are not saved, so scores would "
        "be wrong.",
        kind="normalizing_wrapper",
        advice=f"Remove it, and set env.normalize: {normalized} (or true for both kinds).",
    )


def as_input_error(fault: EnvFault) -> InputError:
    """Return the same cause and advice as an `InputError`, for a fault that shows before any training starts."""
    return InputError(fault.cause, kind=fault.kind, advice=fault.advice)


def user_traceback(error: BaseException) -> str:
    """Format an exception as Python would, but without credentials or the frames that only passed the call along."""
    if isinstance(error, DependencyNotInstalled):  # Its message says what to install.
        return str(error)

    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack = _user_frames(link.stack)
        link = link.__cause__ or link.__context__
    return redact("".join(report.format()).rstrip())


@contextmanager
def blame_user_code(subject: str) -> Iterator[None]:
    """Turn whatever the block raises into an `EnvFault` that says that `subject` failed, with the user's traceback."""
    try:
        yield
    except SteepleError:
        raise
    except (Exception, SystemExit) as error:
        frames = user_traceback(error)
        # Python has no exception class for a wrong keyword, so only its text shows one.
        kind = UNEXPECTED_ARGUMENT if "unexpected keyword argument" in frames else "user_code_failed"
        raise EnvFault(f"{subject} failed:\n{frames}", kind=kind) from None


def describe_lost_process(subject: str, lost: ProcessLost) -> str:
    """Say why a process crashed or hung, with the user's frames if it was inside the environment at the time."""
    summary = f"{subject} {lost}."
    paths = [Path(frame.filename) for frame in lost.stack]
    steeple_paths = [path for path in paths if path.is_relative_to(_STEEPLE_FOLDER)]
    if steeple_paths and not steeple_paths[-1].is_relative_to(_ENVS_FOLDER):
        return summary

    frames = _user_frames(lost.stack)
    if not frames:
        return summary
    return f"{summary} It was in the environment:\n{''.join(frames.format()).rstrip()}"


def summarize_error(message: str) -> str:
    """Shorten an error's message to one line: its first, followed by the last line of any traceback."""
    first_line, *other_lines = message.strip().splitlines()
    if not other_lines:
        return first_line
    return f"{first_line} {other_lines[-1].strip()}"


def _user_frames(stack: Iterable[traceback.FrameSummary]) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([frame for frame in stack if _is_user_frame(frame)])


def _is_user_frame(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    return not (
        path.is_relative_to(_STEEPLE_FOLDER)
        or path.as_posix().endswith(_PASS_THROUGH_FILES)
        or frame.filename.startswith(("<frozen", "<string>"))
    )
