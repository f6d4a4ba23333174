"""Train a (768 → 128)×2 → 1 chess evaluation net on lines of `FEN | centipawns | result`, from White's view.

The sample in data/ holds positions from Stockfish 15.1 self-play, scored by that engine at depth 6.
"""

import argparse
import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, NewType, TypeAlias, TypeVar
from typing import Literal as L

from tqdm import trange

import typedtensor as tt
from typedtensor import Dim, Rank0, Rank1, Rank2, Tensor, f32, i16, nn, optim

B = TypeVar("B", bound=Dim)
Train = NewType("Train", int)
Validation = NewType("Validation", int)
Batch = NewType("Batch", int)

# The active features of each position: one for each piece, and −1 where there are fewer than 32.
Features: TypeAlias = Tensor[Rank2[B, L[32]], i16]
Scores: TypeAlias = Tensor[Rank1[B], f32]

SAMPLE = Path(__file__).parent / "data" / "chess_sample.txt.gz"
PIECES = "PNBRQKpnbrqk"
RESULTS = {"1-0": "1", "1/2-1/2": "0.5", "0-1": "0"}


class Position(NamedTuple):
    """Everything here is from the view of the side to move."""

    mover: list[int]
    opponent: list[int]
    centipawns: float
    result: float


def pieces_on(board: str) -> list[tuple[int, int, int]]:
    """Each piece's colour (White is 0), type (pawn 0 … king 5) and square (a1 is 0)."""
    ranks = board.split("/")
    if len(ranks) != 8:
        raise ValueError(f"the board has {len(ranks)} ranks, not 8")
    pieces = []
    for rank, text in enumerate(reversed(ranks)):
        file = 0
        for letter in text:
            if letter in PIECES:
                colour, kind = divmod(PIECES.index(letter), 6)
                pieces.append((colour, kind, 8 * rank + file))
            elif letter not in "12345678":
                raise ValueError(f"{letter!r} is not a piece or a count of empty squares")
            file += 1 if letter in PIECES else int(letter)
        if file != 8:
            raise ValueError(f"rank {rank + 1} has {file} squares, not 8")
    if board.count("K") != 1 or board.count("k") != 1 or len(pieces) > 32:
        raise ValueError("the board must have one K, one k and at most 32 pieces")
    return pieces


def number(role: str, text: str, least: float, most: float) -> float:
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise ValueError(f"the {role} must be a number from {least:g} to {most:g}, got {text!r}")
    return value


def parse(line: str) -> Position:
    fields = [field.strip() for field in line.rstrip().removesuffix("|").split("|")]
    if len(fields) != 3:
        raise ValueError(f"expected 3 fields, FEN | centipawns | result, got {len(fields)} in {line.strip()[:99]!r}")
    fen = fields[0].split()
    if len(fen) < 2 or fen[1].lower() not in ("w", "b"):
        raise ValueError(f"the FEN must be a board and then w or b, got {fields[0][:100]!r}")
    black = fen[1].lower() == "b"
    seen = [(colour ^ black, kind, square ^ (56 * black)) for colour, kind, square in pieces_on(fen[0])]
    padding = [-1] * (32 - len(seen))
    centipawns = number("score", fields[1], -1e6, 1e6)
    if not centipawns.is_integer():  # A score in pawns would otherwise be read as a level position.
        raise ValueError(f"the score must be a whole number of centipawns, got {fields[1]!r}")
    result = number("result", RESULTS.get(fields[2], fields[2]), 0, 1)
    return Position(
        [384 * colour + 64 * kind + square for colour, kind, square in seen] + padding,
        [384 * (1 - colour) + 64 * kind + (square ^ 56) for colour, kind, square in seen] + padding,
        -centipawns if black else centipawns,
        1 - result if black else result,
    )


def is_heading(line: str) -> bool:
    """Whether a line is a title or names the columns. A position, however damaged, has a board or a number."""
    fields = [field.strip() for field in line.split("|")]
    return fields[0].count("/") < 4 and not any(field.lstrip("+-\N{MINUS SIGN}")[:1].isdigit() for field in fields[1:])


def read(path: Path) -> list[Position]:
    """The positions in a UTF-8 text file, which is gzipped if its name ends in .gz.

    Blank lines, comments from a # on, and headings above the first position are skipped.
    """
    positions: list[Position] = []
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                text = line.partition("#")[0]
                try:
                    if text.replace("|", "").strip() and (positions or not is_heading(text)):
                        positions.append(parse(text))
                except ValueError as error:
                    raise ValueError(f"{path}, line {line_number}: {error}") from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise ValueError(f"{path}: cannot be read as UTF-8 text, or as gzip if named .gz: {error}") from None
    if not positions:
        raise ValueError(f"{path}: holds no positions")
    return positions


@dataclass
class Data(Generic[B]):
    mover: Features[B]
    opponent: Features[B]
    target: Scores[B]


def encode(positions: list[Position], count: B, blend: float) -> Data[B]:
    """The target is the mover's chance of winning: by the score, with the share `blend` by the game's result."""
    centipawns = tt.tensor([each.centipawns for each in positions], f32).as_shape((count,))
    results = tt.tensor([each.result for each in positions], f32).as_shape((count,))
    return Data(
        tt.tensor([each.mover for each in positions], i16).as_shape((count, 32)),
        tt.tensor([each.opponent for each in positions], i16).as_shape((count, 32)),
        (centipawns / 400).sigmoid().linear_comb(1 - blend, results, blend),
    )


class Evaluator(nn.Module):
    def __init__(self) -> None:
        self.perspective = nn.SparseLinear(768, 128, activation="screlu")
        self.output = nn.Linear(2 * 128, 1)

    def __call__(self, mover: Features[B], opponent: Features[B]) -> Scores[B]:
        """The score for the side to move, in units of 400 centipawns."""
        sides = self.perspective(tt.Sparse(mover, 768)), self.perspective(tt.Sparse(opponent, 768))
        return self.output(tt.concat(sides, 1)).squeeze(1)


def error(scores: Scores[B], target: Scores[B]) -> Tensor[Rank0, f32]:
    return nn.mse_loss(scores.sigmoid(), target)


def train(data: Data[Train], validation: Data[Validation], epochs: int, batch: Batch, lr: float) -> Evaluator:
    model = Evaluator()
    optimizer = optim.AdamW(model.parameters(), weight_decay=1.0, clip=(-1.98, 1.98))
    schedule = optim.cosine_schedule(lr, epochs)

    @tt.jit
    def step(mover: Features[Batch], opponent: Features[Batch], target: Scores[Batch]) -> None:
        optimizer.step(error(model(mover, opponent), target).backward())

    @tt.jit
    def validation_loss() -> Tensor[Rank0, f32]:
        return error(model.evaluate(validation.mover, validation.opponent), validation.target)

    progress = trange(epochs, desc="Training", unit="epoch")
    for epoch in progress:
        optimizer.lr = schedule(epoch)
        for mover, opponent, target in tt.batches(data.mover, data.opponent, data.target, size=batch):
            step(mover, opponent, target)
        progress.set_postfix(validation=f"{float(validation_loss()):.5f}")
    print(f"Validation loss: {float(validation_loss()):.5f} (a constant gives {float(validation.target.var()):.5f})")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("positions", nargs="?", type=Path, default=SAMPLE, help="plain text, or gzip if named .gz")
    parser.add_argument("--validation", type=Path, help="by default, the last tenth of the positions")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--blend", type=float, default=0.0, help="the game result's share of the target, 0 to 1")
    parser.add_argument("--save", type=Path, help="write the weights to this safetensors file")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.batch) < 1 or not arguments.lr > 0 or not 0 <= arguments.blend <= 1:
        parser.error("--epochs, --batch and --lr must be positive, and --blend from 0 to 1")
    try:
        positions = read(arguments.positions)
        split = len(positions) if arguments.validation else len(positions) * 9 // 10
        held_out = read(arguments.validation) if arguments.validation else positions[split:]
    except ValueError as problem:
        raise SystemExit(problem) from None
    if not split:
        raise SystemExit(f"{arguments.positions}: one position is too few to train and validate on")

    print(f"Training on {split} positions, and validating on {len(held_out)}")
    tt.seed(0)
    data = encode(positions[:split], Train(split), arguments.blend)
    validation = encode(held_out, Validation(len(held_out)), arguments.blend)
    model = train(data, validation, arguments.epochs, Batch(min(arguments.batch, split)), arguments.lr)
    if arguments.save:
        tt.save(model.state_dict(), arguments.save)


if __name__ == "__main__":
    main()
