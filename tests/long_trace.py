"""Writes the trace of a run that would take days."""

import random

MODULES = 2000
STEPS = 100_000
SPIKE_MODULE = "blocks.123.layer7"
SPIKE_STEP = 77_777


def process_chunks(pb):
    names = [f"blocks.{i // 10}.layer{i % 10}" for i in range(MODULES)]
    yield [{"process": {"pid": 1}}]
    yield [
        {"module": {"id": i, "path": name, "type": "Linear", "root_type": "Net"}}
        for i, name in enumerate(names, 1)
    ]
    yield [
        {"site": {"id": i + 1, "op": "aten::mm", "phase": i // MODULES, "module": i % MODULES + 1}}
        for i in range(2 * MODULES)
    ]
    draw = random.Random(0).uniform
    sites = [{"site": i + 1, "dtype": pb.FLOAT16} for i in range(2 * MODULES)]
    spread = {"count": 64, "top": 3, "counts": [2] * 32}
    yield [{"histograms": {"histograms": [site | spread for site in sites]}}]
    window = pb.Window(
        ranges=[site | {"max": draw(1, 9), "min_nonzero": 1e-4, "count": 64} for site in sites]
    )
    spike = window.ranges[names.index(SPIKE_MODULE)]
    while (first := window.first_step + window.steps) < STEPS:
        width = min(1 << max(first // 32, 1).bit_length() - 1, 1024, STEPS - first)
        window.first_step, window.steps = first, width
        inside = first <= SPIKE_STEP < first + width
        spike.max, spike.max_step = (8000, SPIKE_STEP - first) if inside else (2, 0)
        step = {"finished": True, "scanned": True, "backward_passes": 1, "tensors": 2 * MODULES}
        yield [{"window": window}] + [
            {"step": step | {"step": at, "loss": draw(1, 1.1) + 9 * (at == SPIKE_STEP)}}
            for at in range(first, first + width)
        ]
    yield [{"end": {}}]


def write_long_trace(schema, folder):
    command = [{"command": {"arguments": ["python", "train.py"]}}, {"end": {"processes": 1}}]
    schema.write(folder / "host-0-0.fstrace", [command])
    schema.write(folder / "host-1-0.fstrace", process_chunks(schema.pb))
