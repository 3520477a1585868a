"""What the chat page keeps in the browser."""

import json

from playwright.sync_api import expect

from conftest import ROOT
from page.browsing import another_tab, exchange, finished_turn, launch_options, press, say, titles
from serving import wait_until
from toy_models import data_url, picture

RELEASED = ROOT / "tests/released/368607a/page/storage.json"
RESTORE = "areas => { for (const name in areas) Object.assign(window[name], areas[name]) }"
FILL_DATABASE = """() => {
  IDBObjectStore.prototype.put = () => { throw new DOMException("Full", "QuotaExceededError") };
}"""


def test_what_the_release_stored_opens_whole(visit, server):
    areas = json.loads(RELEASED.read_text())
    saved = {
        key.rsplit(":", 1)[1]: json.loads(value)
        for area in areas.values()
        for key, value in area.items()
    }
    page = visit(server.url)
    page.evaluate(RESTORE, areas)
    with page.expect_request("**/version") as request:
        page.reload()
    assert request.value.headers["authorization"] == "Bearer sesame"
    expect(page.get_by_label("Model", exact=True)).to_have_value("alias")
    expect(page.get_by_label("Message")).to_have_value("Not sent yet 🙂")
    for name, value in saved["settings"].items():
        expect(page.locator(f"#settings [name={name}]")).to_have_value(value)
    assert len(saved["turns"]) == 2
    finished_turn(page, 1)
    page.reload()
    expect(page.locator(".turn")).to_have_count(2)
    assert "France" not in page.evaluate("JSON.stringify(sessionStorage)")

    tab = another_tab(page)
    expect(titles(tab)).to_have_count(1)
    titles(tab).click()
    for part in ("question", "answer"):
        expect(tab.locator(f".{part}")).to_have_text([turn[part] for turn in saved["turns"]])
    with tab.expect_download() as download:
        press(tab, "JSON")
    [chat] = json.loads(download.value.path().read_text())["chats"]
    assert chat["turns"] == [turn | {"images": [], "files": []} for turn in saved["turns"]]
    assert "sesame" not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_an_old_chat_and_its_images_stay_until_the_database_has_them(visit, server):
    url = data_url(picture(1))
    old = {
        "turns": '[{"question": "Look", "answer": "Yes", "images": ["a", "lost"]}]',
        "draft-images": '["b"]',
        "image:a": url,
        "image:b": url,
    }
    page = visit(server.url)
    page.evaluate(RESTORE, {"sessionStorage": {f"tokenmill:1:/:{k}": v for k, v in old.items()}})
    page.add_init_script("if (!sessionStorage.allowed) IDBFactory.prototype.open = null")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.get_by_text("This browser cannot keep chats")).to_be_visible()
    expect(page.get_by_text("The browser cannot store this chat")).to_be_visible()
    page.evaluate("sessionStorage.allowed = true")
    page.reload()
    finished_turn(page)
    expect(titles(page)).to_have_text(["Look"])
    expect(page.locator(".turn img")).to_have_attribute("src", url)
    expect(page.get_by_text("Image not kept")).to_be_visible()
    expect(page.locator("#attachments img")).to_have_attribute("src", url)
    assert not page.evaluate("Object.keys(sessionStorage).some(key => key.includes('image'))")


def test_chats_outlive_the_browser(browser, proxy, tmp_path):
    for is_first in (True, False):
        with browser.browser_type.launch_persistent_context(
            tmp_path, **launch_options()
        ) as context:
            page = context.pages[0]
            page.goto(proxy.url)
            if is_first:
                exchange(page, proxy, "One", "Kept")
            else:
                titles(page).click()
                expect(page.locator(".answer")).to_have_text(["Kept"])


def test_two_tabs_keep_each_others_settings_and_chats(visit, proxy):
    first = visit(proxy.url)
    second = another_tab(first)
    first.get_by_label("System prompt").fill("Be brief.")
    for page, text in [(first, "One"), (second, "Two")]:
        exchange(page, proxy, text, text)
    expect(titles(first)).to_have_text(["Two", "One"])
    second.get_by_label("Seed").fill("7")
    for page, text in [(second, "Two"), (first, "One")]:
        page.reload()
        expect(page.locator(".answer")).to_have_text([text])
        assert page.get_by_label("System prompt").input_value() == "Be brief."
    assert second.get_by_label("Seed").input_value() == "7"

    titles(second).last.click()
    expect(second.locator(".answer")).to_have_text(["One"])
    exchange(first, proxy, "More", "Shared")
    expect(second.locator(".answer")).to_have_text(["One", "Shared"])

    slow = proxy.script()
    say(first, "Slow")
    wait_until(lambda: len(proxy.posted) == 4)
    exchange(second, proxy, "Quick", "Second's")
    slow.delta(content="First's")
    slow.finish()
    finished_turn(first, 2)
    expect(first.get_by_role("alert")).to_contain_text("yours goes on as a copy")
    for page, last in [(first, "First's"), (second, "Second's")]:
        page.reload()
        expect(page.locator(".answer")).to_have_text(["One", "Shared", last])


def test_an_answer_is_stored_while_it_comes(visit, proxy):
    page = visit(proxy.url)
    script = proxy.script()
    say(page, "Hi")
    script.delta(content="Half")
    expect(titles(page)).to_have_text(["Hi"])
    tab = another_tab(page)
    page.close()
    script.cut()
    titles(tab).click()
    expect(tab.locator(".answer")).to_have_text("Half")
    expect(tab.locator(".figures")).to_contain_text("stopped")


def test_full_storage_keeps_the_earlier_chat_and_asks_before_the_rest_is_lost(visit, proxy):
    page = visit(proxy.url)
    exchange(page, proxy, "One", "Kept")
    notice = page.get_by_text("The browser cannot store this chat")
    expect(notice).to_be_hidden()
    page.evaluate(FILL_DATABASE)
    exchange(page, proxy, "Two", "Too much")
    expect(notice).to_be_visible()
    asked = []

    def stay_but_allow_a_reload(dialog):
        asked.append(dialog.type)
        dialog.dismiss() if dialog.type == "confirm" else dialog.accept()

    page.on("dialog", stay_but_allow_a_reload)
    press(page, "New chat")
    with page.expect_download() as download:
        press(page, "Markdown")
    assert "Too much" in download.value.path().read_text()
    page.reload()
    assert asked == ["confirm", "beforeunload"]
    expect(page.locator(".answer")).to_have_text(["Kept"])
