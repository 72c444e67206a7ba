"""Kernels from outside torch's dispatcher, out = x * factor: Triton's, or the pretend device's."""

import os

if "PRETEND_CUDA" in os.environ:
    from pretend_cuda import library

    def scale(x, out, factor):
        library.pretend_launch_scale(b"scale_kernel", x._cdata, out._cdata, factor)

    def update(x, factor):
        library.pretend_launch_scale(b"update_kernel", x._cdata, x._cdata, factor)

else:
    import triton
    import triton.language as tl

    @triton.jit
    def scale_kernel(x, out, factor, count):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(out + at, tl.load(x + at, at < count).to(tl.float32) * factor, at < count)

    @triton.jit
    def update_kernel(x, factor, count):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(x + at, tl.load(x + at, at < count).to(tl.float32) * factor, at < count)

    def scale(x, out, factor):
        scale_kernel[(triton.cdiv(x.numel(), 256),)](x, out, float(factor), x.numel())

    def update(x, factor):
        update_kernel[(triton.cdiv(x.numel(), 256),)](x, float(factor), x.numel())
