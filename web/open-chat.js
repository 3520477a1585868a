// The chat that this tab shows: keeps the transcript and the database in step.

import { changes, deleteChats, loadChat, saveChat } from "./database.js";
import { byId } from "./dom.js";
import { oldTurns, removeOldTurns } from "./migration.js";
import { stored } from "./storage.js";

/** @typedef {import("./turn.js").Turn} Turn */
/** @typedef {import("./database.js").Summary} Summary */

const SAVE_EVERY_MS = 3000;
const TITLE_CHARACTERS = 80;

const unsaved = byId("unsaved", HTMLElement);
const list = byId("chat-list", HTMLElement);

/** @returns {Summary} */
function newSummary(origin = "") {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  return { id, title: "", updated: 0, revision: 0, origin };
}

/** @param {Turn} first */
function titleOf({ question, files }) {
  const text = question.trim().slice(0, 1000).replace(/\s+/g, " ") || files[0]?.name || "Image";
  return [...text].slice(0, TITLE_CHARACTERS).join("");
}

/** Fires "change" when it shows another chat, or has saved this one. */
export class OpenChat extends EventTarget {
  #summary = newSummary();
  #transcript;
  #actions;
  #queue = Promise.resolve();
  #waiting = 0;
  #savedAt = -Infinity;
  #isOldFormat = false;
  /**
   * Set while the turns are about to be replaced.
   * @type {Promise<unknown> | null}
   */
  opening = null;

  /**
   * @param {import("./transcript.js").Transcript} transcript
   * @param {{stop: () => void, report: (problem: string) => void}} actions
   */
  constructor(transcript, actions) {
    super();
    this.#transcript = transcript;
    this.#actions = actions;
    changes.addEventListener("change", (event) => {
      const { saved, deleted } = /** @type {CustomEvent} */ (event).detail ?? {};
      if (deleted?.includes(this.id)) {
        this.#drop();
        actions.report("This chat was deleted in another tab.");
      } else if (saved === this.id) {
        this.#inOrder(() => this.#catchUp()).catch(() => {});
      }
    });
    addEventListener("beforeunload", (event) => {
      if (!unsaved.hidden || this.#waiting > 0) event.preventDefault();
    });

    const old = oldTurns();
    if (old.length > 0) {
      this.#show(this.#summary, old);
      this.#isOldFormat = true;
      this.save();
    } else if (stored.chat.readText()) {
      this.open(stored.chat.readText());
    }
  }

  get id() {
    return this.#summary.id;
  }

  /** As it is on the screen, saved or not. An answer that is still coming counts as stopped. */
  get contents() {
    const turns = this.#transcript.turns.map((turn) => {
      return turn.finish || turn.error ? turn : { ...turn, finish: "abort" };
    });
    const title = turns.length > 0 ? titleOf(turns[0]) : "";
    return { summary: { ...this.#summary, title, updated: Date.now() }, turns };
  }

  get isEmpty() {
    return this.#transcript.views.length === 0;
  }

  /** @param {string} [id] Without one, a new chat. */
  open(id) {
    return this.#leave(async () => {
      const chat = id ? await loadChat(id) : null;
      this.#show(chat?.summary ?? newSummary(), chat?.turns ?? []);
    });
  }

  /**
   * Goes on in a new chat with the turns before `turn`, so that this one stays whole.
   * @param {Turn} turn
   */
  branchBefore(turn) {
    const { turns } = this.#transcript;
    const earlier = turns.slice(0, turns.indexOf(turn));
    return this.#leave(async () => this.#show(newSummary("edited"), earlier));
  }

  save() {
    this.#savedAt = performance.now();
    this.#inOrder(async () => {
      unsaved.hidden = this.isEmpty || (await this.#write().then(() => true, () => false));
      this.dispatchEvent(new Event("change"));
    });
  }

  /** For an answer that is still coming, as a page that closes cannot wait for a write. */
  saveNowAndThen() {
    if (performance.now() - this.#savedAt > SAVE_EVERY_MS) this.save();
  }

  /** @param {string[]} ids */
  delete(ids) {
    return this.#inOrder(async () => {
      await deleteChats(ids);
      if (ids.includes(this.id)) this.#drop();
      else if (!unsaved.hidden) this.save();
    });
  }

  /**
   * Runs `step` after those before it, so that no write sees another's chat or revision.
   * @template Result
   * @param {() => Promise<Result>} step
   */
  #inOrder(step) {
    list.ariaBusy = String(++this.#waiting > 0);
    const done = this.#queue.then(step).finally(() => (list.ariaBusy = String(--this.#waiting > 0)));
    this.#queue = done.then(() => {}, () => {});
    return done;
  }

  /**
   * False if this chat stays on the screen.
   * @param {() => Promise<void>} showNext
   */
  #leave(showNext) {
    const left = this.#inOrder(async () => {
      if (!unsaved.hidden && !confirm("This chat is not stored whole. Leave it anyway?")) return false;
      await showNext();
      return true;
    }).catch((error) => {
      this.#actions.report(`The browser cannot open that chat. ${error.message}`);
      return false;
    });
    this.opening = left;
    return left.finally(() => {
      if (this.opening === left) this.opening = null;
    });
  }

  /**
   * @param {Summary} summary
   * @param {Turn[]} turns
   */
  #show(summary, turns) {
    if (this.#isOldFormat) removeOldTurns();
    this.#isOldFormat = false;
    this.#summary = summary;
    this.#transcript.turns = turns;
    this.#savedAt = -Infinity;
    unsaved.hidden = true;
    stored.chat.write(summary.id);
    this.dispatchEvent(new Event("change"));
  }

  #drop() {
    this.#actions.stop();
    this.#show(newSummary(), []);
  }

  /** Shows what another tab has added, unless this one has work of its own. */
  async #catchUp() {
    const chat = await loadChat(this.id);
    const isFree = unsaved.hidden && !this.#transcript.inUse && this.#waiting === 1;
    if (isFree && chat?.summary.id === this.id) this.#show(chat.summary, chat.turns);
  }

  async #write() {
    const before = this.#summary;
    const { summary, turns } = this.contents;
    let next = { ...summary, revision: summary.revision + 1 };
    if (!(await saveChat({ summary: next, turns }))) {
      if (this.#summary !== before) return; // It was deleted meanwhile.
      next = { ...next, id: newSummary().id, revision: 1, origin: "copy" };
      await saveChat({ summary: next, turns });
      this.#actions.report("Another tab changed this chat, so yours goes on as a copy.");
    }
    if (this.#summary !== before) return;
    this.#summary = next;
    if (this.#isOldFormat) removeOldTurns();
    this.#isOldFormat = false;
    stored.chat.write(next.id);
  }
}
