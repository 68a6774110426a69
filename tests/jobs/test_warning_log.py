"""Which of the runs' warnings a command shows."""

from steeple.jobs.job import JobWarning
from steeple.jobs.progress import ProgressListener
from steeple.jobs.warning_log import WarningLog
from steeple.training.run_warnings import APPROXIMATE_RESUME


def test_a_run_that_resumes_approximately_again_and_again_says_so_once():
    log = WarningLog(ProgressListener())
    for step in (1, 2):
        log.add_from_run(JobWarning(f"Resumed at {step}.", APPROXIMATE_RESUME), "train")
        log.add_from_run(JobWarning(f"Restarted at {step}.", "process_restarted"), "train")
    assert log.messages == ["Resumed at 1.", "Restarted at 1.", "Restarted at 2."]
