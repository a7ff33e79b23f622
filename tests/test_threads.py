import os
import subprocess
import sys

import pytest

PATCH_GEVENT = "from gevent import monkey; monkey.patch_all()"
PARALLEL_SCRIPT = """
from esrerank.threads import run_in_thread, run_in_parallel
from threading import get_native_id
import ctypes

thread_ids = {}

def process_item(item):
    ctypes.CDLL(None).usleep(50_000)  # as in NumPy, only native threads can run meanwhile
    thread_ids[item] = get_native_id()
    1 / item

run_in_thread(lambda: run_in_parallel(process_item, range(1, 13), 3))
assert sorted(thread_ids) == list(range(1, 13)), thread_ids
assert len(set(thread_ids.values())) in (2, 3), thread_ids
try:
    run_in_thread(lambda: run_in_parallel(process_item, range(4), 2))
except ZeroDivisionError:
    print("raised")
"""


def run_script(script):
    """Return what `script` writes to stdout and stderr."""
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("preamble", ["", PATCH_GEVENT])
def test_items_run_in_native_threads_and_an_error_reaches_only_the_caller(preamble):
    assert run_script(preamble + PARALLEL_SCRIPT) == "raised\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="CPU affinity needs Linux")
def test_the_cpu_count_excludes_cpus_that_the_process_may_not_use():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from esrerank.threads import get_cpu_count; print(get_cpu_count())"
    )
    assert run_script(script) == "1\n"
