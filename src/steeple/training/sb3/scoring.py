"""Scoring an SB3 model by AgentForge's hook `user_evaluate_policy`, which runs the episodes itself.

AgentForge is another tuning tool. Its users write such functions, called hooks, and Steeple runs them unchanged.
"""

from collections.abc import Callable

import torch

from steeple.config.sections.goals import OBJECTIVE
from steeple.config.sections.settings import Settings
from steeple.envs.seeding import temporary_global_seed
from steeple.envs.user_code.hooks import EVALUATE_HOOK, AgentForgeHooks
from steeple.policy.policy import Actor
from steeple.training.episodes.results import Evaluation
from steeple.training.episodes.scorers import InProcessScorer, ScoringRequest, ScoringResult
from steeple.training.sb3.model import SB3Policy


class HookScorer(InProcessScorer):
    """A scorer that calls the hook. The hook gets a validation seed or a test seed, and never a training seed."""

    def __init__(self, settings: Settings, hooks: AgentForgeHooks, seed: int, warn: Callable[[str], None]) -> None:
        super().__init__(settings, seed)
        self._hooks = hooks
        self._warn = warn
        self.num_forward_passes = 0
        """Rises whenever the hook uses a PyTorch module. That is the only sign that it has not hung."""

    def score(self, policy: Actor, request: ScoringRequest) -> ScoringResult:
        """Call the hook once. The evaluation has its numbers, and no episodes."""
        assert isinstance(policy, SB3Policy)
        seed = self.episode_seeds(request)[0]
        env_args = self._settings.scoring_env().args
        counting = torch.nn.modules.module.register_module_forward_pre_hook(self._count_forward_pass)
        with counting, temporary_global_seed(seed), torch.no_grad():
            score, other_metrics, non_numeric_names = self._hooks.evaluate(seed, policy.model, env_args)

        if non_numeric_names:
            names = ", ".join(map(repr, non_numeric_names))
            self._warn(f"Only numbers are recorded, so {EVALUATE_HOOK}'s {names} is left out.")
        evaluation = Evaluation(
            stream=request.stream,
            step=request.step,
            actions="hook",
            episodes=(),
            objective=OBJECTIVE,
            extra=self._objective_metrics(score, other_metrics, {OBJECTIVE}),
        )
        return ScoringResult(evaluation, traces=[])

    def _count_forward_pass(self, *_: object) -> None:
        self.num_forward_passes += 1
