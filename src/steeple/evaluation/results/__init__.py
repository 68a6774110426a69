"""The results of the public functions that train, evaluate and list runs.

Each result is a frozen dataclass. Its fields are the keys of the JSON that the command prints with `--json` and
stores in `result.json`, so a field can be added but never renamed. A "figure" in a field's name is a measured
number: the return, a metric, or a value that the user's own objective function returned.

Import the classes from this package. They are defined in these modules:

- `training`, `tuning` and `ablation`: the results of `train`, of `tune` and `tune_each`, and of `ablate`.
- `auto`: what `agent: auto` has chosen.
- `references`: how the final policy of `train` or `tune` compares with another way to act.
- `scenarios`: the result of `evaluate`, which scores policies under varied conditions.
- `records`: the results of `list_runs` and `reproduce`.
- `tools`: the results of `check`, `import_file` and `watch`.
- `suite`: the result of a command on a file that holds several experiments.
"""

from steeple.common.result import Result
from steeple.evaluation.results.ablation import AblateResult, Effect, VariantResult
from steeple.evaluation.results.auto import AutoSummary
from steeple.evaluation.results.records import (
    CurveComparison,
    MetricComparison,
    Reproduction,
    RunList,
    ScoreComparison,
    SetupChange,
    WeightComparison,
)
from steeple.evaluation.results.references import ReferenceResult
from steeple.evaluation.results.scenarios import ScenarioScore, ScenarioTable, WorstEpisode
from steeple.evaluation.results.suite import SuiteResult
from steeple.evaluation.results.tools import CheckResult, ImportResult, WatchResult
from steeple.evaluation.results.training import RunResult, TrainResult
from steeple.evaluation.results.tuning import (
    FrontPoint,
    SearchComparison,
    SearchContrast,
    TrialResult,
    TuneResult,
    pbt_schedule,
)

__all__ = [
    "AblateResult",
    "AutoSummary",
    "CheckResult",
    "CurveComparison",
    "Effect",
    "FrontPoint",
    "ImportResult",
    "MetricComparison",
    "ReferenceResult",
    "Reproduction",
    "Result",
    "RunList",
    "RunResult",
    "ScenarioScore",
    "ScenarioTable",
    "ScoreComparison",
    "SearchComparison",
    "SearchContrast",
    "SetupChange",
    "SuiteResult",
    "TrainResult",
    "TrialResult",
    "TuneResult",
    "VariantResult",
    "WatchResult",
    "WeightComparison",
    "WorstEpisode",
    "pbt_schedule",
]
