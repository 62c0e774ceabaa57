"""What a learner sees: `make lab`, and its JupyterLab in headless Chromium."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import time

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.browser

PATIENCE = 120  # seconds: on a cold cache the lesson builds its operator
LESSON = "00_start_here.ipynb"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Starts JupyterLab with settings of its own. Returns its address and the learner's folder."""
    home, token = tmp_path_factory.mktemp("lab"), secrets.token_hex(16)
    config = {
        "ServerApp": {"ip": "127.0.0.1", "port": 0, "open_browser": False},
        "IdentityProvider": {"token": token},
        "LabApp": {
            "expose_app_in_browser": True,
            "open_browser": False,
            # Nothing is asked of the internet.
            "news_url": None,
            "extension_manager": "readonly",
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        },
    }
    (home / "jupyter_config.json").write_text(json.dumps(config))
    # This checkout's extension, and not the copy that was installed.
    shutil.copytree(ROOT / "lib/opbook/course/labextension", home / "labextensions" / "opbook")
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "JUPYTER_PATH"]
    folders = [folder for folder in os.get_exec_path() if folder != sysconfig.get_path("scripts")]
    unactivated = os.environ | {"PATH": os.pathsep.join(folders)}
    command = ["make", "lab", f"PYTHON={sys.executable}", f"COURSE={home / 'my course'}"]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            command,
            cwd=ROOT,
            env=unactivated | dict.fromkeys(names, str(home)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(r"http://127.0.0.1:[1-9]\d*", (home / "log").read_text())):
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.2)
        yield f"{found[0]}/lab/tree/{LESSON}?token={token}", home / "my course"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


class Lesson:
    def __init__(self, page):
        self.page = page

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'"
        )

    def command(self, name, **arguments):
        script = (
            "([name, arguments_]) => jupyterapp.commands.execute(name, arguments_).then(() => 0)"
        )
        self.page.evaluate(script, [name, arguments])

    def cell(self, text):
        """Selects the first code cell that holds `text`, and scrolls to it."""
        script = """async text => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.deselectAll();
            notebook.activeCellIndex = notebook.widgets.findIndex(
                ({model}) => model.type === "code" && model.sharedModel.getSource().includes(text));
            await notebook.scrollToItem(notebook.activeCellIndex, "start");
            return notebook.activeCellIndex;
        }"""
        index = self.page.evaluate(script, text)
        assert index >= 0, text
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{index}"]')

    def run(self, text):
        cell = self.cell(text)
        self.command("notebook:run-cell")
        return cell.locator(".jp-OutputArea")

    def type_into(self, text, source):
        self.cell(text).locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(source)
        self.command("notebook:run-cell")


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=1000 * PATIENCE)
    return expect


@pytest.fixture(scope="module")
def lesson(lab):
    """The first lesson, after Run All."""
    from playwright.sync_api import sync_playwright

    names = [os.environ.get("CHROMIUM", ""), "chromium", "google-chrome", "chromium-browser"]
    # With none of those, Playwright looks for its own.
    program = next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": 900, "height": 1000})
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(lab[0])
        lesson = Lesson(page)
        lesson.wait_for_kernel()
        lesson.command("notebook:run-all-cells")
        yield lesson
        browser.close()


def test_the_lesson_runs_and_its_figures_have_alt_text(lesson, expect):
    expect(lesson.cell("Your machine is ready").locator(".jp-OutputArea")).to_contain_text("5.0]")
    figure = lesson.cell("viz.gradient_maps").locator("img")
    expect(figure).to_have_attribute("alt", re.compile("^Gradient maps: top_left"))
    expect(lesson.cell('check("00-look').locator(".jp-OutputArea")).to_contain_text("not attempted")


def test_each_kind_of_control_changes_the_explorers_picture(lesson, expect):
    explorer = lesson.cell("explore_pooling")
    picture = explorer.locator("img.widget-image").nth(1)
    pixels = "async image => String(new Uint8Array(await (await fetch(image.src)).arrayBuffer()))"
    field = explorer.locator("input[type=number]").first
    expect(picture).to_be_visible()
    seen = {picture.evaluate(pixels)}
    for move in (
        lambda: explorer.locator("select").nth(1).select_option("bottom_right"),
        lambda: explorer.locator(".noUi-handle").first.press("ArrowLeft"),
        lambda: (field.fill("99"), field.press("Enter")),
        lambda: explorer.get_by_role("button", name="guide example").click(),
    ):
        address = picture.get_attribute("src")
        move()
        expect(picture).not_to_have_attribute("src", address)
        now = picture.evaluate(pixels)
        assert now not in seen
        seen.add(now)


def test_the_explorer_keeps_its_size_in_a_window_900_pixels_wide(lesson, expect):
    scale = "image => image.clientWidth / image.getAttribute('width')"
    explorer = lesson.cell("explore_pooling").locator(".opbook-explorer")
    expect(explorer.locator("img")).to_have_count(4)
    area = explorer.bounding_box()
    assert area["width"] < 500 and area["height"] < lesson.page.viewport_size["height"]
    for image in explorer.locator("img").all():
        box = image.bounding_box()
        assert image.evaluate(scale) > 0.9 and box["x"] + box["width"] <= area["x"] + area["width"]


def test_a_key_in_a_control_stays_out_of_the_notebook(lesson, expect):
    explorer = lesson.cell("explore_pooling")
    mode = explorer.locator("select").first
    mode.press("m")
    expect(mode).to_have_value("mean")
    for control in (".noUi-handle", "button.widget-button"):
        explorer.locator(control).first.press("m")
    expect(explorer).to_have_class(re.compile("jp-CodeCell"))


def test_an_exercise_fails_then_passes_and_shows_in_the_progress(lesson, expect):
    answer = """%%cpp
void running_sum(const double* x, double* y, long n) {
  for (long i = 0; i < n; ++i) y[i] = x[i] + (i ? SO_FAR[i - 1] : 0);
}"""
    lesson.type_into("void running_sum", answer.replace("SO_FAR", "x"))
    verdict = lesson.run('check("00-running-sum"')
    expect(verdict).to_contain_text("Smallest case found: N=3")
    expect(verdict.locator("img")).to_be_visible()
    lesson.type_into("void running_sum", answer.replace("SO_FAR", "y"))
    expect(lesson.run('check("00-running-sum"')).to_have_text("00-running-sum: passed")
    lesson.cell("void running_sum").locator(".cm-content").press_sequentially(" ")
    expect(lesson.run('check("00-running-sum"')).to_contain_text("changed or removed after it ran")
    lesson.type_into("void running_sum", answer.replace("SO_FAR", "y"))
    expect(lesson.run('check("00-running-sum"')).to_have_text("00-running-sum: passed")
    lesson.command("notebook:clear-cell-output")
    lesson.command("docmanager:save")
    progress = lesson.run("show_progress()")
    expect(progress.locator("tr").first).to_contain_text("○●○")
    expect(progress).to_contain_text("1 of ")


@pytest.mark.parametrize("theme", ["JupyterLab Dark", "JupyterLab Light"])
def test_cpp_is_highlighted_and_figures_bring_their_own_background(lesson, expect, theme):
    lesson.command("apputils:change-theme", theme=theme)
    expect(lesson.page.locator("body")).to_have_attribute("data-jp-theme-name", theme)
    # Python's grammar would take this comment for a division and three names.
    tokens = lesson.cell("void max_ahead").locator(".cm-line span")
    expect(tokens.filter(has_text="// YOUR CODE HERE")).to_have_count(1)
    tokens = lesson.cell("def gate").locator(".cm-line span")
    expect(tokens.filter(has_text="# YOUR CODE HERE")).to_have_count(1)
    corner = """async image => {
        await image.decode();
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        context.drawImage(image, 0, 0);
        return [...context.getImageData(0, 0, 1, 1).data];
    }"""
    assert min(lesson.cell("viz.gradient_maps").locator("img").evaluate(corner)) > 250


def test_the_terminal_finds_opbook(lesson):
    script = """async () => {
        const terminal = await jupyterapp.serviceManager.terminals.startNew();
        let said = "";
        terminal.send({type: "stdin", content: ["opbook exercise 00-gate; echo status=$?\\r"]});
        await new Promise(resolve => terminal.messageReceived.connect((_, {content}) => {
            if (/status=\\d/.test(said += content[0])) resolve();
        }));
        await terminal.shutdown();
        return said;
    }"""
    assert "YOUR CODE HERE" in lesson.page.evaluate(script)


def test_an_explorer_without_its_kernel_says_to_run_its_cell(lesson, expect):
    """This comes last, because it restarts the kernel."""

    def says_to_run(selector, part):
        node = lesson.cell("explore_pooling").locator(selector)
        content = node.evaluate("(node, part) => getComputedStyle(node, part).content", part)
        return "Run this cell again" in content

    assert not says_to_run(".opbook-explorer", "::before")
    lesson.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    assert says_to_run(".opbook-explorer", "::before")

    lesson.command("docmanager:save")
    lesson.page.reload()
    lesson.wait_for_kernel()
    expect(lesson.cell("explore_pooling")).to_contain_text("model not found")
    assert says_to_run(".jp-OutputArea-output", "::after")
    lesson.run("%load_ext")
    lesson.type_into("explore_pooling", "viz.explore_pooling(viz.companion_grid())")
    assert not says_to_run(".opbook-explorer", "::before")
    assert not says_to_run(".jp-OutputArea-output", "::after")
