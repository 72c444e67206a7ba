"""What only the doubles can show: which calls the driver gets, and what happens when they fail."""

import pytest
from driver import ROOT

PRELUDE = """
import ctypes, os, torch
from pretend_cuda import counts, driver
x = torch.full((64,), 300.0, dtype=torch.float16, device="cuda")
"""
# The program must get to its end, and the host must still be scanned.
ENDS_ON_THE_HOST = """
for _ in range(5):
    x = x + 1
x = x.cpu()
print((x * x).float().sum().item())
"""
ENDS_ON_THE_GPU = "print((x * x).float().sum().item())\n"


def trace(emulated, python, program, **options):
    traced = emulated.trace(python, "-c", PRELUDE + program, **options)
    assert traced.status == 0, traced.stderr
    return traced


def assert_said_once(traced, text):
    messages = [line for line in traced.stderr.splitlines() if line.startswith("floatscope: ")]
    messages = [line for line in messages if "building the adapter" not in line]
    assert len(messages) == 1, traced.stderr
    assert text in messages[0]
    assert text in traced.blind_spots


def test_nothing_synchronises_in_steady_state(emulated, each_python):
    program = f"""
import runpy
before = counts()
runpy.run_path({str(ROOT / "samples/range_segmenter.py")!r}, run_name="__main__")
print(before[0], counts()[0] - before[0], counts()[1] - before[1])
"""
    traced = trace(emulated, each_python, program)
    assert traced.only_alarm()["module"] == "up2.conv1"
    at_first_tensor, later, launches = map(int, traced.stdout.splitlines()[-1].split())
    assert at_first_tensor > 0
    assert later == 0
    assert 1000 < launches < traced.report["coverage"]["tensors"]


def test_the_outputs_of_one_operator_take_one_launch(emulated, python):
    program = """
tensors = [x.clone() for _ in range(100)]
before = counts()[1]
torch._foreach_add_(tensors, 1)
print(counts()[1] - before)
"""
    assert trace(emulated, python, program).stdout == "1\n"


def test_steps_that_are_not_scanned_launch_nothing(emulated, python):
    program = ENDS_ON_THE_GPU + "print(counts()[1])"
    assert trace(emulated, python, program, flags=["--steps", "5:"]).stdout == "inf\n0\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"FAKE_CUDA_FAIL": "cuStreamGetCaptureInfo:0:1"}, "has no cuStreamGetCaptureInfo; update"),
        ({"FAKE_CUDA_ARCHITECTURE": 70}, "(sm_70) is too old; the kernel needs sm_75"),
        (
            {"FAKE_CUDA_FAIL": "cuModuleLoadData:200:1"},
            "CUDA_ERROR_INVALID_IMAGE; build floatscope",
        ),
        ({"FAKE_CUDA_FAIL": "cuModuleLoadData:2:1"}, "CUDA_ERROR_OUT_OF_MEMORY; leave some"),
        ({"FAKE_CUDA_FAIL": "cuMemHostRegister:801:1"}, "cuMemHostRegister failed with error 801"),
        ({"FAKE_CUDA_FAIL": "cuLaunchKernel:700:3"}, "no longer scanned: cuLaunchKernel failed"),
    ],
)
def test_a_failure_is_one_message_and_a_blind_spot(emulated, python, settings, message):
    traced = trace(emulated, python, ENDS_ON_THE_HOST, env=settings)
    assert_said_once(traced, message)
    assert traced.stdout == "inf\n"
    assert not traced.report["complete"]
    assert traced.only_alarm()["kind"] == "overflow"


@pytest.mark.parametrize(
    ("library", "message"),
    [(None, "driver cannot be loaded"), ("int cuInit() { return 0; }", "older than CUDA 12")],
    ids=["missing", "old"],
)
def test_no_usable_driver(emulated, python, build, library, message):
    # The pretend device gets its double under another name.
    folder = emulated.folder
    for file in [emulated.variables["PRETEND_CUDA"], build / "tests/gpu/doubles/libcuda.so.1"]:
        renamed = folder / file.name.replace("libcuda", "libfake")
        renamed.write_bytes(file.read_bytes().replace(b"libcuda.so.1\0", b"libfake.so.1\0"))
    emulated.write("libcuda.so.1", "")
    if library:
        emulated.succeed("c++", "-xc", "-shared", "-o", "libcuda.so.1", "-", stdin=library)
    settings = {
        "PRETEND_CUDA": folder / emulated.variables["PRETEND_CUDA"].name,
        "PRETEND_DRIVER": "libfake.so.1",
        "PRETEND_WITHOUT_CUPTI": 1,
        "LD_LIBRARY_PATH": f"{folder}:{emulated.variables['LD_LIBRARY_PATH']}",
    }
    traced = trace(emulated, python, ENDS_ON_THE_HOST, env=settings)
    assert_said_once(traced, message)
    assert traced.only_alarm()["kind"] == "overflow"


@pytest.mark.parametrize(
    "settings",
    [
        {"FAKE_CUDA_ARCHITECTURE": 89},
        {"FAKE_CUDA_ARCHITECTURE": 150},
        {"FAKE_CUDA_VERSION": 12020},
        {"FAKE_CUDA_FAIL": "cubin:200:1"},
    ],
    ids=["later chip of a family", "future chip", "older driver", "machine code refused"],
)
def test_an_image_is_found(emulated, python, settings):
    traced = trace(emulated, python, ENDS_ON_THE_GPU, env=settings)
    assert traced.only_alarm()["kernels"] == ["void pretend::mul_kernel<float>()"]
    assert traced.report["complete"]


def test_a_full_ring_drops_and_counts_and_recovers(emulated, python):
    program = """
import time
tensors = [x[:1].clone() for _ in range(1000)]
driver.fake_hold(True)
for _ in range(70):
    torch._foreach_mul_(tensors, 1)
driver.fake_hold(False)
torch.cuda.synchronize()
for _ in range(600):
    launches = counts()[1]
    torch._foreach_mul_(tensors, 1)
    if counts()[1] > launches:
        break
    time.sleep(0.1)
x = torch.full_like(x, 300)
"""
    traced = trace(emulated, python, program + ENDS_ON_THE_GPU)
    assert traced.stderr.count("floatscope: a buffer is full") == 1
    assert "records because its buffers were full" in traced.blind_spots
    assert not traced.report["complete"]
    assert traced.only_alarm()["op"] == "aten::mul"


def test_graphs_too_large_are_scanned_in_part(emulated, python):
    program = """
from capturing import capture
tensors = [x[:1].clone() for _ in range(1000)]
graph, _ = capture(lambda: [torch._foreach_mul_(tensors, 1) for _ in range(66)], warm_ups=0)
"""
    traced = trace(emulated, python, program + ENDS_ON_THE_GPU)
    assert_said_once(traced, "only the first 65,536 tensors")
    assert traced.only_alarm()["op"] == "aten::mul"


def test_a_gpu_that_hangs_does_not_hang_the_exit(emulated, python):
    traced = trace(emulated, python, "driver.fake_hold(True)\nx + 1")
    assert "did not come back from the GPU" in traced.blind_spots
    assert not traced.report["complete"]


def test_what_the_gpu_has_finished_survives_a_kill(emulated, python):
    program = PRELUDE + ENDS_ON_THE_GPU + "torch.cuda.synchronize()\nos.kill(os.getpid(), 9)"
    traced = emulated.trace(python, "-c", program)
    assert traced.only_alarm()["op"] == "aten::mul"
    assert "GPU" not in traced.blind_spots


def test_a_driver_that_has_shut_down_is_no_news(emulated, python):
    traced = trace(emulated, python, "torch.cuda.synchronize()\ndriver.fake_shut_down()\nx + 1")
    assert "floatscope: tensors" not in traced.stderr


def test_a_capture_that_the_program_ruined_ends_nothing(emulated, python):
    program = """
try:
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x + 1
        driver.fake_ruin_capture(0)
        x + 2
except RuntimeError:
    pass
"""
    traced = trace(emulated, python, program + ENDS_ON_THE_GPU)
    assert traced.only_alarm()["op"] == "aten::mul"
    assert traced.report["complete"]


def test_a_gpu_is_made_ready_beside_a_capture_but_not_in_one(emulated, python):
    program = """
import threading
torch.cuda.set_device(1)
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    torch.ones(4, device="cuda:1")
    beside = threading.Thread(target=lambda: torch.ones(4, device="cuda:1"))
    beside.start()
    beside.join()
x = x.to("cuda:1")
"""
    traced = trace(emulated, python, program + ENDS_ON_THE_GPU)
    assert_said_once(traced, "captured before any other operator")
    assert traced.only_alarm()["op"] == "aten::mul"


def test_a_profiler_gets_cupti(emulated, python):
    program = """
print((x * x).sum().item(), ctypes.CDLL("libprofiler_double.so").fake_start_profiler())
print(x.exp().sum().item())
"""
    traced = trace(emulated, python, program)
    assert traced.stdout == "inf 0\ninf\n"
    assert_said_once(traced, "a profiler has asked for CUPTI and got it")
    assert [bool(finding["kernels"]) for finding in traced.findings] == [True, False]
    assert traced.report["complete"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"FAKE_CUPTI_ERROR": 39}, "a profiler or debugger is using CUPTI"),
        ({"FAKE_CUPTI_ERROR": 35}, "cuptiSubscribe failed with error 35"),
        ({"PRETEND_WITHOUT_CUPTI": 1}, "kernels are not named"),
    ],
    ids=["nsight", "error", "no double"],
)
def test_statistics_do_without_cupti(emulated, each_python, settings, message):
    traced = trace(emulated, each_python, ENDS_ON_THE_GPU, env=settings)
    assert_said_once(traced, message)
    assert traced.only_alarm()["kernels"] == []
    assert traced.report["complete"]


def test_cupti_can_be_turned_off(emulated, python):
    program = 'print(ctypes.CDLL("libcupti_double.so").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), 1, 0))\n'
    traced = trace(emulated, python, ENDS_ON_THE_GPU + program, flags=["--no-cupti"])
    assert traced.stdout == "inf\n0\n"
    assert traced.only_alarm()["kernels"] == []
    assert "as --no-cupti asks" in traced.blind_spots
