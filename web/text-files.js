// Attached text files: how they are read, shown and put to the model.

import { element, shortNumber } from "./dom.js";

/** @typedef {{name: string, text: string, encoding: string}} TextFile */

const LARGEST_MIB = 4;
const PREVIEW_CHARACTERS = 20_000;
// What Excel and older Windows programs write in Western Europe and the Americas.
const LEGACY_ENCODING = "windows-1252";

/** @param {Uint8Array} bytes */
function markedEncoding([first, second, third]) {
  if (first === 0xff && second === 0xfe) return "utf-16le";
  if (first === 0xfe && second === 0xff) return "utf-16be";
  return first === 0xef && second === 0xbb && third === 0xbf ? "utf-8" : "";
}

/** @param {Uint8Array} bytes */
function decode(bytes) {
  const marked = markedEncoding(bytes);
  let encoding = marked || "utf-8";
  try {
    return { text: new TextDecoder(encoding, { fatal: !marked }).decode(bytes), encoding };
  } catch {
    encoding = LEGACY_ENCODING;
    return { text: new TextDecoder(encoding).decode(bytes), encoding };
  }
}

/**
 * Goes by the contents, as browsers know no type for most source files.
 * @param {File} file
 * @returns {Promise<TextFile>}
 */
export async function textFileOf(file) {
  const { name } = file;
  if (file.size > LARGEST_MIB << 20) throw new Error(`${name} is over ${LARGEST_MIB} MiB.`);
  const buffer = await file.arrayBuffer().catch(() => {
    throw new Error(`${name} cannot be read as a file.`);
  });
  const { text, encoding } = decode(new Uint8Array(buffer));
  if (/^%PDF-|[\0-\x06]/.test(text)) throw new Error(`${name} is neither plain text nor an image.`);
  if (!text) throw new Error(`${name} is empty.`);
  return { name, text: text.replace(/\r\n?/g, "\n"), encoding };
}

/**
 * @param {unknown} saved
 * @returns {TextFile[]}
 */
export function readTextFiles(saved) {
  const files = Array.isArray(saved) ? saved : [];
  return files.filter((file) => typeof file?.name === "string" && typeof file.text === "string");
}

/**
 * Its name, and its text in a fence that nothing in it can close.
 * @param {TextFile} file
 */
export function quoteFile({ name, text }) {
  const longest = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}

/** @param {TextFile} file */
export function showTextFile({ name, text, encoding }) {
  const guessed = encoding === LEGACY_ENCODING ? ", read as Windows-1252" : "";
  const size = element("small", {}, [` ${shortNumber(text.length)} characters${guessed}`]);
  const start = text.length > PREVIEW_CHARACTERS ? `${text.slice(0, PREVIEW_CHARACTERS)}…` : text;
  return element("details", { className: "file" }, [
    element("summary", {}, [name, size]),
    element("pre", { tabIndex: 0 }, [start]),
  ]);
}
