// Watches the server: its key, its loading, its models and its metrics.

import { ApiError, hasKey, listModels, readTemplate, request, setKey } from "./api.js";
import { byId, setText } from "./dom.js";
import { stored } from "./storage.js";

const POLL_MS = 1000;
const PATIENCE_MS = 20_000;

const STATES = {
  ready: "Ready",
  loading: "Loading the model",
  locked: "Needs a key",
  offline: "Cannot reach the server",
};

const status = byId("status", HTMLElement);
const picker = byId("model", HTMLSelectElement);
const dialog = byId("key-dialog", HTMLDialogElement);
const keyField = byId("key", HTMLInputElement);
const keyButton = byId("change-key", HTMLButtonElement);

/** Fires "change" when the state or the chosen model does. */
export class Connection extends EventTarget {
  /** @type {keyof typeof STATES | null} */
  state = null;
  /** @type {import("./api.js").Model[]} */
  #models = [];
  #charts;
  #templateRead = Promise.resolve();

  /** @param {import("./charts.js").Charts} charts */
  constructor(charts) {
    super();
    this.#charts = charts;
    picker.onchange = () => {
      stored.model.write(picker.value);
      this.#readTemplate();
      this.dispatchEvent(new Event("change"));
    };
    keyButton.hidden = !hasKey();
    keyButton.onclick = () => this.#askForKey("Enter another key.");
    byId("key-cancel", HTMLButtonElement).onclick = () => dialog.close();
    byId("key-form", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      setKey(keyField.value.trim());
      dialog.close();
      this.state = null;
    };
    this.#watch();
  }

  get model() {
    return this.#models.find((model) => model.id === picker.value);
  }

  /**
   * The chosen model, once it has loaded.
   * @param {AbortSignal} signal
   */
  async whenReady(signal) {
    while (this.state === null || this.state === "loading") {
      await new Promise((resolve) => {
        this.addEventListener("change", resolve, { once: true });
        signal.addEventListener("abort", resolve);
      });
      signal.throwIfAborted();
    }
    if (this.state === "locked") throw new ApiError("The server needs an API key.", 401);
    const { model } = this;
    if (!model && this.state === "ready") throw new ApiError("The server has no models.");
    if (!model) throw new ApiError("The server cannot be reached.");
    await this.#templateRead;
    return model;
  }

  /** Of the chosen model alone, since there may be many. */
  #readTemplate() {
    if (!this.model) return;
    this.#templateRead = readTemplate(this.model).then(() => {
      this.dispatchEvent(new Event("change"));
    });
  }

  /** The server refused a request for its key. */
  lock() {
    this.#enter("locked");
    keyButton.hidden = false;
    this.#askForKey(hasKey() ? "The server refused that key." : "Enter one of its API keys.");
  }

  /** @param {string} reason */
  #askForKey(reason) {
    setText(byId("key-note", HTMLElement), `${reason} It is kept until this tab closes.`);
    keyField.value = "";
    if (!dialog.open) dialog.showModal();
  }

  /** @param {keyof typeof STATES} state */
  #enter(state) {
    if (state === this.state) return;
    this.state = status.dataset.state = state;
    setText(status, STATES[state]);
    this.dispatchEvent(new Event("change"));
  }

  async #watch() {
    for (;;) {
      const idle = this.state === "locked" || (this.state === "ready" && document.hidden);
      if (!idle) {
        await this.#poll(AbortSignal.timeout(PATIENCE_MS)).catch((error) => {
          if (error.status === 401) this.lock();
          else this.#enter("offline");
        });
      }
      await new Promise((resolve) => {
        setTimeout(resolve, POLL_MS);
        dialog.onclose = resolve;
      });
    }
  }

  /** @param {AbortSignal} signal */
  async #poll(signal) {
    if (this.state !== "ready" && !(await this.#connect(signal))) return;
    if (!this.#charts.available) {
      await request("ready", { signal });
      return;
    }
    try {
      this.#charts.add(await (await request("metrics", { signal })).text());
    } catch (error) {
      if (!(error instanceof ApiError) || ![403, 404].includes(error.status)) throw error;
      this.#charts.available = false;
    }
  }

  /**
   * False while the models load.
   * @param {AbortSignal} signal
   */
  async #connect(signal) {
    // Unlike the list of models, this checks the key without waiting for them to load.
    if (this.state !== "loading") await request("version", { signal });
    try {
      await request("ready", { signal });
    } catch (error) {
      if (!(error instanceof ApiError) || error.status !== 503) throw error;
      this.#enter("loading");
      return false;
    }
    this.#models = await listModels(signal);
    const ids = this.#models.map(({ id }) => id);
    const wanted = picker.value || stored.model.readText() || "";
    const chosen = ids.includes(wanted) ? wanted : this.#models.find(({ loaded }) => loaded)?.id;
    // Without its owner or folder, a name has room on a phone.
    const short = ids.map((id) => id.split("/").at(-1) || id);
    const labels = new Set(short).size === ids.length ? short : ids;
    const options = ids.map((id, i) => new Option(labels[i], id, false, id === chosen));
    picker.replaceChildren(...options);
    picker.disabled = false;
    this.#readTemplate();
    this.#charts.available = true;
    this.#enter("ready");
    return true;
  }
}
