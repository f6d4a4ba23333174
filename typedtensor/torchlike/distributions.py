"""The two distributions that policies and autoencoders use."""

from collections.abc import Sequence
from math import log, pi
from typing import Any

import typedtensor as tt
from typedtensor.core.tensor import AnyTensor

_LOG_ROOT_TAU = log(2 * pi) / 2


class Categorical:
    def __init__(self, probs: AnyTensor | None = None, logits: AnyTensor | None = None) -> None:
        if probs is not None and logits is None:
            self.probs = probs / probs.sum(-1, keepdims=True)
            least = tt.finfo(probs.dtype).eps
            self.logits = self.probs.clamp(least, 1 - least).log()
        elif logits is not None and probs is None:
            self.logits = logits.log_softmax(-1)
            self.probs = self.logits.exp()
        else:
            raise ValueError("Categorical: needs one of probs and logits")

    def sample(self, sample_shape: Sequence[int] = ()) -> AnyTensor:
        return tt.categorical(self.probs.detach().log().broadcast_to((*sample_shape, *self.probs.shape)))

    def log_prob(self, value: AnyTensor) -> AnyTensor:
        index = value.astype(tt.i64) + tt.zeros(self.logits.shape[:-1], tt.i64, value.device)
        return self.logits.broadcast_to((*index.shape, self.logits.shape[-1])).gather(index[..., None]).squeeze(-1)

    def entropy(self) -> AnyTensor:
        return -(self.probs * self.logits.clamp(tt.finfo(self.logits.dtype).min)).sum(-1)


class Normal:
    def __init__(self, loc: Any, scale: Any) -> None:
        like = next((each for each in (loc, scale) if isinstance(each, tt.Tensor)), tt.zeros(()))
        zeros = tt.zeros_like(like + loc + scale)
        self.loc = self.mean = zeros + loc
        self.scale = self.stddev = zeros + scale

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self.loc + self.scale * tt.randn((*sample_shape, *self.loc.shape), self.loc.dtype, self.loc.device)

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self.rsample(sample_shape).detach()

    def log_prob(self, value: AnyTensor) -> Any:
        return -((value - self.loc) / self.scale).square() / 2 - self.scale.log() - _LOG_ROOT_TAU

    def entropy(self) -> Any:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)
