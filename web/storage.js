// The settings, and what a tab keeps for itself. Chats are in database.js.
// Raise VERSION, and read the old keys, when a shape changes.

const VERSION = 1;

/** With the path, as a proxy may put several servers on one origin. */
export const KEY_PREFIX = `tokenmill:${VERSION}:${location.pathname}:`;

/**
 * Undefined where storage is off or full.
 * @template Result
 * @param {() => Result} action
 */
export function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** A JSON value under one key. Where storage is off or full, the page works without it. */
export class Stored {
  /** Called when the value has given way to another. */
  onevict = () => {};

  /**
   * @param {"localStorage" | "sessionStorage"} area
   * @param {string} name
   */
  constructor(area, name) {
    this.area = area;
    this.key = KEY_PREFIX + name;
  }

  /** @returns {unknown} */
  read() {
    return attempt(() => JSON.parse(window[this.area].getItem(this.key) ?? "null")) ?? null;
  }

  readText() {
    const value = this.read();
    return typeof value === "string" ? value : "";
  }

  /**
   * False if the value could not be kept. The one before it then stays.
   * @param {unknown} value
   */
  write(value) {
    const put = () => {
      window[this.area].setItem(this.key, JSON.stringify(value));
      return true;
    };
    if (attempt(put)) return true;
    if (this.area !== stored.attachments.area) return false;
    // Attachments are easier to add again than text is to type.
    stored.attachments.remove();
    stored.attachments.onevict();
    return attempt(put) ?? false;
  }

  remove() {
    attempt(() => window[this.area].removeItem(this.key));
  }
}

export const stored = {
  settings: new Stored("localStorage", "settings"),
  model: new Stored("localStorage", "model"),
  key: new Stored("sessionStorage", "key"),
  chat: new Stored("sessionStorage", "chat"),
  draft: new Stored("sessionStorage", "draft"),
  attachments: new Stored("sessionStorage", "attachments"),
};
