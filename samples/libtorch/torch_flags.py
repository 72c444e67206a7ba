"""Prints the flags that build a C++ program against this Python's torch, wheel or conda.

Torch's own CMake package would do, but that of a CUDA wheel demands the CUDA Toolkit.
"""

import shlex
import sys
from pathlib import Path

import torch

PACKAGE = Path(torch.__file__).parent


def compile_flags() -> list[str]:
    headers = next(
        folder / "include"
        for folder in (PACKAGE, Path(sys.prefix))
        if (folder / "include/ATen/ATen.h").exists()
    )
    return [
        "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-isystem{headers}",
        f"-isystem{headers}/torch/csrc/api/include",
    ]


def link_flags() -> list[str]:
    libraries = (PACKAGE / "lib/libtorch_cpu.so").resolve().parent
    # libtorch is empty, but brings in the CUDA backend if there is one.
    backends = ["-Wl,--no-as-needed", "-ltorch", "-Wl,--as-needed"]
    return [f"-L{libraries}", f"-Wl,-rpath,{libraries}", *backends, "-ltorch_cpu", "-lc10"]


if __name__ == "__main__":
    print(shlex.join(link_flags() if "--link" in sys.argv else compile_flags()))
