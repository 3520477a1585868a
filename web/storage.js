// What the page keeps in the browser. Raise VERSION, and read the old keys, when a shape changes.

const VERSION = 1;

/** @param {string} name */
function keyOf(name) {
  // With the path, as a proxy may put several servers on one origin.
  return `tokenmill:${VERSION}:${location.pathname}:${name}`;
}

const IMAGE_KEY = keyOf("image:");

/** The tab's images, each under its own key. They give way to anything else. */
export const storedImages = {
  /** Called when one has given way. */
  onevict: () => {},

  /** @param {string} id */
  read(id) {
    const url = attempt(() => sessionStorage.getItem(IMAGE_KEY + id));
    return url?.startsWith("data:image/") ? url : "";
  },

  /**
   * Keeps these alone, in this order while there is room. False if one was left out.
   * @param {{id: string, url: string}[]} images
   */
  replace(images) {
    const absent = new Map(images.map(({ id, url }) => [IMAGE_KEY + id, url]));
    for (const key of imageKeys()) {
      if (!absent.delete(key)) sessionStorage.removeItem(key);
    }
    return [...absent].filter(([key, url]) => !put("sessionStorage", key, url)).length === 0;
  },

  /** False if there is none. */
  evictOne() {
    const [key] = imageKeys();
    if (!key) return false;
    sessionStorage.removeItem(key);
    this.onevict();
    return true;
  },
};

/**
 * Undefined where storage is off or full.
 * @template Result
 * @param {() => Result} action
 */
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/**
 * @param {"localStorage" | "sessionStorage"} area
 * @param {string} key
 * @param {string} text
 */
function put(area, key, text) {
  const write = () => {
    window[area].setItem(key, text);
    return true;
  };
  return attempt(write) ?? false;
}

function imageKeys() {
  const keys = attempt(() => Object.keys(sessionStorage)) ?? [];
  return keys.filter((key) => key.startsWith(IMAGE_KEY));
}

/** A JSON value under one key. Where storage is off or full, the page works without it. */
class Stored {
  /**
   * @param {"localStorage" | "sessionStorage"} area
   * @param {string} name
   */
  constructor(area, name) {
    this.area = area;
    this.key = keyOf(name);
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
    const text = JSON.stringify(value);
    while (!put(this.area, this.key, text)) {
      if (this.area !== "sessionStorage" || !storedImages.evictOne()) return false;
    }
    return true;
  }
}

/** Only preferences outlast the tab. */
export const stored = {
  settings: new Stored("localStorage", "settings"),
  model: new Stored("localStorage", "model"),
  key: new Stored("sessionStorage", "key"),
  turns: new Stored("sessionStorage", "turns"),
  draft: new Stored("sessionStorage", "draft"),
  draftImages: new Stored("sessionStorage", "draft-images"),
};
