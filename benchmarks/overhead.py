"""Prints step time traced over untraced, from interleaved runs, as a Markdown table."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

import workloads


def step_time(wrapper: list[str], workload: str, args: argparse.Namespace) -> float:
    options = [f"--device={args.device}", f"--seconds={args.seconds}"]
    result = subprocess.run(
        [*wrapper, sys.executable, workloads.__file__, workload, *options],
        env={**os.environ, "OMP_NUM_THREADS": str(args.threads)},
        capture_output=True,
        text=True,
    )
    # A run that was not traced whole would flatter the ratio.
    if result.returncode != 0 or (wrapper and "nothing was dropped" not in result.stderr):
        sys.exit(f"{workload} cannot be timed:\n{result.stderr}")
    return float(result.stdout)


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--floatscope", default="floatscope")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=3.0, help="of training, in each run")
    parser.add_argument(
        "--workloads", nargs="+", choices=workloads.WORKLOADS, default=workloads.WORKLOADS
    )
    args = parser.parse_args()

    print("| Workload | Every tensor | `--every 20` |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        run = [args.floatscope, "run", "-o", folder, "--force"]
        for workload in args.workloads:
            ratios: dict[int, list[float]] = {1: [], 20: []}
            for _ in range(args.repeats):
                plain = step_time([], workload, args)
                for every, measured in ratios.items():
                    wrapper = [*run, "--every", str(every), "--"]
                    measured.append(step_time(wrapper, workload, args) / plain)
            print(f"| `{workload}` | {spread(ratios[1])} | {spread(ratios[20])} |", flush=True)


if __name__ == "__main__":
    main()
