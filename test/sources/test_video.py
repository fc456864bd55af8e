import pickle
import resource
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from support.tiny_clips import detect_square, get_true_box, render_image, write_file, write_video

from uav_follow.cli.main import main
from uav_follow.errors import EnvironmentSetupError, InputFileError, OutputFileError
from uav_follow.sources.frames import CorruptFrame, open_frames
from uav_follow.sources.video import decoder
from uav_follow.sources.video.subtitles import read_subtitle_cues
from uav_follow.sources.video.writer import VideoWriter

FRAME_COUNT = 50
NOISE = np.random.default_rng(0).integers(0, 60, (FRAME_COUNT, 64, 96, 3), np.uint8)
TRUE_BOXES = [get_true_box(index) for index in range(FRAME_COUNT)]
B_FRAMES = {"g": "10", "bf": "2", "x264-params": "b-adapt=0:open-gop=1:scenecut=0", "qp": "10"}
NO_B_FRAMES = {"g": "5", "preset": "ultrafast", "qp": "10"}


def encode_video(path, codec="libx264", options=B_FRAMES, first_pts=0):
    """Write noisy frames at 25 Hz as another program would."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=options)
        context = stream.codec_context
        context.width, context.height, context.bit_rate = 96, 64, 0 if codec == "libx264" else 9_000_000
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(render_image(index) | NOISE[index], format="bgr24")
            frame.pts, frame.time_base = first_pts + index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def detect_squares(frames):
    return [None if isinstance(frame, CorruptFrame) else detect_square(frame.image) for frame in frames]


def zero_middle(path):
    data = bytearray(path.read_bytes())
    start, end = round(len(data) * 0.44), round(len(data) * 0.56)
    data[start:end] = bytes(end - start)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", B_FRAMES),
        ("a.mkv", "libx264", B_FRAMES),
        ("a.ts", "libx264", B_FRAMES),
        ("a.avi", "libx264", B_FRAMES),
        ("a.avi", "mjpeg", {}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.h264", "libx264", B_FRAMES),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.wmv", "wmv2", {}),
    ],
)
def test_random_and_reverse_access_equal_sequential_decoding(tmp_path, monkeypatch, name, codec, options):
    frames = pickle.loads(pickle.dumps(open_frames(encode_video(tmp_path / name, codec, options))))
    assert (len(frames), frames.fps) == (FRAME_COUNT, 25)
    assert detect_squares(frames) == TRUE_BOXES
    images = [frame.image for frame in frames]
    indices = [49, 0, 29, 30, 9, 41, 41, 19]
    for index, frame in zip(indices, frames.read(indices), strict=True):
        assert frame.stamp_s == index / 25
        assert np.array_equal(frame.image, images[index])
    monkeypatch.setattr(decoder, "_REVERSE_BUFFER_BYTES", 7 * images[0].nbytes)
    assert detect_squares(frames.read_reversed(range(45))) == TRUE_BOXES[44::-1]
    assert detect_squares(frames.read_reversed(range(2, 45, 3))) == TRUE_BOXES[44:1:-3]


def test_frames_that_an_edit_list_trims_are_not_counted(tmp_path):
    frames = open_frames(encode_video(tmp_path / "a.mp4", first_pts=-3))
    assert detect_squares(frames) == TRUE_BOXES[3:]
    assert detect_squares(frames.read([30])) == [TRUE_BOXES[33]]


def test_concatenated_transport_streams_are_read_whole(tmp_path):
    path = encode_video(tmp_path / "a.ts", options=NO_B_FRAMES)
    path.write_bytes(path.read_bytes() * 2)
    assert detect_squares(open_frames(path)) == TRUE_BOXES * 2


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_gives_presentation_times(tmp_path, suffix):
    stamps_s = [index / 30 for index in range(20)] + [1 + index / 5 for index in range(10)]
    with VideoWriter(tmp_path / f"a{suffix}", 30) as writer:
        for index, stamp_s in enumerate(stamps_s):
            writer.write(render_image(index), 100 + stamp_s)
    frames = open_frames(tmp_path / f"a{suffix}")
    assert [frame.stamp_s for frame in frames] == pytest.approx(stamps_s, abs=1e-3)
    assert detect_squares(frames) == TRUE_BOXES[:30]
    assert [frames.find_frame_index(stamp_s) for stamp_s in (-1, 0.9, 1.0, 1.39, 99)] == [0, 19, 20, 21, 29]
    assert frames.slice_frames(21, 3).stamps_s == pytest.approx([0, 0.2, 0.4])
    assert open_frames(frames.path, fps=2).stamps_s[-1] == 14.5


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.avi", "mjpeg", {}),
        *(
            (f"a.{suffix}", "libx264", options)
            for suffix in ("mp4", "mkv", "ts")
            for options in (NO_B_FRAMES, B_FRAMES)
        ),
    ],
)
def test_frames_keep_their_indices_after_a_corrupt_range(tmp_path, name, codec, options):
    frames = open_frames(zero_middle(encode_video(tmp_path / name, codec, options)))
    boxes = detect_squares(frames.read(allow_corrupt=True))
    assert len(boxes) == FRAME_COUNT
    assert (boxes[:15], boxes[-10:]) == (TRUE_BOXES[:15], TRUE_BOXES[-10:])
    assert None in boxes
    with pytest.raises(InputFileError, match=r"frame \d\d is corrupt"):
        list(frames)


def test_transport_stream_continues_after_a_long_corrupt_range(tmp_path):
    path = encode_video(tmp_path / "a.ts", options=NO_B_FRAMES)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(200_000) + data[len(data) * 6 // 10 :])
    assert detect_squares(open_frames(path).read(allow_corrupt=True))[40:] == TRUE_BOXES[40:]


def test_track_writes_no_box_on_corrupt_frames(tmp_path):
    video, out = zero_middle(encode_video(tmp_path / "a.mkv", options=NO_B_FRAMES)), tmp_path / "boxes.txt"
    tracker = "support.tiny_clips:ExactTracker"
    assert main(["track", str(video), "--box", "10,20,16,16", "--tracker", tracker, "--out", str(out)]) == 0
    rows = np.loadtxt(out, delimiter=",")
    has_box = rows[:, 2] > 0
    assert has_box[-1] and not has_box[25]
    # The decoder conceals the missing part of the frame in which the corrupt range starts.
    assert (rows != TRUE_BOXES).any(axis=1)[has_box].sum() <= 1


@pytest.mark.parametrize(
    ("matrix", "quarter_turns"), [((0, 1, -1, 0), -1), ((-1, 0, 0, -1), 2), ((0, -1, 1, 0), 1)]
)
def test_rotation_metadata_is_applied(tmp_path, matrix, quarter_turns):
    path = write_video(tmp_path / "a.mp4", 1)
    expected = np.rot90(next(iter(open_frames(path))).image, quarter_turns)
    # The matrix of the track header (ISO 14496-12). A phone held upright writes (0, 1, -1, 0).
    data, (a, b, c, d) = bytearray(path.read_bytes()), matrix
    offset = data.index(b"tkhd") + 44
    data[offset : offset + 20] = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
    path.write_bytes(data)
    assert np.array_equal(next(iter(open_frames(path))).image, expected)
    width, height = open_frames(path).image_size
    (half,) = open_frames(path).resize_frames((width // 2, height // 2))
    assert detect_square(half.image) == tuple(value // 2 for value in detect_square(expected))


def test_thermal_video_keeps_16_bits(tmp_path):
    image = np.arange(64 * 96, dtype=np.uint16).reshape(64, 96) + 30000
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=25)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 96, 64, "gray16le"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray16le")) + stream.encode())
    assert np.array_equal(next(iter(open_frames(tmp_path / "a.mkv"))).image, image)


def test_subtitle_track_is_read(tmp_path):
    video = write_video(tmp_path / "a.mp4", 20)
    text = "1\n00:00:00,500 --> 00:00:01,000\nGPS (8.5, 47.4, 19)\nH 30.1m\n"
    with (
        av.open(str(video)) as frames,
        av.open(str(write_file(tmp_path / "a.srt", text))) as cues,
        av.open(str(tmp_path / "a.mkv"), "w") as output,
    ):
        streams = [output.add_stream_from_template(source.streams[0]) for source in (frames, cues)]
        for source, stream in zip((frames, cues), streams, strict=True):
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                output.mux(packet)
    assert read_subtitle_cues(tmp_path / "a.mkv") == [(0.5, 1.0, "GPS (8.5, 47.4, 19)\nH 30.1m")]
    assert read_subtitle_cues(video) == []


def test_output_of_odd_size_is_h264_with_the_same_colors(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", 30000 / 1001) as writer:
        for _ in range(3):
            writer.write(np.full((33, 47, 3), (200, 30, 90), np.uint8))
    with av.open(str(tmp_path / "a.mp4")) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt, context.width, context.height) == ("h264", "yuv420p", 48, 34)
    frames = open_frames(tmp_path / "a.mp4")
    assert (len(frames), frames.fps) == (3, 30000 / 1001)
    assert np.abs(next(iter(frames)).image - np.array([200, 30, 90])).max() <= 4


def test_failed_write_preserves_the_existing_video(tmp_path):
    video = write_file(tmp_path / "a.mp4", "old")
    with pytest.raises(KeyboardInterrupt), VideoWriter(video, 30) as writer:
        writer.write(render_image(0))
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_full_disk_raises_and_leaves_no_video(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OutputFileError, match="could not be written"):
            write_video(tmp_path / "a.mp4", 200)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_non_utf8_path_is_read(tmp_path):
    assert len(open_frames(write_video(tmp_path / "a.mp4", 2).rename(tmp_path / "\udcfc.mp4"))) == 2


@pytest.mark.parametrize("name", ["a.mp4", "a.txt", "a.ts"])
@pytest.mark.parametrize("text", ["", "10,20,16,16\n" * 999], ids=["empty", "text"])
def test_other_files_are_rejected(tmp_path, name, text):
    with pytest.raises(InputFileError, match="not a video"):
        open_frames(write_file(tmp_path / name, text))


def test_missing_pyav_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(EnvironmentSetupError, match="PyAV"):
        open_frames(write_file(tmp_path / "a.mp4", ""))
