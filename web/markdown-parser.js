// markdown-it, set up for what models write.

import { pushParagraph, readMaths } from "./maths.js";

// Some runs of marks take markdown-it quadratic time, so a longer paragraph stays as written.
const LONGEST_PARAGRAPH = 20_000;
const MOST_COLUMNS = 100;
const CJK = /[\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef]/;

export const parser = markdownit({ html: false, linkify: true, maxNesting: 20 }).use(readMaths);

// A definition could change any block before it, and those are drawn only once.
parser.disable("reference");
parser.validateLink = (/** @type {string} */ url) => /^(?:https?:\/\/|mailto:)/i.test(url);
// Otherwise main.py is an address in Paraguay.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

parser.core.ruler.before("inline", "long_paragraphs", ({ tokens }) => {
  for (const token of tokens) {
    if (token.type === "inline" && token.content.length > LONGEST_PARAGRAPH) token.type = "text";
  }
});

// Short rows are filled up, so a little text under a very wide heading could make millions of cells.
parser.block.ruler.before("table", "wide_tables", (state, at) => {
  const line = state.src.slice(state.bMarks[at] + state.tShift[at], state.eMarks[at]);
  if (line.split("|", MOST_COLUMNS + 3).length <= MOST_COLUMNS + 2) return false;
  return pushParagraph(state, at, at + 1);
});

// CommonMark wants a space between punctuation and a word for the `**` in "**注意：**文字" to count.
parser.inline.State = class extends parser.inline.State {
  /**
   * @param {number} start
   * @param {boolean} canSplitWord
   */
  scanDelims(start, canSplitWord) {
    const run = super.scanDelims(start, canSplitWord);
    const around = (this.src[start - 1] ?? " ") + (this.src[start + run.length] ?? " ");
    if (canSplitWord && CJK.test(around) && !/\s/.test(around)) run.can_open = run.can_close = true;
    return run;
  }
};
