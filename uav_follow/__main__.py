"""The entry point of `python -m uav_follow`."""

import sys

from uav_follow.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
