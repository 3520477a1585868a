// What the page keeps in the browser. Raise VERSION, and read the old keys, when a shape changes.

const VERSION = 1;

/** A JSON value under one key. Where storage is off or full, the page works without it. */
class Stored {
  /**
   * @param {"localStorage" | "sessionStorage"} area
   * @param {string} name
   */
  constructor(area, name) {
    this.area = area;
    // With the path, as a proxy may put several servers on one origin.
    this.key = `tokenmill:${VERSION}:${location.pathname}:${name}`;
  }

  /** @returns {unknown} */
  read() {
    try {
      return JSON.parse(window[this.area].getItem(this.key) ?? "null");
    } catch {
      return null;
    }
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
    try {
      window[this.area].setItem(this.key, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  }
}

/** Only preferences outlast the tab. */
export const stored = {
  settings: new Stored("localStorage", "settings"),
  model: new Stored("localStorage", "model"),
  key: new Stored("sessionStorage", "key"),
  turns: new Stored("sessionStorage", "turns"),
  draft: new Stored("sessionStorage", "draft"),
};
