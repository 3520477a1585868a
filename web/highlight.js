// Colours the comments, strings, numbers and keywords of code, by the rules that most languages
// share. The text itself never changes.

import { element } from "./dom.js";

/** @param {string} text */
const words = (text) => new Set(text.split(/\s+/));

const KEYWORDS = words(`and as async await break case catch class const continue def default do
  done elif else enum except export extends false False fi finally fn for from func function if impl
  import in interface is lambda let match mut namespace new nil None not null nullptr or package
  private pub public raise return static struct switch template then throw true True try use using
  var void while with yield`);

/** @param {RegExp} comment */
function scanner(comment) {
  // What is left open runs to its line's end or the text's, so that nothing is searched twice.
  const parts = [
    `(?<comment>${comment.source})`,
    /(?<string>"""[^]*?(?:"""|$)|"(?:[^"\\\n]|\\.)*"?|(?<![&<])'(?:[^'\\\n]|\\.)*'?)/.source,
    /(?<number>\d\w*(?:\.\d\w*)?)|\w+/.source,
  ];
  return new RegExp(parts.join("|"), "g");
}

const FAMILIES = [
  { names: words("python py bash sh shell zsh ruby rb r toml"), tokens: scanner(/(?<!\S)#.*/) },
  {
    names: words(`c cpp c++ cuda cs csharp go java javascript js json kotlin php rust swift
      typescript ts`),
    tokens: scanner(/\/\/.*|\/\*[^]*?(?:\*\/|$)/),
  },
];

/**
 * @param {string} code
 * @param {string} language The code of an unknown one stays plain.
 * @returns {Generator<import("./dom.js").Child>}
 */
export function* highlighted(code, language) {
  const family = FAMILIES.find(({ names }) => names.has(language.toLowerCase()));
  let end = 0;
  for (const { 0: text, index, groups } of family ? code.matchAll(family.tokens) : []) {
    const kind = ["comment", "string", "number"].find((name) => groups?.[name]);
    if (!kind && !KEYWORDS.has(text)) continue;
    yield code.slice(end, index);
    yield element("span", { className: kind ?? "keyword" }, [text]);
    end = index + text.length;
  }
  yield code.slice(end);
}
