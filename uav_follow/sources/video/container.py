"""Opening a video file with FFmpeg."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uav_follow.errors import MAX_IMAGE_SIDE_PX, EnvironmentSetupError, InputFileError

# FFmpeg renders a text file as a video with one of these codecs.
_TEXT_CODECS = frozenset({"ansi", "bintext", "idf", "xbin"})
_OPTIONS_BY_SUFFIX = {
    # The file is read by its index, so frames keep their numbers after a corrupt range.
    ".avi": {"fflags": "+sortdts"},
    # By default, the MPEG-TS demuxer fails on a corrupt range that is longer than 64 KB.
    **{suffix: {"resync_size": str(2**31 - 1)} for suffix in (".ts", ".mts", ".m2ts")},
}


def import_av() -> Any:
    try:
        import av
    except ImportError as error:
        raise EnvironmentSetupError("video files need PyAV: pip install 'av>=17'") from error
    return av


def to_ffmpeg_path(path: Path) -> str:
    """Return `path` as an absolute path, because FFmpeg parses a prefix with a colon as a protocol."""
    return str(path.absolute())


@contextlib.contextmanager
def open_video_stream(path: Path) -> Iterator[Any]:
    """Yield the main video stream of `path`. FFmpeg's errors are raised as InputFileError."""
    av = import_av()
    options = dict(_OPTIONS_BY_SUFFIX.get(path.suffix.lower(), {}))
    try:
        with av.open(to_ffmpeg_path(path), container_options=options) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None or stream.codec_context.name in _TEXT_CODECS:
                raise InputFileError(f"{path}: not a video; it has no video stream that FFmpeg decodes")
            if max(stream.codec_context.width, stream.codec_context.height) > MAX_IMAGE_SIDE_PX:
                raise InputFileError(f"{path}: a side of the video is above {MAX_IMAGE_SIDE_PX} pixels")
            yield stream
    except av.FFmpegError as error:
        cause = (
            "corrupt, unfinished or not a video"
            if isinstance(error, (ValueError, EOFError))
            else "unreadable"
        )
        raise InputFileError(f"{path}: {cause}: {error.strerror}") from error
