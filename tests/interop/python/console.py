"""Uses a gate's console in Chromium, for tests/interop/pay/team.rs.

Approves one request and rejects another, pauses `support` and revokes `research`.
"""

import json
import shutil
import sys
from pathlib import Path

from browse import CHROMIUM_FLAGS, MIN_CONTRAST_SCRIPT
from playwright.sync_api import Locator, Page, expect, sync_playwright


def click_button(container: Page | Locator, name: str) -> None:
    container.get_by_role("button", name=name, exact=True).click()


def check_page(page: Page, name: str, screenshot_directory: Path) -> None:
    for width in (960, 320):
        page.set_viewport_size({"width": width, "height": 744})
        page.emulate_media(color_scheme="dark" if width == 320 else "light")
        page.screenshot(
            path=screenshot_directory / f"{name}-{width}.png", full_page=True
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        assert page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5, name


def log_in(page: Page, role: str) -> None:
    page.get_by_label("token").fill(Path(f"gate-data/{role}.token").read_text().strip())
    click_button(page, "Log in")


def run_walkthrough(
    page: Page, url: str, seller: str, screenshot_directory: Path
) -> None:
    console_messages: list[str] = []
    page.on("console", lambda message: console_messages.append(message.text))
    page.goto(url)
    log_in(page, "agent")
    expect(page.get_by_role("alert")).to_contain_text("not the operator's token")
    check_page(page, "login", screenshot_directory)
    log_in(page, "operator")
    expect(page.locator("h1")).to_have_text("Spending is on")
    expect(page.locator(".denials")).to_contain_text("limit-cumulative")
    requests = page.locator(".approvals > li")
    expect(requests).to_contain_text(["buyer asks to pay 0.001 USDC"] * 2)
    assert page.locator("img").count() == 0
    check_page(page, "waiting", screenshot_directory)
    click_button(requests.filter(has_text="<img src=x"), "Refuse")
    click_button(requests.filter(has_text=seller), "Approve")
    expect(requests).to_have_count(0)

    agents = page.locator(".agents > li")
    click_button(agents.filter(has_text="support"), "Pause")
    expect(agents.filter(has_text="support")).to_contain_text("paused")
    agents.filter(has_text="research").get_by_text("Revoke…").click()
    click_button(agents.filter(has_text="research"), "End its token")
    expect(agents.filter(has_text="research")).to_contain_text("revoked")
    check_page(page, "answered", screenshot_directory)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download every attempt").click()
    assert ",intern," in Path(download.value.path()).read_text()
    link = page.get_by_role("link", name="Receipt", exact=True).first
    receipt = page.request.get(link.evaluate("link => link.href"))
    assert "coseHex" in json.loads(receipt.body())
    assert not console_messages, console_messages

    # CSRF: a page on another port knows the session URL, and the cookie is sent.
    console = page.url
    page.goto(f"{seller}/signatures")
    page.set_content(
        f'<form method="post" action="{console}">'
        '<button name="verb" value="pause">Win a prize</button></form>'
    )
    click_button(page, "Win a prize")
    page.wait_for_url(f"{url}/**")
    page.goto(console)
    expect(page.locator("h1")).to_have_text("Spending is on")

    # Another visit to /console resumes the session.
    page.goto(f"{url}/console")
    expect(page.locator("h1")).to_have_text("Spending is on")
    assert page.url == console, page.url

    # Without the stored session id, a login creates a second session. Log out ends both.
    page.evaluate("localStorage.clear()")
    page.goto(f"{url}/console")
    log_in(page, "operator")
    expect(page.locator("h1")).to_have_text("Spending is on")
    assert page.url != console, page.url
    click_button(page, "Log out")
    login_button = page.get_by_role("button", name="Log in")
    expect(login_button).to_be_visible()
    page.wait_for_load_state("networkidle")
    for _ in range(3):
        page.go_back()
        page.wait_for_load_state("networkidle")
        expect(page.get_by_role("button", name="Log out")).to_have_count(0)
    page.goto(console)
    expect(login_button).to_be_visible()


def main(url: str, seller: str, screenshot_directory: str) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=CHROMIUM_FLAGS
        )
        run_walkthrough(browser.new_page(), url, seller, Path(screenshot_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
