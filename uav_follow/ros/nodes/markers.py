"""RViz markers of the camera footprint, the margin, the target's prediction and the geofence."""

import numpy as np
from builtin_interfaces.msg import Duration
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from uav_follow.console.overlay_geometry import compute_map_geometry
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages import topic_names
from uav_follow.messages.cache import LatestMessageCache
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.follow import FollowPlan
from uav_follow.messages.vehicle import Home
from uav_follow.ros.base.node import FollowNode
from uav_follow.ros.conversions import qos
from uav_follow.ros.conversions.primitives import create_header, to_point

_LIFETIME = Duration(sec=1)
_LINE_WIDTH_M = 0.15
_RGB_BY_NAMESPACE = {
    "footprint": (0.2, 0.6, 1.0),
    "margin": (1.0, 1.0, 1.0),
    "prediction": (1.0, 0.85, 0.0),
    "uncertainty": (0.2, 0.9, 0.4),
    "fence": (1.0, 0.2, 0.2),
}


class MarkerPublisher:
    """Publishes the markers once per new estimate, and only while the topic has a subscriber."""

    def __init__(self, node: FollowNode, map_frame: str) -> None:
        self._map_frame = map_frame
        self._cache = LatestMessageCache()
        self._published_estimate: TargetEstimate | None = None
        self._publisher = node.create_publisher(MarkerArray, topic_names.MARKERS, qos.DEFAULT)

    def store_message(self, message: object) -> None:
        # The markers do not depend on a message's age.
        self._cache.store_message(message, now_s=0.0)

    def publish_markers(self) -> None:
        get_latest = self._cache.get_latest
        estimate = get_latest(TargetEstimate)
        if (
            not (estimate and self._publisher.get_subscription_count())
            or estimate is self._published_estimate
        ):
            return
        self._published_estimate = estimate
        geometry = compute_map_geometry(
            estimate, get_latest(CameraModel), get_latest(FollowPlan), get_latest(Home)
        )
        polylines = {
            "footprint": _close_polygon(geometry.footprint),
            "margin": _close_polygon(geometry.margin),
            "prediction": geometry.prediction,
            "uncertainty": _close_polygon(geometry.uncertainty),
            "fence": _close_polygon(geometry.geofence),
        }
        markers = [self._create_marker(name, points, estimate.stamp_s) for name, points in polylines.items()]
        self._publisher.publish(MarkerArray(markers=markers))

    def _create_marker(self, namespace: str, points_enu: Array, stamp_s: float) -> Marker:
        red, green, blue = _RGB_BY_NAMESPACE[namespace]
        marker = Marker(
            header=create_header(stamp_s, self._map_frame),
            ns=namespace,
            type=Marker.LINE_STRIP,
            action=Marker.ADD if len(points_enu) > 1 else Marker.DELETE,
            color=ColorRGBA(r=red, g=green, b=blue, a=1.0),
            lifetime=_LIFETIME,
            points=[to_point(point) for point in points_enu],
        )
        marker.scale.x = _LINE_WIDTH_M
        return marker


def _close_polygon(vertices: Array) -> Array:
    return np.concatenate([vertices, vertices[:1]])
