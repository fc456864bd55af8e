"""A script that records blank frames to the directory in its first argument, until it is killed."""

import itertools
import sys
import time
from pathlib import Path

from uav_follow.sources.bags import layout, writer
from uav_follow.sources.bags.type_store import create_standard_type_store
from uav_follow.sources.bags.writer import BagTopics

if __name__ == "__main__":
    writer.FILE_PERIOD_S = 0.1
    bag = writer.Recording(
        Path(sys.argv[1]), BagTopics(create_standard_type_store(), ""), layout.BagCustomData()
    )
    for time_ns in itertools.count():
        bag.add_message(layout.IMAGE, time_ns, bytes(50_000))
        time.sleep(0.005)
