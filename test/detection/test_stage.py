import pytest
from support.detection import RED, create_person_box, render_scene, write_fastestdet

from uav_follow.detection.parameters import PeopleParameters
from uav_follow.detection.stage import PeopleStage
from uav_follow.errors import MessageError
from uav_follow.messages.diagnostics import DiagnosticLevel
from uav_follow.messages.picture import Detection, Frame, MotionDetections, PersonDetections, PersonTracks


@pytest.fixture(autouse=True)
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path))
    return tmp_path


def create_stage(*output_types, **values):
    stage = PeopleStage(PeopleParameters(detector_tiles=1, **values))
    stage.set_requested_outputs(output_types)
    return stage


def collect_output_types(stage, stamps_s):
    return [
        type(output)
        for stamp_s in stamps_s
        for output in stage.handle_message(Frame(stamp_s, render_scene()), stamp_s)
    ]


def test_without_subscribers_no_frames_are_needed_and_no_network_loads(model_directory):
    write_fastestdet(model_directory).write_text("corrupt, which is detected only on loading")
    stage = create_stage()
    assert not stage.needs_frames and collect_output_types(stage, [1.0]) == []
    assert stage.handle_timer(1.0)[0].level == DiagnosticLevel.OK


def test_movers_and_detector_run_at_their_own_rates(model_directory):
    write_fastestdet(model_directory)
    output_types = collect_output_types(
        create_stage(MotionDetections, PersonTracks), [index / 30 for index in range(30)]
    )
    assert [
        output_types.count(output_type) for output_type in (MotionDetections, PersonTracks, PersonDetections)
    ] == [10, 5, 0]


@pytest.mark.parametrize(
    ("values", "level", "cause"),
    [
        ({}, DiagnosticLevel.OK, "models get fastestdet"),
        ({"detector": "none"}, DiagnosticLevel.OK, "detector is none"),
        ({"detector": "fastestdet"}, DiagnosticLevel.WARN, "fastestdet.onnx"),
    ],
)
def test_without_a_detector_movers_continue_and_the_diagnostic_names_the_cause(values, level, cause):
    assert not create_stage(PersonTracks, **values).needs_frames
    stage = create_stage(MotionDetections, PersonTracks, **values)
    assert collect_output_types(stage, [1.0]) == [MotionDetections]
    (diagnostic,) = stage.handle_timer(1.0)
    assert diagnostic.level == level and cause in diagnostic.text


def test_delayed_external_detections_use_their_own_frames():
    stage, pans_px = create_stage(PersonTracks, detector="outside"), [0, 15, 30, 45, 60, 75]
    for index, pan_px in enumerate(pans_px):
        stage.handle_message(
            Frame(1 + index / 5, render_scene([(create_person_box(300 - pan_px), RED)], pan_px)),
            1 + index / 5,
        )
    for index, pan_px in enumerate(pans_px):
        (tracks,) = stage.handle_message(
            PersonDetections(1 + index / 5, (Detection(create_person_box(300 - pan_px), 0.9),)), 2.0
        )
    (track,) = tracks.detections
    assert track.track_id == 1 and abs(track.velocity_px_s[0]) < 5


def test_external_detector_timeout_is_a_warning():
    stage = create_stage(PersonTracks, detector="outside")
    assert stage.handle_timer(100.0)[0].level == DiagnosticLevel.OK
    assert stage.handle_timer(106.0)[0].level == DiagnosticLevel.WARN


@pytest.mark.parametrize(
    "create_message",
    [lambda stamp_s: Frame(stamp_s, render_scene()), lambda stamp_s: PersonDetections(stamp_s, ())],
)
@pytest.mark.parametrize("stamps_s", [(0.0, 0.0), (9.0, 3.0)])
def test_non_increasing_stamp_is_rejected_and_the_next_is_accepted(create_message, stamps_s):
    stage = create_stage(MotionDetections, PersonTracks, detector="outside")
    stage.handle_message(create_message(stamps_s[0]), 20.0)
    with pytest.raises(MessageError, match="stamp"):
        stage.handle_message(create_message(stamps_s[1]), 20.1)
    assert len(stage.handle_message(create_message(stamps_s[1] + 0.1), 20.2)) == 1


def test_processing_resumes_after_a_backward_clock_jump(model_directory):
    write_fastestdet(model_directory)
    assert collect_output_types(create_stage(PersonDetections), [50.0, 1.0]) == [PersonDetections] * 2
