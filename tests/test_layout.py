"""The tests lie as the code does."""

import re
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parent
SUITES = {
    "conformance",  # the command, as a black box
    "e2e",  # on a real node
    "faults",  # the promises, under random faults
    "interop",  # beside Koordinator's manager and scheduler
    "pipeline",  # one feature through the whole pipeline
    "fuzz",  # the parsers
}


def test_each_folder_of_tests_is_named_for_what_it_tests():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.glob("*/**/test_*.py")}

    strays = [
        str(folder)
        for folder in folders
        if folder.parts[0] not in SUITES and not any((top / folder).is_dir() for top in (ROOT, ROOT / "koordlet"))
    ]

    assert strays == []


def test_no_file_imports_from_a_file_of_tests():
    borrowers = [path for path in TESTS.rglob("*.py") if re.search(r"(?m)^from tests\S*\.test_\w+ ", path.read_text())]

    assert borrowers == []
