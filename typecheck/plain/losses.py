"""What a loss gives under each reduction, and as one of several that a program chooses between."""

from typing import Literal as L
from typing import assert_type

from typedtensor import Rank0, Rank1, Rank2, Tensor, bf16, i64, nn


def reductions(x: Tensor[Rank2[L[4], L[3]], bf16], labels: Tensor[Rank1[L[4]], i64]) -> None:
    assert_type(nn.mse_loss(x, x), Tensor[Rank0, bf16])
    assert_type(nn.kl_div(x, x, reduction="sum"), Tensor[Rank0, bf16])
    assert_type(nn.huber_loss(x, x, 2.0, reduction="none"), Tensor[Rank2[L[4], L[3]], bf16])
    assert_type(nn.cross_entropy(x, labels, reduction="none"), Tensor[Rank1[L[4]], bf16])
    assert_type(nn.cross_entropy(x, x, weight=x[0]) + nn.bce_with_logits(x, x, pos_weight=2.0), Tensor[Rank0, bf16])


def chosen_by_name(name: str, x: Tensor[Rank1[L[4]], bf16]) -> Tensor[Rank0, bf16]:
    losses = {"mse": nn.mse_loss, "huber": nn.huber_loss, "bce": nn.bce_with_logits}
    return losses[name](x, x)
