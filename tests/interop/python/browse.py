"""Visits a witness's pages in Chromium, for tests/interop/browser.rs.

Saves the evidence of a fork at epoch 60, and prints the page's command to verify it.
"""

import json
import re
import shutil
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal

from playwright.sync_api import Browser, Page, Request, expect, sync_playwright

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# Returns the minimum WCAG contrast ratio between any text and its background.
MIN_CONTRAST_SCRIPT = """() => {
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const luminance = colour => {
    const [r, g, b] = channels(colour).map(c => c / 255)
      .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const background = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? background(element.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter(element => [...element.childNodes].some(node => node.nodeType === 3))
    .map(element => luminance(getComputedStyle(element).color) / luminance(background(element)))
    .map(ratio => Math.max(ratio, 1 / ratio)));
}"""

# Drops a file, and returns whether the page cancelled the browser's default action.
DROP_FILE_SCRIPT = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  return ["dragover", "drop"].every(type => !document.querySelector("h1")
    .dispatchEvent(new DragEvent(type, { dataTransfer, bubbles: true, cancelable: true })));
}"""


def start_prefix_proxy(url: str) -> str:
    """Starts a reverse proxy that serves `url` under a path, and returns its URL."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not self.path.startswith("/logs/pay/"):
                self.send_error(404)
                return
            witness = HTTPConnection(url.removeprefix("http://"))
            accept = {"Accept": self.headers.get("Accept", "*/*")}
            witness.request("GET", self.path.removeprefix("/logs/pay"), headers=accept)
            response = witness.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/logs/pay/"


def drop_files(page: Page, url: str) -> None:
    """Checks that each receipt encoding finds its entry, and only hashes are sent."""
    text = Path("anchored.json").read_text()
    receipt_json = json.loads(text)
    signed = receipt_json["coseHex"]
    found, rejected = ["This receipt is in the log"], ["It was not looked up"]
    private = ["This receipt has no entry of its own"]
    no_entry = ["This file has no entry here"]
    files: dict[str, tuple[bytes, list[str]]] = {
        "notepad.json": (text.replace("\n", "\r\n").encode("utf-8-sig"), found),
        "powershell.json": (text.encode("utf-16"), found),
        "attempt.json": (json.dumps({"receipt": receipt_json}).encode(), found),
        "lines.jsonl": (f"{json.dumps(receipt_json)}\n".encode() * 2, found * 2),
        "stream.json": (
            text.encode() + Path("private.json").read_bytes(),
            found + private,
        ),
        "receipt.cbor": (bytes.fromhex(signed), found),
        "wrapped.hex": (re.sub("(.{60})", "\\1\r\n", signed.upper()).encode(), found),
        "many.cbor": (bytes.fromhex(signed) * 50, found * 10),
        "edited.json": (text.replace('"100"', '"900"').encode(), rejected),
        "truncated.json": (text[:-9].encode(), rejected),
        "truncated.cbor": (bytes.fromhex(signed)[:-1], rejected),
        "empty": (b"", rejected),
        "<img src=x>.txt": (b'It mentions "coseHex".', no_entry),
        "deep.bin": (b"\x84" * 10_000, no_entry),
    }
    for name, headings in {
        "books.cbor": found + private * 5 + ["This checkpoint is in the log"] * 3,
        "refused.cbor": ["This checkpoint is named in a fork"],
        "proof.scitt": ["This proof's statement is in the log"],
        "receipt.proof": ["This proof's statement is in the log"],
        "plain.bin": ["This file is in the log"],
    }.items():
        files[name] = (Path(name).read_bytes(), headings)

    sent: list[Request] = []
    page.goto(url)
    page.on("request", lambda request: sent.append(request))
    for name, (content, headings) in files.items():
        assert page.evaluate(DROP_FILE_SCRIPT, [name, list(content)])
        expect(page.locator("#lookup h2")).to_have_text(name)
        expect(page.locator("#lookup > section > h3")).to_have_text(headings)
    hash_lookup_pattern = r"view/(search\?q=|entries\?subject=|entries/)[0-9a-f]{64}"
    assert sent
    for request in sent:
        assert request.method == "GET" and request.post_data is None
        assert re.fullmatch(re.escape(url) + hash_lookup_pattern, request.url), (
            request.url
        )


def run_walkthrough(
    browser: Browser,
    url: str,
    issuer: str,
    cosigned: str,
    screenshot_directory: Path,
    width: int,
    scheme: Literal["light", "dark"],
) -> str:
    page: Page = browser.new_page(
        viewport={"width": width, "height": 744}, color_scheme=scheme
    )
    console_messages: list[str] = []
    requested: list[str] = []
    page.on("console", lambda message: console_messages.append(message.text))
    page.on("request", lambda request: requested.append(request.url))

    def click(name: str) -> None:
        page.get_by_role("link", name=name, exact=True).click()

    def search(text: str) -> None:
        page.get_by_role("searchbox").fill(text)
        page.get_by_role("button", name="Search").click()

    def check_page(name: str, heading: str) -> None:
        expect(page.locator("h1")).to_have_text(heading)
        page.screenshot(
            path=screenshot_directory / f"{name}-{width}-{scheme}.png", full_page=True
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        assert page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5, name
        background = "rgb(18, 22, 28)" if scheme == "dark" else "rgb(255, 255, 255)"
        expect(page.locator("body")).to_have_css("background-color", background)

    page.goto(url)
    check_page("front", "witness.example")
    expect(page.locator("main")).to_contain_text(cosigned)
    page.get_by_label("choose it").set_input_files("anchored.json")
    expect(page.locator("#lookup h3")).to_have_text("This receipt is in the log")
    check_page("receipt-found", "witness.example")
    page.locator("#lookup td a").first.click()
    check_page("receipt-anchor", "receipt anchor")
    page.get_by_label("choose it").set_input_files("private.json")
    expect(page.locator("#lookup pre")).to_contain_text(f"witness gate prove {3:032x}")
    check_page("receipt-private", "receipt anchor")
    click("See whether its epoch is anchored")
    expect(page.locator("#asked")).to_contain_text("Epoch 2 is anchored")
    check_page("honest-issuer", "One chain here")

    search("49,999")
    check_page("nothing-found", "Entries")
    expect(page.get_by_role("searchbox")).to_have_value("49,999")
    page.goto(url + "index.html")
    click("from the latest")
    check_page("entries", "Entries")
    page.goto(url + "view/evidence/")
    check_page("forks", "Evidence")
    search("entry 0")
    check_page("policy", "policy")

    search(issuer.removeprefix("did:key:"))
    check_page("issuer", "Forked")
    page.screenshot(path=screenshot_directory / f"first-screen-{width}-{scheme}.png")
    expect(page.locator(".gap")).to_have_text("Gap of 45m")
    expect(page.locator("#command")).to_contain_text(f"--witness '{url[:-1]}' ")
    page.get_by_label("Date (UTC)").fill("2023-11-15")
    page.get_by_role("button", name="Go").click()
    expect(page.locator("[aria-current]")).to_have_text("1")
    click("Epoch 3")
    check_page("anchor", "checkpoint anchor")
    page.go_back()
    click("Latest »")
    click("Fork at epoch 60")
    check_page("evidence", "Equivocation")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    download.value.save_as(download.value.suggested_filename)
    assert not console_messages, console_messages
    assert all(address.startswith(url) for address in requested), requested

    with page.expect_console_message(lambda message: "Security Policy" in message.text):
        page.evaluate("""() => {
          const script = document.createElement("script");
          script.textContent = "document.title = 'ran'";
          document.body.append(script);
        }""")
    assert page.title() != "ran"
    command = page.locator("#command").inner_text()

    page.goto(url + "nowhere")
    check_page("not-found", "Not Found")
    drop_files(page, url)
    return command


def main(url: str, issuer: str, cosigned: str, screenshot_directory: str) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=CHROMIUM_FLAGS
        )
        run_walkthrough(
            browser,
            url + "/",
            issuer,
            cosigned,
            Path(screenshot_directory),
            960,
            "light",
        )
        proxy = start_prefix_proxy(url)
        print(
            run_walkthrough(
                browser,
                proxy,
                issuer,
                cosigned,
                Path(screenshot_directory),
                320,
                "dark",
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
