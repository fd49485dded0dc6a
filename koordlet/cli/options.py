"""The flags that `run`, `plan` and `restore` share."""

import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer
from msgspec.structs import replace

from koordlet.agent.gates import Gates, resolve_gates
from koordlet.agent.wiring import Config
from koordlet.api.durations import parse_duration_s
from koordlet.api.errors import InputError, quoted
from koordlet.api.notices import Notice
from koordlet.cli.go_values import parse_address, parse_bool, parse_float, parse_int, parse_switches
from koordlet.cluster.installation import DEFAULTS_FILE, read_installation
from koordlet.features import node_metric
from koordlet.features.cpuset import cpu_sets
from koordlet.host.kernel import Roots
from koordlet.model.forecast import PredictionConfig
from koordlet.model.snapshot import Intervals
from koordlet.nri.plugin import NriConfig
from koordlet.telemetry.audit import AuditConfig

T = TypeVar("T")

_MIN_COLLECT_S = 0.05
_CHECKPOINTS = "/prediction-checkpoints"


def _option(meaning: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=meaning, metavar=metavar)


def _root(meaning: str, in_pod: str, on_host: str) -> Any:
    return _option(f"{meaning} [default: {in_pod} if it exists, else {on_host}]", "DIR")


@dataclasses.dataclass(frozen=True)
class Options:
    output: Annotated[Literal["table", "json"], _option("How to print the result.", None, "--output", "-o")] = "table"
    manifests: Annotated[Path | None, _option("Read the objects from files, not from an API server.", "DIR")] = None
    kubeconfig: Annotated[str, _option("Else KUBECONFIG, the pod's service account or ~/.kube/config.", "FILE")] = ""
    defaults_file: Annotated[
        Path | None, _option(f"Settings below the ConfigMap's. [default: {DEFAULTS_FILE} if it exists]", "FILE")
    ] = None
    feature_gates: Annotated[list[str] | None, _option("Such as CgroupReconcile=true,CPUBurst=false.", "GATES")] = None
    dry_run: Annotated[bool, _option("Report all that would be done, and change nothing.", None, "--dry-run")] = False
    publish_capacity: Annotated[
        Literal["auto", "always", "never"], _option("auto leaves it to a live koord-manager.")
    ] = "auto"
    count_reservations: Annotated[str, _option("Charge Reservations to capacity; watches them all.", "BOOL")] = "false"
    addr: Annotated[str, _option("Where to serve metrics and health.", "HOST:PORT")] = ":9316"
    metrics_token_file: Annotated[
        Path | None, _option("Holds the bearer token with which a client off loopback may see pods' names.", "FILE")
    ] = None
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
    reconcile_interval_seconds: Annotated[str, _option("For burst, memory QoS, resctrl, block I/O, sysctls.", "N")] = (
        "1"
    )
    runtime_hooks_reconcile_interval: Annotated[str, _option("For batch limits and placement.", "DURATION")] = "10s"
    capacity_interval: Annotated[str, _option("For BatchCapacity.", "DURATION")] = "5s"
    cpu_suppress_interval_seconds: Annotated[str, _option("For BECPUSuppress.", "N")] = "1"
    cpu_evict_interval_seconds: Annotated[str, _option("For the three CPU evictions.", "N")] = "1"
    memory_evict_interval_seconds: Annotated[str, _option("For the three memory evictions.", "N")] = "1"
    cpu_evict_cool_time_seconds: Annotated[str, _option("The rest after a start or a CPU eviction.", "N")] = "20"
    memory_evict_cool_time_seconds: Annotated[str, _option("The rest after a memory eviction.", "N")] = "4"
    psi_collector_interval: Annotated[str, _option("For PSICollector.", "DURATION")] = "10s"
    resctrl_collector_interval: Annotated[str, _option("For ResctrlCollector.", "DURATION")] = "10s"
    enable_resctrl_collector: Annotated[str, _option("ResctrlCollector needs this too.", "BOOL")] = "false"
    enable_node_metric_report: Annotated[str, _option("Fill in the node's NodeMetric, if it has one.", "BOOL")] = "true"
    node_topology_sync_interval: Annotated[str, _option("For NodeTopologyReport.", "DURATION")] = "3s"
    disable_unset_cpu_quota: Annotated[str, _option("Let a pinned pod keep its CPU quota.", "BOOL")] = "false"
    enable_nri_runtime_hook: Annotated[str, _option("Set limits before a container starts.", "BOOL")] = "true"
    var_run_root_dir: Annotated[Path | None, _root("The folder above NRI's.", "/host-var-run", "/var/run")] = None
    runtime_hooks_nri_socket_path: Annotated[str, _option("Below that folder.", "PATH")] = "nri/nri.sock"
    runtime_hooks_nri_plugin_name: Annotated[str, _option("As the runtime knows the agent.", "NAME")] = "koordlet_nri"
    runtime_hooks_nri_plugin_index: Annotated[str, _option("Its turn among the plugins.", "NN")] = "00"
    prediction_checkpoint_filepath: Annotated[
        Path | None, _root("The predictor's folder.", _CHECKPOINTS, "one in --state-dir")
    ] = None
    prediction_cold_start_duration: Annotated[str, _option("A younger pod is not predicted.", "DURATION")] = "24h"
    prediction_safety_margin_percent: Annotated[str, _option("Added to each predicted peak.", "N")] = "10"
    prediction_cpu_histogram_decay_halflife: Annotated[str, _option("Of CPU samples.", "DURATION")] = "12h"
    prediction_memory_histogram_decay_halflife: Annotated[str, _option("Of memory samples.", "DURATION")] = "24h"
    prediction_training_interval: Annotated[str, _option("Between the predictor's samples.", "DURATION")] = "1m"
    prediction_model_expiration_duration: Annotated[str, _option("An idle series is dropped.", "DURATION")] = "30m"
    prediction_model_checkpoint_interval: Annotated[str, _option("Between checkpoints.", "DURATION")] = "10m"
    audit_log_dir: Annotated[Path, _option("For AuditEvents.", "DIR")] = Path("/var/log/koordlet")
    audit_verbose: Annotated[str, _option("1: evictions and suppression; 3: writes; 5 or 0: resctrl too.", "N")] = "3"
    audit_max_disk_space_mb: Annotated[str, _option("For the audit log's files together.", "N")] = "16"
    audit_max_events_limit: Annotated[str, _option("The largest page of /events.", "N")] = "2048"
    kube_api_qps: Annotated[str, _option("Requests a second to the API server; 0 or less for no limit.", "N")] = "20"
    kube_api_burst: Annotated[str, _option("Requests above that rate, in one go.", "N")] = "30"
    v: Annotated[int, _option("Log verbosity; 5 adds debugging.", "N", "--v")] = 0

    def config(self, notices: tuple[Notice, ...]) -> Config:
        """Raises InputError, naming the flag."""
        collect_s = self._parsed("collect_res_used_interval", parse_duration_s)
        if 0 < collect_s < _MIN_COLLECT_S:
            raise InputError(f"--collect-res-used-interval: the least is {_MIN_COLLECT_S * 1000:.0f}ms")
        gates = self._gates()
        state_dir = self.state_dir or _default("/host-var-run-koordlet", "/var/run/koordlet")
        return Config(
            roots=Roots(
                cgroup=self.cgroup_root_dir or _default("/host-cgroup", "/sys/fs/cgroup"),
                proc=self.proc_root_dir,
                sys_fs=self.sys_fs_root_dir or _default("/host-sys-fs", "/sys/fs"),
                sys=self.sys_root_dir or _default("/host-sys", "/sys"),
                kubelet=self.var_lib_kubelet_dir,
            ),
            state_dir=state_dir,
            node_name=os.environ.get("NODE_NAME", ""),
            manifests=self.manifests,
            kubeconfig=Path(self.kubeconfig) if self.kubeconfig else None,
            api_qps=self._parsed("kube_api_qps", parse_float),
            api_burst=self._parsed("kube_api_burst", parse_int),
            publish_capacity=self.publish_capacity,
            gates=gates,
            intervals=Intervals(
                collect_s=collect_s,
                reconcile_s=self._parsed("reconcile_interval_seconds", parse_int),
                hooks_s=self._parsed("runtime_hooks_reconcile_interval", parse_duration_s),
                capacity_s=self._parsed("capacity_interval", parse_duration_s),
                pressure_s=self._parsed("psi_collector_interval", parse_duration_s),
                resctrl_s=self._parsed("resctrl_collector_interval", parse_duration_s),
                topology_s=self._parsed("node_topology_sync_interval", parse_duration_s),
                suppress_s=self._parsed("cpu_suppress_interval_seconds", parse_int),
                cpu_evict_s=self._parsed("cpu_evict_interval_seconds", parse_int),
                memory_evict_s=self._parsed("memory_evict_interval_seconds", parse_int),
                cpu_evict_rest_s=self._parsed("cpu_evict_cool_time_seconds", parse_int),
                memory_evict_rest_s=self._parsed("memory_evict_cool_time_seconds", parse_int),
            ),
            address=self._parsed("addr", parse_address),
            token_file=self.metrics_token_file,
            dry_run=self.dry_run,
            count_reservations=self._parsed("count_reservations", parse_bool),
            prediction=self._prediction(),
            checkpoint_dir=self.prediction_checkpoint_filepath or _mounted(_CHECKPOINTS),
            nri=self._nri(),
            audit=self._audit(gates),
            installation=read_installation(self.defaults_file),
            notices=notices,
        )

    def _gates(self) -> Gates:
        gates = self._parsed("feature_gates", lambda texts: resolve_gates(parse_switches(",".join(texts or ()))))
        switched = {
            node_metric.GATE: self._parsed("enable_node_metric_report", parse_bool),
            cpu_sets.LIFTS_QUOTA: not self._parsed("disable_unset_cpu_quota", parse_bool),
            "ResctrlCollector": self._parsed("enable_resctrl_collector", parse_bool)
            and "ResctrlCollector" in gates.open,
        }
        return replace(gates, open=frozenset(g for g in gates.open | switched.keys() if switched.get(g, True)))

    def _prediction(self) -> PredictionConfig:
        return PredictionConfig(
            cold_start_s=self._parsed("prediction_cold_start_duration", parse_duration_s),
            margin_percent=self._parsed("prediction_safety_margin_percent", parse_int),
            cpu_half_life_s=self._parsed("prediction_cpu_histogram_decay_halflife", parse_duration_s),
            memory_half_life_s=self._parsed("prediction_memory_histogram_decay_halflife", parse_duration_s),
            training_s=self._parsed("prediction_training_interval", parse_duration_s),
            expiry_s=self._parsed("prediction_model_expiration_duration", parse_duration_s),
            checkpoint_s=self._parsed("prediction_model_checkpoint_interval", parse_duration_s),
        )

    def _nri(self) -> NriConfig | None:
        index = self.runtime_hooks_nri_plugin_index
        if not re.fullmatch("[0-9]{2}", index):
            raise InputError(f"--runtime-hooks-nri-plugin-index: {quoted(index)} is not two digits")
        folder = self.var_run_root_dir or _default("/host-var-run", "/var/run")
        config = NriConfig(
            folder / self.runtime_hooks_nri_socket_path.lstrip("/"), self.runtime_hooks_nri_plugin_name, index
        )
        return config if self._parsed("enable_nri_runtime_hook", parse_bool) else None

    def _audit(self, gates: Gates) -> AuditConfig | None:
        sizes = ("audit_verbose", "audit_max_disk_space_mb", "audit_max_events_limit")
        config = AuditConfig(self.audit_log_dir, *(self._parsed(name, parse_int) for name in sizes))
        return config if "AuditEvents" in gates.open else None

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
    return _mounted(in_pod) or Path(on_host)


def _mounted(in_pod: str) -> Path | None:
    return Path(in_pod) if os.environ.get("agent_mode") != "hostMode" and os.path.isdir(in_pod) else None  # noqa: SIM112
