"""Reads and merges kubeconfig files as kubectl does. The `kubernetes` package has other rules, and drops fields."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct, field

from koordlet.kube.errors import ClusterError


class Extension(Struct, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(Struct, frozen=True, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()


class Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Plugin(Struct, frozen=True, rename="camel"):
    command: str = ""  # nothing is required, as a user that is not the current one may be incomplete
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(Struct, frozen=True):
    name: str = ""
    config: Mapping[str, str] = {}


class User(Struct, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: Mapping[str, tuple[str, ...]] = {}
    auth_provider: AuthProvider | None = None
    plugin: Plugin | None = field(default=None, name="exec")


class _Context(Struct, frozen=True):
    cluster: str = ""
    user: str = ""


class _Entry(Struct, frozen=True):
    """An item of one of the three lists, which fills in the field of its kind."""

    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(Struct, frozen=True, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


class CurrentContext(Struct, frozen=True):
    """A relative path starts at the folder of the file that has its cluster or user."""

    cluster: Cluster
    cluster_file: Path
    user: User
    user_name: str
    user_file: Path


class _YamlLoader(yaml.SafeLoader):
    """To kubectl, a name that looks like a date is text."""


_YamlLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def current_context(paths: Sequence[Path], chosen: str = "") -> CurrentContext:
    """Merge the files. The first that has a name, or a current context, wins. Missing and empty ones are skipped."""
    files = {path: _read(path) for path in paths if _exists(path)}
    if not files:
        raise ClusterError("there is no such file")
    if all(file == _File() for file in files.values()):
        raise ClusterError("it is empty")

    def find(kind: str, name: str) -> tuple[_Entry, Path] | None:
        entries = ((entry, path) for path, file in files.items() for entry in getattr(file, kind))
        return next(((entry, path) for entry, path in entries if entry.name == name), None)

    if not (name := chosen or next(filter(None, (file.current_context for file in files.values())), "")):
        raise ClusterError("it has no current-context")
    if not (found := find("contexts", name)):
        raise ClusterError(f"it has no context {name!r}")
    context, nothing = found[0].context, (_Entry(), found[1])
    cluster, cluster_file = find("clusters", context.cluster) or nothing
    user, user_file = find("users", context.user) or nothing
    if not cluster.cluster.server:
        raise ClusterError(f"it names no server for cluster {context.cluster!r}")
    return CurrentContext(cluster.cluster, cluster_file, user.user, context.user, user_file)


def save_provider_config(context: CurrentContext, changes: Mapping[str, str]) -> None:
    """Store refreshed tokens, as kubectl does. An issuer may take each refresh token only once."""
    document = _parse(context.user_file)
    user = next(entry["user"] for entry in document["users"] if entry.get("name") == context.user_name)
    user["auth-provider"]["config"].update(changes)
    with suppress(OSError):  # a read-only file means another refresh next time
        context.user_file.write_text(yaml.safe_dump(document, sort_keys=False))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError as error:
        raise ClusterError(f"cannot read {path.name}: {error.strerror}") from error


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(_without_nulls(_parse(path) or {}), _File)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ClusterError(f"{path.name} is not a kubeconfig: {error}") from error


def _parse(path: Path) -> Any:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ClusterError(f"cannot read {path.name}: {error.strerror}") from error
    with suppress(ValueError):  # YAML refuses the tabs that JSON allows
        return json.loads(content)
    try:
        return next(yaml.load_all(content, _YamlLoader), None)
    except (yaml.YAMLError, ValueError) as error:  # its text may quote a secret
        mark = getattr(error, "problem_mark", None)
        raise ClusterError(f"{path.name} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from error


def _without_nulls(value: object) -> object:
    """Drop them, as kubectl itself writes `users: null` and `env: null` for what is unset."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
