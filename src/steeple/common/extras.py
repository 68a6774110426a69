"""Checking that the optional packages of an extra, such as `steeple[video]`, are installed."""

import importlib.util
import sys

from steeple.errors import InputError

BOX2D_PACKAGE = "box2d" if sys.version_info < (3, 14) else "ufal.pybox2d"
"""The package that has Box2D's wheels for this Python."""

_VIDEO_PACKAGES = {"av": "av", "PIL": "pillow", "pygame": "pygame-ce"}
_PACKAGES = {
    "atari": {"ale_py": "ale-py", "cv2": "opencv-python-headless"},
    "box2d": {"Box2D": BOX2D_PACKAGE, "pygame": "pygame-ce"},
    "envpool": {"envpool": "envpool"},
    "gymnax": {"gymnax": "gymnax"},
    "minari": {"minari": "minari", "h5py": "h5py", "PIL": "pillow"},
    "mlflow": {"mlflow": "mlflow-skinny"},
    "mysql": {"pymysql": '"pymysql[rsa]"'},
    "parquet": {"pyarrow": "pyarrow"},
    "postgres": {"psycopg": '"psycopg[binary]"'},
    "ray": {"ray": "ray"},
    "sb3": {"stable_baselines3": "stable-baselines3", "sb3_contrib": "sb3-contrib"},
    "serve": {
        "fastapi": "fastapi",
        "uvicorn": "uvicorn",
        "httptools": "httptools",
        "prometheus_client": "prometheus-client",
        "onnx": "onnx",
        "onnxruntime": "onnxruntime",
    },
    "tensorboard": {"tensorboardX": "tensorboardX"},
    "wandb": {"wandb": "wandb"},
    "video": _VIDEO_PACKAGES,
    "web": {"fastapi": "fastapi", "uvicorn": "uvicorn", **_VIDEO_PACKAGES},
}
"""For each extra, the modules that it provides, each with the name to give to `pip install`."""


def require_extra(subject: str, extra: str, *modules: str) -> None:
    """Raise an `InputError` that says what to install, unless an extra is installed.

    `subject` is what needs the extra, such as "Serving", and may be empty. If `modules` are given, only those have to
    be installed.
    """
    advice = _install_advice(extra, modules)
    if advice:
        raise InputError(f"{subject} needs the {extra} extra.".lstrip(), kind="missing_extra", advice=advice)


def describe_missing_extra(extra: str, *modules: str) -> str | None:
    """Return the end of a sentence, such as "needs the video extra. Run: pip install av", or None if it is installed.

    This is for warnings and advice. To refuse, use `require_extra`.
    """
    advice = _install_advice(extra, modules)
    return f"needs the {extra} extra. {advice}" if advice else None


def _install_advice(extra: str, modules: tuple[str, ...]) -> str | None:
    """Return the command to run if a module is missing. It names all that the extra lacks, so that one is enough."""
    absent = {module: package for module, package in _PACKAGES[extra].items() if not importlib.util.find_spec(module)}
    required = modules or _PACKAGES[extra]
    if not any(module in absent for module in required):
        return None
    return f"Run: pip install {' '.join(absent.values())}"
