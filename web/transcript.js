// The turns on the screen, scrolled to their end while the reader is there.

import { byId } from "./dom.js";
import { TurnView } from "./turn-view.js";

const FRAME_MS = 30;
const NEAR_END_PIXELS = 24;

const scroller = byId("scroller", HTMLElement);
const list = byId("turns", HTMLElement);

export class Transcript {
  /** @type {TurnView[]} */
  views = [];
  #following = true;
  #timer = 0;
  #pauseMs = 0;
  #actions;

  /** @param {import("./turn-view.js").TurnActions} actions */
  constructor(actions) {
    this.#actions = actions;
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
  }

  get turns() {
    return this.views.map((view) => view.turn);
  }

  set turns(turns) {
    this.views = [];
    list.replaceChildren();
    for (const turn of turns) this.add(turn).update();
  }

  /** Whether an answer is coming or a question is being edited. */
  get inUse() {
    return list.querySelector('[aria-busy="true"], .editor') !== null;
  }

  /** The turns that the model is told of. */
  get remembered() {
    return this.turns.filter((turn) => turn.answer && !turn.forgotten);
  }

  /** @param {import("./turn.js").Turn} turn */
  add(turn) {
    const view = new TurnView(turn, this.#actions);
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

  forgetOlderHalf() {
    const turns = this.remembered;
    for (const turn of turns.slice(0, Math.ceil(turns.length / 2))) turn.forgotten = true;
    for (const view of this.views) view.update();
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
}
