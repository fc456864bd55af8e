"""The console's access control: the token, the Host and Origin checks, and size and rate limits."""

import contextlib
import hmac
import ipaddress
import os
import re
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from uav_follow.errors import InputFileError, OutputFileError
from uav_follow.sources.file_io import read_text

# For typing on a tablet: lowercase, without easily confused characters. 20 characters give 99 bits.
_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"
_GROUP_COUNT, _GROUP_LENGTH = 4, 5
MIN_TOKEN_LENGTH = 16

MAX_VIEWERS = 8
MAX_MESSAGE_BYTES = 2048
# Per path and client address.
MAX_REQUESTS_PER_S = 20
# Per page. One selection makes the tracker reprocess up to 2 s of frames.
MAX_COMMANDS_PER_S = 10
MAX_MESSAGES_PER_S = 100
VIEWER_TIMEOUT_S = 5.0


def load_or_create_token(path: Path) -> str:
    """Return the token in `path`, creating the file if it does not exist."""
    try:
        if not path.exists():
            _create_token_file(path)
        if path.stat().st_mode & 0o077:
            raise InputFileError(f"{path} is accessible to other users; delete it to generate a new token")
    except OSError as error:
        raise OutputFileError(f"cannot store the token in {path}: {error.strerror}") from error
    token = read_text(path).strip()
    if len(_normalize_token(token)) < MIN_TOKEN_LENGTH:
        raise InputFileError(
            f"{path} has fewer than {MIN_TOKEN_LENGTH} characters; delete it to regenerate it"
        )
    return token


def _create_token_file(path: Path) -> None:
    groups = ("".join(secrets.choice(_ALPHABET) for _ in range(_GROUP_LENGTH)) for _ in range(_GROUP_COUNT))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Hard linking is atomic, so two consoles that start together agree on one token.
    with (
        tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file,
        contextlib.suppress(FileExistsError),
    ):
        print("-".join(groups), file=temporary_file, flush=True)
        os.fsync(temporary_file.fileno())
        os.link(temporary_file.name, path)


def _normalize_token(token: str) -> bytes:
    return re.sub(r"[\s-]", "", token).lower().encode(errors="replace")


class AccessPolicy:
    """Authorizes requests. `token` is None for a console that listens on loopback."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def is_token_valid(self, candidate: object) -> bool:
        if self._token is None:
            return True
        return isinstance(candidate, str) and hmac.compare_digest(
            _normalize_token(candidate), _normalize_token(self._token)
        )

    def find_origin_violation(self, headers: Mapping[str, str]) -> str | None:
        """Return why the Host or Origin header is forbidden, or None if both are allowed."""
        host = headers.get("Host", "").lower()
        # With DNS rebinding, another site's page is same-origin with 127.0.0.1, but it lacks the token.
        if self._token is None and not _is_loopback(host):
            return "open the console as localhost or 127.0.0.1"
        # Browsers set Origin on every WebSocket and POST request, and scripts cannot override it.
        if headers.get("Origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return "cross-origin requests are forbidden"
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


class RateLimiter:
    """A fixed-window rate limiter. Counts are discarded every second, which bounds its memory."""

    def __init__(self, max_per_s: int) -> None:
        self._max_per_s = max_per_s
        self._counts: Counter[Hashable] = Counter()
        self._window_start_s = time.monotonic()

    def try_acquire(self, key: Hashable = None) -> bool:
        """Count one event for `key`, and return whether it is within the limit."""
        if (now_s := time.monotonic()) - self._window_start_s >= 1:
            self._counts, self._window_start_s = Counter(), now_s
        self._counts[key] += 1
        return self._counts[key] <= self._max_per_s
