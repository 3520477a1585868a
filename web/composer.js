// The box that messages are typed in. Its text outlives a reload.

import { byId } from "./dom.js";
import { stored } from "./storage.js";

const form = byId("composer", HTMLFormElement);
const box = byId("message", HTMLTextAreaElement);
const button = byId("send", HTMLButtonElement);

// An on-screen keyboard has no Shift+Enter.
const onScreenKeyboard = matchMedia("(pointer: coarse)");

export class Composer {
  #busy = false;

  /** @param {{send: () => void, stop: () => void}} actions */
  constructor({ send, stop }) {
    // What was typed before this script ran stays.
    this.text ||= stored.draft.readText();
    box.oninput = () => this.#changed();
    addEventListener("resize", () => this.#fit());
    box.onkeydown = (event) => {
      // Safari ends a composition before it reports the Enter that did so, with this code.
      if (event.key !== "Enter" || event.isComposing || event.keyCode === 229) return;
      if (event.shiftKey || (onScreenKeyboard.matches && !event.ctrlKey && !event.metaKey)) return;
      event.preventDefault();
      send();
    };
    // The second click of a double click would stop what the first one sent.
    button.onclick = (event) => event.detail < 2;
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.#busy) stop();
      else send();
    };
    addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) stop();
    });
  }

  get text() {
    return box.value;
  }

  set text(value) {
    box.value = value;
    this.#changed();
  }

  /** @param {boolean} value */
  set busy(value) {
    this.#busy = value;
    button.textContent = value ? "Stop" : "Send";
  }

  /** @param {string} value */
  set placeholder(value) {
    box.placeholder = value;
  }

  /**
   * Gives back a message that got no answer, ahead of what has been typed since.
   * @param {string} message
   */
  restore(message) {
    this.text = [message, this.text].filter(Boolean).join("\n\n");
  }

  focus() {
    if (!onScreenKeyboard.matches) box.focus();
  }

  #changed() {
    // An outdated draft could be sent in place of the real one.
    if (!stored.draft.write(box.value)) stored.draft.write("");
    this.#fit();
  }

  #fit() {
    box.style.height = "";
    if (box.scrollHeight > box.clientHeight) box.style.height = `${box.scrollHeight}px`;
  }
}
