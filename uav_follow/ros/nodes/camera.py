"""The camera node: publishes a device's frames, or only the calibration for a third-party driver's."""

import time
from dataclasses import replace

from uav_follow.geometry.camera import CameraModel
from uav_follow.messages import topic_names
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.picture import Frame
from uav_follow.ros.base.image_transport import CameraPublisher, ImageSubscriber
from uav_follow.ros.base.node import HOUSEKEEPING_PERIOD_S, FollowNode, run_node
from uav_follow.ros.bringup.modes import DRIVER_SOURCE
from uav_follow.ros.conversions import topics
from uav_follow.ros.conversions.primitives import to_time
from uav_follow.sources.calibration import CameraModelProvider, IntrinsicsParameters, is_rectified_topic
from uav_follow.sources.camera import Camera, CameraParameters

# Only the size of a driver's images is needed, so there is no subscription between samples.
_SIZE_SAMPLE_PERIOD_S = 10.0


class CameraNode(FollowNode):
    """Publishes the frames that the capture thread delivers."""

    def __init__(self) -> None:
        super().__init__("camera")
        intrinsics_parameters = self.get_parameter_set(IntrinsicsParameters)
        parameters = self.get_parameter_set(CameraParameters)
        self._camera: Camera | None = None
        if parameters.source == DRIVER_SOURCE:
            CalibrationPublisher(self, intrinsics_parameters)
            return
        CameraPublisher(self, CameraModelProvider(intrinsics_parameters).get_camera_model)
        capture_guard = self.create_guard_condition(self._publish_capture)
        self._camera = Camera(parameters, capture_guard.trigger)
        if parameters.is_stamped_on_arrival:
            text = "frames are stamped on arrival: camera_time_offset_s must be minus the camera's latency"
            self.log_message(DiagnosticLevel.WARN, text)
        if intrinsics_parameters == IntrinsicsParameters():
            self.log_message(
                DiagnosticLevel.WARN,
                "geolocation is disabled until calibration_file or horizontal_fov_deg is set",
            )

    def _publish_capture(self) -> None:
        assert self._camera
        if capture := self._camera.pop_latest_frame():
            age_s = time.monotonic() - capture.capture_time_s
            self.route_messages([Frame(max(self.get_time_s() - age_s, 0.0), capture.image)])
        self.route_messages([self._camera.diagnostic])

    def close(self) -> None:
        if self._camera:
            self._camera.close()


class CalibrationPublisher:
    """Publishes the configured calibration for a driver's images, or the driver's own, rectified."""

    def __init__(self, node: FollowNode, parameters: IntrinsicsParameters) -> None:
        self._node = node
        is_rectified = is_rectified_topic(node.resolve_topic_name(topic_names.IMAGE))
        self._model_provider = CameraModelProvider(parameters, is_rectified=is_rectified)
        self._driver_camera: CameraModel | None = None
        if parameters == IntrinsicsParameters():
            node.subscribe_topic(topics.RECTIFIED_CAMERA_INFO, self._handle_driver_camera)
        self._image_size: tuple[int, int] | None = None
        self._next_sample_s = 0.0
        self._publisher = node.create_topic_publisher(
            replace(topics.CAMERA_INFO, name=topic_names.CALIBRATION)
        )
        self._images = ImageSubscriber(
            node, self._handle_frame, lambda: time.monotonic() >= self._next_sample_s
        )
        node.create_steady_timer(HOUSEKEEPING_PERIOD_S, self._publish_info)

    def _handle_frame(self, frame: Frame) -> None:
        self._image_size = frame.image.shape[1], frame.image.shape[0]
        self._next_sample_s = time.monotonic() + _SIZE_SAMPLE_PERIOD_S

    def _handle_driver_camera(self, camera: CameraModel) -> None:
        self._driver_camera = camera

    def _publish_info(self) -> None:
        if self._image_size and (
            camera := self._driver_camera or self._model_provider.get_camera_model(*self._image_size)
        ):
            message = topics.CAMERA_INFO.to_ros(camera, self._images.frame_id)
            message.header.stamp = to_time(self._node.get_time_s())
            self._publisher.publish(message)


def main() -> int:
    return run_node(CameraNode)
