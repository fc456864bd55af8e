"""Converts a sequence to a bag without ROS, with its ground truth and a vehicle's telemetry."""

import contextlib
import functools
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uav_follow.errors import OutputFileError
from uav_follow.geometry.box import Box
from uav_follow.geometry.camera import CameraModel
from uav_follow.messages import topic_names, vehicle
from uav_follow.messages.picture import Frame, Image
from uav_follow.messages.serialization import replace_header_stamp
from uav_follow.messages.vehicle import AutopilotParameter
from uav_follow.sources.assumed_vehicle import AssumedVehicle, subdivide_interval
from uav_follow.sources.bags import layout
from uav_follow.sources.bags.type_store import create_standard_type_store
from uav_follow.sources.bags.writer import BagTopics, BagWriter, encode_jpeg, sync_to_disk
from uav_follow.sources.calibration import CameraModelProvider
from uav_follow.sources.frames import JPEG_END, JPEG_START, ImageFrameSource
from uav_follow.sources.outputs import check_absent
from uav_follow.sources.sequence import Sequence
from uav_follow.sources.telemetry.vehicle import RecordedVehicle

_OPTICAL_FRAME = "camera_optical_frame"
_GPS_SERVICE = 1
_COVARIANCE_APPROXIMATED = 1


class MessageSerializer:
    """Serializes ROS 2 messages to CDR with `rosbags`. A message without a `time_ns` has a zero stamp."""

    def __init__(self) -> None:
        self.type_store = create_standard_type_store()
        self._classes = {
            name.rpartition("/")[2]: message_class for name, message_class in self.type_store.types.items()
        }
        self._classes |= {
            name.rpartition("/")[2]: self.type_store.types[name]
            for name in ("mavros_msgs/msg/State", "vision_msgs/msg/Pose2D")
        }

    def serialize_raw_image(self, image: Image, time_ns: int) -> memoryview:
        encoding = "bgr8" if image.ndim == 3 else f"mono{8 * image.itemsize}"
        height, width = image.shape[:2]
        pixels = np.ascontiguousarray(image).reshape(-1).view(np.uint8)
        header = self._create_header(_OPTICAL_FRAME, time_ns)
        return self._serialize("Image", header, height, width, encoding, 0, len(pixels) // height, pixels)

    def serialize_compressed_image(self, data: bytes, format_name: str, time_ns: int) -> memoryview:
        header = self._create_header(_OPTICAL_FRAME, time_ns)
        return self._serialize("CompressedImage", header, format_name, np.frombuffer(data, np.uint8))

    def serialize_camera_info(self, camera: CameraModel) -> bytes:
        distortion = camera.distortion_model, np.array(camera.distortion or [0.0] * 5, float)
        projection = np.column_stack([camera.matrix, np.zeros(3)])
        matrices = (matrix.ravel() for matrix in (camera.matrix, np.eye(3), projection))
        full_image_roi = self._create("RegionOfInterest", 0, 0, 0, 0, False)
        size = camera.height, camera.width
        header = self._create_header(_OPTICAL_FRAME)
        return bytes(
            self._serialize("CameraInfo", header, *size, *distortion, *matrices, 0, 0, full_image_roi)
        )

    def serialize_ground_truth(self, box: Box | None, time_ns: int) -> memoryview:
        header, detections = self._create_header(_OPTICAL_FRAME, time_ns), []
        if box:
            center = self._create("Pose2D", self._create("Point2D", *box.center), 0.0)
            bounds = self._create("BoundingBox2D", center, box.w, box.h)
            detections.append(self._create("Detection2D", header, [], bounds, "target"))
        return self._serialize("Detection2DArray", header, detections)

    def serialize_telemetry(self, message: object) -> tuple[str, bytes]:
        """Return the role of a vehicle's message, and its serialization with a zero stamp."""
        zero_vector, fields = self._create("Vector3", 0.0, 0.0, 0.0), list[Any]()
        match message:
            case vehicle.VehiclePose(pose=pose):
                w, x, y, z = pose.quaternion_wxyz
                pose_fields = (self._create("Point", *pose.position), self._create("Quaternion", x, y, z, w))
                role, fields = layout.POSE, [self._create("Pose", *pose_fields)]
            case vehicle.VehicleVelocity(velocity_enu=velocity):
                role, fields = (
                    layout.VELOCITY,
                    [self._create("Twist", self._create("Vector3", *velocity), zero_vector)],
                )
            case vehicle.AutopilotState(connected, armed, mode):
                role, fields = layout.STATE, [connected, armed, False, False, mode, 0]
            case vehicle.LandedState(landed):
                role, fields = layout.LANDED, [0, int(landed)]
            case vehicle.Home(position, latitude_deg, longitude_deg, height_m):
                geo = self._create("GeoPoint", latitude_deg, longitude_deg, height_m)
                identity_rotation = self._create("Quaternion", 0.0, 0.0, 0.0, 1.0)
                role, fields = (
                    layout.HOME,
                    [geo, self._create("Point", *position), identity_rotation, zero_vector],
                )
            case vehicle.GimbalAttitude(quaternion_wxyz=(w, x, y, z), flags=flags):
                role = topic_names.MAVROS_GIMBAL
                fields = [0, 0, flags, self._create("Quaternion", x, y, z, w), 0.0, 0.0, 0.0, 0]
            case vehicle.GlobalFix(_, _, latitude_deg, longitude_deg, height_m, error_m):
                status = self._create("NavSatStatus", 0, _GPS_SERVICE)
                role = layout.GLOBAL_FIX
                covariance = np.diag([error_m**2, error_m**2, 0.0]).ravel()
                covariance_type = _COVARIANCE_APPROXIMATED if error_m else 0
                fields = [status, latitude_deg, longitude_deg, height_m, covariance, covariance_type]
        header = self._create_header("map" if role in (layout.POSE, layout.HOME) else "base_link")
        return role, bytes(self._serialize(layout.TELEMETRY_TYPES[role].rpartition("/")[2], header, *fields))

    def _create_header(self, frame_id: str, time_ns: int = 0) -> Any:
        return self._create("Header", self._create("Time", *divmod(time_ns, 10**9)), frame_id)

    def _create(self, name: str, *fields: object) -> Any:
        return self._classes[name](*fields)

    def _serialize(self, name: str, *fields: object) -> memoryview:
        message = self._create(name, *fields)
        data: memoryview = self.type_store.serialize_cdr(message, message.__msgtype__, little_endian=True)
        return data


_NAMESPACE = "/uav_follow"
# The formats that ROS's compressed image transport supports.
_COPIED_FORMATS = {".jpg": "jpeg", ".jpeg": "jpeg", ".png": "png"}
# A frame, with its file's bytes and format name if the file is copied unchanged.
SourceFrame = tuple[Frame, tuple[bytes, str] | None]


class SequenceConverter:
    """Writes a sequence as a bag. JPEG and PNG files are copied; other frames are raw unless `as_jpeg`."""

    def __init__(
        self,
        sequence: Sequence,
        source_vehicle: AssumedVehicle | RecordedVehicle,
        model_provider: CameraModelProvider,
        *,
        as_jpeg: bool = False,
    ) -> None:
        self.frame_count = 0
        self._previous_stamp_s = 0.0
        self._sequence, self._as_jpeg = sequence, as_jpeg
        self._vehicle = source_vehicle
        self._serializer = MessageSerializer()
        self._telemetry: dict[type, tuple[str, bytes]] = {}
        self._get_camera_model = functools.lru_cache(maxsize=1)(model_provider.get_camera_model)
        self._serialize_camera = functools.lru_cache(maxsize=1)(self._serializer.serialize_camera_info)
        copied_suffixes = {".jpg", ".jpeg"} if as_jpeg else _COPIED_FORMATS.keys()
        is_image_directory = isinstance(sequence.frames, ImageFrameSource)
        self._is_copying_files = (
            is_image_directory and {file.suffix.lower() for file in sequence.frames.files} <= copied_suffixes
        )

    def read_frames(self) -> Iterator[SourceFrame]:
        """Yield each frame with its file's content. Of complete JPEG files only the first is decoded."""
        source = self._sequence.frames
        if not self._is_copying_files:
            yield from ((frame, None) for frame in source)
            return
        for index, file in enumerate(source.files):
            data = file.read_bytes()
            if index == 0 or not (data.startswith(JPEG_START) and data.endswith(JPEG_END)):
                (frame,) = source.read([index])
            yield Frame(index / source.fps, frame.image), (data, _COPIED_FORMATS[file.suffix.lower()])

    def write_bag(
        self,
        frames: Iterable[SourceFrame],
        output_directory: Path,
        custom_data: layout.BagCustomData,
        storage: str,
    ) -> None:
        """Write a new bag. `frames` is this converter's iterator, possibly wrapped in a progress bar."""
        with _create_directory_atomically(output_directory) as temporary_path:
            if storage == "sqlite3" and set(str(temporary_path)) & set("?#%"):
                raise OutputFileError(f"{output_directory}: a sqlite3 bag's path cannot contain ?, # or %")
            writer = BagWriter(
                temporary_path, BagTopics(self._serializer.type_store, _NAMESPACE), custom_data, storage
            )
            with contextlib.ExitStack() as stack:
                stack.callback(writer.abort)
                for frame, file in frames:
                    if self.frame_count == 0 and not (self._is_copying_files or self._as_jpeg):
                        _check_free_space(
                            output_directory, temporary_path, frame.image.nbytes * len(self._sequence.frames)
                        )
                    for role, time_ns, data in self._serialize_frame(frame, file):
                        writer.write(role, time_ns, data)
                    self.frame_count += 1
                if self._sequence.ground_truth:
                    self._sequence.ground_truth.check_length(self.frame_count)
                writer.close()

    def _serialize_frame(
        self, frame: Frame, file: tuple[bytes, str] | None
    ) -> Iterator[tuple[str, int, bytes | memoryview]]:
        """Yield (role, time_ns, data) for a frame and for the telemetry since the previous frame."""
        index, truth = self.frame_count, self._sequence.ground_truth
        previous_s, self._previous_stamp_s = self._previous_stamp_s, frame.stamp_s
        for time_s in (*subdivide_interval(previous_s, frame.stamp_s), frame.stamp_s):
            time_ns = round(time_s * 1e9)
            for message in self._vehicle.create_messages(time_s):
                # Parameters are service responses, which a bag cannot play.
                if isinstance(message, AutopilotParameter):
                    continue
                # An assumed vehicle's messages differ only in their stamps.
                if type(message) not in self._telemetry or isinstance(self._vehicle, RecordedVehicle):
                    self._telemetry[type(message)] = self._serializer.serialize_telemetry(message)
                role, unstamped = self._telemetry[type(message)]
                yield role, time_ns, replace_header_stamp(unstamped, time_ns)
        recorded_camera = self._vehicle.camera if isinstance(self._vehicle, RecordedVehicle) else None
        if camera := recorded_camera or self._get_camera_model(*frame.image.shape[1::-1]):
            yield layout.CAMERA_INFO, time_ns, replace_header_stamp(self._serialize_camera(camera), time_ns)
        # An unlabeled frame gets no message, and a frame without the target an empty one.
        if truth and index < len(truth) and (truth.visible[index] or truth.absent[index]):
            box = Box(*truth.boxes[index].tolist()) if truth.visible[index] else None
            yield layout.GROUND_TRUTH, time_ns, self._serializer.serialize_ground_truth(box, time_ns)
        if file or self._as_jpeg:
            data, format_name = file or encode_jpeg(frame.image)
            yield (
                layout.COMPRESSED_IMAGE,
                time_ns,
                self._serializer.serialize_compressed_image(data, format_name, time_ns),
            )
        else:
            yield layout.IMAGE, time_ns, self._serializer.serialize_raw_image(frame.image, time_ns)


def _check_free_space(output_directory: Path, temporary_path: Path, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(temporary_path).free
    if needed_bytes > free_bytes:
        raise OutputFileError(
            f"{output_directory} needs {needed_bytes / 1e9:.1f} GB, "
            f"with {free_bytes / 1e9:.1f} GB free; try --jpeg"
        )


@contextlib.contextmanager
def _create_directory_atomically(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `output_directory` once it is complete and on the disk."""
    check_absent(output_directory)
    try:
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(
            prefix=".unfinished_bag_", dir=output_directory.parent
        )
    except OSError as error:
        raise OutputFileError(f"cannot write {output_directory}: {error.strerror}") from error
    with temporary_directory:
        temporary_path = Path(temporary_directory.name, output_directory.name)
        try:
            yield temporary_path
            for file in temporary_path.iterdir():
                sync_to_disk(file)
        except (OSError, sqlite3.Error) as error:
            raise OutputFileError(f"{output_directory} was not written: {error}") from error
        check_absent(output_directory)
        temporary_path.rename(output_directory)
