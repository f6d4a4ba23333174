"""A graph attention net learns which side each member of Zachary's karate club took, from four who are labelled."""

from dataclasses import dataclass
from typing import Literal as L
from typing import NewType, TypeVar

import networkx

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Tensor, f32, i64, nn, optim

N = TypeVar("N", bound=Dim)
E = TypeVar("E", bound=Dim)
D = TypeVar("D", bound=Dim)
Nodes = NewType("Nodes", int)


@dataclass(frozen=True)
class Config:
    nodes: int
    width: int = 16
    heads: int = 4
    layers: int = 2
    steps: int = 100


class GraphAttention(nn.Module):
    """Each node takes a weighted mean of its neighbours' messages, once for each head."""

    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.message = nn.Linear(cfg.width, cfg.heads * cfg.width, bias=False)
        self.as_sender = nn.parameter(tt.randn((cfg.heads, cfg.width)) * 0.1)
        self.as_receiver = nn.parameter(tt.randn((cfg.heads, cfg.width)) * 0.1)
        self.bend = nn.LeakyReLU(0.2)

    def __call__(
        self, x: Tensor[Rank2[N, D], f32], senders: Tensor[Rank1[E], i64], receivers: Tensor[Rank1[E], i64]
    ) -> Tensor[Rank2[N, D], f32]:
        nodes = x.shape[0]
        messages = self.message(x).reshape(nodes, self.cfg.heads, self.cfg.width)
        offers = tt.einsum("node head width, head width -> node head", messages, self.as_sender)
        wishes = tt.einsum("node head width, head width -> node head", messages, self.as_receiver)
        scores = self.bend(offers[senders] + wishes[receivers])
        weights = scores.segment_softmax(receivers, nodes)
        return (weights.unsqueeze(2) * messages[senders]).segment_sum(receivers, nodes).mean(1)


class GraphNet(nn.Module):
    """The club's members have no features, so each gets an embedding."""

    def __init__(self, cfg: Config) -> None:
        self.embedding = nn.Embedding(cfg.nodes, cfg.width)
        self.layers = [GraphAttention(cfg) for _ in range(cfg.layers)]
        self.dropout = nn.Dropout(0.5)
        self.output = nn.Linear(cfg.width, 2)

    def __call__(
        self, members: Tensor[Rank1[N], i64], senders: Tensor[Rank1[E], i64], receivers: Tensor[Rank1[E], i64]
    ) -> Tensor[Rank2[N, L[2]], f32]:
        x = self.embedding(members)
        for layer in self.layers:
            x = layer(self.dropout(x), senders, receivers).tanh()
        return self.output(x)


def main() -> None:
    tt.seed(0)
    club = networkx.karate_club_graph()
    nodes = Nodes(len(club))
    friends = tt.tensor(networkx.to_numpy_array(club), f32).as_shape((nodes, nodes))
    sides = tt.tensor([club.nodes[member]["club"] == "Officer" for member in club], i64).as_shape((nodes,))
    # Messages go both ways along a friendship, and from each member to themselves.
    edges = (friends + tt.eye(nodes)).nonzero()
    senders, receivers = edges[:, 0], edges[:, 1]
    members, labelled = tt.arange(nodes), tt.tensor([0, 1, 32, 33])

    cfg = Config(nodes)
    model = GraphNet(cfg)
    optimizer = optim.AdamW(model.parameters(), lr=1e-2)

    @tt.jit
    def step() -> Tensor[Rank0, f32]:
        loss = nn.cross_entropy(model(members, senders, receivers)[labelled], sides[labelled])
        optimizer.step(loss.backward())
        return loss

    losses = [float(step()) for _ in range(cfg.steps)]
    right = model.eval()(members, senders, receivers).argmax(1) == sides
    others = right[tt.ones_like(right).at[labelled].set(False)]
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    print(f"Accuracy on the {len(others)} members without a label: {float(others.astype(f32).mean()):.1%}")


if __name__ == "__main__":
    main()
