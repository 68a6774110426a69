import io
import time

from rich.console import Console

from steeple.jobs.watcher import Activity
from steeple.report.progress import Display


def test_plain_lines_give_the_time_left_from_the_pace_after_start_up(monkeypatch):
    clock = iter([0, 5, 8, 25])
    display = Display(Console(file=(out := io.StringIO()), width=200))
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: display._started + next(clock))
        for done in (0, 1, 1.1, 3):
            display.progress(done, 10, [Activity(1, "search", 0, 100)])
    display.warn("[bold]as typed[/bold]")
    assert out.getvalue() == "30% of 10 training(s), 25 s so far, about 70 s left\nWarning: [bold]as typed[/bold]\n"
