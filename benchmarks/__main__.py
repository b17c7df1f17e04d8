"""Measure Playhead beside aimock and mitmproxy, and print the figures against their targets.

A missed target is a result and exits 0. A measurement that fails exits 1.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

from benchmarks import install
from benchmarks.processes import MeasurementFailed
from benchmarks.recorders import Aimock, Mitmproxy, Peer
from benchmarks.report import describe_machine, print_rows
from benchmarks.sections import SECTIONS
from benchmarks.settings import Settings

PEERS = (
    (Aimock, install.AIMOCK_VERSION, install.install_aimock),
    (Mitmproxy, install.MITMPROXY_VERSION, install.install_mitmproxy),
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, metavar="NAME", help="%(choices)s")
    parser.add_argument("--no-peers", action="store_true", help="leave the peers out")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def available_peers() -> list[Callable[[], Peer]]:
    peers = []
    for peer, version, install_peer in PEERS:
        try:
            peers.append(partial(peer, install_peer()))
            print(f"Peer: {peer.name} {version}.")
        except install.PeerUnavailable as error:
            print(f"{peer.name} could not be installed, so it is not measured: {error}")
    return peers


def main() -> int:
    arguments = parse_arguments()
    print(f"# Benchmarks\n\n{describe_machine()}")
    peers = [] if arguments.no_peers else available_peers()
    settings = Settings(arguments.rounds, peers, has_every_peer=len(peers) == len(PEERS))
    print(f"Times are medians over rounds ({settings.rounds}); per request, of a run's mean.\n")

    verdicts, failed = Counter(), []
    for name in arguments.only or SECTIONS:
        title, measure = SECTIONS[name]
        print(f"## {title}\n", flush=True)
        try:
            rows = list(measure(settings))
        except MeasurementFailed as error:
            print(f"The measurement failed.\n\n```\n{error}\n```\n")
            failed.append(name)
        else:
            print_rows(rows)
            verdicts.update(row.verdict for row in rows)

    met, missed, unmeasured = verdicts["met"], verdicts["MISSED"], verdicts["not measured"]
    print(f"Targets: {met} met, {missed} missed, {unmeasured} not measured.")
    if failed:
        print(f"Failed sections: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
