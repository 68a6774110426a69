"""The likely reasons why a policy is no better than a reference, each with what to try.

A *reference* is another way to act: `random` actions, the best `constant` action, or the user's own rule or older
policy. A cause is named only if the run's records or the references' scores are evidence for it. A *finding* is a known
training problem that has been detected in the run. Its *traces* are the first steps of a few test episodes.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from steeple.common.formatting import format_number, join_words
from steeple.config.sections.evaluate import BUILT_IN_REFERENCES, CONSTANT_REFERENCE, RANDOM_REFERENCE
from steeple.config.sections.goals import RETURN
from steeple.errors import InputError
from steeple.evaluation.findings.detection import Finding
from steeple.evaluation.findings.history import RunHistory, format_evidence_number
from steeple.evaluation.findings.score_detectors import is_rising
from steeple.evaluation.results.references import ReferenceResult
from steeple.policy.file import POLICY_FILE, read_description
from steeple.spaces.layout import SpaceLeaf

_FEW_STEPS = 10_000
_FEW_EPISODES = 30
_LARGE_OBSERVATION = 50.0
_LARGE_REWARD = 100.0
"""A network's inputs and the rewards that it learns from are best near 1. Beyond these sizes, learning suffers."""
_OVERSIZED_ACTION = 100.0
"""Actions so many times the size of a better constant one come from bounds that only mean "no limit"."""
_FINDINGS_THAT_EXPLAIN = ("collapse", "training_gap", "entropy_gone", "saturated_actions", "exploding_values")

_CONSTANT_SOLVES = "The task counts as solved all the same, so a constant action is all that it needs."
_CONSTANT_MAY_SOLVE = "Either a constant action is all that the task needs, or training has settled on one."
_NO_KNOWN_CAUSE = (
    "The records show no clear cause. Check that the observation holds all that the right action depends on."
)
_TRY_MEMORY = "If that includes earlier steps, set policy.memory or env.frame_stack."
_AUTO_TRIES_MEMORY = "If that includes earlier steps, steeple tune tries a memory when its --time allows."


def explain_shortfall(references: Mapping[str, ReferenceResult], run: RunHistory, findings: Sequence[Finding]) -> str:
    """Return sentences on why the run's policy does not beat some reference, or "" if it does or nothing is known."""
    unbeaten = {name for name, result in references.items() if _is_unbeaten(result, run.sign)}
    has_learnt_nothing = not unbeaten.isdisjoint(BUILT_IN_REFERENCES)
    # Being as good as one of the user's own references needs no explanation, since that one may be the best possible.
    if not has_learnt_nothing and all(references[name].outcome != "worse" for name in unbeaten):
        return ""
    equals_constant = references[CONSTANT_REFERENCE].outcome == "tie" and RANDOM_REFERENCE not in unbeaten
    if equals_constant and run.is_solved:
        return _CONSTANT_SOLVES

    # Each of these explains everything by itself.
    decisive = _wrong_direction(run) or _no_signal(references, run) or _blind(run)
    if has_learnt_nothing and decisive:
        return f"Likely cause: {decisive}"

    possible = (
        _oversized_actions(references[CONSTANT_REFERENCE], run),
        _raw_units(run),
        _still_rising(run) or _short_training(run),
        _known_problems(findings),
    )
    causes = [cause for cause in possible if cause]
    sentences = [_CONSTANT_MAY_SOLVE] if equals_constant else []
    if causes:
        openings = ("Possible cause:" if equals_constant else "Likely cause:", "Also,", "Lastly,")
        sentences += [f"{opening} {cause}" for opening, cause in zip(openings, causes, strict=False)]
    elif has_learnt_nothing and not equals_constant:
        sentences.append(_NO_KNOWN_CAUSE)
        if not _has_memory(run):
            sentences.append(_AUTO_TRIES_MEMORY if run.run.is_adaptive else _TRY_MEMORY)
    return " ".join(sentences)


def _is_unbeaten(result: ReferenceResult, sign: int) -> bool:
    """Return whether the evidence speaks against the policy. A lead in the only evaluation that there is does not."""
    difference = result.difference
    if difference is None or result.outcome in ("better", "disqualified"):
        return False
    return difference.low is not None or sign * difference.value <= 0


def _has_memory(run: RunHistory) -> bool:
    return run.settings["policy"].get("memory") not in (None, False, "none")


# Each function below returns a cause and what to try, beginning in lower case, or None if it has no evidence.


def _wrong_direction(run: RunHistory) -> str | None:
    if run.sign > 0 or run.curve[-1].objective != RETURN:
        return None
    return (
        "training always seeks reward, and evaluate.direction asks for the lowest return. If the reward is a cost, "
        "give it a minus sign and remove that setting."
    )


def _no_signal(references: Mapping[str, ReferenceResult], run: RunHistory) -> str | None:
    """Detect a return that is the same whatever the actions are."""
    test = run.record.test
    assert test
    if test.objective != RETURN or any(references[name].outcome not in ("tie", "unscored") for name in references):
        return None
    if references[RANDOM_REFERENCE].outcome != "tie":
        return None

    test_returns = {episode.score for episode in test.episodes}
    if len(test_returns) > 1:
        return (
            "the actions have no effect on the reward. Returns differ from episode to episode, but not with what is "
            "done. Check that step uses its action."
        )

    (only_return,) = test_returns
    if not np.allclose(run.training_returns.values, only_return):
        return None
    if only_return:
        seen = f"every episode earned {format_number(only_return)} whatever was done, in training too"
    else:
        seen = "no episode ever earned a reward, in training either"
    return (
        f"{seen}, so there was nothing to learn from. Check that step uses its action. If success is too rare to be "
        "met by chance, reward progress towards it, or let some episodes start near it."
    )


def _blind(run: RunHistory) -> str | None:
    """Detect an observation that is the same at every recorded step."""
    traces = [trace for trace in run.test_traces("observation") if len(trace)]
    if len(traces) < 2 or _has_memory(run):
        return None
    observations = np.concatenate(traces)
    if (observations != observations[0]).any():
        return None
    return (
        "the observation was the same at every step of the recorded test episodes, so the policy had nothing to act "
        "on. Unless one action is always right, add what the right action depends on."
    )


def _oversized_actions(constant: ReferenceResult, run: RunHistory) -> str | None:
    """Detect continuous actions that are far larger than a constant one which does better."""
    traces = run.test_traces("action")
    if constant.outcome != "worse" or not (traces and run.action_space and run.action_space.kind == "Box"):
        return None
    typical_size = float(np.median(np.abs(np.concatenate(traces))))
    if typical_size < _OVERSIZED_ACTION * max(1.0, float(np.abs(constant.action).max())):
        return None
    return (
        f"the policy's actions are about {format_evidence_number(typical_size)} in size, and far smaller ones do "
        "better. Say where the useful actions are, with policy.action_range."
    )


def _raw_units(run: RunHistory) -> str | None:
    """Detect observations or rewards that are far too large for a network, and are not normalised."""
    normalize = run.settings["env"]["normalize"]
    sizes = []
    observation_size = _largest_observation(run)
    if normalize not in (True, "observations") and observation_size > _LARGE_OBSERVATION:
        sizes.append(f"observations reach {format_evidence_number(observation_size)}")

    rewards = np.concatenate([np.zeros(0), *run.test_traces("reward")])
    reward_size = float(np.abs(rewards).mean()) if len(rewards) else 0.0
    if normalize not in (True, "rewards") and reward_size > _LARGE_REWARD:
        sizes.append(f"rewards are about {format_evidence_number(reward_size)} in size")
    if not sizes:
        return None
    return f"{join_words(sizes)}, and a network learns badly from numbers so far from 1. Set env.normalize: true."


def _largest_observation(run: RunHistory) -> float:
    """Return the largest size of a recorded number that reaches the network as it is, unlike a pixel or a category."""
    traces = [trace for trace in run.test_traces("observation") if len(trace)]
    with suppress(InputError, LookupError, ValueError):
        description = read_description(run.run.path / POLICY_FILE)
        leaves = [SpaceLeaf.from_json(leaf) for leaf in description["observation"]]
        is_plain = [leaf.kind == "Box" and not (description["cnn"] and len(leaf.shape) > 1) for leaf in leaves]
        plain_columns = np.repeat(is_plain, [leaf.size for leaf in leaves])
        return float(np.abs(np.concatenate(traces)[:, plain_columns].astype(float)).max(initial=0))
    return 0.0


def _still_rising(run: RunHistory) -> str | None:
    halfway = run.record.steps / 2
    # The verdict of `agent: auto` has its own judgement of this, which another one might contradict.
    if run.run.is_adaptive or not is_rising(run.merits.between(halfway), run.merits):
        return None
    return "the score was still improving when training ended. Train for longer."


def _short_training(run: RunHistory) -> str | None:
    record = run.record
    assert record.test
    mean_length = float(np.mean([episode.length for episode in record.test.episodes]))
    if record.steps >= max(_FEW_STEPS, _FEW_EPISODES * mean_length):
        return None
    cause = f"training was short, at {record.steps:,} steps for episodes of about {mean_length:,.0f}."
    # The verdict of `agent: auto` goes on to say whether more time would help.
    return cause if run.run.is_adaptive else f"{cause} Train for longer."


def _known_problems(findings: Sequence[Finding]) -> str | None:
    titles = [f'"{finding.title}"' for finding in findings if finding.kind in _FINDINGS_THAT_EXPLAIN]
    if not titles:
        return None
    return f"training went wrong, as the findings describe under {join_words(titles)}."
