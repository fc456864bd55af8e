"""A geolocator test harness, with exact poses and the boxes of a synthetic person."""

import math
from dataclasses import dataclass, field

import numpy as np
import rasterio
import rasterio.warp

from uav_follow.geolocation.parameters import GeolocatorParameters
from uav_follow.geolocation.stage import Geolocator
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.planar import SIGMAS_95
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.estimate import TargetEstimate
from uav_follow.messages.picture import TargetBox, TrackState
from uav_follow.messages.vehicle import Home, VehiclePose
from uav_follow.vision.ground_motion import create_ground_motion

CAMERA = CameraModel.from_field_of_view(1280, 720, 70.0)
HOME_GEODETIC = (47.4, 8.5, 535.0)
FRAME_PERIOD_S = 1 / 20
# The parameters of a set-up that is known to be exact, on a level site.
EXACT_SETUP = dict.fromkeys(
    ("max_mount_error_deg", "max_fov_error", "max_time_offset_error_s", "max_ground_offset_m"), 0.0
)
# Spheres as forward, left, up and radius, for a person 1 m tall: head, shoulders, hips and feet.
_BODY_SPHERES = np.array(
    [
        (0.0, 0.0, 0.93, 0.07),
        (0.0, 0.1, 0.78, 0.06),
        (0.0, -0.1, 0.78, 0.06),
        (0.0, 0.0, 0.5, 0.11),
        (0.07, 0.06, 0.04, 0.04),
        (-0.07, -0.06, 0.04, 0.04),
    ]
)
_OUTLINE_DIRECTIONS = np.array([(math.cos(a), math.sin(a), 0.0) for a in np.arange(4) * math.pi / 2])


def create_camera_pose(position, pitch_deg=45.0, yaw_deg=0.0):
    """Return the pose of the optical frame of a camera with zero roll."""
    return (
        Pose.from_euler(position, 0.0, math.radians(pitch_deg), math.radians(yaw_deg))
        @ OPTICAL_IN_CAMERA_LINK
    )


def project_person_box(feet, camera_pose, camera=CAMERA, height_m=1.75, is_head=False, is_lying=False):
    """Return the bounding box of a person whose feet are at `feet`."""
    spheres = (_BODY_SPHERES[:1] if is_head else _BODY_SPHERES) * height_m
    centers = spheres[:, :3]
    if is_lying:
        centers = np.column_stack([centers[:, 1], centers[:, 2] - height_m / 2, spheres[:, 3]])
    outline = camera_pose.to_child(centers + feet)[:, None] + spheres[:, 3, None, None] * _OUTLINE_DIRECTIONS
    pixels = camera.project(outline.reshape(-1, 3))
    return Box(*pixels.min(axis=0).tolist(), *np.ptp(pixels, axis=0).tolist())


def create_target_box(
    stamp_s, box, state=TrackState.TRACKING, selection=1, camera=CAMERA, ground_motion=None
):
    return TargetBox(stamp_s, box, 0.9, state, selection, camera.width, camera.height, ground_motion)


def project_ground_motion(earlier_stamp_s, earlier_pose, pose, center_enu, camera=CAMERA, gradient=0.0):
    """Return the flow of four ground points around `center_enu`, on a plane that rises toward east."""
    points = np.array([(x, y, gradient * x) for x in (-2, 2) for y in (-2, 2)]) + center_enu
    pairs_px = np.hstack([camera.project(view.to_child(points)) for view in (earlier_pose, pose)])
    return create_ground_motion(earlier_stamp_s, pairs_px.mean(axis=0), pairs_px)


def is_in_ellipse(estimate, feet):
    error_m = (estimate.position_enu - feet)[:2]
    return error_m @ np.linalg.solve(estimate.covariance[:2, :2], error_m) < SIGMAS_95**2


def create_home(z_m=0.0):
    return Home(np.array([0.0, 0.0, z_m]), *HOME_GEODETIC)


@dataclass
class GeolocatorHarness:
    """Feeds a geolocator frame by frame and records its outputs."""

    stage: Geolocator
    camera: CameraModel = CAMERA
    now_s: float = 100.0
    outputs: list = field(default_factory=list)

    @classmethod
    def start(cls, camera=CAMERA, home_z_m=0.0, **parameters):
        harness = cls(Geolocator(GeolocatorParameters(**{"mount": "stabilised", **parameters})), camera)
        harness.send(camera)
        if home_z_m is not None:
            harness.send(create_home(home_z_m))
        return harness

    def send(self, *messages):
        outputs = [
            output for message in messages for output in self.stage.handle_message(message, self.now_s)
        ]
        self.outputs += outputs
        return outputs

    def advance_time(self, duration_s):
        self.now_s += duration_s
        outputs = self.stage.handle_timer(self.now_s)
        self.outputs += outputs
        return outputs

    def send_frame(
        self,
        vehicle,
        box,
        state=TrackState.TRACKING,
        selection=1,
        pose_clock_offset_s=0.0,
        ground_motion=None,
    ):
        """Send a pose and a box with the same stamp. Return the latest estimate."""
        self.advance_time(FRAME_PERIOD_S)
        self.send(VehiclePose(self.now_s + pose_clock_offset_s, vehicle))
        self.send(create_target_box(self.now_s, box, state, selection, self.camera, ground_motion))
        return self.get_latest(TargetEstimate)

    def send_frames(self, vehicle, box, duration_s=1.0, **options):
        """Repeat `send_frame` for `duration_s`. Return the latest estimate."""
        return [self.send_frame(vehicle, box, **options) for _ in range(round(duration_s / FRAME_PERIOD_S))][
            -1
        ]

    def get_latest(self, message_type):
        return next((output for output in reversed(self.outputs) if isinstance(output, message_type)), None)


def compute_error_m(estimate, feet):
    assert estimate.valid, estimate.problem
    return math.dist(estimate.position_enu[:2], feet[:2])


def write_elevation_model(path, height_m, crs="EPSG:32632", cell=2.0, units=None, **profile):
    """Write a 200 x 200 GeoTIFF centered on home. `height_m` maps east and north arrays to heights."""
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", crs, [HOME_GEODETIC[1]], [HOME_GEODETIC[0]])
    steps = (np.arange(200) - 99.5) * cell
    xs, ys = np.meshgrid(x + steps, y - steps)
    local_crs = f"+proj=aeqd +lat_0={HOME_GEODETIC[0]} +lon_0={HOME_GEODETIC[1]} +datum=WGS84"
    east_m, north_m = np.reshape(
        rasterio.warp.transform(crs, local_crs, xs.ravel(), ys.ravel()), (2, 200, 200)
    )
    affine = rasterio.Affine(cell, 0.0, x - 100 * cell, 0.0, -cell, y + 100 * cell)
    profile = {"dtype": "float32", "count": 1, "crs": crs, "transform": affine, **profile}
    with rasterio.open(path, "w", driver="GTiff", width=200, height=200, **profile) as raster:
        raster.write(height_m(east_m, north_m).astype(profile["dtype"]), 1)
        if units:
            raster.units = (units,)
    return str(path)
