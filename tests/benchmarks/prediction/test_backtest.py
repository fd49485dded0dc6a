"""The benchmark's arithmetic, on made-up traces."""

import pytest

from benchmarks.prediction.__main__ import main
from benchmarks.prediction.replay import METHODS, Question, replay
from benchmarks.prediction.scores import moments, score
from benchmarks.prediction.trace import read_trace

HEADER = "job,day,step,cpu,memory\n"


def trace(folder, use, days=(1, 2), jobs=(2,)):
    rows = (f"{job},{day},{n},{use(day, n)},{use(day, n)}\n" for job in jobs for day in days for n in range(288))
    (folder / "trace.csv").write_text(HEADER + "".join(rows))
    return folder / "trace.csv"


def test_no_method_but_hindsight_sees_the_future(tmp_path):
    def charges(use):
        [stretch] = read_trace(trace(tmp_path, use))
        return {asked.step: asked.charges for asked in replay(stretch) if asked.resource == "cpu"}

    calm, spiky = charges(lambda day, n: 25), charges(lambda day, n: 90 if (day, n) == (2, 113) else 25)

    assert min(calm) == 290, "the first day is for training"
    assert calm[400] == {"usage": 1000, "upstream": 1138, "histogram": 1138, "daily": 1070, "hindsight": 1000}
    assert spiky[400] == calm[400] | {"hindsight": 3600}
    assert spiky[405]["daily"] > calm[405]["daily"]


def test_after_a_hole_a_job_is_a_new_pod(tmp_path):
    stretches = read_trace(trace(tmp_path, lambda *_: 25, days=(1, 2, 4)))

    assert [(each.first_step, len(each.uses)) for each in stretches] == [(0, 576), (864, 288)]


def test_a_node_is_broken_by_the_peak_of_its_sum():
    charges = dict.fromkeys(METHODS, 1000)  # of 4000
    questions = [Question(2, 0, "cpu", charges, 0, [1400, 200]), Question(4, 0, "cpu", charges, 0, [200, 1000])]

    alone, together = (score(moments(questions, size), "daily") for size in (1, 2))

    assert (alone.broken_percent, alone.mean_excess, alone.worst_excess) == (50, 5, 10)
    assert (together.broken_percent, together.charged) == (0, 25)
    assert together.offered == {"default threshold": 35, "whole node": 75, "request 2x": 0, "request 1.5x": 0}


@pytest.mark.parametrize(("percent", "code"), [(50, 0), (10, 1)])
def test_the_exit_code_is_the_verdict(tmp_path, capsys, percent, code):
    assert main([str(trace(tmp_path, lambda *_: percent, jobs=(1, 2)))]) == code
    assert capsys.readouterr().out.startswith("1 held-out jobs")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "No such file"),
        ("", "has no column job"),
        (HEADER + "2,1,0,nan,1\n", "line 2: cpu is nan"),
        (HEADER + "2,1\n", "line 2"),
        ("\ufeff" + HEADER.replace("\n", "\r\n") + "2,1,0,1,1\r\n\r\n", "none of the held-out jobs runs for a day"),
    ],
)
def test_a_bad_trace_gets_one_message(tmp_path, capsys, text, said):
    if text is not None:
        (tmp_path / "trace.csv").write_text(text)

    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "trace.csv")])

    assert said in capsys.readouterr().err
