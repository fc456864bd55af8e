"""The listening socket and the static files of a web page."""

import errno
import os
import socket
from collections.abc import Awaitable, Callable
from importlib import resources
from pathlib import Path

from aiohttp import web

from uav_follow.errors import EnvironmentSetupError

_PORT_SEARCH_COUNT = 20
_MAX_PORT = 65535
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    # `frame-ancestors` prevents clickjacking of the Follow button. Older Safari needs an explicit `ws:`.
    "Content-Security-Policy": "default-src 'self'; connect-src 'self' ws: wss:; img-src data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def create_listener(address: str, port: int) -> socket.socket:
    """Listen on `port`, or on the next free port if another vehicle's console is using it."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    ports = [*range(port, min(port + _PORT_SEARCH_COUNT, _MAX_PORT + 1)), 0] if port else [0]
    for candidate in ports:
        try:
            return socket.create_server((address, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = os.strerror(error.errno or 0)
                raise EnvironmentSetupError(
                    f"cannot listen on {address} port {candidate}: {cause}"
                ) from error
    raise EnvironmentSetupError(f"no free port on {address}")


def format_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if address in ("0.0.0.0", "::"):
        return f"http://{socket.gethostname().partition('.')[0]}.local:{port}/"
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"


def create_static_routes(package: str, prefix: str = "/") -> list[web.RouteDef]:
    """Return a route below `prefix` for each file in the `static` directory of `package`."""

    def create_route(name: str, body: bytes) -> web.RouteDef:
        async def handler(_: web.Request) -> web.Response:
            content_type = _CONTENT_TYPES[Path(name).suffix]
            return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

        return web.get(prefix + name.removesuffix("index.html"), handler)

    files = (resources.files(package) / "static").iterdir()
    return [
        create_route(file.name, file.read_bytes())
        for file in files
        if Path(file.name).suffix in _CONTENT_TYPES
    ]
