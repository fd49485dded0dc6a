"""Clients that stall, and a log that nobody reads, beside the real daemon."""

import fcntl
import os
import select
import socket
import subprocess
from contextlib import ExitStack, suppress

import psutil

from koordlet.agent import query_socket
from tests.agent.process_kit import daemon, see_a_repair, wait_until
from tests.support.apiserver import wait_for
from tests.support.faulty_agent import Faults

SCRAPE = b"GET /metrics HTTP/1.1\r\n\r\n"


def test_hundreds_of_stalled_scrapers_hold_up_no_tick_and_no_probe(node):
    with daemon(node) as agent, ExitStack() as clients:
        wait_until(node, "job", "quota", "50000")
        process, (host, port) = psutil.Process(agent.process.pid), agent.address.split(":")
        threads, descriptors, rss = process.num_threads(), process.num_fds(), process.memory_info().rss
        # These send nothing, never finish a request, never finish a large one, and never read the response.
        for request in (b"", b"GET /metr", b"GET / HTTP/1.1\r\nX: " + b"x" * 30_000, SCRAPE) * 60:
            with suppress(ConnectionError):
                clients.enter_context(socket.create_connection((host, port), 30)).sendall(request)
            assert process.num_threads() <= threads + 48 + 8  # and some that have just ended
            assert process.num_fds() <= descriptors + 48 + 8

        assert agent.get("/healthz") == (200, "ok\n")
        see_a_repair(node)
        wait_for(lambda: agent.get("/metrics")[0] == 200)
        assert process.memory_info().rss < rss + 16 * 2**20
        assert agent.stop() == 0


def test_a_client_that_drips_its_query_is_disconnected_and_the_next_is_answered(node):
    with daemon(node) as agent, socket.socket(socket.AF_UNIX) as dripping:
        wait_until(node, "job", "quota", "50000")
        dripping.connect(query_socket._address(node.root / "state"))

        def disconnected():
            with suppress(BrokenPipeError):
                dripping.send(b" ")
            return select.select([dripping], [], [], 0.3)[0]

        wait_for(disconnected)
        done = agent.run("explain", "default/job")
        assert (done.returncode, "BatchResource" in done.stdout) == (0, True), done.stderr


def test_a_log_that_nobody_reads_holds_up_nothing_and_its_losses_are_counted(node):
    agent, (reading, writing) = daemon(node), os.pipe()
    Faults(agent, node.root, {"koordlet.telemetry.log_spool.MAX_QUEUED_CHARS": 1000})
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096))
    with subprocess.Popen(agent.command, stderr=writing, env=agent.environment) as process:
        try:
            for _ in range(2):
                see_a_repair(node)
            log = b""
            while b"dropped log lines" not in log:
                assert select.select([reading], [], [], 30)[0], log
                log += os.read(reading, 65536)
            assert b"msg=starting" in log

            with open(f"/proc/self/fd/{writing}", "wb", buffering=0) as again:
                os.set_blocking(again.fileno(), False)
                while again.write(b"\n"):
                    pass
            see_a_repair(node)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(reading)
            os.close(writing)
    assert node.read()["web", "burst"] == "0"
