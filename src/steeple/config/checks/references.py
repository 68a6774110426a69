"""Checking that every piece of code which an experiment names can be imported, and takes the arguments it is given.

A *reference* is how an experiment names code: a Gymnasium id, `module:Name` or `file.py:Name`. The `Document` is the
parsed experiment file, and collects the problems. The `CodeInspector` imports the code in a child process. A *searched*
setting is one to be tuned, and may list several references, as in `{choose: [a, b]}`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from steeple.agents.sb3.catalog import describe_sb3_class
from steeple.agents.sb3.settings import find_class_references
from steeple.config.checks.inspector import CodeInspector
from steeple.config.document import Document, KeyPath, child_items, get_at, set_at
from steeple.config.parse.algorithms import register_algorithm, register_sb3_algorithm
from steeple.config.parse.arguments import check_argument_names
from steeple.config.parse.branches import ALGORITHM_PATH
from steeple.config.parse.markers import SignaturesByPath
from steeple.config.sections.evaluate import names_a_rule
from steeple.config.sections.search import normalize_sampler_reference
from steeple.config.sections.settings import algorithm_name
from steeple.config.sections.train import MINARI_PREFIX
from steeple.envs.user_code.objective import check_objective
from steeple.envs.user_code.rules import check_rule
from steeple.envs.user_code.signature import ConstructorSignature
from steeple.errors import InputError
from steeple.policy.file import SB3_PREFIX

ENV_ARGS_PATH = ("env", "args")
PINNED_ARGS_PATH = ("evaluate", "env_args")
"""Where the user fixes arguments of the environment for scoring, whatever values training has used."""
VECTOR_PATH = ("env", "vector")


def read_signatures(document: Document, inspector: CodeInspector) -> SignaturesByPath:
    """Import the environment and its wrappers, check the names of their arguments, and return their signatures.

    Each id in the document is replaced by its standard spelling. Where an id is searched, the first signature counts.
    """
    signatures: dict[KeyPath, ConstructorSignature] = {}

    def check_constructor(
        id_path: KeyPath, read_signature: Callable[[str], ConstructorSignature], args_paths: list[KeyPath]
    ) -> None:
        for path, reference in _references_at(document.data, id_path):
            with document.reporting_at(path):
                signature = read_signature(reference)
                set_at(document.data, path, signature.id)
                for args_path in args_paths:
                    # The `env_args` of `evaluate` and of a scenario only add to `env.args`.
                    check_argument_names(document, args_path, signature, must_be_complete=args_path[-1] == "args")
                    signatures.setdefault(args_path, signature)

    scenario_args = [("scenarios", name, "env_args") for name, _ in child_items(document.data.get("scenarios"))]
    vector = get_at(document.data, VECTOR_PATH)
    read_env = partial(inspector.read_env_signature, vector=vector if isinstance(vector, bool) else None)
    check_constructor(("env", "id"), read_env, [ENV_ARGS_PATH, PINNED_ARGS_PATH, *scenario_args])

    wrappers = get_at(document.data, ("env", "wrappers"))
    if isinstance(wrappers, list):
        for index in range(len(wrappers)):
            wrapper_path = ("env", "wrappers", index)
            check_constructor((*wrapper_path, "id"), inspector.read_wrapper_signature, [(*wrapper_path, "args")])
    return signatures


def check_other_references(document: Document, inspector: CodeInspector) -> None:
    """Import the user's own algorithm, feature network, callback, objective and sampler, and SB3's class arguments."""
    objective_args = get_at(document.data, ("evaluate", "objective_args"))
    if not isinstance(objective_args, dict):  # Validation will report any other value.
        objective_args = {}

    checks: dict[KeyPath, Callable[[str], None]] = {
        ALGORITHM_PATH: partial(_register_algorithm, inspector),
        ("policy", "features"): inspector.require_callable,
        ("train", "callback"): inspector.require_callable,
        ("train", "demonstrations"): partial(_check_demonstrations, inspector),
        ("evaluate", "objective"): partial(_check_objective, inspector, objective_args),
        ("search", "method"): partial(_check_sampler, inspector),
    }
    for setting, check in checks.items():
        for path, reference in _references_at(document.data, setting):
            with document.reporting_at(path):
                check(reference)

    for path, reference in find_class_references(document.data.get("agent"), ("agent",)):
        if ":" in reference:
            with document.reporting_at(path):
                inspector.require_callable(reference)


def _references_at(data: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the text at `path` or, if that setting is searched, its default and every option, each with its path."""
    option_paths = [(*path, "choose", index) for index, _ in child_items(get_at(data, (*path, "choose")))]
    for candidate in (path, (*path, "default"), *option_paths):
        reference = get_at(data, candidate)
        if isinstance(reference, str):
            yield candidate, reference


def _register_algorithm(inspector: CodeInspector, reference: str) -> None:
    """Make an SB3 algorithm, or the user's own, known to validation. A built-in one is known already."""
    name = algorithm_name({"algorithm": reference})
    if name.startswith(SB3_PREFIX):
        register_sb3_algorithm(name, partial(inspector.call_in_child, describe_sb3_class))
    elif ":" in reference:
        register_algorithm(reference.strip(), inspector.import_here(reference))


def _check_objective(inspector: CodeInspector, args: dict[str, Any], reference: str) -> None:
    """Check that an objective function takes `args`. An objective that is a metric's name needs no import."""
    if ":" in reference:
        inspector.call_in_child(check_objective, reference.strip(), args)


def _check_demonstrations(inspector: CodeInspector, reference: str) -> None:
    """Check that a rule can be called with an observation. Any other kind of demonstrations needs no import."""
    if reference.strip().endswith(".py"):
        cause = f"names the file {reference}, but no function in it."
        raise InputError(cause, kind="incomplete_reference", advice=f"Write {reference}:your_function.")
    if names_a_rule(reference) and not reference.startswith(MINARI_PREFIX):
        inspector.call_in_child(check_rule, reference)


def _check_sampler(inspector: CodeInspector, reference: str) -> None:
    """Check that an Optuna sampler can be imported. A built-in search method has a bare name, and needs no import."""
    if ":" in reference or "." in reference:
        inspector.require_callable(normalize_sampler_reference(reference.strip()))
