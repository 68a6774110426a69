"""Videos: of a policy that the user names, and of the one that a command hands over."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from steeple.envs.faults import describe_loss, summary
from steeple.envs.hooks import RECORD, Hooks, has_video_hook
from steeple.envs.locate import locate_inside
from steeple.envs.recipe import Code
from steeple.errors import EnvFault, InputError, SteepleError
from steeple.extras import lacking
from steeple.files import write
from steeple.jobs.coordinator import Coordinator
from steeple.policy.file import MODEL_FILE, SB3, model_paths, read_description, read_policy
from steeple.policy.policy import Actor
from steeple.processes.child import Child, Lost
from steeple.processes.resources import thread_limits
from steeple.spec.algorithms import read_settings
from steeple.spec.load import load_experiment
from steeple.spec.settings import Settings
from steeple.store.folder import enclosing_folder
from steeple.store.records import RunRecord
from steeple.studies.results import WatchResult
from steeple.training import video
from steeple.training.backend import collecting_warnings
from steeple.training.seeds import EpisodeSeeds, Stream

_EPISODES = 3
_PATIENCE = 3600.0
_BUNDLED = "steeple.tasks:"


class _Shoot(NamedTuple):
    """What to film. Without `env`, it is on the policy's own."""

    policy: str
    out: Path
    episodes: int
    seed: int | None
    sample: bool
    env: dict[str, Any] | None
    code: Code | None
    """Where the user's code is, if they have said so or if the policy lies among their results."""


def watch_policy(policy: str, env: str | None, out: Path, episodes: int, seed: int | None, sample: bool) -> WatchResult:
    if out.suffix.lower() not in video.MOST_FRAMES:
        raise InputError(f"{out} must end in .mp4 or .gif. Pass such a name to --out.")
    if episodes < 1 or (seed or 0) < 0:
        raise InputError("--episodes must be at least 1, and --seed at least 0.")
    if problem := lacking("video") or (policy.startswith(SB3) and lacking("sb3", "stable_baselines3")):
        raise InputError(f"Filming {policy} {problem}")
    section: dict[str, Any] | None = None
    if env and Path(env).suffix.lower() in (".yaml", ".yml"):
        experiment = load_experiment(env)
        section, code = experiment.settings.scored_on(), experiment.code
    elif env:
        section, code = {"id": env}, Code(Path.cwd())
    else:
        results = enclosing_folder(model_paths(policy)[0])
        code = results and Code(results.source if results.source.is_dir() else results.path)  # type: ignore[assignment]
    shoot = _Shoot(policy, out.expanduser().absolute(), episodes, seed, sample, section, code)
    result: WatchResult = _in_a_child(_PATIENCE, _watch, shoot)
    return result


def film_winner(coordinator: Coordinator, run: RunRecord, settings: Settings) -> Path | None:
    """If `evaluate.save_videos` asks for it. A failure costs only the video."""
    if not settings.evaluate.save_videos:
        return None
    folder, code = coordinator.folder, coordinator.experiment.code
    coordinator.watcher.note("Filming the policy.")
    try:
        arguments = settings.plain(), code, run.seed, folder.policy(run.id), folder.video
        return folder.video if _in_a_child(max(_PATIENCE, settings.search.timeout), _film_run, *arguments) else None
    except SteepleError as error:
        coordinator.warn([f"There is no video. {summary(str(error))}"])
        return None


def _in_a_child(seconds: float, function: Any, *args: Any) -> Any:
    headless = (
        {"MUJOCO_GL": "egl"} if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "MUJOCO_GL"} else {}
    )
    with Child(thread_limits(1) | video.VARIABLES | headless) as child:
        try:
            return child.call(function, *args, timeout=seconds)
        except Lost as lost:
            raise EnvFault(describe_loss("The process that was filming", lost)) from None


# The rest runs in that child.


def _watch(shoot: _Shoot) -> WatchResult:
    here, code = Path.cwd(), shoot.code or Code(Path.cwd())
    with collecting_warnings(warnings := list[str]()):
        policy, about = _open(shoot, here)
        settings = _settings(shoot, about.get("scored_on"))
        seeds = (
            _seeds(about.get("seed", 0), shoot.episodes)
            if shoot.seed is None
            else [shoot.seed + i for i in range(shoot.episodes)]
        )
        if settings.env.hooked:
            if not shoot.policy.startswith(SB3) or shoot.out.suffix.lower() != ".mp4":
                model = Path(shoot.policy.removeprefix(SB3)).with_name(MODEL_FILE)
                raise InputError(f"The hook {RECORD} films SB3's own model, as MP4. Run: steeple watch {SB3}{model}")
            with tempfile.TemporaryDirectory() as scratch:
                _film_by_hook(settings, code, seeds[0], here / model_paths(shoot.policy)[0], Path(scratch), shoot.out)
            return WatchResult(shoot.out, [], None, [f"The hook {RECORD} has chosen the episodes and the actions."])
        episodes, frames = video.film(policy, settings.recipe(code), seeds, shoot.out, sample=shoot.sample)
    if len(episodes) < len(seeds):
        warnings.append(f"The video ends after {frames:,} frames, the most that a {shoot.out.suffix} gets.")
    told = [{"seed": each.seed, "return": each.score, "steps": each.length} for each in episodes]
    return WatchResult(shoot.out, told, frames, warnings)


def _open(shoot: _Shoot, here: Path) -> tuple[Actor, dict[str, Any]]:
    if shoot.policy.startswith(SB3):
        from steeple.training.sb3.archive import read_model

        sys.path += map(str, [here, *([shoot.code.folder] if shoot.code else [])])
        model = read_model(shoot.policy, here)
        return model, model.about
    path = here / Path(shoot.policy).expanduser()
    description = read_description(path)
    reference = None if "model" in description else description.get("needs_code")
    if reference and not shoot.code:
        raise InputError(f"This policy needs its feature network, {reference}. Pass its experiment file to --env.")
    policy = read_policy(path, locate_inside(reference, shoot.code) if reference and shoot.code else None)
    return policy, policy.about


def _settings(shoot: _Shoot, own: Any) -> Settings:
    """A policy knows its environment's tuned arguments, but is not let to import anything by itself."""
    if not (own or shoot.env):
        raise InputError("This policy does not say what it was trained on. Pass an id or an experiment file to --env.")
    try:
        theirs = Settings.model_validate({"env": own or shoot.env})
        settings = (
            theirs if not shoot.env or shoot.env["id"] == theirs.env.id else Settings.model_validate({"env": shoot.env})
        )
    except ValidationError:
        raise InputError("This policy's account of its environment is damaged. Train it again.") from None
    env = settings.env
    if not shoot.code and (env.wrappers or ":" in env.id.removeprefix(_BUNDLED)):
        raise InputError(f"This policy's environment, {env.id}, runs code. If you trust it, pass --env {env.id}")
    return settings


def _seeds(seed: int, count: int) -> list[int]:
    """The first test episodes of that training seed."""
    return [EpisodeSeeds(seed, Stream.TEST)[i] for i in range(count)]


def _film_run(plain: dict[str, Any], code: Code, seed: int, path: Path, out: Path) -> bool:
    settings, seeds = read_settings(plain, code), _seeds(seed, _EPISODES)
    if settings.env.hooked:
        if found := has_video_hook(settings.env.id, code):
            shutil.rmtree(folder := out.with_name("videos"), ignore_errors=True)
            _film_by_hook(settings, code, seeds[0], path.with_name(MODEL_FILE), folder, out)
        return found
    policy: Actor
    if "model" in read_description(path):
        from steeple.training.sb3.run import rebuilt

        policy = rebuilt(settings, code, path)
    else:
        policy = read_policy(path, locate_inside(settings.policy.features, code) if settings.policy.features else None)
    recipe = settings.recipe(code, scoring=True)
    video.film(policy, recipe, seeds, out, sample=settings.evaluate.actions == "sampled")
    return True


def _film_by_hook(settings: Settings, code: Code, seed: int, model: Path, folder: Path, out: Path) -> None:
    folder.mkdir(exist_ok=True)
    Hooks(settings.env.id, code).film(seed, model, folder, settings.env.args | settings.evaluate.env_args)
    if not (made := sorted(folder.rglob("*.mp4"))):
        raise EnvFault(f"The hook {RECORD} wrote no MP4 file to its video_folder.")
    write(out, made[0].read_bytes())
