"""What a forked child inherits."""

import ast
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import typedtensor as tt
from typedtensor import forking

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def finishes_in_a_child(work):
    child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def take(lock):
    with lock:
        pass


@pytest.mark.parametrize("lock", [forking.Lock(), forking.NO_FORK], ids=["freed", "waited for"])
def test_a_child_can_take_a_lock_that_another_thread_held(lock):
    held, forked = threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            forked.wait(0.3 if lock is forking.NO_FORK else 30)

    holder = threading.Thread(target=hold)
    holder.start()
    held.wait()
    assert finishes_in_a_child(lambda: take(lock))
    forked.set()
    holder.join()


def test_the_thread_that_forks_keeps_its_lock():
    lock = forking.Lock()
    with lock:
        assert finishes_in_a_child(lock.__exit__)


DRAWS = """
import os, typedtensor as tt
{start}
tt.rand((1,))
for _ in range(3):
    if not os.fork():
        print(tt.rand((2,)).tolist(), flush=True)
        os._exit(0)
    os.wait()
print(tt.rand((2,)).tolist())
"""


def draws(start):
    return subprocess.check_output([sys.executable, "-c", DRAWS.format(start=start)], text=True).splitlines()


def test_unseeded_workers_draw_different_numbers():
    assert len(set(draws(""))) == 4


def test_seeded_workers_differ_and_repeat_and_leave_the_parents_numbers_alone():
    tt.seed(5)
    tt.rand((1,))
    drawn = draws("tt.seed(5)")
    assert (len(set(drawn)), drawn[-1]) == (4, str(tt.rand((2,)).tolist()))
    assert drawn == draws("tt.seed(5)")


def test_every_lock_in_the_package_is_safe_to_fork():
    primitives = {"Lock", "RLock", "Condition", "Semaphore", "BoundedSemaphore"}
    for path in Path(tt.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())) if path.name != "forking.py" else ():
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "threading":
                assert node.attr not in primitives, f"{path}: use forking.Lock"
            if isinstance(node, ast.ImportFrom) and node.module == "threading":
                assert not primitives & {name.name for name in node.names}, f"{path}: use forking.Lock"
