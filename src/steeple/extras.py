"""The parts of Steeple that need more than the core's packages."""

import importlib.util

_PACKAGES = {
    "atari": {"ale_py": "ale-py", "cv2": "opencv-python-headless"},
    "minari": {"minari": "minari", "h5py": "h5py", "PIL": "pillow"},
    "mlflow": {"mlflow": "mlflow-skinny"},
    "mysql": {"pymysql": "pymysql"},
    "parquet": {"pyarrow": "pyarrow"},
    "postgres": {"psycopg": '"psycopg[binary]"'},
    "ray": {"ray": "ray"},
    "sb3": {"stable_baselines3": "stable-baselines3", "sb3_contrib": "sb3-contrib"},
    "serve": {
        name: name.replace("_", "-") for name in ("fastapi", "uvicorn", "prometheus_client", "onnx", "onnxruntime")
    },
    "tensorboard": {"tensorboardX": "tensorboardX"},
    "web": {"fastapi": "fastapi", "uvicorn": "uvicorn"},
    "video": {"av": "av", "PIL": "pillow", "pygame": "pygame-ce"},
}
"""By extra, and then by the module that each provides."""


def lacking(extra: str, *modules: str) -> str | None:
    """The end of a sentence that says what to install, unless the extra, or just those modules of it, are there."""
    packages = _PACKAGES[extra]
    absent = [packages[module] for module in modules or packages if not importlib.util.find_spec(module)]
    return f"needs the {extra} extra. Run: pip install {' '.join(absent)}" if absent else None
