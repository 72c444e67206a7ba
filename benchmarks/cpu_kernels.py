"""Prints the CPU kernels' speed against a plain read, torch.aminmax and their own on clean data."""

import argparse
import json
import subprocess
import timeit
from collections import defaultdict

import torch

HOT_BYTES = 128 << 10


def aminmax_speed(name: str) -> float | None:
    """In bytes a second, from the cache."""
    dtype = getattr(torch, name)
    if dtype.itemsize == 1:
        return None
    tensor = torch.randn(HOT_BYTES // dtype.itemsize).to(dtype)
    return HOT_BYTES * 200 / min(timeit.repeat(lambda: torch.aminmax(tensor), number=200))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="floatscope_cpu_kernels")
    parser.add_argument("--seconds", type=float, default=0.04, help="of each measurement")
    parser.add_argument("--repeats", type=int, default=3, help="the best counts")
    args = parser.parse_args()
    torch.set_num_threads(1)

    speeds: dict[tuple[str, ...], float] = defaultdict(float)
    command = [args.program, "--benchmark_format=json", f"--benchmark_min_time={args.seconds}"]
    for _ in range(args.repeats):
        for result in json.loads(subprocess.check_output(command))["benchmarks"]:
            key = tuple(result["name"].split("/"))
            speeds[key] = max(speeds[key], result["bytes_per_second"])

    print("| Set | Type | Hot, GB/s | Over `aminmax` | Cold, GB/s | Of a read ", end="")
    print("| NaN | Subnormal | Mixed |\n" + "| --- " * 9 + "|")
    for target, dtype in dict.fromkeys(key[:2] for key in speeds if key[0] != "read"):
        hot, cold = (speeds[target, dtype, place, "clean"] for place in ("hot", "cold"))
        peer = aminmax_speed(dtype)
        odd = [speeds.get((target, dtype, "hot", each)) for each in ("nan", "subnormal", "mixed")]
        cells = [
            f"{hot / 1e9:.0f}",
            f"{hot / peer:.1f}" if peer else "-",
            f"{cold / 1e9:.0f}",
            f"{cold / speeds['read', dtype, 'cold', 'clean']:.0%}",
            *(f"{hot / speed:.1f}" if speed else "-" for speed in odd),
        ]
        print(f"| {target} | {dtype} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
