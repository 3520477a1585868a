"""Remakes docs/page.png from a real chat. In tests/python: python -m page.screenshot"""

import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from PIL import Image

from conftest import ROOT
from page.browsing import chromium, finished_turn, press, say
from serving import CHAT, PATIENCE, serve, user

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTION = "Write a Python function that checks whether a number is prime."
EARLIER_QUESTIONS = ["Why is the sky blue?", "Name three rivers in Europe."]
OTHER_TOPICS = ["rivers", "bread", "chess", "comets", "violins", "bees"]


def ask_about(server, topic):
    system = {"role": "system", "content": "You explain things clearly to curious people. " * 5}
    server.post(CHAT, messages=[system, *user(f"Tell me about {topic}.")], max_tokens=120)


def main():
    flags = "-q int8 --temperature 0 --max-num-seqs 4 --kv-cache-memory-bytes 256M"
    with (
        serve(ROOT / "build/release/bin/tokenmill", MODEL, *flags.split()) as server,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1360, "height": 790}, device_scale_factor=1.5)
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(server.url)
        page.get_by_text("0 running").wait_for()
        for question in EARLIER_QUESTIONS:
            say(page, question)
            finished_turn(page)
            press(page, "New chat")
            page.locator("#welcome").wait_for()
        # Other clients before and after, so that the charts have something to show.
        with ThreadPoolExecutor(len(OTHER_TOPICS)) as pool:
            list(pool.map(partial(ask_about, server), OTHER_TOPICS))
            say(page, QUESTION)
            finished_turn(page)
            pool.map(partial(ask_about, server), reversed(OTHER_TOPICS))
            page.get_by_text("2 waiting").wait_for()
            page.wait_for_timeout(3000)
            picture = Image.open(io.BytesIO(page.screenshot()))
    picture.convert("RGB").quantize(128, dither=Image.Dither.NONE).save(
        ROOT / "docs/page.png", optimize=True
    )


if __name__ == "__main__":
    main()
