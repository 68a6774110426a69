"""What the public functions share in reading their arguments."""

import os
from collections.abc import Sequence

from steeple.files import Place


def many(given: Place | Sequence[Place]) -> list[str]:
    """One name or path, or several."""
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
