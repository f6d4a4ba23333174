"""Train the digit classifier on several processes: `mpiexec -n 2 python data_parallel.py`.

Every rank draws the same batches and computes the gradient of its own share of each.
"""

from typing import Literal as L
from typing import NewType, TypeVar

import numpy as np
from sklearn.datasets import load_digits

import typedtensor as tt
from typedtensor import Dim, Rank1, Rank2, Tensor, distributed, f32, i64, nn, optim

B = TypeVar("B", bound=Dim)
Images = NewType("Images", int)
Share = NewType("Share", int)

BATCH, EPOCHS = 64, 30


def main() -> None:
    rank, ranks = distributed.rank(), distributed.size()
    tt.seed(0)
    data, target = map(np.asarray, load_digits(return_X_y=True))
    count = Images(len(target))
    order = tt.randperm(count)
    pixels = tt.tensor(data / 16, f32).as_shape((count, 64))[order]
    labels = tt.tensor(target, i64).as_shape((count,))[order]
    held_out, kept = tt.arange(360), tt.arange(360, count)

    model = nn.Input((nn.BATCH, 64)).then(nn.Linear(64, 128)).then(nn.ReLU()).then(nn.Linear(128, 10))
    optimizer = distributed.DataParallel(optim.AdamW(model.parameters(), lr=5e-3))

    @tt.jit
    def step(x: Tensor[Rank2[B, L[64]], f32], y: Tensor[Rank1[B], i64]) -> None:
        optimizer.step(nn.cross_entropy(model(x), y).backward())

    share = Share(max(BATCH // ranks, 1))
    for _ in range(EPOCHS):
        for (rows,) in tt.batches(kept, size=ranks * share):
            own = rows.narrow(0, rank * share, share)
            step(pixels[own], labels[own])

    if rank == 0:
        correct = model.evaluate(pixels[held_out]).argmax(1) == labels[held_out]
        print(f"Ranks: {ranks}. Accuracy on 360 held-out digits: {float(correct.astype(f32).mean()):.1%}")


if __name__ == "__main__":
    main()
