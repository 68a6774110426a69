"""Scoring by AgentForge's `user_evaluate_policy`."""

from collections.abc import Callable

import torch

from steeple.envs.hooks import EVALUATE, Hooks
from steeple.envs.randomness import borrowed_global_generators
from steeple.policy.policy import Actor
from steeple.spec.goals import OBJECTIVE
from steeple.spec.settings import Settings
from steeple.training.evaluation import Evaluation
from steeple.training.sb3.model import ModelPolicy
from steeple.training.scoring import Immediate, Scored, Task


class HookScorer(Immediate):
    """The hook's seed is a validation seed or a test seed, and never the one that training had."""

    def __init__(self, settings: Settings, hooks: Hooks, seed: int, warn: Callable[[str], None]) -> None:
        super().__init__(settings, seed)
        self._hooks, self._warn = hooks, warn
        self.pulse = 0
        """Rises whenever the model is used."""

    def score(self, policy: Actor, task: Task) -> Scored:
        assert isinstance(policy, ModelPolicy)
        seed, args = self._seeds(task)[0], self._settings.scored_on().args
        watching = torch.nn.modules.module.register_module_forward_pre_hook(self._beat)
        with watching, borrowed_global_generators(seed), torch.no_grad():
            value, extra, others = self._hooks.score(seed, policy.model, args)
        if others:
            self._warn(f"Only numbers are recorded, so {EVALUATE}'s {', '.join(map(repr, others))} is left out.")
        return Scored(
            Evaluation(task.stream, task.step, "hook", (), OBJECTIVE, self._named(value, extra, {OBJECTIVE})), []
        )

    def _beat(self, *_: object) -> None:
        self.pulse += 1
