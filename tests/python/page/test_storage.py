"""What the chat page keeps in the browser."""

import json

from playwright.sync_api import expect

from conftest import ROOT
from page.browsing import finished_turn, say

RELEASED = ROOT / "tests/released/368607a/page/storage.json"


def test_what_the_release_stored_opens_whole(visit, server):
    areas = json.loads(RELEASED.read_text())
    saved = {
        key.rsplit(":", 1)[1]: json.loads(value)
        for area in areas.values()
        for key, value in area.items()
    }
    page = visit(server.url)
    restore = "areas => { for (const name in areas) Object.assign(window[name], areas[name]) }"
    page.evaluate(restore, areas)
    with page.expect_request("**/version") as request:
        page.reload()
    assert request.value.headers["authorization"] == "Bearer sesame"
    expect(page.get_by_label("Model", exact=True)).to_have_value("alias")
    expect(page.get_by_label("Message")).to_have_value("Not sent yet 🙂")
    for name, value in saved["settings"].items():
        expect(page.locator(f"#settings [name={name}]")).to_have_value(value)
    assert len(saved["turns"]) == 2
    for part in ("question", "answer"):
        expect(page.locator(f".{part}")).to_have_text([turn[part] for turn in saved["turns"]])


def test_two_tabs_keep_each_others_settings_and_their_own_chats(visit, proxy):
    first = visit(proxy.url)
    second = first.context.new_page()
    second.goto(proxy.url)
    expect(second.get_by_role("status")).to_have_text("Ready")
    first.get_by_label("System prompt").fill("Be brief.")
    for page, text in [(first, "One"), (second, "Two")]:
        proxy.answer(text)
        say(page, text)
        finished_turn(page)
    second.get_by_label("Seed").fill("7")
    for page, text in [(second, "Two"), (first, "One")]:
        page.reload()
        expect(page.locator(".answer")).to_have_text([text])
        assert page.get_by_label("System prompt").input_value() == "Be brief."
    assert second.get_by_label("Seed").input_value() == "7"


def test_full_storage_keeps_the_earlier_chat_and_asks_before_the_rest_is_lost(visit, proxy):
    page = visit(proxy.url)
    proxy.answer("Kept")
    say(page, "One")
    finished_turn(page)
    notice = page.get_by_text("The browser cannot store this chat")
    expect(notice).to_be_hidden()
    page.evaluate("""() => {
      for (let size = 1 << 23; size > 0; size >>= 1) {
        try { sessionStorage.setItem(size, "x".repeat(size)) } catch {}
      }
    }""")
    proxy.answer("Too much")
    say(page, "Two")
    finished_turn(page, 1)
    expect(notice).to_be_visible()
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.reload()
    assert asked == ["beforeunload"]
    expect(page.locator(".answer")).to_have_text(["Kept"])
