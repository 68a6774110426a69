import io
import time

from rich.console import Console

from steeple.jobs.watcher import Activity
from steeple.report.progress import Display
from steeple.report.text import _columns


def test_plain_lines_give_the_time_left_from_the_pace_after_start_up(monkeypatch):
    clock = iter([0, 5, 8, 25])
    display = Display(Console(file=(out := io.StringIO()), width=200))
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: display._started + next(clock))
        for done in (0, 1, 1.1, 3):
            display.progress(done, 10, [Activity(1, "search", 0, 100)])
    display.warn("[bold]as typed[/bold]")
    assert out.getvalue() == "30% of 10 training(s), 25 s so far, about 70 s left\nWarning: [bold]as typed[/bold]\n"


def test_a_table_too_wide_for_a_terminal_goes_on_below_with_its_first_column():
    rows = [["name", "a" * 60, "b" * 40, "c" * 60], ["x", "1", "2", "3"]]
    assert [line.split() for line in _columns(rows).splitlines()] == [
        *(rows[0][:3], ["x", "1", "2"], []),
        *(["name", "c" * 60], ["x", "3"]),
    ]
