"""The public functions, by subject. The commands are these, with their results printed."""

import warnings
from typing import Any

from steeple.wording import Shown, in_words

# In a notebook, importing Optuna warns about a progress bar that we never show.
warnings.filterwarnings("ignore", message="IProgress not found")


@in_words.register(Shown)
def _as_printed(result: Any) -> str:
    from steeple.comparing import results, terminal
    from steeple.report import records_text, release_text

    if isinstance(result, results.Comparison):
        return terminal.describe(result)
    if type(result) in release_text.describe.registry:
        return release_text.describe(result)
    return records_text.describe(result)
