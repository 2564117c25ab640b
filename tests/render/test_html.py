import json

import pytest
from playwright.sync_api import sync_playwright
from support import kernel, tool

MARKUP = '</script><img src=x onerror="window.ran=1"><!-- & $rows'


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=tool("chromium"), args=quiet)
        yield browser.new_page()
        browser.close()


def column(page, number):
    return page.locator(f"#kernels td:nth-child({number})").all_inner_texts()


def test_the_page(project, page):
    project.write("k.cu", kernel(4))
    project.compile()
    project.cudabuild("baseline")
    project.write("k.cu", kernel(40))
    project.compile("k.cu", "-DFLAG=<b>")
    report = project.json("report")
    (model,) = report["kernels"]
    clean = model | {"spill_store_bytes": 0, "spill_load_bytes": 0, "stack_bytes": 0}
    report["kernels"] += [
        clean
        | {"name": f"many<{n}>()", "registers": 16 + n % 200, "arch": "sm_90", "source": "many.cu"}
        for n in range(20_000)
    ]
    report["kernels"].append(clean | {"name": MARKUP, "source": MARKUP, "registers": 255})
    project.write("big.json", json.dumps(report))
    project.cudabuild("report", "big.json", "--format", "html", "-o", "report.html")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto((project.root / "report.html").as_uri())

    assert (
        column(page, 1)[0] == "k(float*, int)"
        and page.inner_text("#count") == "200 shown of 20002 matching"
    )
    assert f"spill stores 0 -> {model['spill_store_bytes']}" in page.inner_text("#changes")
    assert "-DFLAG=<b>" in page.text_content("#objects")
    page.get_by_role("button", name="regs").press("Enter")
    assert (
        column(page, 4)[:2] == ["255", "215"] and column(page, 1)[0] == column(page, 2)[0] == MARKUP
    )
    page.locator("#kernels td button").first.press("Enter")
    assert (
        page.inner_text("#detail code") == MARKUP and page.locator("#detail svg path").count() == 1
    )
    page.get_by_role("button", name="regs").press("Enter")
    assert column(page, 4)[0] == "16"
    page.fill("#name", "MANY<1999")
    assert len(column(page, 1)) == 11
    page.select_option("#arch", "sm_80")
    assert column(page, 1) == []
    page.fill("#name", "")
    page.fill("#source", "k.cu")
    assert column(page, 1) == ["k(float*, int)"]

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light
    assert len(requests) == 1 and not errors and page.evaluate("window.ran") is None
