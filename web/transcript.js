// The turns: kept for the life of the tab, and scrolled to their end while the reader is there.

import { byId } from "./dom.js";
import { keepPictures } from "./pictures.js";
import { stored, storedImages } from "./storage.js";
import { TurnView } from "./turn-view.js";
import { readTurns } from "./turn.js";

const FRAME_MS = 30;
const NEAR_END_PIXELS = 24;

const scroller = byId("scroller", HTMLElement);
const list = byId("turns", HTMLElement);
const unsaved = byId("unsaved", HTMLElement);
const unsavedImages = byId("unsaved-images", HTMLElement);

export class Transcript {
  /** @type {TurnView[]} */
  views = [];
  #following = true;
  #timer = 0;
  #pauseMs = 0;
  #retry;

  /** @param {() => void} retry */
  constructor(retry) {
    this.#retry = retry;
    let lastTop = 0;
    scroller.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = scroller;
      if (scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS) this.#following = true;
      else if (scrollTop < lastTop) this.#following = false;
      lastTop = scrollTop;
    };
    const resized = new ResizeObserver(() => {
      if (this.#following) scroller.scrollTop = scroller.scrollHeight;
    });
    resized.observe(list);
    resized.observe(scroller);
    addEventListener("beforeunload", (event) => {
      if (!unsaved.hidden || !unsavedImages.hidden) event.preventDefault();
    });
    storedImages.onevict = () => (unsavedImages.hidden = false);
    for (const turn of readTurns(stored.turns.read())) this.add(turn).update();
    this.#keepImages();
  }

  /** The turns that the model is told of. */
  get remembered() {
    return this.views.map((view) => view.turn).filter((turn) => turn.answer && !turn.forgotten);
  }

  /** @param {import("./turn.js").Turn} turn */
  add(turn) {
    const view = new TurnView(turn, this.#retry);
    this.views.push(view);
    list.append(view.root);
    this.#following = true;
    return view;
  }

  removeLast() {
    const view = this.views.pop();
    view?.root.remove();
    return view?.turn;
  }

  clear() {
    this.views = [];
    list.replaceChildren();
    this.save();
  }

  forgetOlderHalf() {
    const turns = this.remembered;
    for (const turn of turns.slice(0, Math.ceil(turns.length / 2))) turn.forgotten = true;
    for (const view of this.views) view.update();
    this.save();
  }

  /**
   * Redraws a turn that is streaming: less often as that gets slower, so the page stays responsive.
   * @param {TurnView} view
   */
  drawSoon(view) {
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      const start = performance.now();
      view.update(true);
      view.root.getBoundingClientRect(); // Layout is most of the cost.
      this.#pauseMs = Math.max(FRAME_MS, 4 * (performance.now() - start));
    }, this.#pauseMs);
  }

  /** @param {TurnView} view */
  drawFinished(view) {
    clearTimeout(this.#timer);
    this.#timer = this.#pauseMs = 0;
    view.update();
  }

  save() {
    const kept = stored.turns.write(this.views.map((view) => view.turn));
    unsaved.hidden = kept || this.views.length === 0;
    this.#keepImages();
  }

  #keepImages() {
    unsavedImages.hidden = keepPictures("turns", this.views.flatMap((view) => view.turn.images));
  }
}
