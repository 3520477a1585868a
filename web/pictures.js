// The images of a chat: how they are read, shown and kept.

import { element } from "./dom.js";
import { storedImages } from "./storage.js";

// Each request carries all of a chat's images, and the tab stores only a few megabytes.
const LARGEST_UNCHANGED_BYTES = 1 << 20;
const LONGEST_SIDE = 2048;
const SERVER_TYPES = ["image/jpeg", "image/png", "image/webp"];

export class Picture {
  /**
   * @param {string} url A data URL; empty if the browser had no room for it.
   * @param {string} [id]
   */
  constructor(url, id = crypto.getRandomValues(new Uint32Array(2)).join("-")) {
    this.url = url;
    this.id = id;
  }

  /** The image is stored apart, so that it can give way to text. */
  toJSON() {
    return this.id;
  }

  show() {
    return this.url
      ? element("img", { src: this.url, alt: "Attached image" })
      : element("span", { className: "lost" }, ["Image not kept, and no longer sent"]);
  }
}

/** @param {unknown} saved What a list of pictures was stored as. */
export function readPictures(saved) {
  const ids = Array.isArray(saved) ? saved.filter((id) => typeof id === "string") : [];
  return ids.map((id) => new Picture(storedImages.read(id), id));
}

/** @type {Record<string, Picture[]>} */
const wanted = {};

/**
 * Stores the pictures that a part of the page now has. False if any of the page's did not fit.
 * @param {"turns" | "draft"} part
 * @param {Picture[]} pictures
 */
export function keepPictures(part, pictures) {
  wanted[part] = pictures;
  // Until both parts have been read back, it is not known which images are unused.
  if (!wanted.turns || !wanted.draft) return true;
  const newestFirst = [...wanted.turns, ...wanted.draft].filter(({ url }) => url).reverse();
  return storedImages.replace(newestFirst);
}

/** @param {Blob} file */
function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/**
 * A large file, or one in a format that only the browser reads, becomes a JPEG.
 * @param {File} file
 */
export async function pictureOf(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can open.`);
  });
  try {
    if (file.size <= LARGEST_UNCHANGED_BYTES && SERVER_TYPES.includes(file.type)) {
      return new Picture(await dataUrlOf(file));
    }
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
    const canvas = element("canvas", { width, height });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.fillStyle = "white";
    context.fillRect(0, 0, width, height);
    context.imageSmoothingQuality = "high";
    context.drawImage(bitmap, 0, 0, width, height);
    return new Picture(canvas.toDataURL("image/jpeg", 0.9));
  } finally {
    bitmap.close();
  }
}
