// The list of chats, with its search and its buttons.

import { changes, listChats, loadChat } from "./database.js";
import { byId, element, setText } from "./dom.js";
import { exportJson, exportMarkdown } from "./export.js";

const list = byId("chat-list", HTMLElement);
const search = byId("search", HTMLInputElement);
const note = byId("chats-note", HTMLElement);
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export class ChatList {
  #chat;
  #actions;
  #drawing = false;
  #outdated = false;

  /**
   * @param {import("./open-chat.js").OpenChat} chat
   * @param {{open: (id?: string) => void, report: (problem: string) => void}} actions
   */
  constructor(chat, actions) {
    this.#chat = chat;
    this.#actions = actions;
    const buttons = {
      "new-chat": () => actions.open(),
      "export-markdown": () => exportMarkdown(chat.contents),
      "export-json": () => exportJson([chat.contents]),
      "export-all": () => this.#exportAll(),
      "delete-all": async () => {
        const ids = (await listChats()).map(({ id }) => id);
        await this.#delete(ids, `all chats (${ids.length})`);
      },
    };
    for (const [id, action] of Object.entries(buttons)) {
      byId(id, HTMLElement).onclick = () => this.#reporting(action);
    }
    search.oninput = () => this.#refresh();
    changes.addEventListener("change", () => this.#refresh());
    chat.addEventListener("change", () => this.#refresh());
    this.#refresh();
  }

  /** @param {() => unknown} action */
  async #reporting(action) {
    try {
      await action();
    } catch (error) {
      this.#actions.report(`The browser could not do that. ${error}`);
    }
  }

  async #exportAll() {
    const chats = await Promise.all((await listChats()).map(({ id }) => loadChat(id)));
    exportJson(chats.filter((chat) => chat !== null), "tokenmill chats");
  }

  /**
   * @param {string[]} ids
   * @param {string} what
   */
  async #delete(ids, what) {
    if (!confirm(`Delete ${what}? This cannot be undone.`)) return;
    await this.#chat.delete(ids);
    byId("new-chat", HTMLElement).focus();
  }

  /** One search at a time, however fast the typing. */
  async #refresh() {
    byId("this-chat", HTMLElement).hidden = this.#chat.isEmpty;
    this.#outdated = true;
    if (this.#drawing) return;
    this.#drawing = true;
    while (this.#outdated) {
      this.#outdated = false;
      await listChats(search.value).then(
        (found) => this.#draw(found),
        (error) => setText(note, `This browser cannot keep chats. ${error.message}`),
      );
    }
    this.#drawing = false;
  }

  /** @param {import("./database.js").Summary[]} found */
  #draw(found) {
    const focused = list.querySelector(":focus")?.id;
    list.replaceChildren(...found.map((summary) => this.#row(summary)));
    if (focused) document.getElementById(focused)?.focus();
    const none = search.value ? "No chat has those words." : "Chats are kept in this browser.";
    setText(note, found.length > 0 ? "" : none);
    byId("all-chats", HTMLElement).hidden = found.length === 0 || search.value !== "";
  }

  /** @param {import("./database.js").Summary} summary */
  #row({ id, title, updated, origin }) {
    const open = element("button", { type: "button", id: `open-${id}`, title }, [
      element("span", { dir: "auto" }, [title]),
      element("small", {}, [[dates.format(updated), origin].filter(Boolean).join(" · ")]),
    ]);
    open.ariaCurrent = String(id === this.#chat.id);
    open.onclick = () => this.#actions.open(id);
    const remove = element("button", { type: "button", id: `delete-${id}`, className: "quiet" }, ["×"]);
    remove.ariaLabel = `Delete ${title}`;
    remove.onclick = () => this.#reporting(() => this.#delete([id], `“${title}”`));
    return element("li", {}, [open, remove]);
  }
}
