"""The benchmarks behind `uav-follow bench NAME`, and the options that the timing benchmarks share."""

import argparse

SIZES = {"720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}


def add_timing_arguments(parser: argparse.ArgumentParser, seconds: float) -> None:
    add = parser.add_argument
    add("--sizes", nargs="+", choices=SIZES, default=list(SIZES), help="the image sizes (default: all)")
    add("--seconds", type=float, default=seconds, help=f"the duration at each size (default: {seconds:g})")
    add("--seed", type=int, default=4242, help="the random seed of the simulated walk")
    add("--tracker", default="auto", help="the tracker to compare with CSRT (default: auto)")
