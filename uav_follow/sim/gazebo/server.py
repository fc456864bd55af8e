"""The Gazebo server, stepped on request: `server.py WORLD_FILE SOCKET_FD`. Without arguments it only imports.

It runs under the Python that has Gazebo's bindings, which may be another one, so it must not import
uav_follow. Requests and responses hold only built-in types. A pose is x, y, z, qw, qx, qy, qz.
"""

import ctypes
import importlib
import importlib.util
import os
import queue
import sys
from multiprocessing.connection import Connection
from typing import Any

from gz.math7 import Pose3d, Vector3d
from gz.sim8 import K_NULL_ENTITY, Link, Model, TestFixture, World, world_entity

# apt has Harmonic's messages for Python; conda-forge has the next release's, whose Image is the same.
_MESSAGES = "gz.msgs10" if importlib.util.find_spec("gz.msgs10") else "gz.msgs11"
Image = importlib.import_module(f"{_MESSAGES}.image_pb2").Image
# conda-forge has no Python bindings of Harmonic's transport, so this is its C interface.
_transport = ctypes.CDLL("libgz-transport13.so.13")
_transport.gzTransportNodeCreate.restype = ctypes.c_void_p
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_void_p)
_SERIALIZED_TRUE = b"\x08\x01"


class TriggeredCamera:
    """A gz-transport client that triggers the camera sensor and receives its images."""

    def __init__(self) -> None:
        self._images: queue.Queue[bytes] = queue.Queue()
        self._node = ctypes.c_void_p(_transport.gzTransportNodeCreate(None))
        self._callback = _Callback(lambda data, size, *_: self._images.put(ctypes.string_at(data, size)))
        _transport.gzTransportSubscribe(self._node, b"/uav_follow/camera", self._callback, None)

    def trigger_capture(self) -> None:
        """Trigger the camera. Delivery within one process is immediate, so the next iteration is rendered."""
        _transport.gzTransportPublish(
            self._node, b"/uav_follow/shutter", _SERIALIZED_TRUE, b"gz.msgs.Boolean"
        )

    def wait_for_image(self, min_stamp_s: float, timeout_s: float) -> bytes | None:
        """Return the RGB data of the first image stamped `min_stamp_s` or later; None on timeout."""
        try:
            while True:
                image = Image.FromString(self._images.get(timeout=timeout_s))
                if image.header.stamp.sec + image.header.stamp.nsec * 1e-9 > min_stamp_s - 1e-5:
                    return bytes(image.data)
        except queue.Empty:
            return None


class Server:
    """Runs a world and executes the requests of `GazeboClient.step`."""

    def __init__(self, world_file: str) -> None:
        self._camera = TriggeredCamera()
        self._models: dict[str, Any] = {}
        self._links: dict[str, Any] = {}
        self._request: dict[str, Any] = {}
        self._response: dict[str, Any] = {}
        self._fixture = TestFixture(world_file)
        self._fixture.on_pre_update(self._handle_pre_update)
        self._fixture.on_post_update(self._handle_post_update)
        self._fixture.finalize()

    def step(self, request: dict[str, Any]) -> dict[str, Any]:
        self._request, self._response = request, {}
        for remaining in reversed(range(request["iterations"])):
            if request["image_timeout_s"] and not remaining:
                self._camera.trigger_capture()
            # One iteration per call, so that a pause from the GUI cannot block the request.
            self._fixture.server().run(True, 1, False)
        if not self._response:
            sys.exit("[Err] the world did not load")
        if timeout_s := request["image_timeout_s"]:
            self._response["rgb"] = self._camera.wait_for_image(self._response["time_s"], timeout_s)
        return self._response

    def _handle_pre_update(self, info: Any, entities: Any) -> None:
        for name, pose in self._request.pop("model_poses", {}).items():
            self._get_model(name, entities).set_world_pose_cmd(entities, Pose3d(*pose))
        vehicle = self._get_link("vehicle", entities)
        if wrench := self._request["wrench"]:
            vehicle.add_world_wrench(entities, Vector3d(*wrench[:3]), Vector3d(*wrench[3:]))
        vehicle.enable_velocity_checks(entities, True)

    def _handle_post_update(self, info: Any, entities: Any) -> None:
        vehicle = self._get_link("vehicle", entities)
        self._response = {
            "time_s": info.sim_time.total_seconds(),
            "poses": {
                name: _pose_to_tuple(self._get_link(name, entities).world_pose(entities))
                for name in self._request["reported_models"]
            },
            "velocity": _vector_to_tuple(vehicle.world_linear_velocity(entities)),
            "angular_velocity": _vector_to_tuple(vehicle.world_angular_velocity(entities)),
        }

    def _get_model(self, name: str, entities: Any) -> Any:
        if name not in self._models:
            self._models[name] = Model(World(world_entity(entities)).model_by_name(entities, name))
        return self._models[name]

    def _get_link(self, name: str, entities: Any) -> Any:
        if name not in self._links:
            model = self._get_model(name, entities)
            # ArduPilot's vehicles have their body in a nested model.
            while model.canonical_link(entities) == K_NULL_ENTITY:
                model = Model(model.models(entities)[0])
            self._links[name] = Link(model.canonical_link(entities))
        return self._links[name]


def _vector_to_tuple(vector: Any) -> tuple[float, float, float]:
    return vector.x(), vector.y(), vector.z()


def _pose_to_tuple(pose: Any) -> tuple[float, ...]:
    rotation = pose.rot()
    return *_vector_to_tuple(pose.pos()), rotation.w(), *_vector_to_tuple(rotation)


def main(world_file: str, socket_fd: str) -> None:
    connection = Connection(int(socket_fd))
    server = Server(world_file)
    try:
        while True:
            connection.send(server.step(connection.recv()))
    except (EOFError, ConnectionError):
        # Gazebo's own shutdown sometimes hangs.
        os._exit(0)


if __name__ == "__main__" and sys.argv[1:]:
    main(*sys.argv[1:])
