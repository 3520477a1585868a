"""The page's Markdown, run in the browser."""

import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from page.browsing import finished_turn, say

# Shows each text in turn in one view.
RENDER = """async texts => {
  const { MarkdownView } = await import("./page/markdown.js");
  const view = new MarkdownView(document.createElement("div"));
  for (const text of texts) view.show(text);
  for (const bar of view.root.querySelectorAll(".code > div")) bar.remove();
  return view.root.innerHTML;
}"""

CASES = {
    "*a* **b** ***c*** ~~d~~ `e*f*`": "<p><em>a</em> <strong>b</strong> "
    "<em><strong>c</strong></em> <del>d</del> <code>e*f*</code></p>",
    "*a**b**c*": "<p><em>a<strong>b</strong>c</em></p>",
    "**注意：**文字": "<p><strong>注意：</strong>文字</p>",
    "snake_case_name, 2 * 3 * 4, \\*a\\*, **open": "<p>snake_case_name, 2 * 3 * 4, *a*, **open</p>",
    r"\(a*b*c\) $$\{d\}$$ \[e $$": r"<p>\(a*b*c\) $$\{d\}$$ [e $$</p>",
    "`` a ` b `` &lt;": "<p><code>a ` b</code> &lt;</p>",
    "# A #\nb\r\nc\n\n---\nD\n===": "<h2>A</h2><p>b\nc</p><hr><h2>D</h2>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "Do:\n3. a\n  - b\n\n4. c\nd\n- e": '<p>Do:</p><ol start="3"><li><p>a</p><ul><li><p>b</p></li>'
    "</ul></li><li><p>c\nd</p></li></ol><ul><li><p>e</p></li></ul>",
    "- a\n  ```\n   b\n\n  - c\n  ```": "<ul><li><p>a</p><div><pre><code> b\n\n- c</code></pre>"
    "</div></li></ul>",
    "````md\n```\n*a*": "<div><pre><code>```\n*a*</code></pre></div>",
    "```py\nif a1: '#' * 2 # b": '<div><pre><code><span class="keyword">if</span> a1: '
    '<span class="string">\'#\'</span> * <span class="number">2</span> '
    '<span class="comment"># b</span></code></pre></div>',
    "    a\n\n    b\n\nc": "<div><pre><code>a\n\nb</code></pre></div><p>c</p>",
    "a|b\n:-|-:\n`c\\|d`|e<br>f": '<div><table><thead><tr><th>a</th><th class="right">b</th></tr>'
    '</thead><tbody><tr><td><code>c|d</code></td><td class="right">e<br>f</td></tr></tbody>'
    "</table></div>",
    "[*a*](https://a.test/b_(c))": '<p><a href="https://a.test/b_(c)"><em>a</em></a></p>',
    "(see http://a.test/b_c_).": '<p>(see <a href="http://a.test/b_c">http://a.test/b_c</a>_).</p>',
    "[http://a.test](http://b.test)": '<p><a href="http://b.test/">http://a.test</a></p>',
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
    expected = re.sub(r"<(/?)s>", r"<\1del>", expected)
    assert outline(page.evaluate(RENDER, [text])) == outline(expected)


def test_a_text_looks_the_same_however_it_was_streamed(page):
    rng = random.Random(1)
    pieces = [*"*_`~[]()|->#\\ \n\n\tab", "```", "1. ", "- ", "|-|\n", "http://a.test", "\r"]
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
      const { MarkdownView } = await import("./page/markdown.js");
      const view = new MarkdownView(document.createElement("div"));
      view.show(text);
      const depth = node => 1 + [...node.children].reduce((most, c) => Math.max(most, depth(c)), 0);
      return depth(view.root);
    }"""
    assert 1 < page.evaluate(depth, opening * 2000 + closing * 2000) < 100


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
