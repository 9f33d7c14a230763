"""Every kind of page, in Chromium. It opens only files that these tests wrote."""

import re
import shutil

import numpy as np
import pytest

import prodromal
from prodromal.methods.registry import METHODS

LAPTOP, PHONE, PAPER = 1280, 360, 680  # CSS pixels; the last is A4 within margins of 15 mm
QUICK_OPTIONS = {"folds": 2, "repeats": 1, "jobs": 1, "quiet": True}
OFFLINE_FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
LONG_NAME = "left_entorhinal_cortex_thickness_from_the_second_scanner_in_millimetres"

HORIZONTAL_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
BROKEN_IMAGES = "[...document.images].filter(image => !image.naturalWidth).length"
SCROLLING_TABLES = (
    "[...document.querySelectorAll('.scrollable')]"
    ".filter(b => b.scrollWidth > b.clientWidth).length"
)
CONCLUSION_RIGHT_EDGE = (
    "Math.max(0, ...[...document.querySelectorAll('.conclusion td')].map(cell => {"
    "const text = new Range(); text.selectNodeContents(cell);"
    "return text.getBoundingClientRect().right}))"
)


@pytest.fixture(scope="module")
def browser():
    driver = pytest.importorskip("playwright.sync_api", reason="install Playwright for these")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("put Chromium on the PATH to test the pages in a browser")
    with driver.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


def find_page_errors(browser, path):
    """Return a page's errors at laptop, phone and paper widths."""
    errors, url = [], path.resolve().as_uri()
    with browser.new_page(offline=True) as page:
        page.on(
            "request",
            lambda request: request.url == url or errors.append(f"requests {request.url}"),
        )
        page.on("console", lambda message: errors.append(f"console: {message.text}"))
        page.on("pageerror", lambda error: errors.append(f"error: {error}"))
        page.goto(url)
        if page.evaluate(BROKEN_IMAGES):
            errors.append("an image does not show")
        for width, media in ((LAPTOP, "screen"), (PHONE, "screen"), (PAPER, "print")):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            if page.evaluate(HORIZONTAL_OVERFLOW) > 0:
                errors.append(f"the page scrolls sideways at {width}")
            if width != PHONE and page.evaluate(SCROLLING_TABLES):
                errors.append(f"a table is cut off at {width}")
            if page.evaluate(CONCLUSION_RIGHT_EDGE) > width:
                errors.append(f"a conclusion is cut off at {width}")
        if not re.search(rb"/Type\s*/Page\b", page.pdf(format="A4")):
            errors.append("it does not print")
    return errors


@pytest.fixture(scope="module")
def cohort():
    """A table that calls for every section, with names that are hard to fit."""
    table = prodromal.simulate_table(people=120, missing=0.3, sites=3).table
    table = table.filter(regex=r"^[^.]*$|csf|hippocampus|precuneus")
    table = table.rename(columns={"age": "demographics.age", "csf.tau": f"csf.{LONG_NAME}"})
    table = table.assign(sex=np.resize(["F", "M"], 120), site=table["site"] + LONG_NAME)
    return prodromal.read_cohort(table.assign(subject=table["subject"] + LONG_NAME))


def test_the_check_detects_an_invalid_page(browser, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="absent.png"><div style="width: 700px">wide</div>')
    errors = " ".join(find_page_errors(browser, tmp_path / "bad.html"))
    for expected in ("requests", "console", "does not show", f"at {PHONE}", f"at {PAPER}"):
        assert expected in errors


@pytest.mark.parametrize("count", [4, pytest.param(7, marks=pytest.mark.slow)])
def test_the_evaluation_and_checklist_pages_render(browser, cohort, tmp_path, count):
    methods = [
        "cox",
        *(METHODS["logistic"].create_variant(f"{n} {LONG_NAME}") for n in range(1, count)),
    ]
    prodromal.write_report(prodromal.evaluate(cohort, methods=methods, **QUICK_OPTIONS), tmp_path)
    assert find_page_errors(browser, tmp_path / "report.html") == []
    assert find_page_errors(browser, tmp_path / "tripod_ai.html") == []


def test_the_subject_and_index_pages_render(browser, cohort, tmp_path):
    model = prodromal.train(cohort, method="logistic", jobs=1, quiet=True)
    index = prodromal.write_person_pages(model, cohort.take(np.arange(5)), tmp_path)
    assert find_page_errors(browser, index) == []
    assert find_page_errors(browser, min(tmp_path.glob("person-*"))) == []


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_quality_page_renders(browser, tmp_path, request, real):
    rows = ["subject,t1", f"{LONG_NAME},{LONG_NAME}.nii"]
    (tmp_path / f"{LONG_NAME}.nii").write_text("not a scan")
    if real:
        rows.append(f"real,{min((request.getfixturevalue('real_data') / 'ixi/t1').iterdir())}")
    (tmp_path / "scans.csv").write_text("\n".join(rows))
    result = prodromal.preprocess(tmp_path / "scans.csv", tmp_path / "out", jobs=1, quiet=True)
    assert find_page_errors(browser, prodromal.write_quality_page(result)) == []


@pytest.mark.slow
def test_the_dtl_reproduction_page_renders(browser, cohort, tmp_path):
    result = prodromal.reproduce_dtl(cohort, tasks=["mci"], search_rounds=2, **QUICK_OPTIONS)
    assert find_page_errors(browser, prodromal.write_reproduction(result, tmp_path)) == []


@pytest.mark.slow
def test_the_jsrl_reproduction_page_renders(browser, scans, tmp_path):
    groups = ["CN", "AD"] * 2 + ["pMCI", "sMCI"] * 6
    scans = scans.drop(columns=["months", "converted"]).assign(group=groups)
    training, test = map(prodromal.read_cohort, (scans.iloc[:10], scans.iloc[10:]))
    result = prodromal.reproduce_jsrl(training, [test], epochs=1, jobs=1, quiet=True)
    assert find_page_errors(browser, prodromal.write_reproduction(result, tmp_path)) == []


@pytest.mark.slow
def test_the_network_section_renders(browser, scans, tmp_path):
    result = prodromal.evaluate(
        prodromal.read_cohort(scans), methods=["jsrl"], epochs=1, **QUICK_OPTIONS
    )
    assert find_page_errors(browser, prodromal.write_report(result, tmp_path)) == []
