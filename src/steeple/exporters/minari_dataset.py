"""Writes whole episodes as a Minari data set. Only Minari's local storage is used, and never its remote one."""

import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from steeple.common.files import expand_home, strict_json
from steeple.credentials.redaction import redact
from steeple.envs.build import simulator_of
from steeple.envs.config import EnvConfig
from steeple.envs.user_code.locate import locate_env
from steeple.envs.user_code.variables import variable_names_in
from steeple.errors import InputError, StorageError
from steeple.exporters.trajectories import SpacePath, Trajectory
from steeple.training.episodes.results import Episode

MINARI_HOME_VARIABLE = "MINARI_DATASETS_PATH"
DATASET_NAME = re.compile(r"[-\w]+-v\d+")
"""Minari's rule for the name of a data set, such as `ppo-v0`."""

_NAMESPACED_ID = re.compile(rf"([-\w][-\w/]*[-\w]/)?{DATASET_NAME.pattern}")
_UNIMPORTABLE_ENTRY_POINT = re.compile(r"__main__|_user_file_|<")
"""Matches code in a script, in a file that Steeple loaded by its path, or local to a function."""


def minari_home() -> Path:
    """Return the folder in which Minari looks for data sets."""
    return expand_home(os.environ.get(MINARI_HOME_VARIABLE, "~/.minari/datasets")).resolve()


def find_dataset_id(out: Path) -> str:
    """Return the id of the data set at `out`. Within Minari's home, the folders on the way are its namespace."""
    if not DATASET_NAME.fullmatch(out.name):
        legal_name = re.sub(r"[^-\w]+", "-", out.name) + "-v0"
        raise InputError(
            "A Minari data set is a folder named like ppo-v0.",
            kind="invalid_dataset_name",
            advice=f"Pass {out.with_name(legal_name)}.",
        )

    home = minari_home()
    folder = out.resolve()
    if folder.is_relative_to(home):
        namespaced_id = folder.relative_to(home).as_posix()
        if _NAMESPACED_ID.fullmatch(namespaced_id):
            return namespaced_id
    return out.name


@contextmanager
def replacing_dataset(out: Path) -> Iterator[Path]:
    """Yield a temporary folder for Minari to use as its home. The data set in it becomes `out` once it is whole."""
    if out.exists() and not (out / "data" / "metadata.json").is_file():
        raise InputError(
            f"{out} is not a Minari data set, so it is not replaced.",
            kind="output_not_a_dataset",
            advice="Choose another name.",
        )
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=out.parent) as home:
            yield Path(home)
            out.mkdir(exist_ok=True)
            shutil.rmtree(out / "data", ignore_errors=True)
            Path(home, find_dataset_id(out), "data").rename(out / "data")
    except OSError as error:
        raise StorageError(out, error.strerror or error) from None


class MinariTrajectoryWriter:
    """Writes episodes, one at a time, to the data set `dataset_id` in the folder `home`.

    It points this whole process's Minari at `home`, so it belongs in a child process.
    """

    def __init__(self, home: Path, dataset_id: str, env: gym.Env[Any, Any], env_config: EnvConfig) -> None:
        os.environ[MINARI_HOME_VARIABLE] = str(home)
        import minari

        self._observation_space = env.observation_space
        self._action_space = env.action_space
        _require_storable_keys(env.observation_space)
        _require_storable_keys(env.action_space)
        with warnings.catch_warnings(action="ignore"):  # Minari asks for an author, a link and the like.
            dataset = minari.create_dataset_from_buffers(
                dataset_id,
                [],
                observation_space=env.observation_space,
                action_space=env.action_space,
                jpeg_encoding=False,
            )
        self._storage = dataset.storage

        spec_json = _describe_for_gymnasium(env, env_config)
        if spec_json:
            self._storage.update_metadata({"env_spec": spec_json})
        else:
            warnings.warn(
                "Gymnasium cannot describe this environment with its wrappers, so recover_environment() will not "
                "work. The data set's metadata has its settings, under steeple.",
                stacklevel=1,
            )

    def add(self, trajectory: Trajectory) -> None:
        """Append an episode to the data set."""
        from minari.data_collector import EpisodeBuffer

        episode = EpisodeBuffer(
            seed=trajectory.seed,
            observations=_nest_like(self._observation_space, (), trajectory.observations),
            actions=_nest_like(self._action_space, (), trajectory.actions),
            rewards=trajectory.rewards,
            terminations=trajectory.terminations,
            truncations=trajectory.truncations,
            infos=trajectory.infos,
        )
        self._storage.update_episodes([episode])

    def finish(self, episodes: Sequence[Episode], provenance: Mapping[str, Any]) -> None:
        """Write the metadata of each episode and of the whole data set."""
        self._storage.update_episode_metadata(_episode_metadata(episode) for episode in episodes)

        algorithm = str(provenance["policy"].get("algorithm"))
        played = provenance["played"]
        description = (
            f"{len(episodes)} whole episodes of a policy of {algorithm} in {played['env']['id']}, with "
            f"{played['actions']} actions, exported by Steeple. None is filtered out. Observations and rewards are "
            "those of the environment within its wrappers, before any normalising or stacking of frames."
        )
        self._storage.update_metadata(
            {"algorithm_name": algorithm, "description": description, "steeple": strict_json(provenance)}
        )


def _episode_metadata(episode: Episode) -> dict[str, Any]:
    metrics = {f"metrics/{name}": value for name, value in episode.metrics.items()}
    return {"rewards_sum": episode.score, "ending": episode.ending, **metrics}


def _require_storable_keys(space: gym.Space[Any]) -> None:
    """Refuse a key of a Dict space that cannot name a group in Minari's HDF5 file."""
    if isinstance(space, gym.spaces.Tuple):
        for child in space.spaces:
            _require_storable_keys(child)
    elif isinstance(space, gym.spaces.Dict):
        for key, child in space.spaces.items():
            if not isinstance(key, str) or "/" in key:
                raise InputError(
                    f"Minari cannot hold an observation or an action with the key {key!r}.",
                    kind="key_not_exportable",
                    advice="Export to Parquet, with --steps.",
                )
            _require_storable_keys(child)


def _nest_like(space: gym.Space[Any], path: SpacePath, parts: Mapping[SpacePath, Any]) -> Any:
    """Put the parts of observations back into the dicts and tuples of `space`, which lies at `path`."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _nest_like(child, (*path, key), parts) for key, child in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_nest_like(child, (*path, index), parts) for index, child in enumerate(space.spaces))
    return parts[path]


def _describe_for_gymnasium(env: gym.Env[Any, Any], env_config: EnvConfig) -> str | None:
    """Return JSON from which `gymnasium.make` builds the same environment, if there is such JSON without a secret."""
    uses_variables = variable_names_in([call.args for call in (env_config.env, *env_config.wrappers)])
    gym_spec = None if uses_variables else _find_gym_spec(env, env_config)
    if not gym_spec:
        return None

    wrappers = gym_spec.additional_wrappers
    if any(wrapper.kwargs is None for wrapper in wrappers):  # That wrapper has not recorded its arguments.
        return None
    entry_points = [gym_spec.entry_point, *(wrapper.entry_point for wrapper in wrappers)]
    if _UNIMPORTABLE_ENTRY_POINT.search(str(entry_points)):
        return None

    try:
        spec_json: str = gym_spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec_json if redact(spec_json) == spec_json else None


def _find_gym_spec(env: gym.Env[Any, Any], env_config: EnvConfig) -> gym.envs.registration.EnvSpec | None:
    """Return Gymnasium's spec of a registered environment, or make one for a class or function without wrappers."""
    if simulator_of(env):  # Gymnasium could not make it again as a single environment.
        return None
    creator = locate_env(env_config.env.id, env_config.code)
    # `creator` is what `env.id` names: an entry of Gymnasium's registry, a class or a function.
    if isinstance(creator, gym.envs.registration.EnvSpec):
        return env.spec
    if env_config.wrappers or env_config.atari or not hasattr(creator, "__qualname__"):
        return None
    return gym.envs.registration.EnvSpec(
        id=re.sub(r"\W+", "", creator.__name__) or "Env",
        entry_point=f"{creator.__module__}:{creator.__qualname__}",
        max_episode_steps=env_config.max_episode_steps,
        kwargs=dict(env_config.env.args),
    )
