"""--every, --steps and --stop-on-error."""

from driver import torchrun

LOOP = """
import sys, time, torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False)).half()
torch.nn.init.constant_(model[0].weight, 2.0)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
steps, bad_step, pause = map(float, sys.argv[1:])
for step in range(int(steps)):
    loss = model(torch.full((1, 2), 3e4 if step == bad_step else 1.0).half()).float().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(pause)
print("finished")
"""


def test_a_fault_in_a_scanned_step_is_found(floatscope, python):
    traced = floatscope.trace(python, "-c", LOOP, "20", "10", "0", flags=["--every", "5"])
    finding = traced.only_alarm()
    assert (finding["kind"], finding["step"], finding["module"]) == ("overflow", 10, "0")
    assert "input = 30000, weight = 2" in traced.stderr
    assert traced.report["coverage"]["steps_scanned"] == 4
    assert "in 4 of 20 steps" in traced.stderr


def test_a_fault_between_scans_gives_the_steps_that_will_catch_it(floatscope, python):
    command = (python, "-c", LOOP, "20", "12", "0")
    finding = floatscope.trace(*command, flags=["--every", "5"]).only_alarm()
    assert (finding["kind"], finding["step"]) == ("unseen-origin", 12)
    assert "--steps 11:13" in finding["fixes"][0]["message"]

    again = floatscope.trace(*command, flags=["--steps", "11:13"])
    assert (again.only_alarm()["kind"], again.only_alarm()["step"]) == ("overflow", 12)
    assert again.report["coverage"]["steps_scanned"] == 2


def test_stop_on_error_ends_every_rank(floatscope, python):
    program = floatscope.write("loop.py", LOOP)
    command = (*torchrun(python, 2), program, "10000", "5", "0.05")
    traced = floatscope.trace(*command, flags=["--stop-on-error"])
    assert traced.status == 1
    assert "finished" not in traced.stdout
    assert traced.only_alarm()["step"] == 5


def test_stop_on_error_leaves_a_healthy_run_alone(floatscope, python):
    traced = floatscope.trace(python, "-c", LOOP, "20", "-1", "0", flags=["--stop-on-error"])
    assert traced.stdout == "finished\n"
    traced.assert_quiet()
