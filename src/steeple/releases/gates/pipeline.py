"""The steps of `steeple release`: choose a trained policy, test it, and store it for serving if it passes.

The *gates* are the tests that the policy, or *candidate*, must pass. They judge *evidence*: its episodes in each
*scenario* (a set of conditions in the simulator), and a *probe* of its speed, its memory and its actions on extreme
observations. If it passes, it is stored in the *registry*, a database, as the next numbered *version* of a *model*,
which is a name there. Its *rollout* is the stages by which it then replaces the *champion*, the version that serves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from steeple.common.result import Result
from steeple.config.experiment import Experiment
from steeple.config.sections.goals import OBJECTIVE
from steeple.config.sections.release import VIOLATIONS
from steeple.config.sections.scenarios import NOMINAL
from steeple.errors import InputError
from steeple.evaluation.policies.parallel import map_in_children
from steeple.releases.checks import BLOCKING_STATUSES, Check
from steeple.releases.gates.candidates import ReleaseCandidate, find_candidates
from steeple.releases.gates.catalog import GateSuite
from steeple.releases.gates.compatibility import require_interchangeable
from steeple.releases.gates.gate import GateEvidence, ObjectiveMetric, ScenarioResults
from steeple.releases.gates.model_card import find_missing_card_entries
from steeple.releases.gates.probe import ProbeTask, run_probe
from steeple.releases.gates.registration import (
    GatedCandidate,
    attach_evidence,
    compute_release_identity,
    log_refusal,
    register_version,
    require_no_rollout,
)
from steeple.releases.gates.seeds import gate_seeds
from steeple.releases.gates.selection import select_candidate, simulate_versions
from steeple.releases.monitor.episode_metrics import explain_missing_metric
from steeple.releases.registry import rollout
from steeple.releases.registry.database import Registry
from steeple.releases.registry.entities import ModelState
from steeple.releases.registry.model_version import ModelVersion


class ReleaseRequest(NamedTuple):
    """What the user asks of `steeple release`."""

    name: str
    """The model's name in the registry."""
    sources: Sequence[str]
    """Policy files, or folders of results."""
    by: str
    """Who is releasing it, for the audit log. `why` is their reason."""
    why: str | None
    overridden_gates: Sequence[str]
    """The gates that may fail without stopping the release.

    A metric's name alone stands for its gates in every scenario.
    """
    dry_run: bool
    """Whether to run the gates but store nothing."""
    point: int | None = None
    """The point to take of a folder's Pareto front."""


@dataclass(frozen=True)
class ReleaseResult(Result):
    """The outcome of a release. The fields are the keys of the command's JSON."""

    name: str
    """The model's name in the registry."""
    version: int | None
    """The number that the policy got, or None if nothing was registered."""
    passed: bool
    """Whether no gate stopped it."""
    verdict: str
    policy: str
    """The path of the policy that the gates judged."""
    gates: list[Check]
    selection: list[dict[str, Any]]
    """If there were several policies: each with its mean metrics (`figures`) in validation, the chosen one first."""
    warnings: list[str]


class _Verdict(NamedTuple):
    """What became of a candidate: its version number if it has one, and a few sentences for the user."""

    version: int | None
    text: str


def release_policy(
    experiment: Experiment, request: ReleaseRequest, registry: Registry | None, report: Callable[[str], None]
) -> ReleaseResult:
    """Carry out a release. Only a dry run may have no `registry`. `report` is given a line before each slow step."""
    warnings: list[str] = []
    suite = _build_gate_suite(experiment)
    state = registry.get_states().get(request.name, ModelState()) if registry else ModelState()

    candidates = find_candidates(experiment, request.sources, warnings, request.point)
    candidate = candidates[0]
    selection: list[dict[str, Any]] = []
    if len(candidates) > 1:
        report(
            f"Choosing among {len(candidates)} policies on validation episodes: safety first, and then the objective."
        )
        candidate, selection = select_candidate(experiment, suite, candidates)

    champion = None
    if registry and state.champion:
        champion = ModelVersion.from_stored(registry.get_version(request.name, state.champion))
    if registry and not request.dry_run:
        repeat = _find_identical_release(registry, request.name, state, candidate)
        if repeat:
            return ReleaseResult(
                name=request.name,
                version=repeat.version,
                passed=True,
                verdict=repeat.text,
                policy=candidate.path,
                gates=[],
                selection=selection,
                warnings=[],
            )
        require_no_rollout(request.name, state)
    if champion:
        require_interchangeable(request.name, champion, candidate.version, candidate.spaces_description)

    evidence = _gather_evidence(experiment, candidate, champion if suite.compares_with_champion else None, report)
    checks = _apply_overrides(suite.run_checks(evidence), request.overridden_gates, warnings)
    warnings += _warn_about_settings(suite, state)
    warnings += _warn_about_unseen_metrics(candidate.version, evidence.candidate)

    gated = GatedCandidate(candidate, suite, evidence, checks)
    verdict = _register_or_refuse(gated, request, None if request.dry_run else registry, state)
    return ReleaseResult(
        name=request.name,
        version=verdict.version,
        passed=not gated.blocking_checks,
        verdict=verdict.text,
        policy=candidate.path,
        gates=checks,
        selection=selection,
        warnings=list(dict.fromkeys(warnings)),
    )


def _build_gate_suite(experiment: Experiment) -> GateSuite:
    """Collect the gates that the experiment's `release` and `require` sections define."""
    release = experiment.release
    assert release
    settings = experiment.settings
    goal = settings.goal_of_first_objective
    objective = ObjectiveMetric(None if goal.objective == OBJECTIVE else goal.objective, goal.sign)
    return GateSuite(release, release.thresholds([NOMINAL, *settings.scenarios], settings.require), objective)


def _find_identical_release(
    registry: Registry, model: str, state: ModelState, candidate: ReleaseCandidate
) -> _Verdict | None:
    """If this very release is already the champion or the candidate, say which version it is."""
    identity = compute_release_identity(candidate)
    for number, listing in registry.list_versions(model).items():
        if number in (state.champion, state.candidate) and listing.about["identity"] == identity:
            standing = rollout.describe_state(model, state)
            return _Verdict(number, f"This is already version {number} of {model}. {standing}")
    return None


def _gather_evidence(
    experiment: Experiment, candidate: ReleaseCandidate, champion: ModelVersion | None, report: Callable[[str], None]
) -> GateEvidence:
    """Play the candidate, and any champion, on the candidate's own episodes in every scenario. Then probe it."""
    episodes = candidate.version.settings.episodes
    scenarios = [NOMINAL, *experiment.settings.scenarios]
    players = "the policy and the champion" if champion else "the policy"
    report(f"Playing {players} for {episodes:,} episodes in each of {len(scenarios)} scenario(s).")

    entries = [(candidate, candidate.version)]
    if champion:
        entries.append((candidate, champion))
    seeds = gate_seeds(candidate.version.policy, candidate.training.get("seed", 0), episodes)
    results = simulate_versions(experiment, entries, scenarios, seeds)
    candidate_results = results[0]

    recordings = [recording for result in candidate_results.completed.values() for recording in result.recordings]
    probe_task = ProbeTask(candidate.version, recordings)
    probe = map_in_children(run_probe, [probe_task], 1, experiment.settings.search.timeout)[0]
    return GateEvidence(candidate_results, probe, champion=results[1] if champion else None)


def _apply_overrides(checks: list[Check], names: Sequence[str], warnings: list[str]) -> list[Check]:
    """Mark the blocking gates that `names` cover as overridden, and warn of a name that covers none."""
    used_names = set()
    updated = []
    for check in checks:
        metric, _, _ = check.name.partition("@")
        matching_names = {check.name, metric}.intersection(names)
        if check.is_blocking and matching_names:
            used_names |= matching_names
            check = replace(check, status="overridden")
        updated.append(check)

    unused_names = [name for name in names if name not in used_names]
    if unused_names:
        warnings.append(f"--override {', '.join(unused_names)} had no effect: no such gate stood in the way.")
    return updated


def _warn_about_settings(suite: GateSuite, state: ModelState) -> list[str]:
    warnings = []
    if not suite.thresholds:
        warnings.append('No gate says how good or safe it must be. Add some, as in `gates: {return: "> 400"}`.')
    missing_entries = find_missing_card_entries(suite.settings.card)
    if missing_entries:
        warnings.append(f"The model card says nothing of {', '.join(missing_entries)}. Add those under release.card.")
    if suite.settings.rollout and not state.champion:
        warnings.append("There is no champion to stage it against, so the rollout begins with the next version.")
    return warnings


def _warn_about_unseen_metrics(version: ModelVersion, results: ScenarioResults) -> list[str]:
    """Warn of each metric that will be watched in service, but whose key was in no step's `info` in the simulator."""
    settings = version.settings
    watched = set(settings.monitor.rules)
    for stage in settings.rollout:
        watched.update(stage.require)
    # Only real callers need report `violations`, and one report of it raises an alarm without any statistics.
    watched |= set(settings.monitor.catastrophic) - {VIOLATIONS}

    return [
        f"Service watches {metric}, but in the gates {explain_missing_metric(version.metrics, metric)}"
        for metric in sorted(watched & results.unseen_metrics)
    ]


def _register_or_refuse(
    gated: GatedCandidate, request: ReleaseRequest, registry: Registry | None, state_before: ModelState
) -> _Verdict:
    """Register the candidate or log its refusal. Without a `registry`, only say what would happen."""
    model = request.name
    if gated.blocking_checks:
        if registry:
            log_refusal(registry, model, gated, request.by)
        return _Verdict(None, _describe_refusal(gated.blocking_checks))

    has_passed_all = all(check.status == "passed" for check in gated.checks)
    exceptions = "" if has_passed_all else f" {rollout.describe_gate_outcome(gated.checks)}"
    if not registry:
        return _Verdict(None, f"No gate would stop it.{exceptions} This was a dry run, so nothing was registered.")

    version = attach_evidence(gated, request.by, request.why)
    with registry.transaction(model, create=True) as transaction:
        require_no_rollout(model, transaction.state)
        if transaction.state.champion != state_before.champion:
            raise InputError(
                f"{model}'s champion changed while the gates were run.",
                kind="champion_changed",
                advice="Run the same command again.",
            )
        number = register_version(transaction, version, gated, request.by, request.why)

    standing = rollout.describe_state(model, transaction.state)
    return _Verdict(number, f"Registered version {number} of {model}.{exceptions} {standing}")


def _describe_refusal(blocking_checks: Sequence[Check]) -> str:
    sentences = ["Not released."]
    for status in BLOCKING_STATUSES:
        names = [check.name for check in blocking_checks if check.status == status]
        if names:
            sentences.append(f"{status.capitalize()}: {', '.join(names)}.")
    return " ".join(sentences)
