"""Data-parallel training, on two ranks of this machine. Each rank runs this file as a script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import distributed, nn, optim

ROOT = Path(__file__).parents[1]


def launch(*arguments, **variables):
    """Run Python on two ranks that talk over loopback and shared memory alone."""
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec.hydra", path=Path(sys.executable).parent)
    if mpiexec is None:
        pytest.skip("needs MPICH: pip install mpich")
    command = [mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2", sys.executable]
    environment = os.environ | {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "PYTHONPATH": str(ROOT)} | variables
    # mpiexec's own time limit ends the ranks too, if one hangs.
    environment["MPIEXEC_TIMEOUT"] = "100"
    return subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True, check=False)


def exchanges():
    return distributed._world()._exchanges if distributed.size() > 1 else 0


def train(wrap=lambda step: step):
    """Ranks start from different weights, and each sees its own share of every batch."""
    rank, ranks = distributed.rank(), distributed.size()
    tt.seed(rank)
    shift = nn.Input((nn.BATCH, 4)).using(nn.Constant(tt.randn((4,)))).map(lambda pair: pair[0] + pair[1])
    model = shift.then(nn.Linear(4, 8)).then(nn.Tanh()).then(nn.Dropout(0.25)).then(nn.Linear(8, 3))
    optimizer = distributed.DataParallel(optim.SGD(model.parameters(), lr=0.1, momentum=0.9))
    step = wrap(lambda x, y: optimizer.step(nn.cross_entropy(model(x), y).backward()))
    tt.seed(99)
    before = exchanges()
    for _ in range(6):
        x = tt.randn((8, 4))
        step(x.split(ranks, 0)[rank], x[:, :3].argmax(1).split(ranks, 0)[rank])
        optimizer.lr *= 0.9
    assert exchanges() - before == (6 if ranks > 1 else 0), "one all-reduce a step"
    return model.state_dict()


def rank_trains(folder):
    tt.save(train(), Path(folder, f"eager{distributed.rank()}"))
    tt.save(train(tt.jit), Path(folder, f"jit{distributed.rank()}"))
    # Each rank uses a parameter that the other does not, and neither uses the third.
    for wrap in (lambda step: step, tt.jit):
        weights = [nn.parameter(tt.ones((), dtype)) for dtype in (tt.f64, tt.f16, tt.f32)]
        optimizer = distributed.DataParallel(optim.SGD(weights, lr=1, allow_unused=True))
        optimizer.weight_decay = 0.25
        wrap(lambda optimizer, used: optimizer.step((used * 1).backward()))(optimizer, weights[distributed.rank()])
        assert [each.item() for each in weights] == [0.25, 0.25, 1]


class CountsInFewBits:
    """A communicator that refuses long messages, as one with 32-bit counts does."""

    def __init__(self, ranks):
        self.ranks = ranks

    def __getattr__(self, name):
        def send(*buffers):
            assert memoryview(buffers[0]).nbytes <= distributed.LONGEST_MESSAGE
            return getattr(self.ranks, name)(*buffers)

        return send if name in ("Ibcast", "Iallreduce") else getattr(self.ranks, name)


def rank_sends_in_pieces(longest):
    distributed.LONGEST_MESSAGE, rank, world = int(longest), distributed.rank(), distributed._world()
    world._ranks = CountsInFewBits(world._ranks)
    weights = [nn.parameter((tt.arange(50) + rank).astype(dtype)) for dtype in (tt.f32, tt.bf16)]
    optimizer = distributed.DataParallel(optim.SGD(weights, lr=1))
    slopes = tt.arange(50, tt.f32) * 4 * rank
    optimizer.step(sum((weight.astype(tt.f32) * slopes).sum() for weight in weights).backward())
    assert [weight.astype(tt.i64).tolist() for weight in weights] == [[-at for at in range(50)]] * 2


def test_a_tensor_longer_than_one_message():
    job = launch(__file__, "rank_sends_in_pieces", "64")
    assert job.returncode == 0, job.stderr


def rank_fails(how):
    weight = nn.parameter(tt.zeros((3 + distributed.rank() * (how == "shape"),)))
    optimizer = distributed.DataParallel(optim.SGD([weight]))

    def step():
        optimizer.step(weight.sum().backward())

    if how.endswith("jit"):
        step = tt.jit(step)
    step()
    if distributed.rank() == 1:
        sys.exit(1 // 0 if how.startswith("raise") else 0)
    step()


def test_without_mpiexec_the_world_is_one_process():
    assert (distributed.rank(), distributed.size()) == (0, 1)
    weight = nn.parameter(tt.zeros(()))
    distributed.DataParallel(optim.SGD([weight], lr=0.5)).step((weight * 1).backward())
    assert weight.item() == -0.5


def test_two_ranks_on_half_a_batch_each_reach_one_processes_weights(tmp_path):
    job = launch(__file__, "rank_trains", tmp_path)
    assert job.returncode == 0, job.stderr
    expected = train()
    for mode in ("eager", "jit"):
        first, second = (tt.load(tmp_path / f"{mode}{rank}") for rank in range(2))
        for name, value in expected.items():
            assert first[name].tolist() == second[name].tolist()
            np.testing.assert_allclose(first[name].numpy(), value.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "ZeroDivisionError"),
        ("exit", "another rank has exited while rank 0 is still training"),
        ("raise under jit", "ZeroDivisionError"),
        ("exit under jit", "another rank has exited while rank 0 is still training"),
        ("shape", "parameter 0 is f32(3) on rank 0 and f32(4) on rank 1"),
    ],
)
def test_a_rank_that_fails_ends_the_job(how, message):
    job = launch(__file__, "rank_fails", how, TYPEDTENSOR_KERNELS="numpy")
    assert job.returncode != 0
    assert message in job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
