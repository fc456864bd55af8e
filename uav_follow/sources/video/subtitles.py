"""The text subtitle track inside a video, where drones store their telemetry."""

from pathlib import Path
from typing import NamedTuple

from uav_follow.sources.video.container import open_video_stream

_TEXT_CODECS = frozenset({"mov_text", "srt", "subrip", "text", "webvtt"})


class SubtitleCue(NamedTuple):
    """A subtitle's text, and its interval in seconds since the video's first frame."""

    start_s: float
    end_s: float
    text: str


def read_subtitle_cues(path: Path) -> list[SubtitleCue]:
    """Return the non-empty cues of the video's first text subtitle track, or none without such a track."""
    with open_video_stream(path) as video:
        tracks = (track for track in video.container.streams.subtitles if track.codec_context is not None)
        track = next((track for track in tracks if track.codec_context.name in _TEXT_CODECS), None)
        if track is None:
            return []
        origin_s = float((video.start_time or 0) * video.time_base)
        cues = []
        for packet in video.container.demux(track):
            data = bytes(packet) if packet.size else b""
            if track.codec_context.name == "mov_text":
                # A 16-bit length precedes the text, and style boxes may follow it.
                data = data[2 : 2 + int.from_bytes(data[:2], "big")]
            text = data.decode(errors="replace").strip("\0 \r\n")
            if text and packet.pts is not None:
                start_s = float(packet.pts * track.time_base) - origin_s
                cues.append(
                    SubtitleCue(start_s, start_s + float((packet.duration or 0) * track.time_base), text)
                )
        return cues
