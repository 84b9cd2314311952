"""The contact sheet, worked from the keyboard in a real browser."""

import shutil
from pathlib import Path

import pytest

from mcl_tasks import Classifier

playwright = pytest.importorskip("playwright.sync_api", reason="needs pip install playwright")
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.mark.skipif(not BROWSER, reason="needs chromium on the PATH")
def test_typed_labels_outlast_a_reload_and_are_saved_from_the_keyboard(tiny_bert):
    model = Classifier(tiny_bert).fit(["card", "rain", "card rain"], [["card"], ["rain"], ["card", "rain"]])
    Path("pile.csv").write_text("text\nmy card\nwet rain\n=storm\n")
    records = list(model.records(["pile.csv"], html="sheet.html"))
    model.write_contact_sheet("other.html", predictions=records[:1])
    with playwright.sync_playwright() as tools:
        page, errors = tools.chromium.launch(executable_path=BROWSER, args=OFFLINE).new_page(), []
        page.on("pageerror", errors.append)
        page.goto(Path("sheet.html").absolute().as_uri())
        items = [figure.get_attribute("data-item") for figure in page.locator("figure").all()]
        guess = page.locator("figure").first.locator("button").get_attribute("value")
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        page.keyboard.type("storm;")
        assert page.locator("option").first.get_attribute("value") == "storm;card"
        page.keyboard.type("rain")
        page.reload()
        assert [each.input_value() for each in page.locator("input").all()] == [guess, "", "storm;rain"]
        with page.expect_download() as download:
            page.keyboard.press("Control+s")
        download.value.save_as("labels.csv")
        page.goto(Path("other.html").absolute().as_uri())
        assert (page.locator("input").input_value(), errors) == ("", [])
    labels = {each.name: each.label for each in model.add_table("labels.csv").examples_[3:]}
    assert labels == {items[0]: tuple(sorted(guess.split(";"))), items[2]: ("rain", "storm")}
