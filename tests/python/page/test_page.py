"""The chat page in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from conftest import ROOT
from page.browsing import HOST_NAME, finished_turn, proxy_for, say, titles
from serving import CHAT, COMPLETIONS, ENDLESS, serve, user, wait_until

QUESTION = "What is the capital of France?"
PHONE = {"viewport": {"width": 320, "height": 600}, "is_mobile": True, "has_touch": True}


def chart(page, title):
    return page.get_by_role("figure", name=title)


def test_the_files_are_served_as_they_are_under_a_strict_policy(server):
    for file in (ROOT / "web").iterdir():
        reply = server.http.get("/" if file.name == "index.html" else f"/page/{file.name}")
        assert reply.content == file.read_bytes()
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    notices = server.http.get("/page/lib/licenses.txt").text
    assert all(holder in notices for holder in ("Puzrin", "Sagalaev", "Khan Academy"))
    for path in ("/page/", "/page/none.js", "/page/%2e%2e/README.md", "/main.js"):
        assert server.http.get(path).status_code == 404
    assert server.http.post("/").status_code == 405


@pytest.mark.parametrize(
    ("origin", "site", "status"),
    [
        ("https://llm.example", "same-origin", 200),
        ("http://localhost:8080", "same-origin", 200),
        ("https://page.example", "cross-site", 403),
        ("https://other.llm.example", "same-site", 403),
        ("http://rebound.example", "same-origin", 403),
        ("null", "same-origin", 403),
    ],
)
def test_behind_a_proxy_only_the_pages_own_origin_may_call(server, origin, site, status):
    headers = {"Origin": origin, "Sec-Fetch-Site": site}
    reply = server.http.post("/tokenize", json={"prompt": "a"}, headers=headers)
    assert reply.status_code == status


def test_chats_with_a_real_model_by_keyboard_and_keeps_the_chat_over_a_reload(visit, server):
    page = visit(server.url)
    page.keyboard.type(QUESTION + "\n")
    first = finished_turn(page)
    reply = server.post(CHAT, messages=user(QUESTION))
    answer = reply["choices"][0]["message"]["content"]
    assert "Paris" in answer
    expect(first.locator(".answer")).to_have_text(answer)
    tokens = reply["usage"]["completion_tokens"]
    figures = rf"first token in [\d.]+ m?s · [\d.,]+ tokens/s · {tokens} tokens"
    expect(first.locator(".figures")).to_have_text(re.compile(figures))
    expect(page.locator("[aria-live]")).to_have_text(answer)

    page.keyboard.type("And of")
    page.reload()
    expect(page.get_by_label("Message")).to_be_focused()
    page.keyboard.press("End")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("Italy?\n")
    second = finished_turn(page, 1)
    assert second.locator(".question").text_content() == "And of\nItaly?"
    chat = [*user(QUESTION), reply["choices"][0]["message"], *user("And of\nItaly?")]
    answer = server.post(CHAT, messages=chat)["choices"][0]["message"]["content"]
    expect(second.locator(".answer")).to_have_text(answer)
    expect(second).to_contain_text("prompt tokens cached")

    page.get_by_role("button", name="New chat").press("Enter")
    expect(page.locator(".turn")).to_have_count(0)
    page.reload()
    expect(page.get_by_text("smol has a context of 256 tokens.")).to_be_visible()
    expect(titles(page)).to_have_text([QUESTION])


def test_settings_reach_the_request_under_a_prefix_and_are_kept(visit, proxy):
    page = visit(proxy.url)
    asked_about = "performance.getEntries().some(({ name }) => name.endsWith('?model=alias'))"
    assert not page.evaluate(asked_about)
    with page.expect_request("**/tokenizer_info?model=alias"):
        page.get_by_label("Model", exact=True).select_option("alias")
    for label, value in {"System prompt": "Be brief.", "Max tokens": "3", "Seed": "7"}.items():
        page.get_by_label(label).fill(value)
    page.reload()
    page.get_by_label("Top p").fill("1.5")
    say(page, QUESTION)
    expect(page.get_by_label("Top p")).to_be_focused()
    page.get_by_label("Top p").fill("0.5")
    page.get_by_role("button", name="Send").dblclick()
    expect(finished_turn(page)).to_contain_text("3 tokens · cut at the length limit")
    [sent] = proxy.posted
    del sent["stream"], sent["stream_options"]
    messages = [{"role": "system", "content": "Be brief."}, *user(QUESTION)]
    assert sent == {
        "model": "alias",
        "messages": messages,
        "max_tokens": 3,
        "seed": 7,
        "top_p": 0.5,
    }

    keys = page.evaluate("Object.keys(localStorage).concat(Object.keys(sessionStorage))")
    assert keys and all(key.startswith("tokenmill:1:") for key in keys)
    for damage in ("{", '[null, {"question": 1}]'):
        page.add_init_script(
            "for (const area of [localStorage, sessionStorage])"
            f"  for (const key of Object.keys(area)) area.setItem(key, {json.dumps(damage)})"
        )
        page.reload()
        expect(page.get_by_text("smol has a context")).to_be_visible()


def test_streams_with_reasoning_apart_and_sends_back_only_the_answer(visit, proxy):
    proxy.replies["/tokenizer_info?model=smol"] = (200, [b'{"chat_template": "enable_thinking"}'])
    page = visit(proxy.url)
    script = proxy.script()
    say(page, "Hi")
    script.delta(reasoning_content="Let me ", reasoning="Let me ")
    script.delta(reasoning="*think*.")
    thoughts = page.locator(".reasoning p")
    expect(thoughts).to_have_text("Let me think.")
    expect(thoughts).to_be_visible()

    script.delta(content="One.\n\nTwo")
    expect(page.locator(".answer p")).to_have_text(["One.", "Two"])
    expect(thoughts).to_be_hidden()
    finished_block = page.locator(".answer p").first.element_handle()
    events = ': waiting\r\n\r\ndata: {"choices": [{"delta": {"content": " 🙂"}}]}\r\n\r\n'
    for byte in events.encode():
        script.parts.put(bytes([byte]))
    script.finish()
    expect(finished_turn(page).locator(".answer p")).to_have_text(["One.", "Two 🙂"])
    assert finished_block.evaluate("node => node.isConnected")

    page.get_by_role("combobox", name="Reasoning").select_option("Off")
    proxy.answer("Yes.")
    say(page, "Sure?")
    finished_turn(page, 1)
    assert proxy.posted[1]["messages"][1] == {"role": "assistant", "content": "One.\n\nTwo 🙂"}
    assert proxy.posted[1]["chat_template_kwargs"] == {"enable_thinking": False}


def test_failures_are_shown_and_lose_no_text(visit, proxy):
    page = visit(proxy.url)
    proxy.replies[CHAT] = (502, [b"<h1>Bad gateway</h1>"])
    say(page, "Hi")
    expect(page.get_by_role("alert")).to_have_text("The server answered with status 502.")
    expect(page.get_by_label("Message")).to_have_value("Hi")

    script = proxy.script()
    page.keyboard.press("Enter")
    page.keyboard.type("More")
    script.event(error={"message": "The engine <b>failed</b>."})
    script.cut()
    expect(page.get_by_role("alert")).to_have_text("The engine <b>failed</b>.")
    expect(page.get_by_label("Message")).to_have_value("Hi\n\nMore")

    script = proxy.script()
    page.keyboard.press("Enter")
    script.delta(content="Half")
    script.cut()
    expect(finished_turn(page)).to_contain_text("HalfThe connection broke before the answer ended.")

    proxy.replies[CHAT] = (503, [])
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("alert")).to_contain_text("503")
    expect(page.locator(".answer")).to_have_text("Half")
    proxy.answer("Whole.")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".answer")).to_have_text("Whole.")
    assert proxy.posted[-1]["messages"] == user("Hi\n\nMore")

    proxy.replies["/metrics"] = proxy.replies["/version"] = (502, [])
    expect(page.get_by_role("status")).to_have_text("Cannot reach the server")
    proxy.replies = {"/metrics": (404, [])}
    expect(page.get_by_role("status")).to_have_text("Ready")
    expect(page.get_by_text("this address does not serve /metrics")).to_be_visible()


def test_a_full_context_offers_a_way_on(visit, proxy):
    page = visit(proxy.url)
    proxy.answer("word " * 250)
    say(page, "Say many words.")
    finished_turn(page)
    proxy.replies.clear()
    say(page, QUESTION)
    expect(page.get_by_role("alert")).to_contain_text("maximum context length is 256 tokens")
    page.get_by_role("button", name="Forget the older half").click()
    expect(finished_turn(page, 1)).to_contain_text("Paris")
    expect(finished_turn(page, 0)).to_contain_text("no longer sent to the model")


def test_asks_for_the_key_and_holds_a_message_while_the_model_loads(visit, tokenmill, tiny):
    flags = ["--api-key", "sesame", "--max-tokens", 4, "--temperature", 0]
    with serve(tokenmill, *tiny, *flags) as server, proxy_for(server) as proxy:
        proxy.replies["/ready"] = (503, [])
        page = visit(proxy.url, status="Needs a key")
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("dialog")).to_contain_text("The server refused that key.")
        page.keyboard.type(" sesame \n")
        expect(page.get_by_role("status")).to_have_text("Loading the model")
        say(page, "Hi")
        page.keyboard.press("Escape")
        expect(page.get_by_label("Message")).to_have_value("Hi")
        page.keyboard.press("Enter")
        proxy.replies.clear()
        expect(finished_turn(page)).to_contain_text("4 tokens")
        page.reload()
        expect(chart(page, "Queue")).to_contain_text("0 running")
        assert "sesame" not in page.evaluate("JSON.stringify(localStorage)")


def test_charts_follow_the_server_and_stop_cancels_the_request(visit, tokenmill, tiny):
    with serve(tokenmill, *tiny, "--max-num-seqs", 1, "--temperature", 1) as server:
        page = visit(server.url)
        expect(chart(page, "Queue")).to_contain_text("0 running0 waiting")
        for end_token in (0, 2):  # Nothing but the Stop button may end the answer below.
            choice = server.complete([5] * 40, max_tokens=1, logit_bias={end_token: 100})
            assert choice["finish_reason"] == "length"
        expect(chart(page, "Cache hits").locator("b")).to_have_text("40")  # 32 tokens of 80.

        with server.send(COMPLETIONS, **ENDLESS):
            server.wait_for_load(running=1)
            say(page, "Hi")
            expect(chart(page, "Queue")).to_contain_text("1 running1 waiting")
            for title in ("Throughput", "KV cache"):
                expect(chart(page, title).locator("b")).to_have_text(re.compile("[1-9]"))
                assert chart(page, title).locator("path.first").bounding_box()["height"] > 0
        expect(page.locator(".figures")).to_contain_text("tokens/s")
        page.get_by_role("button", name="Stop").click()
        expect(finished_turn(page).locator(".figures")).to_contain_text("tokens · stopped")
        wait_until(
            lambda: server.metric("vllm:request_success_total", finished_reason="abort") == 2
        )


def test_continues_text_without_a_chat_template(visit, tokenmill, tiny):
    path = tiny[0] / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": None}))
    with serve(tokenmill, *tiny, "--max-model-len", 200, "--temperature", 0) as server:
        page = visit(server.url)
        expect(page.get_by_text("This model has no chat template")).to_be_visible()
        expect(page.get_by_label("System prompt")).to_be_hidden()
        say(page, "One, two")
        shown = finished_turn(page).locator(".answer").text_content()
        assert shown == server.complete("One, two", max_tokens=50)["text"]


def test_under_a_host_name_it_names_the_flag_and_still_copies(visit, proxy):
    url = proxy.url.replace("127.0.0.1", HOST_NAME)
    page = visit(url)
    say(page, "Hi")
    origin = f"http://{HOST_NAME}:{proxy.server_port}"
    expect(page.get_by_role("alert")).to_contain_text(f"--allowed-origins {origin}")

    assert not page.evaluate("isSecureContext")
    proxy.answer("**Bold**")
    page.keyboard.press("Enter")
    finished_turn(page).get_by_role("button", name="Copy answer").click()
    page.get_by_label("Message").press("Control+V")
    expect(page.get_by_label("Message")).to_have_value("**Bold**")


def test_fits_a_phone(visit, proxy):
    page = visit(proxy.url, **PHONE)
    long = "w" * 300
    wide = [long, f"```\n{long}\n```", f"|a|b|\n|-|-|\n|{long}|c|", f"$${long}$$"]
    proxy.answer("\n\n".join(wide + ["Line"] * 30))
    say(page, long)
    expect(page.get_by_label("Message")).to_have_value(long + "\n")
    page.get_by_role("button", name="Send").tap()
    expect(finished_turn(page).get_by_role("button", name="Retry")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    widths = "[document.documentElement, scroller, panel].map(node => node.scrollWidth)"
    assert page.evaluate(widths) == [320, 320, 0]

    page.get_by_role("button", name="Settings").tap()
    expect(chart(page, "Throughput")).to_be_in_viewport()
    assert max(page.evaluate(widths)) == 320

    page.get_by_role("button", name="Chats", exact=True).tap()
    expect(page.get_by_label("Delete www")).to_be_in_viewport(ratio=1)
    titles(page).tap()
    expect(page.locator(".turn")).to_be_visible()


def luminance(color):
    channels = [int(value) / 255 for value in re.findall(r"\d+", color)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_text_has_enough_contrast_in_both_themes_and_tab_reaches_every_control(visit, proxy):
    page = visit(proxy.url, color_scheme="dark")
    script = proxy.script()
    script.delta(reasoning="Hm.", content="[A](https://a.test) `b`\n> c\n```sh\nif 1 'd' # e\n```")
    script.cut()
    say(page, "Hi")
    finished_turn(page).locator(".hljs-comment").wait_for()
    colors = """() => [...document.querySelectorAll("body *")]
      .filter(node => node.checkVisibility() && [...node.childNodes].some(c => c.data?.trim()))
      .map(node => {
        let back = node;
        while (getComputedStyle(back).backgroundColor.startsWith("rgba")) back = back.parentNode;
        const { color } = getComputedStyle(node);
        return [node.textContent, color, getComputedStyle(back).backgroundColor];
      })"""
    for theme, is_dark in [("System", True), ("Light", False)]:
        page.get_by_label("Theme").select_option(theme)
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (luminance(background) < 0.5) == is_dark
        for text, *pair in page.evaluate(colors):
            darker, lighter = sorted(map(luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, text

    unreached = """() => {
      window.unreached ??= new Set(
        [...document.querySelectorAll("a, button, input, select, textarea, summary, pre")]
          .filter(node => node.checkVisibility()));
      unreached.delete(document.activeElement);
      return unreached.size;
    }"""
    page.get_by_label("Model", exact=True).focus()
    for _ in range(page.evaluate(unreached) + 1):
        page.keyboard.press("Tab")
        left = page.evaluate(unreached)
    assert left == 0
