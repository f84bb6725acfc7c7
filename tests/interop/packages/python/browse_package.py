"""Checks proof.cbor in Chromium: on the offline page, and through the package as a module."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Browser, expect, sync_playwright

VERIFY_SCRIPT = """async ([proof, witnessKey, issuerKey]) => {
  const { verifyReceiptProof } = await import("/dist/index.js");
  return verifyReceiptProof(new Uint8Array(proof), { witnessKey, issuerKey }).receipt.money;
}"""
IMPORT_MAP = (
    '<script type="importmap">{"imports": {"#runtime": "/dist/browser.js"}}</script>'
)


def check_offline_page(
    browser: Browser, package: Path, keys: list[str], screenshot_path: str
) -> None:
    page = browser.new_context(offline=True).new_page()
    requested: list[str] = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((package / "verify.html").as_uri())
    result, verify = (
        page.get_by_role("status"),
        page.get_by_role("button", name="Verify"),
    )

    page.get_by_label("The proof").set_input_files("proof.cbor")
    page.get_by_label("The witness's key").fill(keys[0])
    verify.click()
    expect(result).to_contain_text("Not checked")
    page.get_by_label("The issuer's key").fill(keys[1])
    verify.click()
    expect(result).to_contain_text("Proven: this settled receipt")
    expect(result).to_contain_text("2.50 USD")
    page.screenshot(path=screenshot_path, full_page=True)

    page.get_by_label("The witness's key").fill(keys[1])
    expect(result).to_have_count(0)
    verify.click()
    expect(result.get_by_role("heading")).to_have_text("Not proven")
    assert requested == [page.url], requested


def check_module_import(browser: Browser, package: Path, keys: list[str]) -> None:
    site = "https://shop.example/"
    page = browser.new_context(offline=True).new_page()
    page.route(
        site, lambda route: route.fulfill(body=IMPORT_MAP, content_type="text/html")
    )
    page.route(
        f"{site}dist/*",
        lambda route: route.fulfill(
            path=package / route.request.url.removeprefix(site)
        ),
    )
    page.goto(site)
    money = page.evaluate(VERIFY_SCRIPT, [list(Path("proof.cbor").read_bytes()), *keys])
    assert money == "2.50 USD", money


def main(package: str, screenshot_path: str, *key_files: str) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    keys = [Path(file).read_text() for file in key_files]
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        check_offline_page(browser, Path(package), keys, screenshot_path)
        check_module_import(browser, Path(package), keys)


if __name__ == "__main__":
    main(*sys.argv[1:])
