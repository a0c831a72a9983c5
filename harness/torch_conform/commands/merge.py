"""Join the shards of a run into one report, with one exit code."""

import argparse
from contextlib import closing
from pathlib import Path

from torch_conform.commands.run import finish
from torch_conform.results.merge import merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="each shard's folder")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")


def main(arguments: argparse.Namespace) -> int:
    with closing(merge(arguments.runs, arguments.out)) as journal:
        return finish(journal)
