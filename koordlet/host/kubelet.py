"""The kubelet's configuration."""

from pathlib import Path

import yaml

from koordlet.api.errors import InputError
from koordlet.api.objects import convert
from koordlet.model.usage import KubeletConfig


def read_kubelet_config(kubelet_root: Path) -> KubeletConfig | None:
    """Read the file that kubeadm keeps. The kubelet's /configz would need the right to nodes/proxy."""
    path = kubelet_root / "config.yaml"
    if not path.exists():
        return None
    try:
        # Every value as text, and an empty one is unset.
        document: object = next(filter(None, yaml.load_all(path.read_bytes(), yaml.BaseLoader)), {})
        if isinstance(document, dict):
            document = {key: value for key, value in document.items() if value not in ("", "null", "~")}
        return convert(document, KubeletConfig)
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
