import os
import time

import pytest

from steeple.processes.child import Child, Lost
from steeple.processes.resources import usable_cores, usable_memory

from helpers import is_gone, write


def test_a_child_answers_calls_whatever_they_print(capfd):
    with Child({"WORD": "x"}) as child:
        assert child.call(os.write, 1, b"noise\n" * 300, timeout=30) == 1800
        assert child.call(os.getenv, "WORD", timeout=30) == "x"
    assert is_gone(child.pid)
    out, err = capfd.readouterr()
    assert (out, err.count("noise"), err.count("the rest is not shown")) == ("", 200, 1)


def test_a_child_that_takes_too_long_is_killed():
    with Child({}) as child:
        child.call(os.getpid, timeout=30)
        with pytest.raises(Lost, match=r"no answer in 0\.1 s"):
            child.call(time.sleep, 600, timeout=0.1)
        assert is_gone(child.pid)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000", "memory.max": "4096"}, True),
        ({"cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "10", "memory/memory.limit_in_bytes": "4096"}, True),
        ({"cpu.max": "max 100000", "memory.max": "max"}, False),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, False),
    ],
)
def test_a_containers_limits_are_respected(files, limited, tmp_path):
    whole_machine = usable_cores(tmp_path), usable_memory(tmp_path)
    for name, text in files.items():
        write(name, text)
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == ((1, 4096) if limited else whole_machine)
