"""From an error to a status."""

from steeple.errors import InputError, RegistryError, SteepleError
from steeple.releasing.dispatch import UnknownEpisode


class Refusal(SteepleError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: Exception) -> int:
    if isinstance(error, Refusal):
        return error.status
    kinds = ((UnknownEpisode, 404), (InputError, 400), (RegistryError, 503))
    return next((status for kind, status in kinds if isinstance(error, kind)), 500)
