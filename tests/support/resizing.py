"""For pods whose objects say what the conformance cases cannot."""

import yaml

NORMALIZED = {
    "gates": ("CPUNormalization",),
    "node": {"annotations": {"node.koordinator.sh/cpu-normalization-ratio": "2"}},
}


def rewritten(rig, change):
    """The rig's folder of manifests, after `change` has edited each pod in it."""
    folder = rig.node.write_manifests(rig.case)
    documents = list(yaml.safe_load_all((folder / "node.yaml").read_text()))
    for document in documents:
        if document["kind"] == "Pod":
            change(document)
    (folder / "node.yaml").write_text(yaml.safe_dump_all(documents))
    return folder
