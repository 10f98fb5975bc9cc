import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from importlib.util import find_spec
from json import dumps
from urllib.parse import urlsplit

import pytest
lazy from playwright.sync_api import expect

import boundedbayes as bb
from boundedbayes.webapp import server
from support.command import run_command

requires_extra = pytest.mark.skipif(not find_spec("solara"), reason="needs the dashboard extra")
CHROMIUM_PATH = shutil.which("chromium")
TIMEOUT_SECONDS = 120  # reached only on failure
MARKUP_NAME = "<b>x</b> **y** $\\z$ {{1+1}}"
SCENARIO = {
    "name": MARKUP_NAME,
    "description": MARKUP_NAME,
    "task": {"kind": "bookbag", "bags": {MARKUP_NAME: {"r": 7, "b": 3}, "B": {"r": 3, "b": 7}}},
    "population": [{"cohort": MARKUP_NAME, "size": 20, "lam": 0.123}],
    "network": {"generator": "ring", "degree": 2},
}


def test_invalid_scenario_is_rejected():
    status, _, stderr = run_command("dashboard", "bookbag", "--set", "task.trails=3")
    assert status == 2
    assert "trials" in stderr


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setattr(server, "EXTRA_DISTRIBUTIONS", ("not-installed",))
    status, _, stderr = run_command("dashboard", "bookbag")
    assert status == 2
    assert ".[dashboard]" in stderr


@requires_extra
def test_busy_or_invalid_port_is_rejected():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        status, _, stderr = run_command("dashboard", "bookbag", "--port", port)
    assert status == 2
    assert f"port {port}" in stderr
    assert "--port" in stderr
    assert run_command("dashboard", "bookbag", "--port", 70000).exit_status == 2


@requires_extra
def test_running_event_loop_is_rejected():
    async def run_notebook_cell():
        bb.dashboard("bookbag")

    with pytest.raises(bb.InputError, match="in a terminal"):
        asyncio.run(run_notebook_cell())


@pytest.fixture
def dashboard_server(tmp_path):
    (tmp_path / "study.json").write_text(dumps(SCENARIO))
    options = ["--port", "0", "--seed", "5", "--set", "task.trials=5000"]
    with subprocess.Popen(
        [sys.executable, "-m", "boundedbayes", "dashboard", tmp_path / "study.json", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"SOLARA_HOME": str(tmp_path)},
        # A test run started as a background job ignores SIGINT, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, line.split()[1]
        finally:
            process.kill()


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM_PATH,
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
            args=["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield page
        browser.close()


def run_two_steps(lam):
    overrides = {"population.0.lam": lam, "task.trials": 2}
    model = bb.PopulationModel(SCENARIO, rng=5, overrides=overrides)
    model.step()
    model.step()
    return model


def format_mean_confidence(model, trial):
    trials = model.result().trials
    return f"{trials['confidence'][trials['trial'] == trial].mean():.1f}"


def get_http_status(address, **headers):
    with closing(HTTPConnection(urlsplit(address).netloc, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", "/readyz", headers=headers)
        return connection.getresponse().status


@requires_extra
@pytest.mark.skipif(not CHROMIUM_PATH, reason="needs chromium on PATH")
def test_dashboard_works_in_browser(dashboard_server, page):
    process, address = dashboard_server
    assert urlsplit(address).hostname == "127.0.0.1"
    requested_urls, failed_urls = [], []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("response", lambda response: response.status < 400 or failed_urls.append(response.url))
    page.goto(address)
    heading, cells = page.locator(".bb-status h2"), page.locator(".bb-table td")
    plot, slider = page.get_by_alt_text("Confidence"), page.locator(".bb-slider")

    def click_button(name):
        page.get_by_role("button", name=name).click()

    expect(heading).to_have_text("Trial 0 of 5,000")
    expect(slider.locator("output")).to_have_text("0.123")
    expect(page.get_by_alt_text("Network")).to_be_visible()
    initial_image_url = plot.get_attribute("src")
    for selector in [".v-toolbar__title", ".bb-status", ".bb-table", ".bb-sliders", ".bb-agent"]:
        expect(page.locator(selector)).to_contain_text(MARKUP_NAME)

    original_model, changed_model = run_two_steps(0.123), run_two_steps(100)
    for trial in (1, 2):
        click_button("Step")
        expect(heading).to_have_text(f"Trial {trial} of 5,000")
        expect(cells.last).to_have_text(format_mean_confidence(original_model, trial))
    expect(plot).not_to_have_attribute("src", initial_image_url)

    page.get_by_label("Agent (0–19)").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator(".bb-agent")).to_contain_text("Agent 7:")
    probabilities = list(original_model.agents)[7].hypotheses()
    expect(page.locator(".bb-bar output")).to_have_text([f"{value:.3f}" for value in probabilities])

    slider.locator(".v-slider__thumb").hover()
    page.mouse.down()
    page.mouse.move(600, 400)
    page.mouse.up()
    expect(slider.locator("output")).to_have_text("100")
    assert format_mean_confidence(changed_model, 2) != format_mean_confidence(original_model, 2)
    expect(cells.last).to_have_text(format_mean_confidence(changed_model, 2))

    click_button("Reset")
    expect(heading).to_have_text("Trial 0 of 5,000")
    expect(plot).to_have_attribute("src", initial_image_url)
    click_button("Step")
    expect(cells.last).to_have_text(format_mean_confidence(changed_model, 1))
    click_button("Restore")
    expect(slider.locator("output")).to_have_text("0.123")
    expect(cells.last).to_have_text(format_mean_confidence(original_model, 1))

    click_button("▶")
    page.wait_for_function(
        "parseInt(document.querySelector('.bb-status h2').innerText.slice(6)) > 3"
    )
    click_button("Reset")
    initial_heading = re.compile("Trial [01] of")  # Mesa's Play may have one more step in progress
    expect(heading).to_have_text(initial_heading)
    click_button("▶")
    expect(heading).not_to_have_text(initial_heading)
    assert (
        [url for url in requested_urls if not url.startswith((address, "data:"))]
        == failed_urls
        == []
    )
    assert get_http_status(address) == 200
    assert get_http_status(address, Host="other.invalid") == 403
    assert get_http_status(address, Origin="http://other.invalid") == 403

    process.send_signal(signal.SIGINT)  # while it is playing
    assert process.communicate(timeout=TIMEOUT_SECONDS) == ("", "")
    assert process.returncode == 130
