"""Records a policy's episodes as an MP4 or a GIF, and an environment's first frame as a PNG. It needs no display."""

import warnings
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from steeple.common.files import atomic_path
from steeple.envs.config import ConstructorCall, EnvConfig
from steeple.envs.env_list import EnvList
from steeple.envs.faults import CANNOT_DRAW, blame_user_code
from steeple.errors import EnvFault, InputError
from steeple.policy.policy import Actor, Policy
from steeple.spaces.images import BY_CNN, ImageReading
from steeple.spaces.layout import Array
from steeple.training.episodes.players import adapt_policy_to_envs
from steeple.training.episodes.results import Episode
from steeple.training.episodes.runner import run_episodes

HEADLESS_ENV_VARS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
"""Environment variables for the process that records, so that pygame opens no window and prints no greeting."""
MAX_VIDEO_FRAMES = {".mp4": 30_000, ".gif": 1500}
"""By the file's suffix. A GIF has to be short, because it is put together in memory."""

_DEFAULT_FRAME_RATE = 30
_WANTED_SHORT_SIDE = 240
_MAX_ENLARGED_LONG_SIDE = 960
_MIN_GIF_FRAME_MILLISECONDS = 20
"""Browsers show a GIF with shorter frames much more slowly."""


class _VideoFull(Exception):
    """The video has as many frames as it may have."""


class _VideoEncoder(Protocol):
    """Writes `[height, width, 3]` frames of bytes to a file."""

    def add(self, frame: Array) -> None: ...

    def finish(self) -> None: ...


def record_video(
    policy: Actor, env_config: EnvConfig, seeds: list[int], out: Path, *, sample: bool
) -> tuple[list[Episode], int]:
    """Record one episode for each seed to `out`. Returns the episodes that it holds whole, and its number of frames."""
    suffix = out.suffix.lower()
    images = policy.observations.reading if isinstance(policy, Policy) else BY_CNN
    episodes: list[Episode] = []
    num_frames = 0

    with _build_rendering_env(env_config, images=images) as envs, atomic_path(out) as partial_path:
        policy = adapt_policy_to_envs(policy, envs)
        frame_rate = Fraction(envs.envs[0].metadata.get("render_fps") or _DEFAULT_FRAME_RATE).limit_denominator(100)
        encoder_class = _GifEncoder if suffix == ".gif" else _Mp4Encoder
        encoder: _VideoEncoder = encoder_class(partial_path, frame_rate)

        def add_frame() -> None:
            nonlocal num_frames
            if num_frames == MAX_VIDEO_FRAMES[suffix]:
                raise _VideoFull
            encoder.add(_render_frame(envs))
            num_frames += 1

        with suppress(_VideoFull):
            for seed in seeds:
                episodes += run_episodes(policy, envs, [seed], sample=sample, on_frame=add_frame)
        encoder.finish()
    return episodes, num_frames


def record_first_frame(env_config: EnvConfig, out: Path) -> None:
    """Save what the environment renders after its first reset, as a PNG."""
    from PIL import Image

    with _build_rendering_env(env_config, images=BY_CNN) as envs, atomic_path(out) as partial_path:
        envs.reset_env(0, 0)
        Image.fromarray(_render_frame(envs)).save(partial_path, "PNG")


def _build_rendering_env(env_config: EnvConfig, *, images: ImageReading) -> EnvList:
    """Build one environment whose `render` returns an array."""
    call = ConstructorCall(env_config.env.id, {**env_config.env.args, "render_mode": "rgb_array"})
    # Gymnasium warns if the metadata lacks that mode. `_render_frame` finds out whether it really works.
    warnings.filterwarnings("ignore", ".*render.mode", UserWarning)
    try:
        return EnvList(replace(env_config, env=call), 1, 0, images)
    except EnvFault as error:
        if "argument 'render_mode'" in str(error):  # These are Python's words, from the constructor's TypeError.
            raise _cannot_render(env_config.env.id) from None
        raise


def _render_frame(envs: EnvList) -> Array:
    """Return the environment's picture in colour, enlarged without blur if it is small."""
    with blame_user_code(f"render() of {envs.name}"):
        try:
            frame = np.asarray(envs.envs[0].render())
        except NotImplementedError:
            raise _cannot_render(envs.name) from None

    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size:
        raise _cannot_render(envs.name)

    height, width, _ = frame.shape
    zoom = max(1, min(_WANTED_SHORT_SIDE // min(height, width), _MAX_ENLARGED_LONG_SIDE // max(height, width)))
    in_colour = np.broadcast_to(frame[..., :3], (height, width, 3))
    return in_colour.repeat(zoom, axis=0).repeat(zoom, axis=1)


def _cannot_render(env_name: str) -> InputError:
    return InputError(f"{env_name} {CANNOT_DRAW}", kind="cannot_render")


class _Mp4Encoder:
    """Writes H.264 in the form that browsers play. Frames of another size than the first are scaled to it."""

    def __init__(self, path: Path, frame_rate: Fraction) -> None:
        import av

        self._to_video_frame = av.VideoFrame.from_ndarray
        self._file = av.open(str(path), "w", "mp4", options={"movflags": "faststart"})
        self._stream: Any = self._file.add_stream("libx264", frame_rate, {"preset": "veryfast"})
        self._stream.pix_fmt = "yuv420p"
        self._has_size = False

    def add(self, frame: Array) -> None:
        height, width, _ = frame.shape
        frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")  # yuv420p needs even sides.
        if not self._has_size:
            self._stream.height, self._stream.width, _ = frame.shape
            self._has_size = True
        self._file.mux(self._stream.encode(self._to_video_frame(frame, "rgb24")))

    def finish(self) -> None:
        self._file.mux(self._stream.encode())
        self._file.close()


class _GifEncoder:
    """Keeps the frames in memory, and writes a looping GIF at the end."""

    def __init__(self, path: Path, frame_rate: Fraction) -> None:
        self._path = path
        self._images: list[Any] = []
        self._frame_milliseconds = max(_MIN_GIF_FRAME_MILLISECONDS, round(1000 / frame_rate))

    def add(self, frame: Array) -> None:
        from PIL import Image

        self._images.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))

    def finish(self) -> None:
        first, *rest = self._images
        first.save(self._path, "GIF", save_all=True, append_images=rest, duration=self._frame_milliseconds, loop=0)
