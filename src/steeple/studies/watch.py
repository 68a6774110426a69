"""Videos: of a policy that the user names, and of the one that a command hands over."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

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
from steeple.spec.document import Document
from steeple.spec.load import load_experiment
from steeple.spec.sections import EnvSettings
from steeple.spec.settings import Settings
from steeple.spec.yaml_text import parse
from steeple.store.folder import code_folder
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
    env: EnvSettings | None
    code: Code
    named: frozenset[str] | None
    """The code that the user has named. None stands for any, if the policy lies among their results."""


def watch_policy(policy: str, env: str | None, out: Path, episodes: int, seed: int | None, sample: bool) -> WatchResult:
    if out.suffix.lower() not in video.MOST_FRAMES:
        raise InputError(f"{out} must end in .mp4 or .gif. Pass such a name to --out.")
    if episodes < 1 or (seed or 0) < 0:
        raise InputError("--episodes must be at least 1, and --seed at least 0.")
    if problem := lacking("video") or (policy.startswith(SB3) and lacking("sb3", "stable_baselines3")):
        raise InputError(f"Filming {policy} {problem}")
    section, code, named = None, Code(Path.cwd()), frozenset[str]()
    if env and Path(env).suffix.lower() in (".yaml", ".yml"):
        experiment = load_experiment(env)
        section, code = experiment.settings.scored_on(), experiment.code
        options = (str(value) for each in experiment.space for value in each.domain.examples())
        named = frozenset([*_code_of(section), str(experiment.settings.policy.features), *options])
    elif env:
        section, named = EnvSettings(id=env), frozenset([env])
    home = None if env else code_folder(model_paths(policy)[0])
    where = (Code(home), None) if home else (code, named)
    shoot = _Shoot(policy, out.expanduser().absolute(), episodes, seed, sample, section, *where)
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
    here, code = Path.cwd(), shoot.code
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
            _film_by_hook(settings, code, seeds[0], here / model_paths(shoot.policy)[0], shoot.out)
            return WatchResult(shoot.out, [], None, [f"The hook {RECORD} has chosen the episodes and the actions."])
        episodes, frames = video.film(policy, settings.recipe(code), seeds, shoot.out, sample=shoot.sample)
    if len(episodes) < len(seeds):
        warnings.append(f"The video ends after {frames:,} frames, the most that a {shoot.out.suffix} gets.")
    told = [{"seed": each.seed, "return": each.score, "steps": each.length} for each in episodes]
    return WatchResult(shoot.out, told, frames, warnings)


def _open(shoot: _Shoot, here: Path) -> tuple[Actor, dict[str, Any]]:
    if shoot.policy.startswith(SB3):
        from steeple.training.sb3.archive import read_model

        sys.path += map(str, [here, shoot.code.folder])
        model = read_model(shoot.policy, here)
        return model, model.about
    path = here / Path(shoot.policy).expanduser()
    description = read_description(path)
    reference = None if "model" in description else description.get("needs_code")
    if reference:
        _require_named(shoot, [reference])
    policy = read_policy(path, locate_inside(reference, shoot.code) if reference else None)
    return policy, policy.about


def _settings(shoot: _Shoot, scored_on: Any) -> Settings:
    """A policy knows its environment's tuned arguments, which hold unless the user names another environment."""
    try:
        own = scored_on and EnvSettings.model_validate(parse(scored_on, Document()))
    except (ValueError, TypeError):
        raise InputError("This policy's account of its environment is damaged. Train it again.") from None
    env = own if own and not (shoot.env and shoot.env.id != own.id) else shoot.env
    if not env:
        raise InputError("This policy does not say what it was trained on. Pass an id or an experiment file to --env.")
    _require_named(shoot, _code_of(env))
    return Settings.model_validate({"env": env})


def _code_of(env: EnvSettings) -> list[str]:
    return [env.id] * (":" in env.id.removeprefix(_BUNDLED)) + [wrapper.id for wrapper in env.wrappers]


def _require_named(shoot: _Shoot, references: list[str]) -> None:
    """A policy file is not let to import anything by itself."""
    if shoot.named is not None and (unnamed := [each for each in references if each not in shoot.named]):
        raise InputError(
            f"This policy would run {', '.join(unnamed)}. If you trust that, pass --env with the environment's id or, "
            "if there is more than the environment, with an experiment file that names it all."
        )


def _seeds(seed: int, count: int) -> list[int]:
    """The first test episodes of that training seed."""
    return [EpisodeSeeds(seed, Stream.TEST)[i] for i in range(count)]


def _film_run(plain: dict[str, Any], code: Code, seed: int, path: Path, out: Path) -> bool:
    settings, seeds = read_settings(plain, code), _seeds(seed, _EPISODES)
    if settings.env.hooked:
        if found := has_video_hook(settings.env.id, code):
            _film_by_hook(settings, code, seeds[0], path.with_name(MODEL_FILE), out, out.with_name("videos"))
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


def _film_by_hook(settings: Settings, code: Code, seed: int, model: Path, out: Path, keep: Path | None = None) -> None:
    """`out` gets its first MP4 file, and the folder `keep` all that it writes."""
    with tempfile.TemporaryDirectory() as scratch:
        Hooks(settings.env.id, code).film(seed, model, Path(scratch), settings.scored_on().args)
        if keep:
            shutil.copytree(scratch, keep, dirs_exist_ok=True)
        if not (made := sorted(Path(scratch).rglob("*.mp4"))):
            raise EnvFault(f"The hook {RECORD} wrote no MP4 file to its video_folder.")
        write(out, made[0].read_bytes())
