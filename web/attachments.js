// The images and text files that go with the next message: chosen, pasted or dropped.

import { byId, element } from "./dom.js";
import { carryOverDraftImages } from "./migration.js";
import { pictureOf, showPicture } from "./pictures.js";
import { stored } from "./storage.js";
import { showTextFile, textFileOf } from "./text-files.js";
import { readAttached } from "./turn.js";

/** @typedef {import("./turn.js").Attached} Attached */

const MOST_ATTACHMENTS = 100;

const tray = byId("attachments", HTMLElement);
const button = byId("attach", HTMLButtonElement);
const unsaved = byId("unsaved-draft", HTMLElement);
const chooser = byId("files", HTMLInputElement);

export class Attachments {
  #all = readAttached(stored.attachments.read());
  #takesImages = true;
  #report;
  /**
   * Set while files are being opened.
   * @type {Promise<void> | null}
   */
  opening = null;

  /** @param {(problem: string) => void} report */
  constructor(report) {
    this.#report = report;
    this.add({ images: carryOverDraftImages() });
    stored.attachments.onevict = () => (unsaved.hidden = tray.childElementCount === 0);
    addEventListener("beforeunload", (event) => {
      if (!unsaved.hidden) event.preventDefault();
    });
    button.onclick = () => chooser.click();
    chooser.onchange = () => {
      this.#add([...(chooser.files ?? [])]);
      chooser.value = "";
    };
    addEventListener("paste", (event) => {
      const { files = [], types = [] } = event.clipboardData ?? {};
      // Office programs put a picture of the copied text beside it.
      const isText = types.includes("text/plain") && types.includes("text/html");
      if (files.length === 0 || isText) return;
      event.preventDefault();
      this.#add([...files]);
    });
    addEventListener("dragover", (event) => {
      if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
    });
    addEventListener("drop", (event) => {
      if (!event.dataTransfer?.files.length) return;
      event.preventDefault();
      this.#add([...event.dataTransfer.files]);
    });
  }

  /** @param {boolean} value */
  set takesImages(value) {
    this.#takesImages = value;
  }

  get all() {
    return this.#all;
  }

  set all({ images, files }) {
    this.#all = { images, files };
    const removeImage = (/** @type {number} */ i) => ({ images: images.toSpliced(i, 1), files });
    const removeFile = (/** @type {number} */ i) => ({ images, files: files.toSpliced(i, 1) });
    tray.replaceChildren(
      ...images.map((url, i) => this.#removable(showPicture(url), "image", removeImage(i))),
      ...files.map((file, i) => this.#removable(showTextFile(file), file.name, removeFile(i))),
    );
    stored.attachments.remove();
    unsaved.hidden = images.length + files.length === 0 || stored.attachments.write(this.#all);
  }

  /** @param {Partial<Attached>} more */
  add({ images = [], files = [] }) {
    this.all = { images: [...this.all.images, ...images], files: [...this.all.files, ...files] };
  }

  /**
   * @param {HTMLElement} shown
   * @param {string} name
   * @param {Attached} rest What stays when it is removed.
   */
  #removable(shown, name, rest) {
    const onclick = () => {
      this.all = rest;
      button.focus();
    };
    const ariaLabel = `Remove ${name}`;
    const remove = element("button", { type: "button", ariaLabel, onclick }, ["×"]);
    return element("div", {}, [shown, remove]);
  }

  /** @param {File} file */
  async #open(file) {
    if (this.all.images.length + this.all.files.length >= MOST_ATTACHMENTS) {
      throw new Error(`A message takes at most ${MOST_ATTACHMENTS} attachments.`);
    }
    if (!file.type.startsWith("image/") || file.type === "image/svg+xml") {
      this.add({ files: [await textFileOf(file)] });
    } else if (this.#takesImages) {
      this.add({ images: [await pictureOf(file)] });
    } else {
      throw new Error("This model takes no images.");
    }
  }

  /** @param {File[]} files */
  #add(files) {
    this.#report("");
    const open = async () => {
      const problems = new Set();
      for (const file of files) await this.#open(file).catch((error) => problems.add(error.message));
      if (problems.size > 0) this.#report([...problems].join(" "));
      if (this.opening === last) this.opening = null;
    };
    /** @type {Promise<void>} */
    const last = (this.opening ?? Promise.resolve()).then(open);
    this.opening = last;
  }
}
