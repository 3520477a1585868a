// The four live charts.

import { byId, element, setText, shortNumber } from "./dom.js";
import { WINDOW_MS, advance, readSample } from "./metrics.js";

/** @typedef {import("./metrics.js").Point} Point */

/**
 * @typedef {object} Plot
 * @property {string} title
 * @property {keyof Point} figure
 * @property {string} unit
 * @property {number} leastTop The axis goes at least this high.
 * @property {(point: Point) => string} detail
 * @property {keyof Point} [second] Another line, which the detail is about.
 */

/** @param {number} value */
const shown = (value) => (Number.isFinite(value) ? shortNumber(value) : "–");

/** @type {Plot[]} */
const PLOTS = [
  {
    title: "Throughput",
    figure: "outputRate",
    unit: " tokens/s",
    leastTop: 10,
    detail: (point) => `${shown(point.promptRate)} prompt tokens/s`,
  },
  {
    title: "Queue",
    figure: "running",
    unit: " running",
    leastTop: 2,
    detail: (point) => `${point.waiting} waiting`,
    second: "waiting",
  },
  {
    title: "KV cache",
    figure: "kvPercent",
    unit: "%",
    leastTop: 1,
    detail: () => "held by requests",
  },
  {
    title: "Cache hits",
    figure: "hitPercent",
    unit: "%",
    leastTop: 100,
    detail: (point) => (Number.isNaN(point.hitPercent) ? "no prompts" : "of prompt tokens"),
  },
];

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/**
 * The least of 1, 2, 5, 10, 20 and so on that reaches `value`.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/**
 * A figure's unbroken stretches, as places in a box of 100 by 100.
 * @param {Point[]} points
 * @param {keyof Point} figure
 * @param {number} top
 */
function stretches(points, figure, top) {
  const now = points[points.length - 1].time;
  /** @type {number[][][]} */
  const all = [[]];
  for (const { time, [figure]: value } of points) {
    const place = [100 - (100 * (now - time)) / WINDOW_MS, 100 - (100 * value) / top];
    if (Number.isFinite(value)) all[all.length - 1].push(place);
    else all.push([]);
  }
  return all.filter((stretch) => stretch.length > 0);
}

/** @param {number[][]} places */
const line = (places) => `M${places[0]}L${places.join(" ")}`;

/** @param {number[][]} places */
const area = (places) => `${line(places)}V100H${places[0][0]}Z`;

class Chart {
  #value = element("b", {}, ["–"]);
  #detail = element("p", {}, ["\u00a0"]);
  #top = element("span", { className: "top", ariaHidden: "true" }, ["\u00a0"]);
  #paths = ["area", "first", "second"].map((name) => svgElement("path", { class: name }));
  #drawing = svgElement("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
  });
  #plot;

  /** @param {Plot} plot */
  constructor(plot) {
    this.#plot = plot;
    if (plot.second) this.#detail.className = "second";
    this.#drawing.append(...this.#paths);
    this.#drawing.ariaLabel = "No figures yet";
    this.root = element("figure", { className: "chart" }, [
      element("figcaption", {}, [plot.title]),
      element("p", {}, [this.#value, plot.unit]),
      this.#detail,
      this.#top,
      this.#drawing,
    ]);
  }

  /** @param {Point[]} points */
  draw(points) {
    const { figure, second, unit, leastTop, detail } = this.#plot;
    /** @param {keyof Point} name */
    const peak = (name) => Math.max(0, ...points.map((point) => point[name] || 0));
    const top = roundUp(Math.max(leastTop, peak(figure), peak(second ?? figure)));
    const first = stretches(points, figure, top);
    const other = second ? stretches(points, second, top) : [];
    const shapes = [first.map(area), first.map(line), other.map(line)];
    this.#paths.forEach((path, i) => path.setAttribute("d", shapes[i].join("")));

    const latest = points[points.length - 1];
    setText(this.#value, shown(latest[figure]));
    setText(this.#detail, detail(latest));
    setText(this.#top, shown(top) + (unit === "%" ? unit : ""));
    this.#drawing.ariaLabel = `At most ${shown(peak(figure))}${unit} in the last minute`;
  }
}

export class Charts {
  #root = byId("charts", HTMLElement);
  #charts = PLOTS.map((plot) => new Chart(plot));
  /** @type {Point[]} */
  #points = [];

  constructor() {
    this.#root.append(...this.#charts.map((chart) => chart.root));
  }

  get available() {
    return !this.#root.hidden;
  }

  set available(value) {
    this.#root.hidden = !value;
    byId("charts-note", HTMLElement).hidden = value;
  }

  /** @param {string} text What /metrics says now. */
  add(text) {
    this.#points = advance(this.#points, readSample(text, performance.now()));
    for (const chart of this.#charts) chart.draw(this.#points);
  }
}
