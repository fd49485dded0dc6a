"""Reads a trace: CSV, gzipped or not, of `job,day,step,cpu,memory`, in five-minute steps and in percent."""

import csv
import gzip
import math
import zlib
from pathlib import Path

from msgspec import Struct

from koordlet.prediction.predictor import Use

STEP_S = 300
STEPS_A_DAY = 288
# The trace has no units. The histograms' buckets need some, so 100% is a job of 4 cores and 16 GiB.
WHOLE_JOB = {"cpu": 4000, "memory": 16 * 2**30}
_COLUMNS = ("job", "day", "step", "cpu", "memory")


class TraceError(Exception):
    pass


class Stretch(Struct):
    """A job's steps without a hole. After one, the job is a new pod."""

    job: int
    first_step: int
    uses: list[Use]


def read_trace(path: Path) -> list[Stretch]:
    stretches: list[Stretch] = []
    for (job, step), use in sorted(_rows(path).items()):
        last = stretches[-1] if stretches else None
        if last and last.job == job and last.first_step + len(last.uses) == step:
            last.uses.append(use)
        else:
            stretches.append(Stretch(job, step, [use]))
    return stretches


def _rows(path: Path) -> dict[tuple[int, int], Use]:
    rows = {}
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            if missing := [name for name in _COLUMNS if name not in (reader.fieldnames or ())]:
                raise TraceError(f"{path} has no column {', '.join(missing)}")
            for row in reader:
                try:
                    step = (int(row["day"]) - 1) * STEPS_A_DAY + int(row["step"])
                    rows[int(row["job"]), step] = Use(_amount(row, "cpu"), _amount(row, "memory"))
                except ValueError as error:
                    raise TraceError(f"{path}, line {reader.line_num}: {error}") from error
    except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise TraceError(f"cannot read {path}: {error}") from error
    return rows


def _amount(row: dict[str, str], resource: str) -> float:
    if not 0 <= (percent := float(row[resource])) < math.inf:
        raise ValueError(f"{resource} is {percent}")
    return percent * WHOLE_JOB[resource] / 100
