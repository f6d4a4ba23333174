"""`%load_ext typedtensor`, in a real kernel."""

import os

import pytest

pytest.importorskip("ipykernel")

from jupyter_client import KernelManager

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    """Runs a cell, and gives its status, what it wrote to each stream in order, and the forms of its value."""
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    folders = {"IPYTHONDIR": str(tmp_path / "ipython")}
    manager.start_kernel(cwd=tmp_path, env=os.environ | folders)
    client = manager.blocking_client()
    client.start_channels()
    client.wait_for_ready(120)

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, output_hook=lambda each: messages.append(each["content"]), timeout=240)
        streams = [(each["name"], each["text"]) for each in messages if "text" in each]
        return reply["content"]["status"], streams, next((each["data"] for each in messages if "data" in each), None)

    yield run
    client.stop_channels()
    manager.shutdown_kernel()


def test_a_bug_is_told_before_the_cell_runs_and_the_cell_still_runs(run):
    run("import typedtensor as tt\nfrom typedtensor import nn\nhead = nn.Linear(3, 4)")
    assert run("%load_ext typedtensor")[:2] == ("ok", [])
    assert run("%pwd\nx = tt.ones((5, 3))\ncount: int = 'not ours to report'")[:2] == ("ok", [])

    training = "%%time\nprint('an hour of training')\nif len(In) > 99:\n    head(x) @ x"
    status, (warning, output, *_), _ = run(training)
    assert (status, warning[0], output[0]) == ("ok", "stderr", "stdout")
    assert warning[1].startswith("typedtensor: line 4: matmul: (5, 4) @ (5, 3)")
    assert output[1].startswith("an hour of training")

    def warnings(cell):
        return "".join(text for name, text in run(cell)[1] if name == "stderr")

    for width in (4, 5):  # A cell is mended and run again.
        run(f"class Net(nn.Module):\n  def __init__(self): self.up = nn.Linear(3, {width})\nhead = Net().up")
    assert warnings(training) == ""
    assert run("1 / 0\nx = tt.ones((9,))")[0] == "error"
    assert warnings(training) == warnings("def (") == ""
    assert "inner dimensions" in warnings("tt.ones((2, 3)) @ tt.ones((2, 3))")
    run("layers = [nn.Linear(3, 4)]")
    run("layers.append(nn.Linear(4, 2))")  # It binds no name, and changes what one holds.
    assert warnings("layers[-1](tt.ones((4,)))") == ""
    assert "must be 4" in warnings("layers[-1](tt.ones((3,)))")
    run("%unload_ext typedtensor")
    assert warnings("tt.ones((2, 3)) @ tt.ones((2, 3))") == ""
