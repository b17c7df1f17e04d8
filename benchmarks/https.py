"""Outside calls through the proxy, beside mitmproxy, and what capture adds to an agent's start."""

import json
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.processes import Command, MeasurementFailed, free_port, run, serving
from benchmarks.recorders import PLAYHEAD, Mitmproxy
from benchmarks.report import Row, show
from benchmarks.settings import Settings, medians
from tests.support.shop import Shop

CALLS = 500
STARTS_PER_ROUND = 5
WITHOUT_CAPTURE = (
    "from playhead.runner.agent_run import AgentRun;"
    " AgentRun.child_variables = property(lambda run: run.variables);"
)
WITH_CAPTURE = "from playhead.runner.agent_run import AgentRun;"


def measure(settings: Settings) -> Iterator[Row]:
    programs = []
    for create in settings.peers:
        with create() as peer:
            programs += [peer.program] if isinstance(peer, Mitmproxy) else []
    figures = medians(_round(*programs) for _ in range(settings.rounds))
    print(
        f"{CALLS} different requests on one connection, each with an answer of 2 KB. Straight to "
        f"the host, one takes {show(figures['direct'], 'ms')}.\n"
    )
    for measure, key, ratio in (
        ("Per replayed request", "replayed", 1 / 3),
        ("Added per recorded request", "added", 1 / 2),
    ):
        against = ("mitmproxy", figures[f"their {key}"]) if programs else None
        yield Row(measure, "ms", figures[key], against, max_ratio=ratio)
    few, many = (_with_cookies(calls) for calls in (CALLS // 5, CALLS * 2))
    label = f"Recorded with a new cookie in each answer, {CALLS * 2:,} requests"
    yield Row(label, "ms", many, (f"{CALLS // 5} requests", few), max_ratio=1.5)
    starts = medians(_starts() for _ in range(settings.rounds * STARTS_PER_ROUND))
    for verb, added in starts.items():
        yield Row(f"Capture adds to an agent's start, in `{verb}`", "ms", added, at_most=0.05)


def _round(mitmdump: Path | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="playhead-bench-") as name, Shop(Path(name)) as shop:
        folder, answer = Path(name), json.dumps({"text": "word " * 400}).encode()
        shop.routes["/order"] = lambda handler: handler.reply(
            answer, headers=[("content-type", "application/json")]
        )

        def client(wrapper: Command = (), visits: int = CALLS, **variables: str) -> float:
            shop.visits.clear()
            command = [*wrapper, sys.executable, "-m", "benchmarks.https_client", shop.host, CALLS]
            given = shop.env | {"PLAYHEAD_STORE": str(folder / "store")} | variables
            seconds = float(run(command, given).stdout)
            if len(shop.visits) != visits:
                raise MeasurementFailed(f"The host had {len(shop.visits)} requests, not {visits}.")
            return seconds

        def through_mitmproxy(mode: Command, visits: int) -> float:
            port, own = free_port(), folder / "mitmproxy"
            options = f"confdir={own}", f"ssl_verify_upstream_trusted_ca={shop.authority}"
            command = [mitmdump, "-q", "--listen-host", "127.0.0.1", "-p", port, *mode]
            with serving([*command, *(w for each in options for w in ("--set", each))], port):
                trusted = str(own / "mitmproxy-ca-cert.pem")
                return client(
                    (), visits, HTTPS_PROXY=f"http://127.0.0.1:{port}", SSL_CERT_FILE=trusted
                )

        figures = {"direct": (direct := client())}
        figures["added"] = client([PLAYHEAD, "record", "--name", "bench", "--"]) - direct
        figures["replayed"] = client([PLAYHEAD, "replay", "bench", "--"], visits=0)
        if mitmdump:
            offline = ["--set", "server_replay_extra=kill", "--set", "connection_strategy=lazy"]
            figures["their added"] = through_mitmproxy(["-w", folder / "flows"], CALLS) - direct
            figures["their replayed"] = through_mitmproxy(["-S", folder / "flows", *offline], 0)
        return figures


def _with_cookies(calls: int) -> float:
    """Each is a new secret, which an earlier step might hold."""
    with tempfile.TemporaryDirectory(prefix="playhead-bench-") as name, Shop(Path(name)) as shop:
        shop.routes["/order"] = lambda handler: handler.reply(
            b"word " * 400, headers=[("set-cookie", f"session={secrets.token_hex()}")]
        )
        client = [sys.executable, "-m", "benchmarks.https_client", shop.host, calls]
        variables = shop.env | {"PLAYHEAD_STORE": f"{name}/store"}
        return float(run([PLAYHEAD, "record", "--", *client], variables).stdout)


def _starts() -> Mapping[str, float]:
    """No option turns capture off, so the floor is the command with its variables left out."""
    with tempfile.TemporaryDirectory(prefix="playhead-bench-") as name, Shop(Path(name)) as shop:
        variables = shop.env | {"PLAYHEAD_STORE": f"{name}/store"}
        client = [sys.executable, "-m", "benchmarks.https_client", shop.host, 1, 0]
        run([PLAYHEAD, "record", "--name", "bench", "--", *client], variables)
        agent = [sys.executable, "-c", "import time; print(time.monotonic())"]

        def until_agent(prelude: str, *verb: str) -> float:
            script = f"import gc; gc.disable(); {prelude} from playhead.cli import main; main()"
            began = time.monotonic()
            # It makes no call, which fails the run.
            done = run([sys.executable, "-c", script, *verb, "--", *agent], variables, 1)
            return float(done.stdout) - began

        return {
            verb[0]: until_agent(WITH_CAPTURE, *verb) - until_agent(WITHOUT_CAPTURE, *verb)
            for verb in (["record"], ["replay", "bench"])
        }
