"""Print a table of our times beside the peers', and our ratio to the fastest of them."""

import argparse

import torch

from benchmarks import costs, ops, steps
from benchmarks.harness import OURS, measure

CASES = {case.__name__: case for case in ops.CASES} | steps.CASES
COLUMNS = [OURS, "PyTorch", "torch.compile", "jax.jit"]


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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios")
    parser.add_argument("--costs", action="store_true", help="measure import and compile time, memory and scaling")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(steps.STEPS if options.costs else CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if options.costs:
        costs.report(options.cases or list(steps.STEPS))
        return

    wait = torch.cuda.synchronize if options.device == "cuda" else lambda: None
    print(f"| Work, in ms | {' | '.join(COLUMNS)} | Ratio | Target |\n|{'---|' * (len(COLUMNS) + 3)}")
    ratios = {}
    for name in options.cases or CASES:
        case = CASES[name](options.device)
        times = measure(case, options.rounds, wait)
        ratios[case.name] = min(seconds for who, seconds in times.items() if who != OURS) / times[OURS]
        cells = [f"{1e3 * times[who]:.3g}" if who in times else "" for who in COLUMNS]
        target = f"{case.target}×" if case.target else ""
        print(f"| {case.name} | {' | '.join(cells)} | **{ratios[case.name]:.2f}×** | {target} |", flush=True)
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
