"""Times ptyrecon against other programs, on one core: cd benchmarks && python -m peers PEERS_PYTHON"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import yaml
from error import TARGETS

from peers.case import Case
from peers.programs import SETTINGS, Peer, Ptyrecon, keep_to_one_core
from peers.race import Approach, figures, ratios

PEERS = sorted({name for tuned in SETTINGS.values() for name in tuned})


def _setting(text: str) -> tuple[str, object]:
    name, value = text.split("=")
    return name, yaml.safe_load(value)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__)
    parser.add_argument("interpreter", help="a Python that has peers/requirements.txt installed")
    parser.add_argument("--scans", nargs="+", choices=list(SETTINGS), default=list(SETTINGS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--repeats", default=3, type=int, help="pairs of timed runs; 0 shows only the errors")
    parser.add_argument("--max-epochs", default=12, type=int, help="a program has so many to reach the error")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="replaces one of the peers' settings, to tune them",
    )
    parser.add_argument("--folder", type=Path, help="keeps the scans here for the next time")
    given = parser.parse_args()
    if given.repeats < 0 or given.max_epochs < 1:
        parser.error("--repeats is 0 or more, and --max-epochs is 1 or more")
    if not (found := shutil.which(given.interpreter)):
        parser.error(f"{given.interpreter} is not a program")
    given.interpreter = Path(found).absolute()  # not resolved: a link is what makes a venv
    return given


def _compare(case: Case, given: argparse.Namespace) -> None:
    target = TARGETS[case.name]
    ours = Ptyrecon(case)
    our_approach = Approach.follow(ours.errors(given.max_epochs), target)
    print(f"  ptyrecon: {our_approach}")
    for name in given.peers:
        if name not in SETTINGS[case.name]:
            print(f"  {name}: has no settings for this scan")
            continue
        peer = Peer(case, name, given.interpreter, SETTINGS[case.name][name] | dict(given.set))
        approach = Approach.follow(peer.errors(given.max_epochs), target)
        print(f"  {name}: {approach}")
        # One that falls short gives only a bound, which is not worth repeating.
        repeats = given.repeats if approach.is_reached else min(given.repeats, 1)
        # Back to back, so that a busy machine slows both alike.
        pairs = [(peer.run(approach.epochs), ours.run(our_approach.epochs)) for _ in range(repeats)]
        if pairs:
            their_timings, our_timings = zip(*pairs, strict=True)
            print(f"    {name}: {figures(their_timings, approach.epochs)}")
            print(f"    ptyrecon: {figures(our_timings, our_approach.epochs)}")
            print(f"    {ratios(pairs, target)}")


def main() -> None:
    given = _arguments()
    keep_to_one_core()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in given.scans:
            print(name)
            _compare(Case(name, folder), given)


if __name__ == "__main__":
    main()
