"""Film the person at the image's center from behind, from their left, and then in an orbit.

Start `uav-follow run sim auto_start:=false`, and then run `python examples/film_mission.py`.
"""

import argparse
import sys

from uav_follow.ros.mission.client import MissionClient, MissionError


def fly_mission(drone: MissionClient, point: list[float], shot_duration_s: float) -> None:
    shots = [
        ("angle", {"point": point, "angle_deg": 0}),
        # A goal without a target keeps the person, and replaces the running goal without a stop.
        ("angle", {"angle_deg": 90}),
        ("orbit", {"height_m": 18}),
    ]
    for shot, options in shots:
        goal = drone.follow(shot, **options)
        for feedback in goal:
            if feedback.followed_s >= shot_duration_s:
                print(f"{shot}: {feedback.state} ({feedback.reason_code})", flush=True)
                break
    position = goal.cancel().last_position
    print(f"last seen at {position.latitude_deg:.6f}, {position.longitude_deg:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--point", type=float, nargs=2, default=[640, 345], help="a pixel on the person")
    parser.add_argument("--seconds", type=float, default=15, help="the duration of each shot")
    arguments = parser.parse_args()
    try:
        with MissionClient() as drone:
            fly_mission(drone, arguments.point, arguments.seconds)
    except (MissionError, TimeoutError) as error:
        sys.exit(f"the mission failed: {error}")


if __name__ == "__main__":
    main()
