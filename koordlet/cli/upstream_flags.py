"""The flags of Koordinator's Go agent that this one accepts and does not act on."""

from collections.abc import Callable

from msgspec import Struct

from koordlet.cli.go_values import parse_bool, parse_duration_s, parse_float, parse_int


class Flag(Struct, frozen=True):
    parse: Callable[[str], object]
    default: str
    needless: bool = False  # it configures something that this agent does without, so no value earns a warning


def _flags(parse: Callable[[str], object], text: str, *, needless: bool = False) -> dict[str, Flag]:
    pairs = (word.partition("=") for word in text.split())
    return {name: Flag(parse, default, needless) for name, _, default in pairs}


# Log formatting, the sample store, the kubelet's and the runtimes' endpoints, and roots that are never read.
_NEEDLESS = {
    **_flags(
        parse_bool,
        """logtostderr alsologtostderr add_dir_header one_output skip_headers skip_log_headers kubelet-insecure-tls
        disable-query-kubelet-config enable-pod-taskids tsdb-enable-prometheus-metric enable-pagecache-collector
        only-evict-by-api""",
        needless=True,
    ),
    **_flags(
        parse_int,
        """log_file_max_size kubelet-read-only-port metric-gc-interval-seconds metric-expire-seconds tsdb-stripe-size
        tsdb-max-bytes tsdb-wal-segment-size tsdb-max-block-chunk-segment-size tsdb-head-chunks-write-buffer-size
        resource-force-update-seconds""",
        needless=True,
    ),
    **_flags(
        parse_duration_s,
        """kubelet-sync-interval kubelet-sync-timeout report-interval collect-sys-metric-outdated-interval
        collect-node-cpu-info-interval collect-node-storage-info-interval tsdb-retention-duration
        tsdb-min-block-duration tsdb-max-block-duration""",
        needless=True,
    ),
    **_flags(
        str,
        """stderrthreshold vmodule log_backtrace_at configmap-name configmap-namespace var-run-root-dir
        run-root-dir containerd-endpoint docker-endpoint pouch-endpoint default-runtime-type
        kubelet-preferred-address-type tsdb-path""",
        needless=True,
    ),
}

_NOT_IMPLEMENTED = {
    **_flags(
        parse_bool,
        """enable-pprof=false enable-node-metric-report=true xpu-enforce-collect-from-device-infos=false
        enable-resctrl-collector=false enable-nri-runtime-hook=true disable-unset-cpu-quota=false""",
    ),
    **_flags(
        parse_int,
        """runtime-hooks-nri-backoff-steps=2147483647
        prediction-safety-margin-percent=10 prediction-model-checkpoint-max-per-step=12 audit-verbose=3
        audit-max-disk-space-mb=16 audit-max-concurrent-readers=4 audit-max-events-limit=2048""",
    ),
    **_flags(parse_float, "runtime-hooks-nri-backoff-factor=2"),
    **_flags(
        parse_duration_s,
        """node-topology-sync-interval=3s cpi-collector-interval=1m collect-cpi-timewindow=10s
        coldpage-collector-interval=5s resctrl-collector-interval=10s runtime-hooks-nri-connect-timeout=6s
        runtime-hooks-nri-backoff-duration=1s runtime-hooks-nri-backoff-cap=4611686018427387903ns
        prediction-cold-start-duration=24h prediction-cpu-histogram-decay-halflife=12h
        prediction-memory-histogram-decay-halflife=24h prediction-training-interval=1m
        prediction-model-expiration-duration=30m prediction-model-checkpoint-interval=10m""",
    ),
    **_flags(
        str,
        """log_dir log_file pprof-addr=:9317 hami-core-library-directory-path=/usr/local/vgpu/libvgpu.so
        pod-resources-proxy-path=/var/run/koordlet/pod-resources
        xpu-device-infos-dir=/var/run/koordlet/xpu-device-infos/
        qos-extension-plugins runtime-hooks-network=unix runtime-hooks-addr=/host-var-run-koordlet/koordlet.sock
        runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock runtime-hooks-config-path=/host-etc-hookserver/
        runtime-hooks-failure-policy=Ignore runtime-hooks-plugin-failure-policy=Ignore runtime-hooks-disable-stages
        runtime-hooks-nri-socket-path=nri/nri.sock runtime-hooks-nri-plugin-name=koordlet_nri
        runtime-hooks-nri-plugin-index=00 prediction-checkpoint-filepath=/prediction-checkpoints
        audit-log-dir=/var/log/koordlet""",
    ),
}

IDLE_FLAGS = _NEEDLESS | _NOT_IMPLEMENTED
