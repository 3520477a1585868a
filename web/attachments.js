// The images that go with the next message: chosen, pasted or dropped.

import { byId, element } from "./dom.js";
import { keepPictures, pictureOf, readPictures } from "./pictures.js";
import { stored } from "./storage.js";

/** @typedef {import("./pictures.js").Picture} Picture */

const tray = byId("attachments", HTMLElement);
const button = byId("attach", HTMLButtonElement);
const chooser = byId("files", HTMLInputElement);

export class Attachments {
  /** @type {Picture[]} */
  #pictures = [];
  #report;
  /**
   * Set while files are being opened.
   * @type {Promise<void> | null}
   */
  opening = null;

  /** @param {(problem: string) => void} report */
  constructor(report) {
    this.#report = report;
    this.pictures = readPictures(stored.draftImages.read()).filter(({ url }) => url);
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
  set offered(value) {
    button.hidden = !value;
  }

  get pictures() {
    return this.#pictures;
  }

  set pictures(pictures) {
    this.#pictures = pictures;
    tray.replaceChildren(...pictures.map((picture) => this.#removable(picture)));
    stored.draftImages.write(pictures);
    keepPictures("draft", pictures);
  }

  /** @param {Picture} picture */
  #removable(picture) {
    const onclick = () => {
      this.pictures = this.pictures.filter((other) => other !== picture);
      button.focus();
    };
    const remove = element("button", { type: "button", ariaLabel: "Remove image", onclick }, ["×"]);
    return element("div", {}, [picture.show(), remove]);
  }

  /** @param {File[]} files */
  #add(files) {
    this.#report(button.hidden ? "This model takes no images." : "");
    if (button.hidden) return;
    const open = async () => {
      for (const file of files) {
        const picture = await pictureOf(file).catch((error) => this.#report(error.message));
        if (picture) this.pictures = [...this.pictures, picture];
      }
      if (this.opening === last) this.opening = null;
    };
    /** @type {Promise<void>} */
    const last = (this.opening ?? Promise.resolve()).then(open);
    this.opening = last;
  }
}
