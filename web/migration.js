// Reads version 1 of the chat's format: one chat in the tab's storage, each image under its own key.

import { attempt, KEY_PREFIX, Stored } from "./storage.js";
import { readTurns } from "./turn.js";

const turns = new Stored("sessionStorage", "turns");
const draftImages = new Stored("sessionStorage", "draft-images");

/** @param {unknown} saved */
const listOf = (saved) => (Array.isArray(saved) ? saved : []);

/** @param {string} id */
const imageOf = (id) => attempt(() => sessionStorage.getItem(`${KEY_PREFIX}image:${id}`)) ?? "";

/** @param {string} id */
const removeImage = (id) => new Stored("sessionStorage", `image:${id}`).remove();

/** @param {any} turn */
const imageIds = (turn) => listOf(turn?.images);

export function oldTurns() {
  const saved = listOf(turns.read());
  return readTurns(saved.map((turn) => ({ ...turn, images: imageIds(turn).map(imageOf) })));
}

/** For when the database has them. */
export function removeOldTurns() {
  listOf(turns.read()).flatMap(imageIds).forEach(removeImage);
  turns.remove();
}

/** Takes the images of the unsent message out of their old keys. */
export function carryOverDraftImages() {
  const ids = listOf(draftImages.read());
  const urls = ids.map(imageOf).filter((url) => url.startsWith("data:image/"));
  ids.forEach(removeImage);
  draftImages.remove();
  return urls;
}
