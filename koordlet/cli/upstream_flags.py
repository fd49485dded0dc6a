"""The flags of Koordinator's Go agent that this one accepts and does not act on."""

from collections.abc import Callable
from posixpath import normpath

from msgspec import Struct

from koordlet.api.durations import parse_duration_s
from koordlet.cli.go_values import parse_bool, parse_float, parse_int


class Flag(Struct, frozen=True):
    parse: Callable[[str], object]
    default: str
    needless: bool = False  # it configures something that this agent does without, so no value causes a warning


def _flags(parse: Callable[[str], object], text: str, *, needless: bool = False) -> dict[str, Flag]:
    pairs = (word.partition("=") for word in text.split())
    return {name: Flag(parse, default, needless) for name, _, default in pairs}


# Log formatting, the sample store, the kubelet's and the runtimes' endpoints, pacing, and roots that are never read.
_NEEDLESS = {
    **_flags(
        parse_bool,
        """logtostderr alsologtostderr add_dir_header one_output skip_headers skip_log_headers kubelet-insecure-tls
        enable-pod-taskids tsdb-enable-prometheus-metric enable-pagecache-collector only-evict-by-api""",
        needless=True,
    ),
    **_flags(
        parse_int,
        """log_file_max_size kubelet-read-only-port metric-gc-interval-seconds metric-expire-seconds tsdb-stripe-size
        tsdb-max-bytes tsdb-wal-segment-size tsdb-max-block-chunk-segment-size tsdb-head-chunks-write-buffer-size
        resource-force-update-seconds prediction-model-checkpoint-max-per-step audit-max-concurrent-readers
        runtime-hooks-nri-backoff-steps""",
        needless=True,
    ),
    **_flags(
        parse_duration_s,
        """kubelet-sync-interval kubelet-sync-timeout report-interval collect-sys-metric-outdated-interval
        collect-node-cpu-info-interval collect-node-storage-info-interval tsdb-retention-duration
        tsdb-min-block-duration tsdb-max-block-duration runtime-hooks-nri-connect-timeout
        runtime-hooks-nri-backoff-duration runtime-hooks-nri-backoff-cap""",
        needless=True,
    ),
    **_flags(parse_float, "runtime-hooks-nri-backoff-factor", needless=True),
    **_flags(
        str,
        """stderrthreshold vmodule log_backtrace_at configmap-name configmap-namespace
        run-root-dir containerd-endpoint docker-endpoint pouch-endpoint default-runtime-type
        kubelet-preferred-address-type tsdb-path""",
        needless=True,
    ),
}

_NOT_IMPLEMENTED = {
    **_flags(parse_bool, "enable-pprof disable-query-kubelet-config xpu-enforce-collect-from-device-infos"),
    **_flags(parse_duration_s, "cpi-collector-interval=1m collect-cpi-timewindow=10s coldpage-collector-interval=5s"),
    **_flags(
        str,
        """log_dir log_file pprof-addr=:9317 qos-extension-plugins runtime-hooks-network=unix
        runtime-hooks-failure-policy=Ignore runtime-hooks-plugin-failure-policy=Ignore runtime-hooks-disable-stages""",
    ),
    **_flags(
        normpath,  # upstream's own manifest spells one of these with a doubled slash
        """hami-core-library-directory-path=/usr/local/vgpu/libvgpu.so
        pod-resources-proxy-path=/var/run/koordlet/pod-resources xpu-device-infos-dir=/var/run/koordlet/xpu-device-infos
        runtime-hooks-addr=/host-var-run-koordlet/koordlet.sock runtime-hooks-config-path=/host-etc-hookserver
        runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock""",
    ),
}

IDLE_FLAGS = _NEEDLESS | _NOT_IMPLEMENTED
