"""The folder from which a benchmark's agent takes its objects."""

import json
from pathlib import Path

from koordlet.demo.objects import Document
from koordlet.enforce.journal import replace_file


def put_manifest(folder: Path, document: Document) -> None:
    replace_file(folder / f"{document['kind']}-{document['metadata']['name']}.json", json.dumps(document).encode())
