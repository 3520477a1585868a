// Shows Markdown. markdown-it's tokens become nodes directly, so no text is ever parsed as HTML.

import { showCode } from "./code-block.js";
import { element } from "./dom.js";
import { parser } from "./markdown-parser.js";
import { showFormula } from "./maths.js";

const DEEPEST_MARKUP = 40;
// A block that is still coming is drawn again once it has grown by this part, so that all its
// drawings together cost a fixed multiple of the last.
const LEAST_GROWTH = 1 / 256;

/**
 * @param {string} href
 * @param {string[]} [children]
 */
function link(href, children) {
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}

/** @param {any} token */
function opened(token) {
  const { tag } = token;
  if (tag === "a") return link(token.attrGet("href"));
  // The page's own title is the only h1.
  const node = element(/^h[1-5]$/.test(tag) ? `h${Number(tag[1]) + 1}` : tag);
  if (/^(?:p|h\d|[ou]l|blockquote)$/.test(tag)) node.dir = "auto";
  if (token.attrGet("start") !== null) node.start = token.attrGet("start");
  const side = token.attrGet("style")?.match(/center|right/);
  if (side) node.className = side[0];
  return node;
}

/**
 * @param {any} token
 * @param {Element} parent
 * @returns {(Node | string)[]}
 */
function leaf(token, parent) {
  const { type, content } = token;
  const inCell = () => parent.closest("td, th") !== null;
  if (type === "fence" || type === "code_block") return [showCode(token)];
  if (type === "math") return [showFormula(token)];
  if (type === "softbreak") return ["\n"];
  if (type === "hardbreak" || type === "hr") return [element(token.tag)];
  if (type === "code_inline") {
    return [element("code", {}, [inCell() ? content.replaceAll("\\|", "|") : content])];
  }
  if (type === "image") {
    // Loading it would tell its host whatever the model had put in the address.
    const label = content || token.attrGet("src");
    return [parent.closest("a") ? label : link(token.attrGet("src"), [label])];
  }
  if (!inCell()) return [content];
  // A cell has no other way to break a line.
  return content.split(/(<br ?\/?>)/).map((part, i) => (i % 2 ? element("br") : part));
}

/**
 * @param {any[]} tokens
 * @param {Element} root
 */
function build(tokens, root) {
  const parents = [root];
  for (const token of tokens) {
    const parent = parents[Math.min(parents.length - 1, DEEPEST_MARKUP)];
    if (token.nesting > 0) parents.push(parent.appendChild(opened(token)));
    else if (token.nesting < 0) parents.pop();
    else if (token.type === "inline") build(token.children, parent);
    else parent.append(...leaf(token, parent));
  }
  return root;
}

/** @param {any[]} tokens Those of one block. */
function showBlock(tokens) {
  const holder = build(tokens, element("div"));
  for (const table of holder.querySelectorAll("table")) {
    const scroller = element("div", { className: "table", tabIndex: 0 });
    table.replaceWith(scroller);
    scroller.append(table);
  }
  return /** @type {Element} */ (holder.firstElementChild);
}

/**
 * The tokens of each outermost block.
 * @param {string} text
 */
function blocksOf(text) {
  const blocks = [];
  let depth = 0;
  for (const token of parser.parse(text, {})) {
    if (depth === 0) blocks.push([]);
    blocks.at(-1).push(token);
    depth += token.nesting;
  }
  return blocks;
}

/** Shows a text that grows. Finished blocks are not read again, and keep their selection and focus. */
export class MarkdownView {
  /** Where the first block that may yet change starts. */
  #settled = 0;
  #length = 0;
  /** @type {{source: string, node: Element}[]} */
  #unsettled = [];

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
  }

  /** @param {string} text Starts with the text shown before. */
  show(text, moreComing = false) {
    const least = moreComing ? (this.#length - this.#settled) * LEAST_GROWTH : 0;
    if (text.length - this.#length <= least) return;
    this.#length = text.length;

    const tail = text.slice(this.#settled);
    const lineStarts = [0, ...Array.from(tail.matchAll(/\r\n?|\n/g), (end) => end.index + end[0].length)];
    const blocks = blocksOf(tail);
    const drawn = blocks.map((tokens, i) => {
      const [first, end] = tokens[0].map;
      const source = tokens[0].type + tail.slice(lineStarts[first], lineStarts[end]);
      const old = this.#unsettled[i];
      if (old?.source === source) return old;
      const node = showBlock(tokens);
      if (old) old.node.replaceWith(node);
      else this.root.append(node);
      return { source, node };
    });
    for (const { node } of this.#unsettled.slice(drawn.length)) node.remove();

    // Two whole lines of a block decide that it is one, and so that those before it have ended.
    const last = blocks.findLastIndex((tokens) => tokens[0].map[0] + 2 < lineStarts.length);
    if (last > 0) this.#settled += lineStarts[blocks[last][0].map[0]];
    this.#unsettled = drawn.slice(Math.max(last, 0));
  }
}
