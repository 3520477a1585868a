// TeX in an answer: finds it for markdown-it, and draws it with KaTeX.

import { element } from "./dom.js";

const LONGEST_FORMULA = 4000;
const DEEPEST_BRACES = 40;
const CLOSERS = { $$: "$$", "\\[": "\\]", "\\(": "\\)", $: "$" };
// With these, a short formula gets round KaTeX's own limits: macros, and a huge count of columns.
const UNBOUNDED =
  /\\(?:[egx]?def|(?:future)?let|(?:new|renew|provide)command)(?![a-zA-Z])|align(?:ed)?at\*?\s*\}(?!\s*\{\d\d?\})/;

/**
 * Whether single dollar signs hold a formula, and are not prices or shell variables.
 * @param {string} before
 * @param {string} tex
 * @param {string} after
 */
function isFormula(before, tex, after) {
  if (/\w/.test(before) || /^(?!(?:th|s)\b)[\w{]/.test(after) || tex.includes("`")) return false;
  if (tex === tex.trim()) return !/^[\d.,]+[^\w\\]*[-–/(*]$/.test(tex);
  return /^ .* $/s.test(tex) && /[\\=^_]|^ [a-zA-Z] $/.test(tex);
}

/**
 * Where `closer` first stands unescaped, or -1.
 * @param {string} text
 * @param {string} closer
 */
function findCloser(text, closer) {
  for (let at = 0; at < text.length; at += text[at] === "\\" ? 2 : 1) {
    if (text.startsWith(closer, at)) return at;
  }
  return -1;
}

/**
 * @param {any} state
 * @param {boolean} silent
 */
function inlineRule(state, silent) {
  const { src, pos, posMax } = state;
  const [markup, closer] = Object.entries(CLOSERS).find(([mark]) => src.startsWith(mark, pos)) ?? [];
  if (!markup || !closer) return false;
  const start = pos + markup.length;
  const length = findCloser(src.slice(start, Math.min(posMax, start + LONGEST_FORMULA)), closer);
  if (length <= 0) return false;
  const content = src.slice(start, start + length);
  const end = start + length + closer.length;
  if (markup === "$" && !isFormula(src[pos - 1] ?? "", content, src.slice(end, end + 3))) return false;
  if (!silent) Object.assign(state.push("math", "", 0), { markup, content });
  state.pos = end;
  return true;
}

/**
 * A formula over several lines is one paragraph, even if some look like list items or underlines.
 * @param {any} state
 * @param {number} first
 * @param {number} limit
 * @param {boolean} silent
 */
function blockRule(state, first, limit, silent) {
  /** @param {number} at */
  const line = (at) => state.src.slice(state.bMarks[at] + state.tShift[at], state.eMarks[at]);
  const closer = { $$: "$$", "\\[": "\\]" }[line(first).slice(0, 2)];
  if (!closer || line(first).includes(closer, 2)) return false;
  if (silent) return true;
  let end = first + 1;
  while (end < limit && !state.isEmpty(end) && state.sCount[end] >= state.blkIndent) {
    if (line(end++).includes(closer)) break;
  }
  return pushParagraph(state, first, end);
}

/**
 * Ends a block rule by making these lines a paragraph.
 * @param {any} state
 * @param {number} first
 * @param {number} end
 */
export function pushParagraph(state, first, end) {
  const content = state.getLines(first, end, state.blkIndent, false).trim();
  state.push("paragraph_open", "p", 1).map = [first, end];
  Object.assign(state.push("inline", "", 0), { content, children: [] });
  state.push("paragraph_close", "p", -1);
  state.line = end;
  return true;
}

/** @param {any} parser */
export function readMaths(parser) {
  parser.inline.ruler.before("escape", "math", inlineRule);
  parser.block.ruler.before("fence", "math", blockRule, { alt: ["paragraph"] });
}

/** @param {string} tex */
function isTooDeep(tex) {
  let depth = 0;
  for (const [mark] of tex.matchAll(/\\(?:left|right)(?![a-z])|\\.|[{}]/g)) {
    if (mark === "{" || mark === "\\left") depth++;
    if (mark === "}" || mark === "\\right") depth--;
    if (depth > DEEPEST_BRACES) return true;
  }
  return false;
}

/**
 * What cannot be drawn stays as written.
 * @param {{markup: keyof typeof CLOSERS, content: string}} token
 */
export function showFormula({ markup, content }) {
  const displayMode = markup === "$$" || markup === "\\[";
  const node = element("span", { className: displayMode ? "math display" : "math", dir: "ltr" });
  try {
    if (UNBOUNDED.test(content) || isTooDeep(content)) throw new Error("It is too costly to draw.");
    katex.render(content, node, { displayMode, trust: false, strict: false, maxExpand: 1000, maxSize: 20 });
    // The page's policy ignores the style attributes that KaTeX gives a few arrows.
    for (const svg of node.querySelectorAll("svg[style]")) svg.style.cssText = svg.getAttribute("style");
  } catch (error) {
    node.textContent = markup + content + CLOSERS[markup];
    node.title = error.message;
  }
  return node;
}
