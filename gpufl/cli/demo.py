"""Capture three small kernels with every pass and print the report."""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", help="keep the capture in DIR")


def run(arguments: argparse.Namespace) -> int:
    from gpufl.tools.demo.command import run_demo

    return run_demo(arguments.output)
