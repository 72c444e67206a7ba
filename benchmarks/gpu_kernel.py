"""Prints the GPU statistics kernel's speed beside that of its peers, as a Markdown table."""

import argparse
import ctypes
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# With their numbers in kernels/formats.h.
DTYPES = {torch.float8_e4m3fn: 5, torch.bfloat16: 2, torch.float32: 3}
MEGABYTE = 1 << 20
TARGET_SHARE, TARGET_FROM_MB = 0.85, 64

Kernel = Callable[[Tensor], object]


def from_library(path: str, name: str) -> Kernel:
    function = getattr(ctypes.CDLL(path), name)
    function.argtypes = [ctypes.c_uint64, ctypes.c_int64, ctypes.c_int, ctypes.c_void_p]
    stream = torch.cuda.current_stream().cuda_stream

    def launch(tensor: Tensor) -> None:
        if error := function(tensor.data_ptr(), tensor.nbytes, DTYPES[tensor.dtype], stream):
            sys.exit(f"{name} failed with error {error}")

    return launch


def seconds_per_call(kernel: Kernel, tensors: Sequence[Tensor], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for tensor in itertools.islice(itertools.cycle(tensors), calls):
        kernel(tensor)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def compare(
    kernels: dict[str, Kernel], tensors: Sequence[Tensor], calls: int, repeats: int
) -> dict[str, float]:
    """Bytes a second for each kernel: the median of interleaved repeats, after one to warm up."""
    rounds = [
        {name: seconds_per_call(kernel, tensors, calls) for name, kernel in kernels.items()}
        for _ in range(repeats + 1)
    ]
    return {
        name: tensors[0].nbytes / statistics.median(times[name] for times in rounds[1:])
        for name in kernels
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", required=True, help="the library built from scan_library.cc")
    parser.add_argument("--baselines", required=True, help="the one built from baselines.cu")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[1, 16, 64, 256, 1024])
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    kernels = {
        "load-only": from_library(args.baselines, "load_only"),
        "floatscope": from_library(args.scan, "scan"),
        "CUB": from_library(args.baselines, "cub_max"),
        "aminmax": torch.aminmax,
    }
    print("| dtype | MB | cache | load-only, GB/s | floatscope | CUB | `torch.aminmax` |")
    print("| --- " * 7 + "|")
    shares = []
    for dtype in DTYPES:
        largest = max(args.megabytes) * MEGABYTE // dtype.itemsize
        pool = torch.randn(largest, device="cuda").to(dtype).repeat(2)
        # torch.aminmax has no float8 kernel.
        able = {name: k for name, k in kernels.items() if dtype.itemsize > 1 or name != "aminmax"}
        for megabytes in args.megabytes:
            tensors = pool.split(megabytes * MEGABYTE // dtype.itemsize)
            for cache, cycle in (("cold", tensors), ("hot", tensors[:1])):
                speeds = compare(able, cycle, args.calls, args.repeats)
                peak = speeds.pop("load-only")
                cells = [f"{speed / peak:.0%}" for speed in speeds.values()]
                name = str(dtype).removeprefix("torch.")
                row = [name, str(megabytes), cache, f"{peak / 1e9:.0f}", *cells, "-"][:7]
                print(f"| {' | '.join(row)} |", flush=True)
                if megabytes >= TARGET_FROM_MB:
                    shares.append(speeds["floatscope"] / peak)
    if shares:
        print(f"\nLeast from {TARGET_FROM_MB} MB up: {min(shares):.0%}; target {TARGET_SHARE:.0%}.")


if __name__ == "__main__":
    main()
