"""`koordlet demo`, run as a user runs it. Nothing here rests on how long anything takes."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from koordlet.demo.errors import NoScratchError
from koordlet.demo.scratch import scratch_cgroups
from tests.support.needs import skip_or_fail

CHECKOUT = Path(__file__).parents[2]
DEMO = [sys.executable, "-m", "koordlet", "demo"]


@pytest.fixture
def place(tmp_path):
    """Where and how the demo runs. Its temporary folder must be empty afterwards."""
    (tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "COLUMNS": "80"}
    environment.pop("PYTHONPATH", None)
    yield {"cwd": tmp_path, "env": environment, "text": True}
    assert not list((tmp_path / "tmp").iterdir())


@pytest.fixture
def mounts():
    """The folders in which the demo makes its scratch cgroups."""
    try:
        with scratch_cgroups() as scratch:
            return [top.parent for top in scratch.tops]
    except NoScratchError as cause:
        skip_or_fail(str(cause))


def run(command, place):
    done = subprocess.run(command, capture_output=True, timeout=300, **place)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def assert_whole_story(output):
    text = " ".join(output.split())
    assert re.search(r"train/job \S+ \S+ -> 25000 batch-cpu limit 250m", text)
    assert re.search(r"web/app \S+ 0 -> 20000 cpuBurstPercent 100 of limit 200m", text)
    assert "web/app memory.min 0 -> 128Mi" in text
    assert "L3:0=3ff -> L3:0=7" in text
    assert re.search(r"kubernetes.io/batch-cpu \d+m capacity 8000m", text)
    assert 'koordlet_pods{qos="BE"} 1.0' in text
    assert re.search(r"kill -9 of the agent: [1-9]\d* differ after `koordlet restore`: 0 differ", text)
    assert "warns" not in text


def scratch_left(output, mounts):
    name = re.search(r"koordlet-demo-\w+", output)[0]
    return [mount / name for mount in mounts if (mount / name).exists()]


def test_on_plain_folders_it_says_so_and_claims_no_latency(place):
    output = run([*DEMO, "--folders"], place)

    assert_whole_story(output)
    assert "Plain folders stand in for the kernel" in output
    assert "p99" not in output
    assert not [line for line in output.splitlines() if len(line) > 80 and "koordlet_" not in line]


def test_on_the_real_kernel_it_measures_latency(place, mounts):
    output = run(DEMO, place)

    assert_whole_story(output)
    assert "CPU is real" in output
    for trial in ("before", "after"):
        assert re.search(rf"{trial} burst +320 +\d+m +\d+ times +[\d.]+ ms +[\d.]+ ms", output)
    assert not scratch_left(output, mounts)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_leaves_nothing_behind(place, mounts, number):
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **place) as demo:
        output = read_until(demo, "BatchResource")
        children = psutil.Process(demo.pid).children()
        demo.send_signal(number)
        _, errors = demo.communicate(timeout=60)

    assert (demo.returncode, errors) == (128 + number, "")
    assert len(children) == 3  # the service, the batch job and the agent
    assert not [child for child in children if child.is_running()]
    assert not scratch_left(output, mounts)


def test_an_agent_that_dies_gives_one_message_and_leaves_nothing_behind(place, mounts):
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **place) as demo:
        output = read_until(demo, "BatchResource")
        [agent] = [child for child in psutil.Process(demo.pid).children() if "run" in child.cmdline()]
        agent.kill()
        _, errors = demo.communicate(timeout=120)

    assert demo.returncode == 1
    assert re.fullmatch(r"koordlet: .*the agent.*\n", errors)
    assert not scratch_left(output, mounts)


def read_until(process, text):
    output = ""
    while text not in output:
        line = process.stdout.readline()
        assert line, output
        output += line
    return output


def wheel(folder):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    [built] = folder.glob("*.whl")
    return built


def git_url(_folder):
    """What is committed, so a file that was never added shows here."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy of the source is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_installed_outside_the_checkout(place, tmp_path, source):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    # Borrow the dependencies, so that no registry is needed. The editable install does not come along this way.
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    install = [sys.executable, "-m", "pip", f"--python={python}", "install", *flags, source(tmp_path)]
    installed = subprocess.run(install, capture_output=True, **place)

    assert installed.returncode == 0, installed.stderr
    assert run([python, "-c", "import koordlet; print(koordlet.__file__)"], place).startswith(str(site))
    assert_whole_story(run([tmp_path / "venv/bin/koordlet", "demo", "--folders"], place))
