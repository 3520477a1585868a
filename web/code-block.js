// A block of code. It shows at once, and gets its colours when they are ready.

import { copyButton, element } from "./dom.js";
import { highlight } from "./highlighter.js";

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };
const RESULTS_KEPT = 16;

/**
 * Newest first. A block that is still coming starts from its last colours, and so does not flicker.
 * @type {{text: string, language: string, html: string}[]}
 */
let results = [];
let queue = Promise.resolve();

/**
 * The page never parses HTML: of what highlight.js gives, only the classes of its spans are taken.
 * @param {HTMLElement} code
 * @param {string} html
 */
function paint(code, html) {
  code.replaceChildren();
  let parent = code;
  for (const [part, className] of html.matchAll(/<span class="([^"]*)">|<\/span>|[^<]+/g)) {
    if (className !== undefined) parent = parent.appendChild(element("span", { className }));
    else if (part !== "</span>") parent.append(part.replace(/&[#\w]+;/g, (name) => ENTITIES[name]));
    else if (parent !== code) parent = parent.parentElement ?? code;
  }
}

/**
 * @param {string} text
 * @param {string} language
 */
function coloured(text, language) {
  const code = element("code", {}, [text]);
  if (!language || !text) return code;
  const isStart = (result) => result.language === language && text.startsWith(result.text);
  const earlier = results.find(isStart);
  if (earlier?.html) {
    paint(code, earlier.html);
    code.append(text.slice(earlier.text.length));
  }
  if (earlier && (earlier.text === text || !earlier.html)) return code;
  queue = queue.then(async () => {
    if (!code.isConnected) return;
    const html = await highlight(text, language);
    const others = results.filter((result) => !isStart(result));
    results = [{ text, language, html }, ...others].slice(0, RESULTS_KEPT);
    if (html) paint(code, html);
  });
  return code;
}

/** @param {{content: string, info: string}} token */
export function showCode({ content, info }) {
  const text = content.replace(/\n$/, "");
  const [language] = info.trim().split(/\s/);
  return element("div", { className: "code" }, [
    element("div", {}, [element("span", {}, [language]), copyButton("code", () => text)]),
    element("pre", { tabIndex: 0, dir: "ltr" }, [coloured(text, language)]),
  ]);
}
