"""A trained policy on disk, with all that is needed to run it: its environment, scoring settings and the user's code.

A *scenario* is a variation on the experiment's own conditions, which are called *nominal*. `--env` is the option by
which the user names an environment or an experiment to run the policy in. A policy's run is *on record* if the file
still lies in the folder of results that its training wrote.

`resolve_saved_policy` reads only files, and is for the calling process. The methods of `SavedPolicy` that load the
policy may import the user's code, so they belong in a child process.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from steeple.common.extras import require_extra
from steeple.common.files import expand_home
from steeple.common.suggestions import suggest_name
from steeple.config.parse.algorithms import settings_from_dict
from steeple.config.parse.yaml_text import parse_yaml
from steeple.config.sections.env import EnvSettings
from steeple.config.sections.scenarios import NOMINAL
from steeple.config.sections.settings import Settings
from steeple.envs.config import UserCode
from steeple.envs.user_code.locate import locate_in_user_folder
from steeple.errors import InputError
from steeple.evaluation.policies.env_option import (
    EnvOption,
    env_code_references,
    extract_scoring_settings,
    with_live_objects,
)
from steeple.policy.file import (
    MODEL_FILE,
    POLICY_FILE,
    SB3_PREFIX,
    WRAPPING_KEY,
    read_description,
    read_policy,
    read_wrapping,
    sb3_model_paths,
)
from steeple.policy.policy import Actor, Policy
from steeple.policy.wrappers.pipeline import WrapperPipeline
from steeple.store.code_folder import find_code_folder
from steeple.store.folder import ResultsFolder
from steeple.store.provenance import sha256_hex
from steeple.store.reading import StoredRun, current_settings, read_run
from steeple.store.records import RECORD_FILE
from steeple.store.redaction import redact_env_section, refuse_foreign_variables, with_stored_credentials
from steeple.store.run_lookup import read_published_run, read_tested_runs_of_search
from steeple.training.wrappers.analysis import ATARI_WRAPPER_NAME
from steeple.training.wrappers.policy_metadata import include_wrappers


class LoadedPolicy(NamedTuple):
    """A policy that is ready to act in one scenario."""

    actor: Actor
    """What maps observations to actions: Steeple's own policy, or a model of Stable-Baselines3 (SB3)."""
    about: dict[str, Any]
    """What its file says about its training, such as `seed`, `steps` and `scored_on`, its scoring environment."""
    settings: Settings
    """The settings to run it under. Their `policy.image_reading` is the policy's own."""


@dataclass(frozen=True)
class SavedPolicy:
    """A reference to a policy file, and to the settings and code that it runs with. It can be sent to a child."""

    reference: str
    """The path of a policy file, or `sb3:` and the path of a zip."""
    code: UserCode
    """Where the user's code is found."""
    run_settings: dict[str, Any] | None = None
    """The settings of the run that trained it, if that run is on record."""
    env_option: EnvOption | None = None
    """What the user has passed as `--env`."""
    is_trusted: bool = True
    """Whether the file lies among the user's own results. If not, it may run only the code that `--env` names."""
    base_folder: Path | None = None
    """The folder that a relative `reference` starts from. By default it is the working directory."""

    def load(self) -> tuple[Actor, dict[str, Any]]:
        """Load the policy without its wrappers, and return it with what its file says about its training."""
        # SB3's modules are imported late, because they import PyTorch.
        if self._is_sb3_zip:
            from steeple.training.sb3.archive import read_sb3_model

            # The zip may name classes of the user's, which unpickling has to import.
            folders = [str(self._folder), str(self.code.folder)]
            sys.path += [folder for folder in folders if folder not in sys.path]
            model = read_sb3_model(self.reference, self._folder)
            return model, model.about

        description = read_description(self._path)
        needs_sb3 = "model" in description
        if needs_sb3 and self.run_settings:
            from steeple.training.sb3.run import rebuild_sb3_policy

            settings = settings_from_dict(self.run_settings, self.code)
            return rebuild_sb3_policy(settings, self.code, self._path), description["about"]

        features = None
        features_reference = description.get("needs_code")
        if features_reference and not needs_sb3:
            self._require_allowed([features_reference])
            features = locate_in_user_folder(features_reference, self.code)
        policy = read_policy(self._path, features)
        return policy, policy.about

    def load_for_scenario(self, scenario: str | None) -> LoadedPolicy:
        """Load the policy, with the settings of that scenario, or of the nominal conditions if `scenario` is None."""
        actor, about = self.load()
        settings = _with_action_mask_as_trained(self.scoring_settings(about), actor)
        settings = settings_for_scenario(settings, scenario)
        if settings.env.uses_hooks:
            raise InputError(
                "AgentForge's hooks play this policy themselves.",
                kind="policy_needs_hooks",
                advice="Pass an environment to --env.",
            )

        if not _has_wrappers(settings.scoring_env(), self.stored_wrappers(about)):
            # The user has named another environment, which lacks the wrappers. So the policy applies its own.
            actor = self.include_stored_wrappers(actor, about)

        if isinstance(actor, Policy):
            policy_section = settings.policy.model_copy(update=actor.observations.reading._asdict())
            settings = settings.model_copy(update={"policy": policy_section})
        about = {key: value for key, value in about.items() if key != WRAPPING_KEY}
        return LoadedPolicy(actor, about, settings)

    def stored_wrappers(self, about: Mapping[str, Any]) -> WrapperPipeline:
        """Return the copies of environment wrappers that the policy's file has, so that it can act without them.

        `load` leaves them out, because the environment that the policy was scored on has the real ones.
        """
        if not self._is_sb3_zip:
            return read_wrapping(self._path) or WrapperPipeline()
        return WrapperPipeline.from_json(about[WRAPPING_KEY]) if WRAPPING_KEY in about else WrapperPipeline()

    def include_stored_wrappers(self, actor: Actor, about: Mapping[str, Any]) -> Actor:
        """Return what `load` has returned within its `stored_wrappers`, so that it acts on the bare environment."""
        wrappers = self.stored_wrappers(about)
        self._require_allowed(wrappers.user_wrapper_references)
        return include_wrappers(actor, wrappers, self.code)

    def scoring_settings(self, about: Mapping[str, Any]) -> Settings:
        """Return the settings under which the policy is scored. Their `agent` section is only a placeholder.

        `about` is what `load` returns beside the policy. It may be empty if the policy's run is on record.
        """
        settings = self._choose_settings(about)
        self._require_allowed(env_code_references(settings.env))
        if not self.is_trusted:
            trusted_settings = self.env_option.settings if self.env_option else {}
            refuse_foreign_variables(settings.env.model_dump(), trusted_settings)
        return settings

    @property
    def _is_sb3_zip(self) -> bool:
        return self.reference.startswith(SB3_PREFIX)

    @property
    def _folder(self) -> Path:
        return self.base_folder or Path.cwd()

    @property
    def _path(self) -> Path:
        return self._folder / expand_home(self.reference)

    def _choose_settings(self, about: Mapping[str, Any]) -> Settings:
        """Combine the settings of the policy's run, what its file says, and `--env`.

        The policy keeps the tuned arguments of its environment, unless `--env` names another environment. It also
        keeps its kind of actions, greedy or sampled, unless `--env` is a whole experiment.
        """
        from_run = extract_scoring_settings(self.run_settings) if self.run_settings else None
        from_option = extract_scoring_settings(self.env_option.settings) if self.env_option else None
        # An option that is only an environment's id has no `evaluate` section.
        option_is_experiment = self.env_option is not None and "evaluate" in self.env_option.settings
        trained_env = from_run.scoring_env() if from_run else parse_scored_env(about.get("scored_on"))

        if from_run and not from_option:
            settings = from_run
        elif from_option and (trained_env is None or trained_env.id != from_option.env.id):
            settings = from_option
        elif trained_env:
            other_sections = from_option if option_is_experiment else from_run
            if other_sections is None:
                other_sections = extract_scoring_settings({"env": trained_env})
            settings = other_sections.model_copy(update={"env": trained_env})
        else:
            raise InputError(
                "This policy does not say what it was trained on.",
                kind="policy_env_unknown",
                advice="Pass an id or an experiment file to --env.",
            )
        if option_is_experiment:
            return settings

        tested_actions = from_run.evaluate.actions if from_run else about.get("actions")
        actions = "sampled" if tested_actions == "sampled" else "greedy"
        evaluate_section = settings.evaluate.model_copy(update={"actions": actions})
        return settings.model_copy(update={"evaluate": evaluate_section})

    def _require_allowed(self, references: list[str]) -> None:
        """Refuse code that only an untrusted policy file names, so that such a file can import nothing by itself."""
        if self.is_trusted:
            return
        allowed = self.env_option.allowed_code if self.env_option else frozenset()
        refused = [reference for reference in references if reference not in allowed]
        if refused:
            raise InputError(
                f"This policy would run {', '.join(refused)}.",
                kind="untrusted_code",
                advice="If you trust that, pass --env with the environment's id or, if there is more than the "
                "environment, with an experiment file that names it all.",
            )


def resolve_saved_policy(reference: str, env_option: EnvOption | None) -> SavedPolicy:
    """Find the run and the code that belong to a policy file, or to `sb3:model.zip`, without loading the policy."""
    if reference.startswith(SB3_PREFIX):
        require_extra(reference, "sb3", "stable_baselines3")

    path = sb3_model_paths(reference)[0]
    project_folder = find_code_folder(path)
    run = _find_run_of_policy(path) if project_folder else None

    # An option that only repeats the id of the run's environment leaves the run's own code in use.
    repeats_run_env = env_option and run and env_option.settings == {"env": {"id": run.settings["env"]["id"]}}
    code = env_option.code if env_option and not repeats_run_env else UserCode(project_folder or Path.cwd())
    if run:
        code = with_live_objects(code, run.provenance["files"])
    # Traits of the environment that are not known yet, such as whether it has action masks, are detected when it runs.
    code = replace(code, traits=code.traits or {})
    code = with_stored_credentials(path, code, run.settings if run else None, run.path if run else None)

    return SavedPolicy(
        reference=reference,
        code=code,
        run_settings=current_settings(run) if run else None,
        env_option=env_option,
        is_trusted=project_folder is not None,
        base_folder=Path.cwd(),
    )


def policy_file_of_run(run: StoredRun) -> Path:
    """Return the path of a run's policy file, or raise an `InputError` that says why it has none."""
    path = run.path / POLICY_FILE
    if path.is_file():
        return path

    record = run.record
    if record.failed or record.status == "interrupted":
        reason = f"it is {record.status}"
        advice = "Name a run that has finished."
    elif record.span.first_step:
        # It began from another run's weights, as a member of a population does.
        reason = "a search keeps none"
        advice = "Name the folder of results, for the winner's."
    else:
        reason = "a search keeps none" if record.purpose == "search" else f"{path} is gone"
        advice = f"This trains it again, and keeps it: steeple reproduce {run.path}"
    raise InputError(f"{record.id} has no policy to play, since {reason}.", kind="run_has_no_policy", advice=advice)


def settings_for_scenario(settings: Settings, scenario: str | None) -> Settings:
    """Return the settings of the named scenario, or of the nominal conditions if `scenario` is None."""
    known = [NOMINAL, *settings.scenarios]
    if scenario is not None and scenario not in known:
        raise InputError(
            f"There is no scenario {scenario!r}.",
            kind="unknown_scenario",
            advice=f"{suggest_name(scenario, known)} For others, pass a file that has them to --env.",
        )
    return settings.in_scenario(scenario or NOMINAL)


def parse_scored_env(scored_on: Any) -> EnvSettings | None:
    """Parse the `env` section that a policy file stores as YAML under `scored_on`. Return None if it stores none."""
    if not scored_on:
        return None
    try:
        return EnvSettings.model_validate(redact_env_section(parse_yaml(scored_on)))
    except (ValueError, TypeError):
        raise InputError(
            "This policy's account of its environment is damaged.", kind="damaged_policy", advice="Train it again."
        ) from None


def _with_action_mask_as_trained(settings: Settings, actor: Actor) -> Settings:
    """Set `env.action_mask` to whether the policy was trained with masks, unless the settings already say."""
    if settings.env.action_mask is not None:
        return settings
    if isinstance(actor, Policy):
        uses_masks = bool(actor.mask_size)
    else:
        uses_masks = type(getattr(actor, "model", None)).__name__ == "MaskablePPO"
    env_section = settings.env.model_copy(update={"action_mask": uses_masks})
    return settings.model_copy(update={"env": env_section})


def _has_wrappers(env: EnvSettings, wrappers: WrapperPipeline) -> bool:
    """Return whether the environment applies every wrapper that a policy's file includes."""
    applied = {wrapper.id for wrapper in env.wrappers}
    if env.atari:
        applied.add(ATARI_WRAPPER_NAME)
    return applied.issuperset(wrappers.names)


def _find_run_of_policy(path: Path) -> StoredRun | None:
    """Return the recorded run that wrote this file, going by the policy's checksum.

    The file lies either in the run's own folder or, as the final policy of a search, at the top of the results.
    """
    policy_file = path.absolute().with_name(POLICY_FILE)
    if path.name not in (POLICY_FILE, MODEL_FILE) or not policy_file.is_file():
        return None

    folder = policy_file.parent
    if (folder / RECORD_FILE).exists():
        runs = [read_run(folder)]
    else:
        published = read_published_run(ResultsFolder(folder))
        runs = [published] if published else read_tested_runs_of_search(ResultsFolder(folder))
    checksum = sha256_hex(policy_file.read_bytes())
    return next((run for run in runs if run.policy_sha256 == checksum), None)
