"""Runs `top`: where its frames come from, and the terminal."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from cgroups.errors import CgroupError
from koordlet.agent.oneshot import load_cluster, passes
from koordlet.agent.wiring import Config, open_host
from koordlet.host.kernel import HostError
from koordlet.insight.asking import ask_agent, require_ready
from koordlet.insight.documents import Frame
from koordlet.insight.meter import Meter
from koordlet.insight.questions import AboutUse, Answer, answer
from koordlet.insight.top_data import HISTORY_SAMPLES, TopData
from koordlet.insight.top_screen import ORDERS, View, draw

REFRESH_S = 2
_WINDOW_S = 1  # of a single frame's throttling, and the minimum between its queries
_MAX_WARM_UP_S = 30
_ANSWER_S = 3  # keys wait for no longer
_POLL_S = 0.2  # for a new size

Take = Callable[[], TopData]


@contextmanager
def censuses(config: Config) -> Iterator[Take]:
    """Yield a source of data: the running agent, or else a preview. It never switches between the two."""

    def from_agent() -> TopData:
        if (found := ask_agent(config.state_dir, AboutUse(), _ANSWER_S)) is None:
            raise HostError("the agent has stopped")
        return _census(found)

    if found := ask_agent(config.state_dir, AboutUse()):
        require_ready(found)
        yield from_agent
        return
    host, cluster = open_host(config), load_cluster(config)
    with passes(config, host, cluster, dry_run=True) as inspect, closing(cluster.source):
        cluster.source.follow(lambda: None)
        yield lambda: _census(answer(inspect(), AboutUse()))


def one_frame(take: Take) -> Frame:
    """Return one frame. Rates take two readings, and the agent may only now begin to sample pods."""
    meter, census = Meter(), take()
    meter.complete(census)
    deadline_s = time.monotonic() + _MAX_WARM_UP_S
    while True:
        time.sleep(_WINDOW_S)
        census = take()
        if census.warm or time.monotonic() > deadline_s:
            return meter.complete(census)


def print_frame(console: Console, frame: Frame) -> None:
    for line in draw(frame, View(console.width, ascii_only=console.options.ascii_only)):
        console.print(line, soft_wrap=True)


def watch(console: Console, take: Take) -> None:
    """Redraw until q or Ctrl-C. While the agent is away, the last frame stays."""
    meter, view = Meter(), View(0, ascii_only=console.options.ascii_only)
    frame, due_s, drawn = meter.complete(take()), time.monotonic() + _WINDOW_S, None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the terminal is put back
    with suppress(KeyboardInterrupt), _keyboard() as read_keys, console.screen() as screen:
        while True:
            if time.monotonic() >= due_s:
                try:
                    frame = meter.complete(take())
                    view = replace(view, error="", offered=_offered(view, frame))
                except (HostError, CgroupError) as error:
                    cause = str(error).split("\n")[0]
                    view = replace(view, error=f"These figures are old: {cause}. Trying again.")
                due_s, drawn = time.monotonic() + REFRESH_S, None
            view = replace(view, width=console.width, height=console.height)
            if view != drawn:
                screen.update(Text("\n", no_wrap=True, overflow="crop").join(draw(frame, view)))
                drawn = view
            for key in read_keys():
                if key == "q":
                    return
                view = replace(view, order=key) if key in ORDERS else view


def _offered(view: View, frame: Frame) -> dict[str, tuple[int, ...]]:
    known = (each for each in frame.capacity if each.offered is not None)
    return {c.resource: (*view.offered.get(c.resource, ()), c.offered or 0)[-HISTORY_SAMPLES:] for c in known}


def _census(found: Answer) -> TopData:
    census = require_ready(found)
    assert isinstance(census, TopData)
    return census


@contextmanager
def _keyboard() -> Iterator[Callable[[], str]]:
    """Yield a function that waits briefly for keys. `kubectl exec -t` without -i has no keyboard."""

    def no_keys() -> str:
        time.sleep(_POLL_S)
        return ""

    def read_keys() -> str:
        if not select.select([sys.stdin], [], [], _POLL_S)[0]:
            return ""
        return os.read(sys.stdin.fileno(), 64).decode(errors="ignore").lower() or "q"  # the terminal has gone

    if not (sys.stdin and sys.stdin.isatty()):
        yield no_keys
        return
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin, termios.TCSANOW)
        yield read_keys
    finally:
        with suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
