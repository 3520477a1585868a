// Saves chats as files.

import { VERSION } from "./database.js";
import { element } from "./dom.js";
import { textOf } from "./turn.js";

/** @typedef {import("./database.js").Chat} Chat */

const DOWNLOAD_MS = 60_000;

/**
 * @param {string} title
 * @param {string} extension
 * @param {string[]} parts
 */
function download(title, extension, parts) {
  const words = title.match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["chat"];
  const name = [...words.join("-")].slice(0, 50).join("");
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  element("a", { href, download: `${name}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

/** @param {Chat} chat */
export function exportMarkdown({ summary, turns }) {
  const blocks = turns.flatMap((turn) => [
    "## User",
    ...turn.images.filter(Boolean).map((url) => `![Attached image](${url})`),
    textOf(turn),
    "## Assistant",
    turn.reasoning.trim().replace(/^(?=.)|^$(?=\n)/gm, "> "),
    turn.answer,
  ]);
  const text = [`# ${summary.title}`, ...blocks].filter(Boolean).join("\n\n");
  download(summary.title, "md", [text, "\n"]);
}

/** @param {Chat[]} chats */
export function exportJson(chats, name = chats[0].summary.title) {
  // Chat by chat, since all of them may be longer than a string can be.
  const parts = chats.map(({ summary: { title, updated }, turns }, i) => {
    return (i > 0 ? ",\n" : "") + JSON.stringify({ title, updated: new Date(updated), turns }, null, 2);
  });
  download(name, "json", [`{"version": ${VERSION}, "chats": [\n`, ...parts, "\n]}\n"]);
}
