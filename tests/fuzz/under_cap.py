"""Run as a child: gives each file in a folder to one reader, under a cap on memory, and prints what it said."""

import contextlib
import io
import json
import resource
import sys
from pathlib import Path

CAP_BYTES = 256 * 2**20  # of address space, which is the chart's limit on memory


def command(*arguments):
    from koordlet.cli.main import main

    said, sys.argv = io.StringIO(), ["koordlet", *map(str, arguments)]
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said), contextlib.suppress(SystemExit):
        main()
    return said.getvalue()


def manifests(path):
    from koordlet.cluster.manifests import ManifestSource

    source = ManifestSource(path.parent, "n1")
    source.load()
    return "\n".join(map(str, source.inputs().notices))


def config_map(path):
    from koordlet.api.layers import LayerReader
    from koordlet.api.objects import ConfigMap, Metadata, Node
    from koordlet.api.settings import read_settings

    reader = LayerReader({})
    read_settings(Node(Metadata("n1")), None, ConfigMap(Metadata(""), {"colocation-config": path.read_text()}), reader)
    return "\n".join(map(str, reader.notices))


def annotation(path):
    from koordlet.api.layers import LayerReader
    from koordlet.api.names import RESOURCE_STATUS
    from koordlet.api.objects import Metadata, Pod, PodSpec
    from koordlet.api.pod_settings import read_annotations

    reader = LayerReader({})
    read_annotations(Pod(Metadata("web", annotations={RESOURCE_STATUS: path.read_text()}), PodSpec(())), reader)
    return "\n".join(map(str, reader.notices))


def api_object(path):
    from msgspec import Raw

    from koordlet.api.kinds import POD
    from koordlet.kube.store import Store

    store = Store(POD)
    store.put(Raw(path.read_bytes()))
    return "\n".join([*(str(pod.spec) for pod in store.values()), *(each.cause for each in store.unreadable())])


def nri(path):
    from koordlet.nri.frames import Decoder, FrameError

    try:
        return str(list(Decoder().feed(path.read_bytes())))
    except FrameError as error:
        return str(error)


READERS = {
    "manifests": manifests,
    "validate": lambda path: command("validate", path),
    "requests": lambda path: command("requests", "-f", path),
    "fit": lambda path: command("fit", "-f", path, f"--kubeconfig={path.with_name('absent')}"),
    "ConfigMap": config_map,
    "annotation": annotation,
    "API object": api_object,
    "NRI": nri,
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    read = READERS[sys.argv[1]]
    print(json.dumps([read(Path(path)) for path in sys.argv[2:]]))
