"""The page's list of chats: search, editing, text files, export and deletion."""

import json

from playwright.sync_api import expect

from page.browsing import another_tab, exchange, finished_turn, press, titles
from serving import CHAT, user

EVERYTHING_STORED = """async () => {
  const result = request => new Promise(done => request.onsuccess = () => done(request.result));
  const [{ name }] = await indexedDB.databases();
  const database = await result(indexedDB.open(name));
  const read = store => result(database.transaction(store).objectStore(store).getAll());
  const stores = await Promise.all([...database.objectStoreNames].map(read));
  return JSON.stringify([stores, localStorage, sessionStorage]).toLowerCase();
}"""


def new_chat(page):
    press(page, "New chat")
    expect(page.locator(".turn")).to_have_count(0)


def exported(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value.suggested_filename, download.value.path().read_text()


def attach(page, files):
    page.locator("#files").set_input_files(
        [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    )


def test_chats_are_found_exported_and_deleted(visit, proxy):
    page = visit(proxy.url)
    exchange(page, proxy, "<b>Bread</b>", "Crème **fraîche**")
    new_chat(page)
    exchange(page, proxy, "Rivers", "The Rhine")
    for query, found in {"CREME bread": ["<b>Bread</b>"], "creme rhine": [], ".*": []}.items():
        page.get_by_label("Search chats").fill(query)
        expect(titles(page)).to_have_text(found)
    page.get_by_label("Search chats").clear()
    expect(titles(page)).to_have_text(["Rivers", "<b>Bread</b>"])

    markdown = "# Rivers\n\n## User\n\nRivers\n\n## Assistant\n\nThe Rhine\n"
    assert exported(page, "Markdown") == ("Rivers.md", markdown)
    chats = json.loads(exported(page, "Export")[1])["chats"]
    assert [chat["turns"][0]["answer"] for chat in chats] == ["The Rhine", "Crème **fraîche**"]

    tab = another_tab(page)
    tab.once("dialog", lambda dialog: dialog.dismiss())
    press(tab, "Delete Rivers")
    assert "rhine" in tab.evaluate(EVERYTHING_STORED)
    tab.on("dialog", lambda dialog: dialog.accept())
    press(tab, "Delete Rivers")
    expect(page.get_by_role("alert")).to_have_text("This chat was deleted in another tab.")
    expect(page.locator(".turn")).to_have_count(0)
    expect(titles(page)).to_have_text(["<b>Bread</b>"])
    stored = page.evaluate(EVERYTHING_STORED)
    assert "bread" in stored and "rhine" not in stored and "rivers" not in stored
    press(tab, "Delete")
    expect(titles(page)).to_have_count(0)
    assert "bread" not in page.evaluate(EVERYTHING_STORED)


def test_an_edit_goes_on_as_a_new_chat_and_loses_nothing(visit, proxy):
    page = visit(proxy.url)
    for text in ("One", "Two", "Three"):
        exchange(page, proxy, text, text.lower())
    edit = page.get_by_role("button", name="Edit question").nth(1)
    edit.press("Enter")
    page.keyboard.press("Escape")
    expect(edit).to_be_focused()
    edit.press("Enter")
    expect(page.get_by_label("Question")).to_have_value("Two")
    page.get_by_label("Question").fill("Other")
    proxy.replies[CHAT] = (503, [])
    page.keyboard.press("Control+Enter")
    expect(page.get_by_label("Message")).to_have_value("Other")
    proxy.answer("other")
    press(page, "Send")
    finished_turn(page, 1)
    earlier = [*user("One"), {"role": "assistant", "content": "one"}]
    assert [sent["messages"] for sent in proxy.posted[-2:]] == [earlier + user("Other")] * 2
    expect(page.locator("#chat-list [aria-current=true]")).to_contain_text("edited")
    titles(page).nth(1).click()
    expect(page.locator(".answer")).to_have_text(["one", "two", "three"])


def test_text_files_read_the_same_however_they_were_saved(visit, proxy):
    page = visit(proxy.url)
    text = "café €5\n```\n<b>\n"
    files = {
        "plain.md": text.encode(),
        "notepad.txt": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell.log": text.encode("utf-16"),
        "big-endian": ("\ufeff" + text).encode("utf-16-be"),
    }
    refused = {"a.pdf": b"%PDF-1.7", "b.zip": b"PK\3\4", "c": b"", "d": b"a" * ((4 << 20) + 1)}
    refused["excel.csv"] = text.encode("cp1252")
    attach(page, refused | files | {"unwanted": b"a"})
    expect(page.get_by_role("alert")).to_have_text(
        "a.pdf is neither plain text nor an image. b.zip is neither plain text nor an image. "
        "c is empty. d is over 4 MiB. excel.csv is not UTF-8: save it as that."
    )
    press(page, "Remove unwanted")
    page.reload()
    expect(page.locator("#attachments .file").last).to_contain_text("big-endian")
    exchange(page, proxy, "Compare", "Equal")
    page.reload()
    expect(page.locator(".turn .file")).to_have_count(len(files))
    exchange(page, proxy, "Sure?", "Yes")
    content = "".join(f"{name}:\n````\n{text}````\n\n" for name in files) + "Compare"
    assert [sent["messages"][0]["content"] for sent in proxy.posted] == [content] * 2

    attach(page, {"a": b"a" * (3 << 20), "b": b"b" * (3 << 20)})
    expect(page.get_by_text("no room for these attachments")).to_be_visible()
