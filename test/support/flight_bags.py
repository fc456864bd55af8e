"""Recordings of flights, built message by message."""

import re
from pathlib import Path

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import get_types_from_msg

from support.foreign_bags import write_bag
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.type_store import create_standard_type_store


class BagBuilder:
    """Builds a bag with the recorder's topic names. Omitted fields are zero."""

    def __init__(self, *, has_reason_codes=True):
        self.types, self.entries = create_standard_type_store(), []
        for name in (
            "Reason",
            "Calibration",
            "TargetBox",
            "TargetEstimate",
            "FollowStatus",
            "FollowPlan",
            "OperatorRequest",
        ):
            text = (Path(__file__).parents[2] / "msg" / f"{name}.msg").read_text()
            if not has_reason_codes:
                text = re.sub(r"(?m)^(string reason_code|Reason\[\] reasons)$", "", text)
            self.types.register(get_types_from_msg(text, f"uav_follow/msg/{name}"))
        interfaces = Path(layout.__file__).parent / "interfaces"
        text = (interfaces / "mavros_msgs/msg/PositionTarget.msg").read_text()
        self.types.register(get_types_from_msg(text, "mavros_msgs/msg/PositionTarget"))

    def add(self, role, time_s, latency_s=0.0, **fields):
        sec, nanosec = divmod(round(time_s * 1e9), 10**9)
        name = layout.ROLE_TYPES[role]
        message = self._build_message(name, {"header": {"stamp": {"sec": sec, "nanosec": nanosec}}, **fields})
        serialized = self.types.serialize_cdr(message, name)
        self.entries.append(
            (layout.get_stored_topic(role, "/a"), name, round((time_s + latency_s) * 1e9), serialized)
        )

    def add_observation(self, time_s, selection=1, *, has_gps=True, east_m=5.0, pose_source=""):
        self.add(layout.BOX, time_s, 0.02, state="tracking")
        estimate_fields = {
            "position": {"x": east_m},
            "pose_source": pose_source,
            "covariance": 4 * np.eye(6).ravel(),
            "selection": selection,
        }
        self.add(layout.ESTIMATE, time_s, 0.03, valid=True, track_state="tracking", **estimate_fields)
        if has_gps:
            self.add(layout.TARGET_FIX, time_s, 0.025, latitude=-33.5, longitude=151.25, altitude=40.0)

    def write(self, directory):
        return write_bag(directory / "bag", self.entries, self.types)

    def _build_message(self, name, fields):
        values = {}
        for field, (node_type, detail) in self.types.fielddefs[name][1]:
            if node_type == Nodetype.NAME:
                values[field] = self._build_message(detail, fields.get(field, {}))
            elif node_type == Nodetype.SEQUENCE and detail[0][0] == Nodetype.BASE:
                values[field] = np.zeros(0)
            elif node_type == Nodetype.SEQUENCE:
                values[field] = [self._build_message(detail[0][1], item) for item in fields.get(field, ())]
            else:
                zero = (
                    np.zeros(detail[1]) if node_type == Nodetype.ARRAY else "" if detail[0] == "string" else 0
                )
                values[field] = fields.get(field, zero)
        return self.types.types[name](**values)
