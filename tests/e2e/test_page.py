"""The HTML page, in a headless Chromium with the network off."""

import shutil

import pytest
from driver import HOSTILE_NAME, ROOT, SUBJECTS
from long_trace import SPIKE_MODULE, SPIKE_STEP
from playwright.sync_api import sync_playwright

# The place of the first pixel, from the top, that has a colour; or of the darkest.
FIND_PIXEL = """wanted => {
  const map = document.getElementById("map");
  const {data} = map.getContext("2d").getImageData(0, 0, map.width, map.height - 20);
  const distance = at => wanted.reduce((sum, value, i) => sum + Math.abs(data[at + i] - value), 0);
  let best = 0;
  for (let at = 0; at < data.length; at += 4) {
    if (at / 4 % map.width >= 190 && distance(at) < distance(best)) best = at;
  }
  return {x: best / 4 % map.width + 1, y: Math.floor(best / 4 / map.width) + 1};
}"""
INFINITE = [0xD5, 0x5E, 0x00, 255]
NEAR_THE_LIMIT = [0x08, 0x30, 0x6B, 255]


@pytest.fixture(scope="module")
def browser():
    found = list(filter(None, map(shutil.which, ["chromium", "google-chrome", "chromium-browser"])))
    if not found:
        pytest.skip("neither Chromium nor Chrome is installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0])


@pytest.fixture
def show(floatscope, browser):
    """Opens the page of a command. Any console message, error or request fails the test."""
    complaints = []
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 800})

    def open_page(*arguments):
        result = floatscope(*arguments, "--format", "html", "-o", "page.html")
        assert (floatscope.folder / "page.html").exists(), result.stderr
        address = (floatscope.folder / "page.html").as_uri()
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda sent: sent.url == address or complaints.append(sent.url))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture
def overflow(floatscope, warm, python, show):
    floatscope.trace(*warm(python), ROOT / "samples/range_segmenter.py")
    return show("report")


def click_colour(page, colour):
    page.locator("#map").click(position=page.evaluate(FIND_PIXEL, colour))


def steps_in_view(page):
    return int(page.input_value("#from")), int(page.input_value("#to"))


def test_the_first_screen_and_the_overflow_cell(overflow):
    page = overflow
    assert page.inner_text("h1") == "1 error"
    assert "up = self.conv1(up)" in page.inner_text(".blamed")
    for first in (".blamed", ".fixes li", ".command"):
        assert page.locator(first).first.bounding_box()["y"] < 700
    nodes = page.locator(".path > li").all_inner_texts()
    assert "weight" in nodes[0]
    assert nodes[1].startswith("up2.conv1 convolution\nfloat16[2, 8, 8, 32]")
    assert nodes[1].endswith(" inf")
    assert nodes[-1] == "harm: loss"
    assert page.locator(".lane h3").count() == 5

    page.locator("#tree").get_by_role("button", name="logits").click()
    assert page.inner_text("#layer-name") == "logits"
    click_colour(page, INFINITE)
    assert page.inner_text("#layer-name") == "up2.conv1"
    assert page.inner_text("#readout").startswith("up2.conv1: step 20, ")
    assert page.locator("#layer svg").count() == 4
    assert page.locator("#layer .bars").count() > 4


def test_zoom_keyboard_themes_and_the_tree(overflow):
    page = overflow
    page.locator("#map").focus()
    for key in ("ArrowDown", "ArrowLeft", "Enter", "+", "+"):
        page.keyboard.press(key)
    assert page.inner_text("#layer-name") == "up2.act1"
    assert page.inner_text("#readout").startswith("up2.act1: step 19, ")
    assert steps_in_view(page) == (16, 23)
    page.keyboard.press("0")
    assert steps_in_view(page) == (0, 30)

    page.locator("#readout").scroll_into_view_if_needed()
    page.locator("#map").scroll_into_view_if_needed()
    box = page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + 600, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 900, box["y"] + 50)
    page.mouse.up()
    assert steps_in_view(page) == (12, 22)
    page.fill("#to", "99999")
    page.select_option("#phase", "backward")
    assert steps_in_view(page) == (12, 30)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("[data-theme=dark]")
    assert background() != light
    page.click("#theme")
    assert background() == light
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_selector("#layer svg:not([width^='5'])")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    def names():
        return [text.strip("▾▸ \n") for text in page.locator("#tree td.name").all_inner_texts()]

    page.locator("#tree").get_by_role("button", name="headroom").press("Enter")
    assert names()[1:3] == ["up2", "conv1"]
    assert page.evaluate("document.activeElement.textContent") == "headroom"
    page.get_by_label("Children of up2").click()
    assert names()[1:3] == ["up2", "down1"]
    page.fill("#search", "UP2.BN")
    assert names()[1:] == ["up2", "bn1"]


def test_ranks_are_side_by_side(floatscope, warm, python, show):
    floatscope.trace(*warm(python, 2), ROOT / "samples/station_shards.py")
    page = show("report")
    left, right = (lane.bounding_box() for lane in page.locator(".lane").all())
    assert left["y"] == right["y"]
    assert page.locator(".lane strong").all_inner_texts() == ["rank 0", "rank 1"]
    assert "on rank 1" in page.inner_text("summary")


def test_forecast_diff_and_check_have_the_same_form(floatscope, warm, python, show):
    floatscope("run", "-o", "a", "--", *warm(python), SUBJECTS / "mlp.py")
    floatscope("run", "-o", "b", "--", *warm(python), SUBJECTS / "mlp.py", "--gain", "1e5")
    assert show("report", "a").inner_text("h1") == "No problem found"

    page = show("forecast", "b", "--to", "fp16")
    assert "would overflow float16" in page.inner_text("summary")
    page.locator("#tables").get_by_role("button", name="head").first.click()
    click_colour(page, INFINITE)
    assert page.inner_text("#layer-name") == "gain"

    page = show("diff", "a", "b")
    assert "the runs part" in page.inner_text("summary")
    assert page.locator(".lane strong").all_inner_texts() == ["A, rank 0", "B, rank 0"]
    assert show("check", "a").inner_text("h1") == "Check passed"
    floatscope.trace("true")
    assert show("report").inner_text("h1") == "Nothing was checked"


@pytest.mark.usefixtures("hostile")
def test_users_text_stays_text(show):
    page = show("report")
    assert page.text_content("#layer-name") == HOSTILE_NAME
    assert "</script><!-- ]]>" in page.text_content(".blamed")
    assert page.locator("img, i").count() == 0
    assert page.locator("script").count() == 2


def test_a_one_step_spike_shows_in_a_long_run(floatscope, long_trace, show):
    page = show("report", long_trace)
    assert (floatscope.folder / "page.html").stat().st_size < 10e6
    assert page.locator("body *").count() < 5000
    page.locator("#tree").get_by_role("button", name="Children of blocks").click()
    assert page.locator("#tree tbody tr").count() == 150
    click_colour(page, NEAR_THE_LIMIT)
    assert page.inner_text("#readout").startswith(SPIKE_MODULE)
    assert f"about 8000 at step {SPIKE_STEP}" in page.inner_text("#readout")
    assert page.locator(".lane .trace").first.bounding_box()["height"] > 50
