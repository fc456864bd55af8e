"""The frame index of a video: timestamps, keyframes and lost frames, from its packets without decoding."""

import itertools
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uav_follow.errors import InputFileError
from uav_follow.sources.video.container import open_video_stream

# These formats store no presentation times, so FFmpeg's guesses are wrong for reordered frames.
_FORMATS_WITHOUT_PTS = frozenset({"asf", "avi", "h264", "hevc"})
# Demuxers that skip a corrupt range silently, and the bytes that may lie between two intact packets.
# An MPEG program stream has a constant frame rate, so each gap in it is a loss.
_MAX_OVERHEAD_BYTES = {"matroska,webm": 256, "mpegts": 1024, "mpeg": -math.inf}
_MAX_OVERHEAD_FRACTION = 0.1
# H.264 and H.265 reorder at most this many frames.
_MAX_REORDERED_FRAMES = 16
# Matroska rounds timestamps to milliseconds.
_CONSTANT_RATE_TOLERANCE_S = 0.0015
_MAX_LOST_FRAMES = 1_000_000

_logger = logging.getLogger(__name__)


class Keyframe(NamedTuple):
    frame_index: int
    pts: int
    # The earlier of its decoding and presentation times. Formats differ in which one they seek by.
    seek_ts: int


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """The frames of a video, in presentation order."""

    # The nominal frame rate, or the mean of a variable one. 0 if unknown.
    fps: float
    frame_count: int
    # In the stream's time base. None if the timestamps are unusable; frames are then counted from the start.
    pts: NDArray[np.int64] | None = None
    # Seconds since the first frame. None at a constant frame rate.
    stamps_s: NDArray[np.float64] | None = None
    # The container's time of the first frame.
    start_s: float = 0.0
    keyframes: tuple[Keyframe, ...] = ()
    # The indices of the frames whose packets the demuxer skipped.
    lost_indices: frozenset[int] = frozenset()


class _Packet(NamedTuple):
    pts: int | None
    dts: int | None
    position: int
    is_keyframe: bool
    is_corrupt: bool
    # The size of all streams' packets before this one.
    preceding_bytes: int


def read_video_index(path: Path) -> VideoIndex:
    with open_video_stream(path) as stream:
        packets = _read_packets(path, stream)
        format_name, time_base_s = stream.container.format.name, float(stream.time_base)
        rates = [float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate]
        is_guessed = format_name in _FORMATS_WITHOUT_PTS and stream.codec_context.has_b_frames
    if is_guessed or not _has_usable_pts(packets):
        return VideoIndex(rates[-1] if rates else 0.0, len(packets))

    keyframe_packets = [packet for packet in packets if packet.is_keyframe]
    pts = np.sort(np.array([packet.pts for packet in packets], np.int64))
    # A recording that starts between keyframes cannot be decoded before the first one. An edit list can.
    if keyframe_packets and (packets[0].is_keyframe or format_name in _MAX_OVERHEAD_BYTES):
        pts = pts[pts >= keyframe_packets[0].pts]
    lost_pts = _estimate_lost_pts(path, packets, pts, format_name)
    pts = np.union1d(pts, lost_pts)
    keyframes = tuple(
        Keyframe(int(pts.searchsorted(each.pts)), each.pts, min(each.pts, each.dts or each.pts))
        for each in keyframe_packets
        if each.pts is not None
    )
    stamps_s = (pts - pts[0]) * time_base_s
    fps = next((rate for rate in rates if _is_constant_rate(stamps_s, rate)), None)
    return VideoIndex(
        fps or ((len(pts) - 1) / stamps_s[-1] if len(pts) > 1 else 0.0),
        len(pts),
        pts,
        None if fps else stamps_s,
        float(pts[0] * time_base_s),
        keyframes,
        frozenset(pts.searchsorted(lost_pts).tolist()),
    )


def _read_packets(path: Path, stream: Any) -> list[_Packet]:
    """Return the stream's displayed packets, in decoding order."""
    packets, byte_count, discarded_count = [], 0, 0
    for packet in stream.container.demux():
        if packet.size and packet.stream_index == stream.index:
            if packet.is_discard:
                discarded_count += 1
            else:
                flags = packet.is_keyframe, packet.is_corrupt
                packets.append(_Packet(packet.pts, packet.dts, packet.pos or 0, *flags, byte_count))
        byte_count += packet.size
    # The last packet of a truncated file is incomplete.
    if packets and packets[-1].is_corrupt:
        packets.pop()
    if not packets:
        raise InputFileError(f"{path}: the video has no frames")
    # An AVI header also counts the frames that the recorder dropped.
    end_count = packets[-1].dts if stream.container.format.name == "avi" else len(packets) + discarded_count
    if (end_count or 0) < stream.frames - 2:
        _logger.warning("%s ends after %d of the %d frames in its header", path, len(packets), stream.frames)
    return packets


def _has_usable_pts(packets: list[_Packet]) -> bool:
    """Return whether each packet has a distinct timestamp, and the clock is never reset."""
    pts = [packet.pts for packet in packets]
    if None in pts or len(set(pts)) < len(pts):
        return False
    return bool(np.abs(np.argsort(pts) - np.arange(len(pts))).max() <= 2 * _MAX_REORDERED_FRAMES)


def _estimate_lost_pts(
    path: Path, packets: list[_Packet], pts: NDArray[np.int64], format_name: str
) -> NDArray[np.int64]:
    """Return the timestamps that fill the gaps of corrupt ranges, at the median frame period.

    A variable frame rate also leaves gaps in time, but no bytes that belong to no packet.
    """
    lost_pts: list[int] = []
    if format_name not in _MAX_OVERHEAD_BYTES or len(pts) < 3:
        return np.array(lost_pts, np.int64)
    intervals = np.diff(pts)
    period = intervals[intervals < 1.5 * np.median(intervals)].mean()
    gap_indices: set[int] = set()
    for number, (before, after) in enumerate(itertools.pairwise(packets)):
        packet_bytes = after.preceding_bytes - before.preceding_bytes
        max_bytes = packet_bytes * (1 + _MAX_OVERHEAD_FRACTION) + _MAX_OVERHEAD_BYTES[format_name]
        if before.is_corrupt or after.position - before.position > max_bytes:
            # With reordering, the lost frames lie among those of the adjacent packets.
            nearby = pts.searchsorted([each.pts for each in packets[max(number - 3, 0) : number + 5]])
            gap_indices.update(range(nearby.min(), min(nearby.max(), len(intervals))))
    for index in gap_indices:
        step_count = round(intervals[index] / period)
        if len(lost_pts) + step_count > _MAX_LOST_FRAMES:
            raise InputFileError(f"{path}: the timestamp of frame {index + 2} is corrupt")
        lost_pts += [pts[index] + intervals[index] * step // step_count for step in range(1, step_count)]
    return np.array(lost_pts, np.int64)


def _is_constant_rate(stamps_s: NDArray[np.float64], fps: float) -> bool:
    return bool(np.abs(stamps_s - np.arange(len(stamps_s)) / fps).max() <= _CONSTANT_RATE_TOLERANCE_S)
