"""The flags that `run`, `plan` and `restore` share."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from koordlet.agent.features import resolve_gates
from koordlet.agent.wiring import Config
from koordlet.api.errors import InputError
from koordlet.api.notices import Notice
from koordlet.cli.go_values import parse_address, parse_duration_s, parse_float, parse_int, parse_switches
from koordlet.host.kernel import Roots
from koordlet.model.snapshot import Intervals

T = TypeVar("T")

_LEAST_COLLECT_S = 0.05


def _option(meaning: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=meaning, metavar=metavar)


def _root(meaning: str, in_pod: str, on_host: str) -> Any:
    return _option(f"{meaning} [default: {in_pod} if it exists, else {on_host}]", "DIR")


@dataclasses.dataclass(frozen=True)
class Options:
    output: Annotated[Literal["table", "json"], _option("How to print the result.", None, "--output", "-o")] = "table"
    manifests: Annotated[Path | None, _option("Read the objects from files, not from an API server.", "DIR")] = None
    kubeconfig: Annotated[str, _option("Else KUBECONFIG, the pod's service account or ~/.kube/config.", "FILE")] = ""
    feature_gates: Annotated[list[str] | None, _option("Such as CgroupReconcile=true,CPUBurst=false.", "GATES")] = None
    dry_run: Annotated[bool, _option("Report all that would be done, and change nothing.", None, "--dry-run")] = False
    publish_capacity: Annotated[
        Literal["auto", "always", "never"], _option("auto leaves it to a live koord-manager.")
    ] = "auto"
    addr: Annotated[str, _option("Where to serve metrics and health.", "HOST:PORT")] = ":9316"
    cgroup_root_dir: Annotated[Path | None, _root("The cgroup tree.", "/host-cgroup", "/sys/fs/cgroup")] = None
    sys_fs_root_dir: Annotated[Path | None, _root("The folder above resctrl.", "/host-sys-fs", "/sys/fs")] = None
    sys_root_dir: Annotated[Path | None, _root("A /sys, for the CPUs' topology.", "/host-sys", "/sys")] = None
    var_lib_kubelet_dir: Annotated[Path, _option("The folder with cpu_manager_state.", "DIR")] = Path(
        "/var/lib/kubelet"
    )
    proc_root_dir: Annotated[Path, _option("A /proc.", "DIR")] = Path("/proc")
    state_dir: Annotated[Path | None, _root("The journal's folder.", "/host-var-run-koordlet", "/var/run/koordlet")] = (
        None
    )
    collect_res_used_interval: Annotated[str, _option("Between samples of usage.", "DURATION")] = "1s"
    reconcile_interval_seconds: Annotated[str, _option("For CPUBurst, CgroupReconcile and RdtResctrl.", "N")] = "1"
    runtime_hooks_reconcile_interval: Annotated[str, _option("For BatchResource.", "DURATION")] = "10s"
    capacity_interval: Annotated[str, _option("For BatchCapacity.", "DURATION")] = "5s"
    cpu_suppress_interval_seconds: Annotated[str, _option("For BECPUSuppress.", "N")] = "1"
    cpu_evict_interval_seconds: Annotated[str, _option("For the three CPU evictions.", "N")] = "1"
    memory_evict_interval_seconds: Annotated[str, _option("For the three memory evictions.", "N")] = "1"
    cpu_evict_cool_time_seconds: Annotated[str, _option("The rest after a start or a CPU eviction.", "N")] = "20"
    memory_evict_cool_time_seconds: Annotated[str, _option("The rest after a memory eviction.", "N")] = "4"
    psi_collector_interval: Annotated[str, _option("For PSICollector.", "DURATION")] = "10s"
    kube_api_qps: Annotated[str, _option("Requests a second to the API server; 0 or less for no limit.", "N")] = "20"
    kube_api_burst: Annotated[str, _option("Requests above that rate, in one go.", "N")] = "30"
    v: Annotated[int, _option("Log verbosity; 5 adds debugging.", "N", "--v")] = 0

    def config(self, notices: tuple[Notice, ...]) -> Config:
        """Raises InputError, naming the flag."""
        collect_s = self._parsed("collect_res_used_interval", parse_duration_s)
        if 0 < collect_s < _LEAST_COLLECT_S:
            raise InputError(f"--collect-res-used-interval: the least is {_LEAST_COLLECT_S * 1000:.0f}ms")
        return Config(
            roots=Roots(
                cgroup=self.cgroup_root_dir or _default("/host-cgroup", "/sys/fs/cgroup"),
                proc=self.proc_root_dir,
                sys_fs=self.sys_fs_root_dir or _default("/host-sys-fs", "/sys/fs"),
                sys=self.sys_root_dir or _default("/host-sys", "/sys"),
                kubelet=self.var_lib_kubelet_dir,
            ),
            state_dir=self.state_dir or _default("/host-var-run-koordlet", "/var/run/koordlet"),
            node_name=os.environ.get("NODE_NAME", ""),
            manifests=self.manifests,
            kubeconfig=Path(self.kubeconfig) if self.kubeconfig else None,
            api_qps=self._parsed("kube_api_qps", parse_float),
            api_burst=self._parsed("kube_api_burst", parse_int),
            publish_capacity=self.publish_capacity,
            gates=self._parsed("feature_gates", lambda texts: resolve_gates(parse_switches(",".join(texts or ())))),
            intervals=Intervals(
                collect_s=collect_s,
                reconcile_s=self._parsed("reconcile_interval_seconds", parse_int),
                hooks_s=self._parsed("runtime_hooks_reconcile_interval", parse_duration_s),
                capacity_s=self._parsed("capacity_interval", parse_duration_s),
                pressure_s=self._parsed("psi_collector_interval", parse_duration_s),
                suppress_s=self._parsed("cpu_suppress_interval_seconds", parse_int),
                cpu_evict_s=self._parsed("cpu_evict_interval_seconds", parse_int),
                memory_evict_s=self._parsed("memory_evict_interval_seconds", parse_int),
                cpu_evict_rest_s=self._parsed("cpu_evict_cool_time_seconds", parse_int),
                memory_evict_rest_s=self._parsed("memory_evict_cool_time_seconds", parse_int),
            ),
            address=self._parsed("addr", parse_address),
            dry_run=self.dry_run,
            notices=notices,
        )

    def _parsed(self, name: str, parse: Callable[[Any], T]) -> T:
        try:
            return parse(getattr(self, name))
        except InputError as error:
            raise InputError(f"--{name.replace('_', '-')}: {error}") from None


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of `Options` in place of a command's parameter `options`."""
    shared = inspect.signature(Options).parameters
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(options=Options(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _default(in_pod: str, on_host: str) -> Path:
    return Path(in_pod if os.environ.get("agent_mode") != "hostMode" and os.path.isdir(in_pod) else on_host)  # noqa: SIM112
