"""The checker, in a process of its own.

That process imports mypy once, and forks for each request. So a check starts at once, reads the settings and the rules
as they are now, and takes with it whatever it leaks or breaks.
"""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from typedtensor.cli.editor.findings import Checked, Request, Stopped, stopped_by

# A first check reads every import, which takes minutes for the largest packages.
LONGEST_CHECK_SECONDS = 600


class Worker:
    """Takes one request at a time. It starts on first use, and again if it has died."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def check(self, request: Request) -> Checked | Stopped:
        if self._running and self._running[1].poll():  # An idle worker is heard from only if it has gone.
            self.close()
        try:
            _, connection = self._running = self._running or _start()
            connection.send(request)
            answer: Checked | Stopped = connection.recv()
        except (EOFError, OSError):
            self.close()
            return stopped_by("the checker's process ended")
        return answer

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            process, connection = running
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With any check that it has forked.
            process.wait()
            connection.close()


def _start() -> tuple["subprocess.Popen[bytes]", Connection]:
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        # -P keeps the project's files, such as a `tokenize.py`, from being imported in place of Python's.
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        nothing = subprocess.DEVNULL  # Our standard input and output carry the editor's protocol.
        process = subprocess.Popen(command, stdin=nothing, stdout=nothing, pass_fds=[theirs.fileno()], process_group=0)
    return process, ours


def _serve(client: Connection) -> None:
    from typedtensor.cli.editor.inspection import inspect

    def answer(request: Request, parent: Connection) -> None:
        client.close()
        gc.disable()  # The process ends before its garbage matters.
        try:
            parent.send(inspect(request))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            parent.send(stopped_by(f"the checker failed with {error!r}"))

    while True:
        request = client.recv()
        reading, writing = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=answer, args=(request, writing))
        child.start()
        writing.close()
        try:
            # The client is heard from only if it has gone.
            is_done = reading in wait([reading, client], LONGEST_CHECK_SECONDS)
            result = reading.recv() if is_done else stopped_by(f"the check took over {LONGEST_CHECK_SECONDS} s")
        except EOFError:
            result = stopped_by("the checker crashed")
        child.kill()
        client.send(result)
        child.join()
        reading.close()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
