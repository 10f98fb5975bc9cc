"""Serve the dashboard on the loopback interface only."""

import asyncio
import socket
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

lazy import solara.settings
lazy import uvicorn
lazy from solara.server import app as solara_app
lazy from solara.server import settings as server_settings
lazy from solara.server import starlette as solara_starlette
lazy from starlette.responses import PlainTextResponse
lazy from starlette.types import ASGIApp, Receive, Scope, Send

from boundedbayes._core.errors import InputError
from boundedbayes._core.validation import validate_arguments
from boundedbayes.scenario import ScenarioSource, load_scenario
from boundedbayes.webapp.controls import DashboardSettings
lazy from boundedbayes.webapp import page

HOST = "127.0.0.1"
EXTRA_DISTRIBUTIONS = ("solara", "solara-assets", "altair")


@validate_arguments
def dashboard(
    scenario: ScenarioSource,
    *,
    port: int = 8765,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> None:
    """Serve a live page of a scenario on 127.0.0.1 until Ctrl-C. Needs the `dashboard` extra.

    Parameters
    ----------
    scenario
        A bundled name, a path, a dict or a `Scenario`.
    port
        With 0, any free port. The address is printed.
    seed
        Replaces the scenario's seed.
    overrides
        Values by dotted key, such as ``{"task.trials": 10}``.
    """
    loaded_scenario = load_scenario(scenario, seed=seed, overrides=overrides)
    _require_extra()
    with suppress(RuntimeError):  # raised if no event loop is running, the normal case
        asyncio.get_running_loop()
        raise InputError(
            "The dashboard cannot run inside a notebook or another event loop. Call it from a "
            "script, or run `boundedbayes dashboard SCENARIO` in a terminal."
        )
    with _open_listener(port) as listener, warnings.catch_warnings():
        # Solara's warnings about Mesa's source and about embedding are not actionable by users.
        warnings.filterwarnings("ignore", module=r"solara\.")
        app = _restrict_to_localhost(
            _create_application(DashboardSettings.from_scenario(loaded_scenario))
        )
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        page.server_state.is_stopping = lambda: server.should_exit
        address = f"http://{HOST}:{listener.getsockname()[1]}"
        print(f"Dashboard: {address}  (Ctrl-C stops it)", flush=True)
        server.run([listener])


def _require_extra() -> None:
    try:
        for name in EXTRA_DISTRIBUTIONS:
            metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise InputError(
            f"The dashboard needs the `dashboard` extra, and {name} is not installed. "
            'In the project directory, run: pip install ".[dashboard]"'
        ) from None


def _open_listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"The port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"Cannot use port {port}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another with --port, or any free one with --port 0."
        ) from None


def _create_application(settings: DashboardSettings) -> ASGIApp:
    # This imports Solara's server, which must precede Mesa's components (imported by `page`) for
    # each tab to have its own state.
    application: ASGIApp = solara_starlette.app

    # By default Solara reports usage, and fetches any script that it lacks from a CDN.
    server_settings.telemetry.mixpanel_enable = False
    server_settings.main.mode = "production"
    solara.settings.assets.cdn = ""
    server_settings.theme.show_banner = False
    server_settings.theme.loader = "plain"
    server_settings.theme.title = "boundedbayes"

    page.server_state.initial_settings = settings
    if "__default__" not in solara_app.apps:
        solara_app.apps["__default__"] = solara_app.AppScript(page.__name__)
    return application


def _restrict_to_localhost(app: ASGIApp) -> ASGIApp:
    """Reject a foreign `Host` or `Origin` header, against DNS rebinding and cross-site requests."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope.get("headers", ())}
        expected_origin = f"http://{headers.get(b'host', HOST)}"
        is_local = urlsplit(expected_origin).hostname in (HOST, "localhost")
        is_same_origin = headers.get(b"origin", expected_origin) == expected_origin
        if is_local and is_same_origin:
            await app(scope, receive, send)
        else:
            await PlainTextResponse(f"Open the dashboard at {HOST}.", 403)(scope, receive, send)

    return handle_request
