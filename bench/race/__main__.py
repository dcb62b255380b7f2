"""The race's command line."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from race import report
from race.works import WORKS, Track


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Races ryarn against Hadoop YARN, Slurm, Nomad, HyperQueue, containerd and others.",
        epilog="A missed goal is printed as one. The exit status is 1 only if something broke.",
    )
    parser.add_argument("--only", choices=WORKS, action="append", help="may be repeated")
    parser.add_argument(
        "--rounds", type=int, help="for every work (default: 5, or 3 if it is slow)"
    )
    parser.add_argument("--corpus", type=Path, help="the word counts' text, plain or gzipped")
    parser.add_argument("--json", action="store_true", help="print a list in place of the table")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the ratios too")
    parser.add_argument("--check-only", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.only = [name for name in WORKS if name in (args.only or WORKS)]
    data = Path(os.environ.get("RYARN_TEST_DATA", Path(__file__).parents[3] / "shared"))
    args.corpus = args.corpus or data / "traces/corpus.txt.gz"
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if {"corpus", "gigabyte", "small-java", "large-java"} & set(
        args.only
    ) and not args.corpus.is_file():
        parser.error(f"there is no {args.corpus}; name a few megabytes of text with --corpus")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent} for the chart")
    if os.geteuid() != 0:
        parser.error("run it as root: Nomad and ryarn's cgroups need that")
    return args


def main() -> None:
    args = arguments()
    if args.check_only:
        return
    rows = []
    for name in args.only:
        with tempfile.TemporaryDirectory(prefix="race-") as folder:
            found = WORKS[name](Track(Path(folder), args.rounds, args.corpus))
        print(report.table(found), file=sys.stderr, flush=True)
        rows += found
    print(json.dumps([asdict(row) for row in rows], indent=2) if args.json else report.table(rows))
    if args.chart:
        args.chart.write_text(report.chart(rows))


if __name__ == "__main__":
    main()
