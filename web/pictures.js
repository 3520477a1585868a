// The images of a chat: how they are read and shown.

import { element } from "./dom.js";

// Each request carries all of a chat's images.
const LARGEST_UNCHANGED_BYTES = 1 << 20;
const LONGEST_SIDE = 2048;
const SERVER_TYPES = ["image/jpeg", "image/png", "image/webp"];

/** @param {string} url A data URL; empty if the browser had no room for it. */
export function showPicture(url) {
  return url
    ? element("img", { src: url, alt: "Attached image" })
    : element("span", { className: "lost" }, ["Image not kept, and no longer sent"]);
}

/** @param {unknown} saved */
export function readPictures(saved) {
  const urls = Array.isArray(saved) ? saved : [];
  return urls.map((url) => (typeof url === "string" && url.startsWith("data:image/") ? url : ""));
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
 * The image as a data URL. A large file, or one in a format that only the browser reads,
 * becomes a JPEG.
 * @param {File} file
 */
export async function pictureOf(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can open.`);
  });
  try {
    if (file.size <= LARGEST_UNCHANGED_BYTES && SERVER_TYPES.includes(file.type)) {
      return await dataUrlOf(file);
    }
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
    const canvas = element("canvas", { width, height });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.fillStyle = "white";
    context.fillRect(0, 0, width, height);
    context.imageSmoothingQuality = "high";
    context.drawImage(bitmap, 0, 0, width, height);
    return canvas.toDataURL("image/jpeg", 0.9);
  } finally {
    bitmap.close();
  }
}
