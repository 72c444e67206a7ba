"""A traced command does what it would have done untraced."""

from driver import OVERFLOW

TRAINING = """
import hashlib, torch
from torch import nn
from torch.utils.checkpoint import checkpoint

def train(make_optimizer, dtype):
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv1d(4, 16, 3), nn.BatchNorm1d(16), nn.GELU(), nn.Dropout(0.1))
    mixer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = nn.ModuleList([stem, mixer, nn.Embedding(20_000, 16)])  # Scanned on several threads.
    optimizer = make_optimizer(model.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    loading = {"shuffle": True, "num_workers": 1, "multiprocessing_context": "fork"}
    data = torch.utils.data.DataLoader(torch.randn(24, 4, 10), 4, **loading)
    for x in data:
        with torch.autocast("cpu", dtype=dtype, enabled=dtype is not None):
            y = stem(x).transpose(1, 2) + model[2](torch.arange(8))
            loss = checkpoint(mixer, y, use_reentrant=False)[..., 0].square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    with torch.no_grad():
        fast_path = mixer.eval()(torch.randn(2, 8, 16))
    digest = hashlib.sha256()
    for tensor in [*model.state_dict().values(), fast_path, torch.get_rng_state()]:
        digest.update(tensor.numpy().tobytes())
    print(digest.hexdigest())

train(lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9), None)
train(lambda p: torch.optim.AdamW(p, foreach=True), torch.bfloat16)
train(lambda p: torch.optim.Adam(p, fused=True), torch.float16)
"""


def test_weights_are_bit_identical(floatscope, each_python):
    program = floatscope.write("train.py", TRAINING)
    threads = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    plain = floatscope.succeed(each_python, program, env=threads)
    traced = floatscope.trace(each_python, program, env=threads)
    assert len(set(plain.split())) == 3
    assert traced.stdout == plain
    assert traced.report["steps"] == 18
    assert traced.report["coverage"]["processes"] == 1  # The loader's workers are left alone.
    traced.assert_quiet()


def test_tensors_and_modules_die_when_they_would(floatscope, each_python):
    program = """
import gc, weakref, numpy, torch
gc.disable()
array = numpy.ones((2, 2), numpy.float32)
model = torch.nn.Linear(2, 2)
model(torch.from_numpy(array)).sum().backward()
references = [weakref.ref(item) for item in (array, model, model.weight)]
del array, model
print([reference() is None for reference in references])
"""
    assert floatscope.trace(each_python, "-c", program).stdout == "[True, True, True]\n"


def test_streams_and_status_are_the_commands_own(floatscope, python):
    program = OVERFLOW + "import sys; print(input()); print('own', file=sys.stderr); sys.exit(7)"
    traced = floatscope.trace(python, "-c", program, stdin="typed\n")
    assert traced.status == 7
    assert traced.stdout == "[inf, inf, inf, inf]\ntyped\n"
    assert "own\n\nerror[overflow]" in traced.stderr


def test_arguments_arrive_unchanged(floatscope):
    words = ["--", "--help", "-o", "[a,b]", "++", "", "two words", "run", "$HOME", "é"]
    assert floatscope.trace("printf", r"%s\n", *words).stdout.splitlines() == words


def test_no_descriptor_leaks_into_the_command(floatscope):
    command = ["ls", "/proc/self/fd"]
    assert floatscope.trace(*command).stdout == floatscope.succeed(*command)


def test_the_users_own_preload_stays_first(floatscope):
    traced = floatscope.trace("printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert traced.stdout.startswith("libm.so.6:")
