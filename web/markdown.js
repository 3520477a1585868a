// The blocks of Markdown that models write, as DOM nodes. HTML in the text stays text. Each line is
// read a bounded number of times at each of a bounded number of depths.

import { copyButton, element } from "./dom.js";
import { highlighted } from "./highlight.js";
import { inline } from "./inline.js";

/** @typedef {{end: number, build: () => HTMLElement}} Block It ends before the line `end`. */
/** @typedef {(lines: string[], at: number, depth: number) => Block | null} Reader */

const MAX_DEPTH = 12;

const FENCE = /^[ \t]*(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})[ \t]/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^[ \t]*(?:[-+*]|(\d{1,9})[.)])(?:[ \t]|$)/;

/** @param {string} line */
const isBlank = (line) => line.trim() === "";

/** @param {string} line */
const isRule = (line) => /^(?:-{3,}|\*{3,}|_{3,})$/.test(line.replace(/[ \t]/g, ""));

/**
 * How far the indentation goes, in columns and in characters, if it may take `most` columns.
 * @param {string} line
 */
function indentation(line, most = Infinity) {
  let columns = 0;
  let length = 0;
  while (columns < most && (line[length] === " " || line[length] === "\t")) {
    columns += line[length++] === "\t" ? 4 - (columns % 4) : 1;
  }
  return { columns, length };
}

/**
 * @param {string} line
 * @param {number} columns
 */
const dedent = (line, columns) => line.slice(indentation(line, columns).length);

/**
 * The first line from `at` on that is not `wanted`.
 * @param {string[]} lines
 * @param {number} at
 * @param {(line: string, at: number) => boolean} wanted
 */
function skip(lines, at, wanted) {
  while (at < lines.length && wanted(lines[at], at)) at++;
  return at;
}

/** @param {string} line */
function openingFence(line) {
  const match = FENCE.exec(line);
  const info = match && line.slice(match[0].length).trim();
  return match && !info?.includes("`") ? { marks: match[1], info: info ?? "" } : null;
}

/** @param {string} line */
function startsBlock(line) {
  const marked = [HEADING, QUOTE, ITEM].some((mark) => mark.test(line));
  return marked || openingFence(line) !== null || isRule(line);
}

/**
 * @param {string[]} lines
 * @param {number} indent
 * @param {string} language
 */
function codeBlock(lines, indent, language) {
  const code = lines.map((line) => dedent(line, indent)).join("\n");
  return element("div", { className: "code" }, [
    element("div", {}, [element("span", {}, [language]), copyButton("code", () => code)]),
    element("pre", { tabIndex: 0 }, [element("code", {}, highlighted(code, language))]),
  ]);
}

/** @type {Reader} One that is not closed runs to the end, as it does while it streams. */
function fenced(lines, at) {
  const fence = openingFence(lines[at]);
  if (!fence) return null;
  const indent = indentation(lines[at]).columns;
  const close = skip(lines, at + 1, (line) => {
    const other = openingFence(line);
    const closes = other?.marks.startsWith(fence.marks) && !other.info;
    return !closes || indentation(line).columns >= indent + 4;
  });
  const language = fence.info.split(/\s/, 1)[0].slice(0, 30);
  return { end: close + 1, build: () => codeBlock(lines.slice(at + 1, close), indent, language) };
}

/** @type {Reader} */
function indented(lines, at) {
  if (indentation(lines[at]).columns < 4) return null;
  let end = skip(lines, at, (line) => isBlank(line) || indentation(line).columns >= 4);
  while (isBlank(lines[end - 1])) end--;
  return { end, build: () => codeBlock(lines.slice(at, end), 4, "") };
}

/**
 * The page's own title is its only first-level heading.
 * @param {number} level
 * @param {string} text
 */
function title(level, text) {
  const tags = /** @type {const} */ (["h2", "h3", "h4", "h5", "h6", "h6"]);
  return element(tags[level - 1], { dir: "auto" }, inline(text.trim()));
}

/** @type {Reader} */
function heading(lines, at) {
  const match = HEADING.exec(lines[at]);
  if (!match) return null;
  const text = lines[at].slice(match[0].length).trim().replace(/ #{1,6}$/, "");
  return { end: at + 1, build: () => title(match[1].length, text) };
}

/** @type {Reader} */
function rule(lines, at) {
  return isRule(lines[at]) ? { end: at + 1, build: () => element("hr") } : null;
}

/** @type {Reader} */
function quote(lines, at, depth) {
  if (!QUOTE.test(lines[at])) return null;
  const end = skip(lines, at + 1, (line, i) => {
    const afterText = !isBlank(lines[i - 1].replace(QUOTE, ""));
    return QUOTE.test(line) || (afterText && !isBlank(line) && !startsBlock(line));
  });
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return { end, build: () => element("blockquote", {}, buildAll(inner, depth + 1)) };
}

/**
 * Models indent loosely, so any line two columns further in than the marker belongs to its item.
 * @param {string[]} lines
 * @param {number} at
 * @param {string} marker
 */
function listItem(lines, at, marker) {
  const indent = indentation(marker);
  const content = indent.columns + marker.length - indent.length;
  const inner = [lines[at].slice(marker.length).trimStart()];
  let end = at + 1;
  for (;;) {
    const next = skip(lines, end, isBlank);
    if (next === lines.length) break;
    const inside = indentation(lines[next]).columns >= indent.columns + 2;
    const runsOn = next === end && !startsBlock(lines[next]) && !openingFence(inner.at(-1) ?? "");
    if (!inside && !runsOn) break;
    while (end <= next) inner.push(dedent(lines[end++], content));
  }
  return { inner, end };
}

/** @type {Reader} */
function list(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return null;
  /** @type {string[][]} */
  const items = [];
  let end = at;
  for (;;) {
    const next = skip(lines, end, isBlank);
    const marker = ITEM.exec(lines[next] ?? "");
    if (!marker || !marker[1] !== !first[1] || isRule(lines[next])) break;
    const item = listItem(lines, next, marker[0]);
    items.push(item.inner);
    end = item.end;
  }
  const build = () => {
    const children = items.map((inner) => element("li", {}, buildAll(inner, depth + 1)));
    return first[1]
      ? element("ol", { dir: "auto", start: Number(first[1]) }, children)
      : element("ul", { dir: "auto" }, children);
  };
  return { end, build };
}

/** @param {string} line */
function cells(line) {
  const parts = line.trim().split(/(?<!\\)\|/);
  if (parts[0] === "") parts.shift();
  if (parts.at(-1) === "") parts.pop();
  return parts.map((part) => part.trim().replaceAll("\\|", "|"));
}

/**
 * The alignment of each column, if a table starts here.
 * @param {string[]} lines
 * @param {number} at
 */
function columnsAt(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return null;
  const rules = cells(lines[at + 1]);
  const valid = rules.length > 0 && rules.every((cell) => /^:?-+:?$/.test(cell));
  if (!valid || rules.length !== cells(lines[at]).length) return null;
  return rules.map((cell) => (!cell.endsWith(":") ? "" : cell[0] === ":" ? "center" : "right"));
}

/** @type {Reader} Short rows are not padded: that would take rows times columns. */
function table(lines, at) {
  const columns = columnsAt(lines, at);
  if (!columns) return null;
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  /** @type {(tag: "th" | "td", line: string) => HTMLElement} */
  const row = (tag, line) =>
    element(
      "tr",
      {},
      cells(line).map((cell, i) => element(tag, { className: columns[i] ?? "" }, inline(cell))),
    );
  const build = () =>
    element("div", { className: "table", tabIndex: 0 }, [
      element("table", {}, [
        element("thead", {}, [row("th", lines[at])]),
        element("tbody", {}, lines.slice(at + 2, end).map((line) => row("td", line))),
      ]),
    ]);
  return { end, build };
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @returns {Block}
 */
function paragraph(lines, at) {
  const underline = /^ {0,3}(?:={3,}|-{3,}) *$/;
  const end = skip(lines, at + 1, (line, i) => {
    return !(isBlank(line) || startsBlock(line) || underline.test(line) || columnsAt(lines, i));
  });
  const text = () => lines.slice(at, end).map((line) => line.trim()).join("\n");
  if (underline.test(lines[end] ?? "")) {
    return { end: end + 1, build: () => title(lines[end].includes("=") ? 1 : 2, text()) };
  }
  return { end, build: () => element("p", { dir: "auto" }, inline(text())) };
}

const READERS = [fenced, heading, rule, quote, list, indented, table];

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function* blocks(lines, depth) {
  for (let start = skip(lines, 0, isBlank); start < lines.length; ) {
    let block = null;
    for (const read of depth < MAX_DEPTH ? READERS : []) block ??= read(lines, start, depth);
    block ??= paragraph(lines, start);
    yield { start, ...block };
    start = skip(lines, block.end, isBlank);
  }
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {HTMLElement[]}
 */
function buildAll(lines, depth) {
  return Array.from(blocks(lines, depth), (block) => block.build());
}

/** Shows a text that grows. Finished blocks keep their nodes, and so their selection and focus. */
export class MarkdownView {
  /** @type {string[]} */
  #sources = [];

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
  }

  /** @param {string} text */
  show(text) {
    const lines = text.split(/\r\n?|\n/);
    const all = [...blocks(lines, 0)];
    const sources = all.map(({ start, end }) => lines.slice(start, end).join("\n"));
    const kept = skip(sources, 0, (source, i) => source === this.#sources[i]);
    for (let i = kept; i < this.#sources.length; i++) this.root.lastChild?.remove();
    for (const block of all.slice(kept)) this.root.append(block.build());
    this.#sources = sources;
  }
}
