"""The ground check, which verifies the configured camera mount with a marker at a measured position."""

import math
from typing import Any

import cv2
import numpy as np

from uav_follow.doctor.finding import Finding, create_failure, create_pass
from uav_follow.doctor.graph_checks import GraphSnapshot
from uav_follow.errors import EnvironmentSetupError
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import Pose
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.picture import Frame, Image
from uav_follow.vision.tone_mapping import convert_to_bgr8

MARKER_ID = 7
# From 15 m at 45 degrees, this displaces the target by 1 m. A tape measure resolves about half of it.
TOLERANCE_DEG = 2.0
_SUBJECT = "mount"


def draw_marker(side_px: int = 1200) -> Image:
    """Return an image of the ArUco marker with its white border."""
    # OpenCV 4.7 renamed both this and the detector.
    draw = getattr(_get_aruco_module(), "generateImageMarker", None) or _get_aruco_module().drawMarker
    return np.pad(draw(_get_marker_dictionary(), MARKER_ID, side_px), side_px // 6, constant_values=255)


def check_mount(snapshot: GraphSnapshot, ahead_m: float, below_m: float) -> Finding:
    """Compare the marker's bearing with its position, `ahead_m` forward of and `below_m` below the camera."""
    frame, camera, estimate = (
        snapshot.cache.get_latest(Frame),
        snapshot.cache.get_latest(CameraModel),
        snapshot.cache.get_latest(TargetEstimate),
    )
    if not (frame and camera and estimate and estimate.vehicle_pose) or estimate.problem:
        return create_failure(
            _SUBJECT, "the check needs an image, a calibration and the camera's pose", "see above"
        )
    if estimate.calibration.warning:
        text = "the camera's pose includes in-flight corrections, which would hide the error"
        return create_failure(_SUBJECT, text, "correct the parameters, restart, and check again")
    corners_px = _find_marker(frame.image)
    if corners_px is None:
        return create_failure(
            _SUBJECT, "the marker is not in the image", "lay it flat, fully visible, near the image center"
        )
    camera = estimate.calibration.correct_camera(camera.scale_to(frame.image.shape[1], frame.image.shape[0]))
    rays = camera.unproject_rays(corners_px)
    # The diagonals intersect at the marker's true center; perspective biases the mean of the corners.
    center = np.cross(np.cross(rays[0], rays[2]), np.cross(rays[1], rays[3]))
    heading = Pose.from_euler(np.zeros(3), yaw_rad=estimate.vehicle_pose.yaw_rad)
    forward, left, up = heading.to_child(estimate.camera_pose.rotation @ (center / center[2]))
    pitch_error_deg = math.degrees(math.atan2(-up, forward) - math.atan2(below_m, ahead_m))
    lateral_error_deg = math.degrees(math.atan2(left, math.hypot(forward, up)))
    text = (
        f"the marker is off by {pitch_error_deg:+.1f} degrees in pitch "
        f"and {lateral_error_deg:+.1f} to the left"
    )
    if abs(pitch_error_deg) > TOLERANCE_DEG:
        change = (
            f"{'lower' if pitch_error_deg > 0 else 'raise'} camera_pitch_deg by {abs(pitch_error_deg):.1f}"
        )
        return create_failure(_SUBJECT, text, f"{change}, or level the gimbal, and check again")
    if abs(lateral_error_deg) > TOLERANCE_DEG:
        return create_failure(
            _SUBJECT, text, "check camera_yaw_deg and camera_roll_deg, and that the nose points at it"
        )
    return create_pass(_SUBJECT, text)


def _find_marker(image: Image) -> Array | None:
    aruco, image_bgr = _get_aruco_module(), convert_to_bgr8(image)
    if hasattr(aruco, "ArucoDetector"):
        corners, ids, _ = aruco.ArucoDetector(_get_marker_dictionary()).detectMarkers(image_bgr)
    else:
        corners, ids, _ = aruco.detectMarkers(image_bgr, _get_marker_dictionary())
    matches = [
        quad for quad, marker_id in zip(corners, np.ravel(ids), strict=False) if marker_id == MARKER_ID
    ]
    return np.reshape(matches[0], (4, 2)) + 0.5 if matches else None


def _get_aruco_module() -> Any:
    if not hasattr(cv2, "aruco"):
        raise EnvironmentSetupError("the ground check needs OpenCV 4.7 or later, or its contrib modules")
    return cv2.aruco


def _get_marker_dictionary() -> Any:
    return _get_aruco_module().getPredefinedDictionary(_get_aruco_module().DICT_4X4_50)
