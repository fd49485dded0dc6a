"""Reads the annotations that are alike on pods and on the Node."""

from functools import partial

from cgroups.cpulist import parse_cpu_list
from koordlet.api import names
from koordlet.api.documents import Document, parse_json
from koordlet.api.errors import InputError, quoted
from koordlet.api.layers import LayerReader
from koordlet.api.notices import Subject, annotation_field
from koordlet.api.objects import Metadata

MAX_ANNOTATION_BYTES = 16 * 1024


def read_annotation(reader: LayerReader, subject: Subject, metadata: Metadata, name: str, kind: type) -> Document:
    if name not in metadata.annotations:
        return {}
    parse = partial(parse_json, metadata.annotations[name], MAX_ANNOTATION_BYTES)
    return reader.read(subject, f"annotation {name}", kind, parse, annotation_field(name))


def read_pause(reader: LayerReader, subject: Subject, metadata: Metadata) -> bool:
    text = metadata.annotations.get(names.PAUSE, "false")
    if text.strip().lower() not in ("true", "false"):
        message = f'annotation {names.PAUSE} is {quoted(text)} and is ignored: only "true" pauses'
        reader.warn(subject, message, annotation_field(names.PAUSE))
    return text.strip().lower() == "true"


def check_cpu_list(name: str, text: str) -> None:
    try:
        parse_cpu_list(text)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
