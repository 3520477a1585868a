// Markdown within a block: code, emphasis and links. One pass, in time linear in the text.

import { element } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

// Older openers are given up, which bounds both the search for one and the depth of the result.
const MAX_OPENERS = 16;

const TOKENS = [
  /\\[!-/:-@[-`{-~\n]/,
  /`+|\*+|_+|~+|\$\$/,
  /!?\[|\]/,
  /<br ?\/?>/,
  /&(?:[a-z]{2,6}|#\d{1,7}|#[xX][\da-fA-F]{1,6});/,
  /<https?:\/\/[^\s<>]+>/,
  /https?:\/\/[^\s<>[\]`"]+/,
];
const TOKEN = new RegExp(TOKENS.map((pattern) => pattern.source).join("|"), "g");
// It stops at a parenthesis that is left open, so that no stretch of text is searched many times.
const DESTINATION = /\(((?:[^\s()]|\([^\s()]*\)){1,2048})(?: "[^"\n]*")?\)/y;

// The common ones. The browser knows them all, but only its HTML parser does.
const ENTITIES = new Map(
  Object.entries({
    amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", copy: "©", reg: "®",
    deg: "°", times: "×", ndash: "–", mdash: "—", hellip: "…", larr: "←", rarr: "→",
  }),
);

/** @type {Record<string, string>} */
const FORMULA_ENDS = { "\\(": "\\)", "\\[": "\\]", $$: "$$" };

/**
 * Null unless the address is absolute and of a scheme that runs nothing.
 * @param {string} address
 */
function safeLink(address) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return null;
  try {
    const { href } = new URL(address);
    return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  } catch {
    return null;
  }
}

/**
 * A bare address without the punctuation of the sentence around it.
 * @param {string} address
 */
function trimAddress(address) {
  let unopened = address.split(")").length - address.split("(").length;
  let end = address.length;
  while (".,;:!?*_~'".includes(address[end - 1]) || (address[end - 1] === ")" && unopened-- > 0)) {
    end--;
  }
  return address.slice(0, end);
}

/** @param {string} token Such as &lt; or &#60;. One that is not known stays as it is. */
function entity(token) {
  const name = token.slice(1, -1);
  if (name[0] !== "#") return ENTITIES.get(name) ?? token;
  const code = Number(`0${name.slice(1)}`);
  return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code).toWellFormed() : token;
}

/** @param {string} character */
function kindOf(character = " ") {
  if (/\s/.test(character)) return "space";
  return /[\p{P}\p{S}]/u.test(character) ? "sign" : "word";
}

class InlineReader {
  /** @type {Child[]} */
  #output = [];
  /** @type {{mark: string, index: number}[]} Each is in the output as text, until it is closed. */
  #openers = [];
  /** @type {Map<number, number[]>} Where the runs of backticks of each length start, last first. */
  #backticks = new Map();
  /** @type {Set<string>} The marks of formulas that the rest of the text does not close. */
  #unclosed = new Set();
  #at = 0;
  #text;

  /** @param {string} text */
  constructor(text) {
    this.#text = text;
    for (const { 0: run, index = 0 } of [...text.matchAll(/`+/g)].reverse()) {
      const starts = this.#backticks.get(run.length) ?? [];
      starts.push(index);
      this.#backticks.set(run.length, starts);
    }
  }

  read() {
    for (;;) {
      TOKEN.lastIndex = this.#at;
      const match = TOKEN.exec(this.#text);
      this.#output.push(this.#text.slice(this.#at, match?.index));
      if (!match) return this.#takeFrom(0);
      this.#at = TOKEN.lastIndex;
      this.#token(match[0]);
    }
  }

  /** @param {string} token */
  #token(token) {
    if (token in FORMULA_ENDS) this.#formula(token);
    else if (token[0] === "\\") this.#output.push(token[1]);
    else if (token[0] === "&") this.#output.push(entity(token));
    else if (token[0] === "`") this.#code(token);
    else if ("*_~".includes(token[0])) this.#emphasis(token);
    else if (token === "[" || token === "![") this.#open(token);
    else if (token === "]") this.#closeLink();
    else if (token.startsWith("<br")) this.#output.push(element("br"));
    else this.#bareLink(token);
  }

  /**
   * Removes the output's end and returns it, with neighbouring strings joined.
   * @param {number} index
   */
  #takeFrom(index) {
    /** @type {Child[]} */
    const children = [];
    for (const child of this.#output.splice(index)) {
      const last = children.at(-1);
      if (typeof child === "string" && typeof last === "string") {
        children[children.length - 1] = last + child;
      } else if (child !== "") {
        children.push(child);
      }
    }
    return children;
  }

  /** @param {string} mark */
  #open(mark) {
    if (this.#openers.length === MAX_OPENERS) this.#openers.shift();
    this.#openers.push({ mark, index: this.#output.push(mark) - 1 });
  }

  /** @param {(mark: string) => boolean} fits */
  #lastOpener(fits) {
    return this.#openers.map(({ mark }) => fits(mark)).lastIndexOf(true);
  }

  /** @param {string} run */
  #code(run) {
    const starts = this.#backticks.get(run.length) ?? [];
    let end = starts.pop();
    while (end !== undefined && end < this.#at) end = starts.pop();
    if (end === undefined) {
      this.#output.push(run);
      return;
    }
    const code = this.#text.slice(this.#at, end).replaceAll("\n", " ");
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim() !== "";
    this.#output.push(element("code", {}, [padded ? code.slice(1, -1) : code]));
    this.#at = end + run.length;
  }

  /**
   * TeX stays as it was written: Markdown would eat its backslashes, stars and underscores.
   * @param {string} mark
   */
  #formula(mark) {
    const end = this.#unclosed.has(mark) ? -1 : this.#text.indexOf(FORMULA_ENDS[mark], this.#at);
    if (end < 0) {
      this.#unclosed.add(mark);
      this.#output.push(mark.replace("\\", ""));
      return;
    }
    this.#output.push(mark + this.#text.slice(this.#at, end + 2));
    this.#at = end + 2;
  }

  /**
   * CommonMark's rules for which side of a word a run is on, except that signs do not matter to
   * `**`: scripts without spaces put it between a colon and the next word.
   * @param {string} run
   */
  #emphasis(run) {
    const before = kindOf(this.#text[this.#at - run.length - 1]);
    const after = kindOf(this.#text[this.#at]);
    const inWord = run[0] === "_" && before === "word" && after === "word";
    const usable = !inWord && (run[0] === "~" ? run.length === 2 : run.length <= 3);
    /** @type {(inner: string, outer: string) => boolean} */
    const faces = (inner, outer) =>
      usable && inner !== "space" && (inner === "word" || outer !== "word" || run === "**");
    const opens = faces(after, before);
    const closes = faces(before, after);

    let rest = run;
    while (closes && rest) {
      // The inner run of *a**b**c* opens, and does not close the outer one.
      const found = this.#lastOpener(
        (mark) => mark[0] === run[0] && !(opens && mark.length + run.length === 3),
      );
      if (found < 0) break;
      const [{ mark, index }] = this.#openers.splice(found);
      const used = Math.min(mark.length, rest.length, 2);
      const children = this.#takeFrom(index + 1);
      this.#output.pop();
      if (mark.length > used) this.#open(mark.slice(used));
      const tag = run[0] === "~" ? "del" : used === 2 ? "strong" : "em";
      this.#output.push(element(tag, {}, children));
      rest = rest.slice(used);
    }
    if (opens && rest) this.#open(rest);
    else this.#output.push(rest);
  }

  /** An image becomes a link too, so that an answer can make the page fetch nothing. */
  #closeLink() {
    const found = this.#lastOpener((mark) => mark.endsWith("["));
    DESTINATION.lastIndex = this.#at;
    const destination = found < 0 ? null : DESTINATION.exec(this.#text);
    const link = destination && safeLink(destination[1]);
    if (!destination || !link) {
      if (found >= 0) this.#openers.splice(found, 1);
      this.#output.push("]");
      return;
    }
    const [{ index }] = this.#openers.splice(found);
    for (const child of this.#takeFrom(index + 1)) link.append(child);
    for (const inner of link.querySelectorAll("a")) inner.replaceWith(inner.textContent ?? "");
    if (!link.textContent) link.append(destination[1]);
    this.#output[index] = link;
    this.#at += destination[0].length;
  }

  /** @param {string} token */
  #bareLink(token) {
    const bracketed = token[0] === "<";
    const address = bracketed ? token.slice(1, -1) : trimAddress(token);
    const link = safeLink(address);
    link?.append(address);
    this.#output.push(link ?? token);
    if (link && !bracketed) this.#at -= token.length - address.length;
  }
}

/** @param {string} text */
export function inline(text) {
  return new InlineReader(text).read();
}
