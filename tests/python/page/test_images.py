"""Images on the chat page."""

import base64
import io

from PIL import Image
from playwright.sync_api import expect

from page.browsing import finished_turn, proxy_for, say
from serving import serve
from toy_models import data_url, picture, viewer

GIVE_FILE = """([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
  const options = { bubbles: true, clipboardData: data, dataTransfer: data };
  document.body.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


def test_images_are_sent_shown_and_kept(tokenmill, visit, tmp_path):
    pasted, dropped, chosen = picture(1), picture(2), picture(3, (3000, 150), "BMP")
    with serve(tokenmill, *viewer(tmp_path), "--threads=1") as server, proxy_for(server) as proxy:
        page = visit(proxy.url)
        for kind, data in [("paste", b"text"), ("paste", pasted), ("drop", dropped)]:
            page.evaluate(GIVE_FILE, [kind, list(data)])
            if data == b"text":
                expect(page.get_by_role("alert")).to_contain_text("a.png is not an image")
        with page.expect_file_chooser() as chooser:
            page.get_by_label("Attach files").click()
        chooser.value.set_files({"name": "b.bmp", "mimeType": "image/bmp", "buffer": chosen})
        expect(page.locator("#attachments img")).to_have_count(3)
        page.get_by_label("Remove image").nth(1).click()
        page.reload()
        expect(page.locator("#attachments img")).to_have_count(2)
        say(page, "Compare")
        finished_turn(page)
        first, second, text = proxy.posted[-1]["messages"][0]["content"]
        assert (first["image_url"]["url"], text["text"]) == (data_url(pasted), "Compare")
        shrunk = Image.open(io.BytesIO(base64.b64decode(second["image_url"]["url"].split(",")[1])))
        assert (shrunk.format, shrunk.size) == ("JPEG", (2048, 103))

        page.reload()
        expect(page.locator(".turn img")).to_have_count(2)
        expect(page.locator(".turn img").first).to_have_js_property("naturalWidth", 40)
        say(page, "And now?")
        finished_turn(page, 1)
        assert proxy.posted[-1]["messages"][0]["content"] == [first, second, text]
