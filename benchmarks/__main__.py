"""Print a table of our times beside the peers', and our ratio to the fastest of them."""

import argparse
import os
from collections.abc import Callable

import torch

from benchmarks import (
    convolutions,
    costs,
    encoding,
    language,
    limits,
    narrow,
    numerics,
    ops,
    recurrent,
    report,
    steps,
    structured,
    subscripts,
    transforms,
)
from benchmarks.harness import OURS, Case, keep_freed_memory, measure

CASES = (
    {case.__name__: case for case in ops.CASES}
    | structured.CASES
    | numerics.CASES
    | subscripts.CASES
    | steps.CASES
    | language.CASES
)
ON_THE_CPU = transforms.CASES | convolutions.CASES | recurrent.CASES | encoding.CASES | language.ON_THE_CPU
ON_THE_CPU |= narrow.CASES
ON_A_GPU = language.ON_A_GPU | {"depthwise": convolutions.CASES["depthwise"]}
COLUMNS = [OURS, "PyTorch", "torch.compile", "jax.jit", "ONNX Runtime", "llama.cpp"]


def draw(ratios: dict[str, float], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 0.35 * len(ratios) + 0.8), layout="constrained")
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("speed relative to the fastest peer")
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def table(cases: list[Callable[[str], Case]], device: str, rounds: int, say: Callable[[str], None]) -> dict[str, float]:
    """Time each case, and give our ratio in it."""
    columns, wait = COLUMNS, lambda: None
    if device == "cuda":
        columns, wait = COLUMNS[:3], torch.cuda.synchronize
        report.set_up_pytorch()
    headings = ["Work, in ms", *columns, "Ratio", *(["Share of the limit"] if device == "cpu" else [])]
    say(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    ratios, reached = {}, []
    for make in cases:
        torch.compiler.reset()  # Past eight shapes of one function, it would run eagerly.
        case = make(device)
        times = measure(case, rounds, wait)
        ratios[case.name] = min(seconds for who, seconds in times.items() if who != OURS) / times[OURS]
        cells = [f"{float(f'{1e3 * times[who]:.3g}'):g}" if who in times else "" for who in columns]
        cells.append(f"**{ratios[case.name]:.2f}×**")
        if device == "cpu":  # Beside each row, since what a shared machine can do changes by the minute.
            reached.append(limits.measured())
            is_in_f32 = not case.accuracy  # The limit is that of `f32`, which narrow arithmetic can pass.
            cells.append(f"{limits.least_seconds(case, reached[-1]) / times[OURS]:.0%}" if is_in_f32 else "")
        label = f"{case.name} ({case.accuracy})" if case.accuracy else case.name
        say(f"| {label} | {' | '.join(cells)} |")
    if reached:
        worst, best = (limits.Limits(*map(pick, zip(*reached, strict=True))) for pick in (min, max))
        say(f"\nAt best this machine reached {best}; at worst, {worst}.")
        rates = ", ".join(f"{who} {rate / 1e9:.0f}" for who, rate in limits.product_rates().items())
        say(f"Each one's own large float32 product, in GFLOPS: {rates}.")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES | ON_THE_CPU | ON_A_GPU)}; all by default")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--default-allocator", action="store_true", help="leave malloc's settings as they are")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios")
    parser.add_argument("--report", metavar="FILE", help="check a GPU's values first, and write all to this file")
    parser.add_argument("--costs", action="store_true", help="measure import and compile time, memory and scaling")
    options = parser.parse_args()
    known = CASES | (ON_THE_CPU if options.device == "cpu" else ON_A_GPU)
    if unknown := set(options.cases) - set(steps.STEPS if options.costs else known):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if options.costs:
        costs.report(options.cases or list(steps.STEPS))
        return

    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a PyTorch that was built for CUDA")
    if options.report and options.device != "cuda":
        parser.error("--report needs --device cuda")

    if options.device == "cpu" and not options.default_allocator:
        keep_freed_memory()

    cases = {name: known[name] for name in options.cases or known}
    with open(options.report or os.devnull, "w", encoding="utf-8") as file:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=file, flush=True)

        faults = report.faults(cases) if options.report else {}
        for line in report.heading(faults) if faults else ():
            say(line)
        sound = [make for name, make in cases.items() if not faults.get(name)]
        ratios = table(sound, options.device, options.rounds, say)
    if options.chart:
        draw(ratios, options.chart)
    if any(faults.values()):
        parser.exit(1, "some values were wrong\n")


if __name__ == "__main__":
    main()
