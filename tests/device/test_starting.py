"""The ways to start the device. Each needs a new process, since nothing undoes it."""

import sys

import pytest
import torch

import opbook
from opbook.device import is_simulated, starting
from tests.helpers import ROOT, run_python
from tests.programs.running import opbook_run

PARENT_AND_CHILD = """
import subprocess, sys, torch, opbook

x = torch.ones(2, requires_grad=True)
x.sum().backward()
torch.manual_seed(7)
assert not torch.cuda.is_available()
sys.stderr = sys.stdout
opbook.simulate_gpu()
opbook.simulate_gpu(count=2)
opbook.simulate_gpu("A100")
x.cuda(1).sum().backward()
print(x.grad.tolist(), torch.cuda.initial_seed(), torch.cuda.get_device_name(), flush=True)
child = "import torch; print(torch.ones(1).cuda(1).device, torch.cuda.get_device_capability())"
subprocess.run([sys.executable, "-c", child], stderr=subprocess.STDOUT, check=True)
"""


def test_it_starts_late_grows_says_so_once_and_reaches_a_child():
    notice, *lines = run_python(PARENT_AND_CHILD).splitlines()
    assert "simulated" in notice
    assert lines == [
        "[2.0, 2.0] 7 NVIDIA A100 (simulated)",
        "cuda:1 (8, 0)",
    ]


def test_without_it_nothing_changes():
    assert not is_simulated() and "simulated" not in torch.__config__.show()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"model": "T5"}, "one of T4"), ({"count": 0}, "1 to 16"), ({"count": 1.0}, "an int")],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        opbook.simulate_gpu(**options)


@pytest.mark.parametrize("version", ["2.10.0", "2.99.0+cpu", "3.0.0"])
def test_an_unknown_torch_is_refused_with_the_command_to_run(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(opbook.BuildError, match=r"knows torch 2\.11 to .* Run `pip install 'torch"):
        starting.start(1, False, "T4")
    assert not is_simulated()


def test_a_sitecustomize_of_the_users_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'lib'}:{tmp_path}")
    code = "import sys; print('torch' in sys.modules)"
    ran = opbook_run(tmp_path, sys.executable, "-c", code)
    assert ran.output.splitlines() == ["mine", "mine", "False", "opbook: no errors, no warnings."]


@pytest.mark.full
def test_torchs_own_samples_of_its_operators_agree_with_the_cpu():
    script = ROOT / "scripts" / "score_device.py"
    said = run_python(f"import runpy; runpy.run_path({str(script)!r})['main'](['--samples', '4'])")
    differing = {line.partition(":")[0] for line in said.splitlines()[:-2]}
    assert differing <= {"nn.functional.scaled_dot_product_attention"}, said
    assert int(said.splitlines()[-1].split()[0]) > 650
