// The chats, in IndexedDB. Raise VERSION, and convert in `onupgradeneeded`, when a shape changes.

import { readTurns, textOf } from "./turn.js";

/** Version 1 is read by migration.js. */
export const VERSION = 2;

const NAME = `tokenmill:${location.pathname}`;
// Each is keyed by the chat's id. They are apart so that listing and searching load no images.
const STORES = ["summaries", "texts", "turns"];

/**
 * `revision` counts the saves, and `origin` says how the chat came from another.
 * @typedef {{id: string, title: string, updated: number, revision: number, origin: string}} Summary
 * @typedef {{summary: Summary, turns: import("./turn.js").Turn[]}} Chat
 */

/** Fires "change" after each write by any tab. `detail` is null for this tab's own. */
export const changes = new EventTarget();
const otherTabs = new BroadcastChannel(NAME);
otherTabs.onmessage = ({ data }) => changes.dispatchEvent(new CustomEvent("change", { detail: data }));

/** @param {{saved?: string, deleted?: string[]}} change */
function announce(change) {
  otherTabs.postMessage(change);
  changes.dispatchEvent(new CustomEvent("change"));
}

/**
 * @template Result
 * @param {IDBRequest<Result>} request
 * @returns {Promise<Result>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @type {IDBDatabase | null} */
let connection = null;

async function connect() {
  const request = indexedDB.open(NAME, VERSION);
  request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name));
  const database = await resultOf(request);
  // A newer page can upgrade only once this one has let go.
  database.onclose = database.onversionchange = () => {
    database.close();
    connection = null;
  };
  return database;
}

/**
 * Does all of `work` or none of it, and ends when that is on the disk.
 * @template Result
 * @param {IDBTransactionMode} mode
 * @param {(...stores: IDBObjectStore[]) => Promise<Result>} work
 */
async function transact(mode, work) {
  connection ??= await connect();
  const transaction = connection.transaction(STORES, mode, { durability: "strict" });
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("The write was undone."));
  });
  const working = work(...STORES.map((name) => transaction.objectStore(name))).catch((error) => {
    if (!transaction.error) transaction.abort();
    throw error;
  });
  return (await Promise.all([working, ended]))[0];
}

/**
 * Without case or accents.
 * @param {string} text
 */
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

/**
 * The chats that hold every word of `query`, newest first.
 * @returns {Promise<Summary[]>}
 */
export function listChats(query = "") {
  const words = folded(query).split(/\s+/).filter(Boolean);
  return transact("readonly", async (summaries, texts) => {
    let found = await resultOf(summaries.getAll());
    if (words.length > 0) {
      const all = await resultOf(texts.getAll());
      found = found.filter((_, i) => words.every((word) => all[i].includes(word)));
    }
    return found.sort((a, b) => b.updated - a.updated);
  });
}

/**
 * @param {string} id
 * @returns {Promise<Chat | null>}
 */
export function loadChat(id) {
  return transact("readonly", async (summaries, _, turns) => {
    const summary = await resultOf(summaries.get(id));
    return summary ? { summary, turns: readTurns(await resultOf(turns.get(id))) } : null;
  });
}

/**
 * False, with nothing written, unless the stored chat is the revision before this one.
 * @param {Chat} chat
 */
export async function saveChat({ summary, turns }) {
  const { id, revision } = summary;
  const text = folded(turns.map((turn) => `${textOf(turn)}\n${turn.answer}`).join("\n"));
  const saved = await transact("readwrite", async (summaries, texts, allTurns) => {
    const before = await resultOf(summaries.get(id));
    if ((before?.revision ?? 0) !== revision - 1) return false;
    summaries.put(summary, id);
    texts.put(text, id);
    allTurns.put(turns, id);
    return true;
  });
  if (saved) announce({ saved: id });
  return saved;
}

/** @param {string[]} ids */
export async function deleteChats(ids) {
  await transact("readwrite", async (...stores) => {
    for (const store of stores) ids.forEach((id) => store.delete(id));
  });
  announce({ deleted: ids });
}
