// Attached text files: how they are read, shown and put to the model.

import { element, shortNumber } from "./dom.js";

/** @typedef {{name: string, text: string}} TextFile */

const LARGEST_MIB = 4;
const PREVIEW_CHARACTERS = 20_000;

/**
 * As UTF-8, or as its byte order mark says.
 * @param {File} file
 * @returns {Promise<string>}
 */
function readAsText(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read as a file.`));
    reader.readAsText(file, "utf-8");
  });
}

/**
 * Goes by the contents, as browsers know no type for most source files.
 * @param {File} file
 * @returns {Promise<TextFile>}
 */
export async function textFileOf(file) {
  const { name } = file;
  if (file.size > LARGEST_MIB << 20) throw new Error(`${name} is over ${LARGEST_MIB} MiB.`);
  const text = await readAsText(file);
  if (/^%PDF-|[\0-\x06]/.test(text)) throw new Error(`${name} is neither plain text nor an image.`);
  if (text.includes("\ufffd")) throw new Error(`${name} is not UTF-8: save it as that.`);
  if (!text) throw new Error(`${name} is empty.`);
  return { name, text: text.replace(/\r\n?/g, "\n") };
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
export function showTextFile({ name, text }) {
  const size = element("small", {}, [` ${shortNumber(text.length)} characters`]);
  const start = text.length > PREVIEW_CHARACTERS ? `${text.slice(0, PREVIEW_CHARACTERS)}…` : text;
  return element("details", { className: "file" }, [
    element("summary", {}, [name, size]),
    element("pre", { tabIndex: 0 }, [start]),
  ]);
}
