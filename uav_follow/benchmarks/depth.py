"""`uav-follow bench depth`: scale alignment and range accuracy against the simulator's ground truth."""

import argparse
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np

from uav_follow.benchmarks.flat_ground import record_flat_ground_positions
from uav_follow.depth.model import DepthModel, Disparity
from uav_follow.depth.parameters import DepthParameters, ModelParameters
from uav_follow.depth.scale_alignment import fit_to_ground
from uav_follow.depth.stage import DepthStage
from uav_follow.errors import ParameterError
from uav_follow.geolocation.stage import Geolocator, GeolocatorInput
from uav_follow.geometry.arrays import Array
from uav_follow.geometry.camera import CameraModel
from uav_follow.geometry.pose import OPTICAL_IN_CAMERA_LINK, Pose
from uav_follow.messages.estimate import TargetEstimate, Transform
from uav_follow.messages.picture import Frame, Image
from uav_follow.sim.closed_loop import ClosedLoopFlight, FlightParameters
from uav_follow.sim.render import Renderer, render_depth_m
from uav_follow.sim.scenarios import WorldOptions, build_world
from uav_follow.sim.simulator import GroundTruthSample
from uav_follow.sim.synthetic_perception import FAILURE_MODES, NOMINAL_MODE, DepthNetworkEmulator
from uav_follow.sim.world.model import World

# Maps a true camera pose and a scenario time to the network's output.
Network = Callable[[Pose, float], Disparity]
PositionsByStamp = dict[float, Array]


class DepthStageRunner:
    """Runs the depth stage in a flight without rendering, by passing true poses to the network."""

    def __init__(self, flight: ClosedLoopFlight, network: Network) -> None:
        self._flight, self._network = flight, network
        self._stage = DepthStage(self._run_network, DepthParameters().depth_rate_hz)
        camera = flight.simulator.camera
        self._stage.handle_message(camera, flight.now_s)
        self._blank = np.zeros((camera.height, camera.width), np.uint8)
        self._sample: GroundTruthSample | None = None

    def handle_estimate(self, estimate: TargetEstimate) -> list[object]:
        """Pass `estimate` and a blank frame to the depth stage, and return its outputs."""
        self._sample, now_s = self._flight.simulator.find_sample(estimate.stamp_s), self._flight.now_s
        frame = Frame(estimate.stamp_s, self._blank)
        return [*self._stage.handle_message(estimate, now_s), *self._stage.handle_message(frame, now_s)]

    def _run_network(self, image: Image) -> Disparity:
        assert self._sample
        return self._network(self._sample.camera_pose, self._sample.time_s)


@dataclass
class PositionErrors:
    """Horizontal position errors in meters, for each frame with a valid estimate."""

    flat_ground: list[float] = field(default_factory=list)
    without_depth: list[float] = field(default_factory=list)
    with_depth: list[float] = field(default_factory=list)
    # The change in `highest_ground_m` that depth caused.
    bound_changes: list[float] = field(default_factory=list)


class ShadowGeolocator:
    """A second geolocator that has depth, receives the same inputs, and does not affect the flight."""

    def __init__(
        self,
        flight: ClosedLoopFlight,
        network: Network,
        flat_ground_positions: PositionsByStamp,
        errors: PositionErrors,
    ) -> None:
        self._flight, self._errors = flight, errors
        self._geolocator = Geolocator(flight.parameters.geolocator)
        self._depth = DepthStageRunner(flight, network)
        self._estimates_with_depth: dict[float, TargetEstimate] = {}
        self._flat_ground_positions = flat_ground_positions
        flight.observers.append(self._handle_message)

    def _handle_message(self, message: object) -> None:
        now_s = self._flight.now_s
        if isinstance(message, TargetEstimate):
            self._record_errors(message)
        elif isinstance(message, GeolocatorInput) and not isinstance(message, Transform):
            for output in self._geolocator.handle_message(message, now_s):
                if isinstance(output, TargetEstimate):
                    self._estimates_with_depth[output.stamp_s] = output
                    for depth_output in self._depth.handle_estimate(output):
                        if isinstance(depth_output, GeolocatorInput):
                            self._geolocator.handle_message(depth_output, now_s)

    def _record_errors(self, flight_estimate: TargetEstimate) -> None:
        depth_estimate = self._estimates_with_depth.pop(flight_estimate.stamp_s, None)
        flat_ground_enu = self._flat_ground_positions.get(flight_estimate.stamp_s)
        sample = self._flight.simulator.find_sample(flight_estimate.stamp_s)
        if depth_estimate and sample and flight_estimate.valid and flat_ground_enu is not None:
            true_position = (sample.target_enu + sample.origin_enu)[:2]
            self._errors.flat_ground.append(math.dist(flat_ground_enu[:2], true_position))
            self._errors.without_depth.append(math.dist(flight_estimate.position_enu[:2], true_position))
            self._errors.with_depth.append(math.dist(depth_estimate.position_enu[:2], true_position))
            self._errors.bound_changes.append(
                depth_estimate.highest_ground_m - flight_estimate.highest_ground_m
            )


NetworkFactory = Callable[[World, CameraModel, int], Network]

_CAMERA = CameraModel.from_field_of_view(1280, 720, 70.0)
_HEIGHT_M = 15.0
_FRAME_TIMES_S = (4.0, 8.0, 12.0, 16.0)
_MAX_SCORED_DEPTH_M = 100.0
# The scenario, its options, and the camera pitch in degrees.
_VIEWS = {
    "level ground": ("walk", WorldOptions(), 45),
    "platform": ("loiter", WorldOptions(platform_m=2), 45),
    "awning": ("occlusion", WorldOptions(), 45),
    "crowd": ("s1", WorldOptions(), 45),
    "with sky": ("walk", WorldOptions(), 15),
    "straight down": ("walk", WorldOptions(), 90),
}
FLIGHTS: dict[str, dict[str, object]] = {
    "standing on 2 m": {"scenario": "stand", "platform_m": 2},
    "loitering on 2 m": {"scenario": "loiter", "platform_m": 2},
    "stand": {"scenario": "stand"},
    "walk": {"scenario": "walk"},
    "run": {"scenario": "run", "mount": "fixed"},
    "occlusion": {"scenario": "occlusion"},
    "slope": {"scenario": "slope", "slope": 0.3},
    "dense crowd": {"scenario": "s1", "density": "dense"},
}
_FAILURE_MODE_FLIGHTS = ("stand", "walk")
_REAL_MODEL_FLIGHTS = ("standing on 2 m", "stand", "walk")
_FLIGHT_S = 20.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="midas", help="midas (default), dpt-swin2-tiny, or a .onnx file")
    parser.add_argument("--seeds", type=int, default=5, help="seeds per row (default: 5)")
    parser.add_argument("--first-seed", type=int, default=100, help="the first random seed (default: 100)")
    parser.add_argument("--weights-only", action="store_true", help="skip the emulated networks")


def run(arguments: argparse.Namespace) -> int:
    if arguments.seeds < 1:
        raise ParameterError(f"--seeds={arguments.seeds}; expected 1 or more")
    cv2.setNumThreads(1)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    parameters = ModelParameters(depth_model=arguments.model)
    if parameters.unavailable_reason and parameters == ModelParameters() and not arguments.weights_only:
        print(f"Real weights were not run: {parameters.unavailable_reason}.")
    else:
        _evaluate_model(DepthModel(parameters), parameters.path.name, seeds)
    if not arguments.weights_only:
        print("\nEmulated network: true depth with a random scale, shift, blur and distortion.")
        _print_alignment_table(partial(DepthNetworkEmulator, NOMINAL_MODE), seeds)
        _print_flight_table({name: _list_emulators(name) for name in FLIGHTS}, seeds)
    return 0


def _list_emulators(flight_name: str) -> list[tuple[str, NetworkFactory]]:
    failure_modes = FAILURE_MODES if flight_name in _FAILURE_MODE_FLIGHTS else ()
    return [
        (network_name, partial(DepthNetworkEmulator, network_name))
        for network_name in (NOMINAL_MODE, *failure_modes)
    ]


def _evaluate_model(model: DepthModel, name: str, seeds: range) -> None:
    times_s = []

    def create_network(world: World, camera: CameraModel, seed: int) -> Network:
        renderer = Renderer(world, camera)

        def predict_disparity(camera_pose: Pose, time_s: float) -> Disparity:
            image = renderer.render(time_s, camera_pose)
            start_s = time.perf_counter()
            output = model(image)
            times_s.append(time.perf_counter() - start_s)
            return output

        return predict_disparity

    print(f"{name} on {model.provider}, on simulated images.")
    _print_alignment_table(create_network, seeds)
    _print_flight_table({flight: [(name, create_network)] for flight in _REAL_MODEL_FLIGHTS}, seeds[:1])
    print(f"\nThe network took {1e3 * np.median(times_s):.1f} ms a frame, in median wall time.")


def _print_alignment_table(create_network: NetworkFactory, seeds: range) -> None:
    print(
        "\n| View | Fitted | Quality | Median error | 95th percentile | Fit, ms |\n|---|---|---|---|---|---|"
    )
    small_camera = _CAMERA.scale_to(320, 180)
    for label, (scenario, options, pitch_deg) in _VIEWS.items():
        pitch_rad, qualities, errors, cpu_times_s = math.radians(pitch_deg), [], [], []
        offset_m = _HEIGHT_M * np.array([-1 / math.tan(pitch_rad), 0.0, 1.0])
        for seed in seeds:
            world = build_world(scenario, seed, options)
            network = create_network(world, _CAMERA, seed)
            for time_s in _FRAME_TIMES_S:
                position = world.get_target_position(time_s) * (1, 1, 0) + offset_m
                pose = Pose.from_euler(position, pitch_rad=pitch_rad) @ OPTICAL_IN_CAMERA_LINK
                disparity, start_s = network(pose, time_s), time.process_time()
                fit = fit_to_ground(disparity, _CAMERA, pose)
                cpu_times_s.append(time.process_time() - start_s)
                qualities.append(fit.quality)
                if not fit.failure:
                    true_m = render_depth_m(world, small_camera, pose, time_s)
                    is_scored = true_m < _MAX_SCORED_DEPTH_M
                    fitted_m = fit.compute_depth_m(_HEIGHT_M, (small_camera.width, small_camera.height))
                    errors.append(np.minimum(abs(fitted_m[is_scored] / true_m[is_scored] - 1), 1.0))
        percentiles = (
            [f"{fraction:.1%}" for fraction in np.percentile(np.hstack(errors), (50, 95))] if errors else "--"
        )
        cells = [f"{len(errors)} of {len(qualities)}", f"{np.median(qualities):.2f}", *percentiles]
        print(f"| {label} | {' | '.join(cells)} | {1e3 * np.median(cpu_times_s):.1f} |", flush=True)


def measure_position_errors(
    values: dict[str, object], networks: list[tuple[str, NetworkFactory]], seeds: range
) -> dict[str, PositionErrors]:
    """Simulate one flight per seed, and return the position errors for each named network."""
    errors: dict[str, PositionErrors] = defaultdict(PositionErrors)
    for seed in seeds:
        common = {"tracker": "synthetic", "fps": 10, "duration_s": _FLIGHT_S, "seed": seed}
        flight = ClosedLoopFlight(FlightParameters.from_values(common | values))
        flat_ground_positions = record_flat_ground_positions(flight)
        for network_name, create_network in networks:
            network = create_network(flight.simulator.world, flight.simulator.camera, seed)
            ShadowGeolocator(flight, network, flat_ground_positions, errors[network_name])
        flight.run()
    return errors


def _print_flight_table(networks: dict[str, list[tuple[str, NetworkFactory]]], seeds: range) -> None:
    print("\nMean error of the target position, in meters:\n")
    print("| Flight | Network | Flat-ground ray | Without depth | With depth | Change |\n" + "|---" * 6 + "|")
    for name in networks:
        for network_name, errors in measure_position_errors(FLIGHTS[name], networks[name], seeds).items():
            flat, without_depth, with_depth = map(
                np.mean, (errors.flat_ground, errors.without_depth, errors.with_depth)
            )
            cells = (
                f"{flat:.2f} | {without_depth:.2f} | {with_depth:.2f} | {with_depth / without_depth - 1:+.1%}"
            )
            print(f"| {name} | {network_name} | {cells} |", flush=True)
