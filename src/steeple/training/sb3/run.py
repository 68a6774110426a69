"""One training by Stable-Baselines3 (SB3).

SB3 keeps its own loop. The run calls `learn` once, and logs, scores and saves from a callback between an update and the
next rollout. So SB3's schedules and the user's callbacks see one unbroken training.

A project written for AgentForge, another tuning tool, builds its environments and scores its model in functions of its
own, called *hooks*.

The *policy file* is Steeple's own format for a trained policy. It runs on NumPy alone if the model is *convertible*,
which takes one of SB3's standard networks.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
from stable_baselines3.common.logger import HumanOutputFormat, Logger
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecMonitor, VecNormalize, VecTransposeImage

from steeple.config.checks.compatibility import require_compatible
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.envs.faults import blame_user_code
from steeple.envs.seeding import global_rng_states, restore_global_rng_states, seed_global_generators
from steeple.envs.user_code.hooks import AgentForgeHooks
from steeple.errors import Diverged
from steeple.policy.file import POLICY_FILE, serialize_policy, serialize_sb3_marker
from steeple.policy.policy import Actor
from steeple.training import checkpoint
from steeple.training.callback import UserCallback
from steeple.training.collection.collector import approximate_resume_warning
from steeple.training.episodes.scorers import EpisodeScorer
from steeple.training.run import TrainingEvent, TrainingRun
from steeple.training.run_warnings import APPROXIMATE_RESUME
from steeple.training.sb3 import state
from steeple.training.sb3.archive import read_sb3_model, serialize_sb3_model
from steeple.training.sb3.build import build_sb3_callbacks, build_sb3_model
from steeple.training.sb3.conversion import convert_sb3_policy
from steeple.training.sb3.envs import SB3TrainingEnvs
from steeple.training.sb3.frames import FrameStacker
from steeple.training.sb3.metrics import count_gradient_updates, filled_replay_bytes, read_sb3_metrics
from steeple.training.sb3.model import SB3Model, SB3Policy
from steeple.training.sb3.networks import NotConvertible
from steeple.training.sb3.phase_callback import PhaseCallback
from steeple.training.sb3.scoring import HookScorer
from steeple.training.sb3.warm_start import load_earlier_weights
from steeple.training.seeds import EpisodeSeeds, SeedStream

UpdateListener = Callable[[list[TrainingEvent]], bool]
"""Receives what an update has added to the run's history, and returns whether the run should go on."""


class _Pause(BaseException):
    """Raised from the callback to leave `learn` between an update and the next rollout, where nothing is half done."""


class SB3Run(TrainingRun):
    """A training in which SB3 does the exploring and the learning.

    SB3 finishes its last rollout even if that goes past `train.steps`. `steps` stops at `train.steps`, and the log has
    the true count as `total_timesteps`.
    """

    def __init__(self, settings: Settings, code: UserCode, seed: int) -> None:
        super().__init__(settings, code, seed)
        self.model: SB3Model = None
        self._envs: SB3TrainingEnvs | None = None
        """None if AgentForge's hook builds the environments."""
        self._user_callback: UserCallback | None = None
        self._pending_checkpoint: dict[str, Any] | None = None
        """The checkpoint to resume from. Most of it can be restored only once `learn` has reset the model."""
        self._why_not_convertible: str | None = None
        """Why only SB3 can run the model, or None if it can be converted to a NumPy policy."""
        self._phase_started = 0.0

    def start(self, saved: dict[str, Any] | None = None, until: int | None = None) -> None:
        """Build the environments and the model, and prepare to go on from the checkpoint `saved`, if there is one."""
        settings = self.settings
        total_steps = settings.train.total_steps
        self.until = min(until or total_steps, total_steps)
        self._pending_checkpoint = saved
        if saved:
            self._restore(saved)

        with self.timing("building"):
            vec_env = self._build_envs_by_hook() if settings.env.uses_hooks else self._build_envs()
        with self.timing("preparing"):
            self._build_model(vec_env)
            if saved:
                state.load_acting_state(self.model, saved["acting"])
            elif settings.train.init_from:
                load_earlier_weights(self._sb3_policy, read_sb3_model(settings.train.init_from, self.code.folder))
            if settings.train.callback:
                user_envs = [checked.env for checked in self._envs.envs] if self._envs else []
                self._user_callback = UserCallback(settings, self.code, user_envs, self.seed, self.labels)

        self._call_user_callback({})
        if saved:
            self._go_on_from(saved)

    def train(self, updated: UpdateListener) -> None:
        """Train up to the first update at or past `until`, or until `updated` returns False."""
        assert self.settings.sb3
        if self.steps >= self.until:
            return

        phase_callback = PhaseCallback(
            on_start=self._on_training_start,
            before_rollout=partial(self._before_rollout, updated),
            after_rollout=partial(self._enter_phase, "learning"),
        )
        callbacks = [phase_callback, *build_sb3_callbacks(self.settings.sb3, self.code)]
        logging_options = {} if self.model.verbose else {"log_interval": None}
        total_steps = self.settings.train.total_steps

        self._phase_started = time.perf_counter()
        with suppress(_Pause):
            with blame_user_code(self.settings.agent.algorithm), _detect_divergence():
                self.model.learn(self.settings.train.schedule_steps, callbacks, **logging_options)
            self._enter_phase("learning")
            if self.model.num_timesteps < total_steps:
                warning = f"One of agent.callbacks ended the training at step {self.model.num_timesteps:,}."
                self.warnings.warn(warning, kind="ended_by_callback")
            updated(self._finish_update(is_last=True))

    def actor(self) -> Actor:
        """Return the present policy, converted to NumPy if possible.

        The converted policy is the one that the run saves, so it is also the one to score. It is many times faster too.
        """
        if self._why_not_convertible or not self._envs:
            return self._sb3_policy
        return convert_sb3_policy(self._sb3_policy, verify=False)

    def policy_files(self, about: dict[str, Any]) -> dict[str, bytes]:
        """Return SB3's own files and Steeple's policy file, by name.

        For a model that cannot be converted, the policy file only holds the weights, and says that SB3 is needed.
        """
        if self._why_not_convertible:
            weights = checkpoint.tree_to_bytes(self._copy_weights())
            policy_file = serialize_sb3_marker(self.settings.agent.algorithm, self._why_not_convertible, weights, about)
        else:
            policy_file = serialize_policy(convert_sb3_policy(replace(self._sb3_policy, about=about), verify=False))
        return serialize_sb3_model(self._sb3_policy, about) | {POLICY_FILE: policy_file}

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Score the present policy, without changing the random actions that training will draw."""
        with _preserve_action_rng(self.model):
            return super().evaluate(*args, **kwargs)

    def state(self) -> dict[str, Any]:
        """Return everything that the rest of the run depends on, for a checkpoint."""
        return super().state() | {
            "acting": state.copy_acting_state(self.model),
            "learning": state.collect_learning_state(self.model),
            "episodes": state.copy_episode_state(self.model),
            "envs": self._envs.state() if self._envs else None,
            "global_generators": global_rng_states(),
        }

    def replay_bytes(self, steps: int) -> int:
        """Return how many bytes of the replay buffer are filled after that many steps, or 0 if there is no buffer."""
        return filled_replay_bytes(self.model, steps)

    def _build_envs(self) -> VecEnv:
        """Build the training environments and the scorer, and return the `VecEnv` for the model."""
        self._envs = SB3TrainingEnvs(self.settings, self.code, self.seed, self._cleanup)
        spaces = self._envs.envs[0].env_list.spaces
        require_compatible(self.settings, spaces.action)
        self._scorer = self._cleanup.enter_context(closing(EpisodeScorer(self.settings, self.code, self.seed, spaces)))
        return self._envs.vec_env

    def _build_envs_by_hook(self) -> VecEnv:
        """Return the `VecEnv` that the user's hook builds, and leave the scoring to their other hook."""
        settings = self.settings
        hooks = AgentForgeHooks(settings.env.id, self.code)
        self._scorer = HookScorer(settings, hooks, self.seed, self.warnings.warn)

        # These environments cannot be restored, so a resumed run takes a new seed and does not repeat its episodes.
        env_seed = EpisodeSeeds(self.seed, SeedStream.TRAINING)[self.steps]
        seed_global_generators(env_seed)
        vec_env: VecEnv = hooks.build_vec_env(env_seed, settings.train.envs, settings.env.args)
        return self._cleanup.enter_context(closing(vec_env))

    def _build_model(self, vec_env: VecEnv) -> None:
        """Build the untrained model, and find out whether it can be converted to a NumPy policy."""
        model = build_sb3_model(self.settings, self.code, vec_env, self.seed, self.warnings.warn)
        model.set_logger(Logger(None, [HumanOutputFormat(sys.stdout)] if model.verbose else []))
        self.model = model
        self.device = str(model.device)

        if self._envs:
            self._sb3_policy = SB3Policy(model, self._envs.frames, model.get_vec_normalize_env())
        else:
            self._sb3_policy = _policy_for_hook_envs(model, vec_env)

        try:
            # This is verified now, since fresh weights react to every difference in the input, as trained ones may not.
            convert_sb3_policy(self._sb3_policy)
        except NotConvertible as error:
            self._why_not_convertible = error.reason

    def _enter_phase(self, phase: str) -> None:
        """Add the time since the last change of phase to the present one, and begin the next."""
        now = time.perf_counter()
        self.phase_seconds[self.phase] += now - self._phase_started
        self.phase = phase
        self._phase_started = now

    def _on_training_start(self) -> None:
        self._enter_phase("starting")
        if self._pending_checkpoint:
            with self.timing("resuming"):
                self._restore_model_and_envs(self._pending_checkpoint)
            self._phase_started = time.perf_counter()

    def _before_rollout(self, updated: UpdateListener) -> None:
        """Finish resuming or, after an update, record it and decide whether to go on."""
        self._enter_phase("exploring")
        if self._pending_checkpoint:
            self._restore_episodes_and_noise(self._pending_checkpoint)
            self._pending_checkpoint = None
        elif self.model.num_timesteps > self.steps:
            should_go_on = updated(self._finish_update(is_last=False))
            if not should_go_on or self.steps >= self.until:
                raise _Pause
            self._phase_started = time.perf_counter()

    def _restore_model_and_envs(self, saved: dict[str, Any]) -> None:
        """Restore a checkpoint over the reset that `learn` has made. Episodes that are lost bring a warning."""
        state.load_acting_state(self.model, saved["acting"])
        state.load_learning_state(self.model, saved["learning"])

        if self._envs:
            num_lost = self._envs.restore(saved["envs"])
            warning = approximate_resume_warning(self.steps, num_lost) if num_lost else None
        else:
            warning = (
                f"The run resumed approximately at step {self.steps:,}: the hook's environments cannot be restored, "
                "so their episodes began anew."
            )
        if warning:
            self.warnings.mark_inexact(warning, kind=APPROXIMATE_RESUME)
            state.restart_episodes(self.model)
            saved["episodes"] = None
        restore_global_rng_states(saved["global_generators"])

        if type(self.model).__name__ == "ARS":  # It has drawn its next candidates by the time that it lets a run save.
            self.warnings.is_exact = False

    def _restore_episodes_and_noise(self, saved: dict[str, Any]) -> None:
        """Restore what SB3 changes between the start of `learn` and the start of the first rollout.

        SB3 draws its state-dependent exploration noise (gSDE) before it reports the start of a rollout, which is when
        the checkpoint was made.
        """
        if saved["episodes"]:
            state.load_episode_state(self.model, saved["episodes"])
        saved_step = saved["counts"][0]
        if self.model.use_sde and saved_step < saved["total_steps"]:
            restore_global_rng_states(saved["global_generators"])

    def _finish_update(self, *, is_last: bool) -> list[TrainingEvent]:
        """Count the update that SB3 has just made, and log and score it if that is due."""
        steps_before = self.steps
        total_steps = self.settings.train.total_steps
        self.steps = total_steps if is_last else min(self.model.num_timesteps, total_steps)
        self.gradient_updates = count_gradient_updates(self.model)

        should_log = self._should_log(steps_before, self.steps)
        metrics = read_sb3_metrics(self.model) if should_log or self._user_callback else {}
        metrics |= self._call_user_callback(metrics)
        if not self._warm_totals and self.gradient_updates:
            self._warm_totals = self._totals()

        with _preserve_action_rng(self.model):
            return self._record_update(steps_before, metrics if should_log else None)

    def _call_user_callback(self, metrics: dict[str, float]) -> dict[str, float]:
        """Call `train.callback`, if there is one, and return the metrics that it adds to the log."""
        if not self._user_callback:
            return {}
        with self.timing("calling back"):
            return self._user_callback(self.steps, self.actor(), metrics)

    def _stepping_progress(self) -> Any:
        """Return a value that changes whenever training or scoring takes a step, so that a hang can be noticed."""
        # Another thread calls this, perhaps before the scorer and the model exist.
        scorer = getattr(self, "_scorer", None)
        scoring_progress: Any = None
        if isinstance(scorer, HookScorer):
            scoring_progress = scorer.num_forward_passes
        elif isinstance(scorer, EpisodeScorer):
            scoring_progress = scorer.envs.progress_marker()

        model_steps = self.model.num_timesteps if self.model else None
        training_progress = self._envs.progress_marker() if self._envs else None
        return self.phase, model_steps, scoring_progress, training_progress

    def _copy_weights(self) -> Any:
        return state.copy_acting_state(self.model)

    def _load_weights(self, weights: Any) -> None:
        state.load_acting_state(self.model, weights)


def rebuild_sb3_policy(settings: Settings, code: UserCode, policy_file: Path) -> Actor:
    """Rebuild a policy that only SB3 can run, from its run's settings and the weights in its policy file.

    Unlike opening its zip, this unpickles nothing.
    """
    with SB3Run(settings, code, seed=0) as run:
        run.start()
        weights = safetensors.numpy.load_file(policy_file)["weights"].tobytes()
        state.load_acting_state(run.model, checkpoint.tree_from_bytes(weights))
        return run.actor()


def _policy_for_hook_envs(model: SB3Model, vec_env: VecEnv) -> SB3Policy:
    """Return the policy of a model that trains on a hook's `VecEnv`.

    It takes the observations of that `VecEnv`. If the last wrapper to change them is a `VecNormalize`, the policy takes
    them unnormalised, and applies that normaliser itself.
    """
    while isinstance(vec_env, VecMonitor | VecCheckNan | VecTransposeImage):
        vec_env = vec_env.venv
    if isinstance(vec_env, VecNormalize):
        return SB3Policy(model, FrameStacker(vec_env.venv.observation_space, 1), vec_env)
    return SB3Policy(model, FrameStacker(vec_env.observation_space, 1), None)


@contextmanager
def _preserve_action_rng(model: SB3Model) -> Iterator[None]:
    """Undo any use of the action space's generator. Scoring may draw from it, and a hook usually seeds it anew."""
    space = model.action_space
    generator = space.np_random
    generator_state = generator.bit_generator.state
    yield
    generator.bit_generator.state = generator_state
    space._np_random = generator


@contextmanager
def _detect_divergence() -> Iterator[None]:
    """Turn the error that PyTorch's distributions raise for NaN into `Diverged`. Only its text tells it apart."""
    try:
        yield
    except ValueError as error:
        if "to satisfy the constraint" not in str(error):
            raise
        raise Diverged("its policy's outputs stopped being finite") from None
