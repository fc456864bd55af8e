"""The exceptions that are reported to users as one line, and the checks that raise them."""

import difflib
from collections.abc import Iterable

BAD_INPUT_EXIT_STATUS = 2
MAX_IMAGE_SIDE_PX = 8192
_MAX_LISTED_NAMES = 12
OPENCV_ENVIRONMENT = {
    # Suppress the log output of OpenCV and FFmpeg.
    "OPENCV_FFMPEG_LOGLEVEL": "-8",
    "OPENCV_LOG_LEVEL": "ERROR",
    # A larger image file is then rejected by its header, before it is decoded.
    "OPENCV_IO_MAX_IMAGE_WIDTH": str(MAX_IMAGE_SIDE_PX),
    "OPENCV_IO_MAX_IMAGE_HEIGHT": str(MAX_IMAGE_SIDE_PX),
}


class InputError(ValueError):
    """Bad input. The message is one line that names the cause; commands exit with status 2."""


class ParameterError(InputError):
    """A parameter, launch argument or command-line option has an invalid name or value."""


class InputFileError(InputError):
    """An input file or directory is missing, unreadable or malformed."""


class OutputFileError(InputError):
    """An output path cannot be written, or writing it would destroy data."""


class MessageError(InputError):
    """A message, image or selection has invalid content."""


class EnvironmentSetupError(InputError):
    """A required library, program, device, model or port is unavailable."""


def check_image_size(width: int, height: int) -> None:
    """Raise MessageError unless an image of `width` x `height` pixels can be processed."""
    if not (0 < width <= MAX_IMAGE_SIDE_PX and 0 < height <= MAX_IMAGE_SIDE_PX):
        raise MessageError(
            f"the image is {width} x {height}; each side must be 1 to {MAX_IMAGE_SIDE_PX} pixels"
        )
    # OpenCV 4.5 fails on such an array.
    if width * height == 1:
        raise MessageError("the image is a single pixel")


def create_unknown_name_error(category: str, name: str, known_names: Iterable[str]) -> ParameterError:
    """Return the error for an unknown `name`, which suggests a similar name or lists a few valid ones."""
    names, hint = sorted(known_names), ""
    names_by_lowercase = {each.lower(): each for each in names}
    if nearest := difflib.get_close_matches(name.lower(), names_by_lowercase, n=1):
        hint = f"; the nearest is '{names_by_lowercase[nearest[0]]}'"
    elif 0 < len(names) <= _MAX_LISTED_NAMES:
        hint = f"; expected one of {', '.join(names)}"
    return ParameterError(f"unknown {category} '{name}'{hint}")
