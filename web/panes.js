// On a narrow screen, the list and the settings each take the chat's place when asked for.

import { byId } from "./dom.js";

const PANES = ["chats", "panel"];

/** @param {string | null} shown Null for the chat. */
export function showPane(shown) {
  for (const name of PANES) {
    document.body.classList.toggle(`${name}-open`, name === shown);
    byId(`${name}-toggle`, HTMLElement).ariaExpanded = String(name === shown);
  }
}

for (const name of PANES) {
  const toggle = byId(`${name}-toggle`, HTMLElement);
  toggle.onclick = () => showPane(toggle.ariaExpanded === "true" ? null : name);
}
