#!/bin/bash
# Generate this directory's contents in the current, empty directory. See README.md.
# Usage: generate.sh CHECKOUT_OF_738f31a PYTHON
set -euo pipefail
checkout=$1 python=$2
export PYTHONPATH=$checkout ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST
uav_follow() { "$python" -m uav_follow "$@"; }

mkdir config expected
cp "$checkout"/config/*.yaml config
uav_follow simulate run --seed 1 duration_s:=10 width:=640 height:=360 fps:=5 tracker:=follow --trace trace.csv
uav_follow report trace.csv --out page.html --csv expected/trace_track.csv > expected/trace_report.txt

uav_follow export walk run --out dataset --size 320x180 --seconds 0.2
uav_follow evaluate dataset --tracker follow mosse --jobs 1 --out results --json expected/scores.json
uav_follow bag dataset/test/"$(head -1 dataset/test/list.txt)" --out converted_bag \
  height_m:=22 camera_pitch_deg:=50 heading_deg:=90 horizontal_fov_deg:=60

uav_follow run sim scenario:=run duration_s:=6 width:=192 height:=120 fov_deg:=24 fps:=5 soft_ground:=true \
  tracker:=follow max_speed_mps:=6 gate_margin:=0.25 use_sim_time:=true console_port:=0 \
  record:=recordings record_images:=jpeg
mv recordings/* recorded_bag
uav_follow report recorded_bag --out page.html --csv expected/recorded_bag_track.csv > expected/recorded_bag_report.txt
rm -r recordings page.html
sed -i '/^page:/d; /^csv:/d' expected/*_report.txt

"$python" - <<'PYTHON'
import json
from pathlib import Path

from uav_follow.ros.graph import describe_graph
from uav_follow.sources.playback import Playback, ReplayParameters


def write_json(name, value):
    Path("expected", name).write_text(json.dumps(value, sort_keys=True) + "\n")


def get_parameters(mode, **arguments):
    return {process.node: process.parameters for process in describe_graph(mode, arguments)}


for mode in ("follow", "sim", "gazebo", "replay"):
    source = {"source": "converted_bag"} if mode == "replay" else {}
    write_json(f"{mode}_parameters.json", get_parameters(mode, params_file=f"config/{mode}.yaml", **source))
for bag in ("recorded_bag", "converted_bag"):
    write_json(f"{bag}_parameters.json", get_parameters("replay", source=bag))
    steps = [
        [
            round(moment.time_s, 6),
            len(moment.messages),
            moment.frame and round(moment.frame.stamp_s, 6),
            [[each.action, each.box and list(each.box), each.stamp_s, each.is_point] for each in moment.requests],
        ]
        for moment in Playback(ReplayParameters(source=bag)).moments()
    ]
    write_json(f"{bag}_steps.json", steps)
PYTHON

outputs="trace.csv dataset results converted_bag recorded_bag"
tar --create --xz --owner=0 --group=0 --numeric-owner --file outputs.tar.xz $outputs
rm -r $outputs
