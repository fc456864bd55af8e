"""Install Gazebo Harmonic from conda-forge into the user's cache directory, unless it is installed."""

import shutil
import subprocess
import sys

from uav_follow.sim.gazebo.processes import find_gazebo, get_cache_prefix

PACKAGES = ("gz-sim8", "gz-sim8-python", "gz-math7-python", "gz-msgs11-python", "mesalib")


def main() -> None:
    if find_gazebo():
        return
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        sys.exit(
            "Gazebo is missing: install micromamba and run this again, or install "
            "gz-harmonic and python3-gz-sim8 from Gazebo's apt repository"
        )
    prefix = get_cache_prefix()
    print(f"Setting up: Gazebo Harmonic, 3 GB in {prefix}", flush=True)
    # An existing prefix is left over from an interrupted installation.
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ("--override-channels", "--channel", "conda-forge")
    subprocess.run([installer, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *PACKAGES])
    if not find_gazebo():
        sys.exit(f"{installer} could not install Gazebo; install gz-harmonic and python3-gz-sim8 with apt")


if __name__ == "__main__":
    main()
