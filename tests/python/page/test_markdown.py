"""The page's Markdown, run in the browser."""

import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from page.browsing import exchange, finished_turn, say

# Shows each text in turn in one view.
RENDER = """async texts => {
  const { MarkdownView } = await import("./page/markdown-view.js");
  const view = new MarkdownView(document.createElement("div"));
  for (const text of texts) view.show(text);
  for (const bar of view.root.querySelectorAll(".code > div")) bar.remove();
  for (const math of view.root.querySelectorAll(".math:has(.katex)")) {
    const [open, close] = math.matches(".display") ? "⟦⟧" : "⟨⟩";
    math.replaceWith(open + math.querySelector("annotation").textContent.trim() + close);
  }
  return view.root.innerHTML;
}"""

CASES = {
    "*a* **b** ***c*** ~~d~~ `e*f*`": "<p><em>a</em> <strong>b</strong> "
    "<em><strong>c</strong></em> <s>d</s> <code>e*f*</code></p>",
    "*a**b**c*": "<p><em>a<strong>b</strong>c</em></p>",
    "**注意：**文字": "<p><strong>注意：</strong>文字</p>",
    "snake_case_name, 2 * 3 * 4, \\*a\\*, **open": "<p>snake_case_name, 2 * 3 * 4, *a*, **open</p>",
    r"\(a*b*c\) $$\{d\}$$ \[e $$": r"<p>⟨a*b*c⟩ ⟦\{d\}⟧ [e $$</p>",
    r"$x$, the $n$th, $ y = 2 $, $\$5$ and `$z$`": r"<p>⟨x⟩, the ⟨n⟩th, ⟨y = 2⟩, ⟨\$5⟩ and "
    "<code>$z$</code></p>",
    "So:\n\\[\na\n=\nb\n- c\n\\]\nd": "<p>So:</p><p>⟦a\n=\nb\n- c⟧</p><p>d</p>",
    "- $$\n  a\n  $$": "<ul><li><p>⟦a⟧</p></li></ul>",
    "**$5** or **$10**": "<p><strong>$5</strong> or <strong>$10</strong></p>",
    "`` a ` b `` &lt;": "<p><code>a ` b</code> &lt;</p>",
    "# A #\nb\r\nc\n\n---\nD\n===": "<h2>A</h2><p>b\nc</p><hr><h2>D</h2>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "Do:\n\n3. a\n   - b\n\n4. c\nd\n- e": '<p>Do:</p><ol start="3"><li><p>a</p><ul><li><p>b</p>'
    "</li></ul></li><li><p>c\nd</p></li></ol><ul><li><p>e</p></li></ul>",
    "- a\n  ```\n   b\n\n  - c\n  ```": "<ul><li><p>a</p><div><pre><code> b\n\n- c</code></pre>"
    "</div></li></ul>",
    "````\n```\n*a*": "<div><pre><code>```\n*a*</code></pre></div>",
    "    a\n\n    b\n\nc": "<div><pre><code>a\n\nb</code></pre></div><p>c</p>",
    "a|b\n:-|-:\n`c\\|d`|e<br>f": '<div><table><thead><tr><th>a</th><th class="right">b</th></tr>'
    '</thead><tbody><tr><td><code>c|d</code></td><td class="right">e<br>f</td></tr></tbody>'
    "</table></div>",
    "[*a*](https://a.test/b_(c))": '<p><a href="https://a.test/b_(c)"><em>a</em></a></p>',
    "(http://a.test/b), main.py": '<p>(<a href="http://a.test/b">http://a.test/b</a>), main.py</p>',
    "[http://a.test](http://b.test)": '<p><a href="http://b.test">http://a.test</a></p>',
    "![a](https://a.test/b.png)": '<p><a href="https://a.test/b.png">a</a></p>',
    "[a](javascript:b) [c](/admin) [d](data:e)": "<p>[a](javascript:b) [c](/admin) [d](data:e)</p>",
}


@pytest.fixture(scope="module")
def page(browser, server):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(server.url)
        yield page


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_renders(page, text, expected):
    styling = r' (?:(?:dir|tabindex|title|target|rel)="[^"]*"|class="(?:code|table|)")'
    assert re.sub(styling, "", page.evaluate(RENDER, [text])) == expected


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10, $5-$10, $5/$6, US$5 or 10$, 5 $ or 10 $",
        "$HOME/$USER and $a/$b",
        r"$\nothing{x}$",
        r"$\def\a{x}\edef\a{\a\a}\a$",
        r"$$\begin{alignedat}{999999999}a\end{alignedat}$$",
        "|a" * 200 + "\n" + "|-" * 200 + "\n|",
        "$" + "{" * 50 + "a" + "}" * 50 + "$",
    ],
)
def test_prices_and_what_cannot_be_drawn_stay_as_written(page, text):
    assert re.sub("<.*?>", "", page.evaluate(RENDER, [text]).replace("</p><p", "\n<p")) == text


def test_maths_has_its_fonts_and_can_neither_link_nor_load(visit, proxy):
    page = visit(proxy.url)
    tex = r"$$\frac{a}{\sqrt{b}}$$ $\href{https://a.test}{c} \includegraphics{https://a.test/d}$"
    turn = exchange(page, proxy, "Hi", tex)
    assert turn.locator(".katex").count() == 2
    assert turn.locator("math mfrac").count() == 1
    assert turn.locator("a, img").count() == 0
    assert page.evaluate("document.fonts.load('italic 1em KaTeX_Math').then(all => all.length)")


@pytest.mark.parametrize(("start", "piece"), [("", "A line.\n\n"), ("```\n", "a line\n")])
def test_a_streamed_text_is_not_read_over_and_over(page, start, piece):
    characters_read = """async ([text, piece, count]) => {
      const { MarkdownView } = await import("./page/markdown-view.js");
      const { parser } = await import("./page/markdown-parser.js");
      const view = new MarkdownView(document.createElement("div"));
      let read = 0;
      parser.parse = (source, env) => {
        read += source.length;
        return markdownit.prototype.parse.call(parser, source, env);
      };
      for (let i = 0; i < count; i++) view.show(text += piece, true);
      delete parser.parse;
      return read / text.length;
    }"""
    # Reading all of it at each step would give 1,000.
    assert page.evaluate(characters_read, [start, piece, 2000]) < (260 if start else 5)


def outline(html):
    """Its elements, links and text, without paragraphs, styling or the space between blocks."""
    html = re.sub(r'<a href="([^"]*)"[^>]*>', r"<a> \1 ", html.replace("&quot;", '"'))
    html = re.sub(r"</?span[^>]*>", "", html)
    html = re.sub(r"</?(p|div|br)\b[^>]*>", " ", html)
    html = re.sub(r"<(/?\w+)[^>]*>", r"<\1>", html)
    parts = re.split(r"(?s)<pre><code>(.*?)\n?</code></pre>", html)
    return [part if i % 2 else re.findall(r"<.*?>|[^<\s]+", part) for i, part in enumerate(parts)]


def test_a_long_answer_reads_as_markdown_it_reads_it(page):
    text = Path(__file__).with_name("answer.md").read_text()
    expected = MarkdownIt("js-default").render(text)
    expected = re.sub(r"(?<=h)\d(?=>)", lambda level: str(int(level[0]) + 1), expected)
    assert outline(page.evaluate(RENDER, [text])) == outline(expected)


def test_a_text_looks_the_same_however_it_was_streamed(page):
    rng = random.Random(1)
    pieces = [*"*_`~[]()|->#\\ \n\n\tab", "```", "1. ", "- ", "|-|\n", "http://a.test", "\r"]
    pieces += ["$", "$$", "\n\n", "\n="]
    for _ in range(40):
        text = "".join(rng.choices(pieces, k=80))
        prefixes = [text[:end] for end in range(len(text) + 1)]
        assert page.evaluate(RENDER, prefixes) == page.evaluate(RENDER, [text]), text


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("*a ", "b* "),
        ("[", "](http://a.test)"),
        ("[a](", ""),
        ("\\(", "$"),
        ("> ", ""),
        ("- ", "a\n"),
        ("|a", "|\n"),
        ("<http://", " "),
    ],
)
def test_hostile_text_nests_only_so_deep(page, opening, closing):
    depth = """async text => {
      const { MarkdownView } = await import("./page/markdown-view.js");
      const view = new MarkdownView(document.createElement("div"));
      view.show(text);
      const depth = node => 1 + [...node.children].reduce((most, c) => Math.max(most, depth(c)), 0);
      return depth(view.root);
    }"""
    assert 1 < page.evaluate(depth, opening * 2000 + closing * 2000) < 100


def test_code_is_coloured_even_after_a_block_that_would_take_minutes(visit, proxy):
    page = visit(proxy.url)
    blocks = {"constructor": "a", "cpp": "a " * 50_000, "py": "if a < 2: '<b>&amp;' # c"}
    answer = "".join(f"```{language}\n{code}\n```\n" for language, code in blocks.items())
    turn = exchange(page, proxy, "Hi", answer)
    expect(turn.locator("code span")).to_have_text(["if", "2", "'<b>&amp;'", "# c"])
    assert turn.locator("code").all_text_contents() == list(blocks.values())


def test_html_stays_text_and_code_is_copied_as_it_is(visit, proxy):
    page = visit(proxy.url, permissions=["clipboard-read", "clipboard-write"])
    html = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
    code = f"{html}\n\tif (a && b) **c**"
    proxy.answer(f"{html}\n\n```js\n{code}\n```\n\n![picture](http://a.test/b.png)")
    say(page, html)
    turn = finished_turn(page)
    assert turn.locator(".question").text_content() == html
    assert turn.locator(".answer > p").all_text_contents() == [html, "picture"]
    assert turn.locator("img, script").count() == 0
    assert turn.get_by_role("link").get_attribute("rel") == "noopener noreferrer"
    turn.get_by_role("button", name="Copy code").click()
    turn.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == code
    assert page.title() == "tokenmill"
