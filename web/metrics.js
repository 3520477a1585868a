// From the server's Prometheus text to the figures that the charts draw.

export const WINDOW_MS = 60_000;

/**
 * @typedef {object} Sample Over all models.
 * @property {number} time
 * @property {number} output A counter of tokens, as are the next three.
 * @property {number} prompt
 * @property {number} queries
 * @property {number} hits
 * @property {number} running
 * @property {number} waiting
 * @property {number} kvPercent Of the fullest cache.
 */

/**
 * @typedef {Sample & {outputRate: number, promptRate: number, hitPercent: number}} Point
 * A figure that cannot be known is NaN.
 */

/**
 * @param {string} text
 * @param {number} time
 * @returns {Sample}
 */
export function readSample(text, time) {
  const lines = text.split("\n");
  /** @param {string} name */
  const values = (name) =>
    lines
      .filter((line) => line.startsWith(`vllm:${name}{`))
      .map((line) => Number(line.slice(line.lastIndexOf(" "))));
  /** @param {string} name */
  const total = (name) => values(name).reduce((sum, value) => sum + value, 0);
  return {
    time,
    output: total("generation_tokens_total"),
    prompt: total("prompt_tokens_total"),
    queries: total("prefix_cache_queries_total"),
    hits: total("prefix_cache_hits_total"),
    running: total("num_requests_running"),
    waiting: total("num_requests_waiting"),
    kvPercent: 100 * Math.max(0, ...values("kv_cache_usage_perc")),
  };
}

/**
 * The points of the last window, ending with one for `sample`.
 * @param {Point[]} points
 * @param {Sample} sample
 * @returns {Point[]}
 */
export function advance(points, sample) {
  // Counters that fall mean a restart.
  const restarted = points.some((old) => old.output > sample.output || old.hits > sample.hits);
  const kept = restarted ? [] : points.filter(({ time }) => sample.time - time <= WINDOW_MS);
  const [first, last] = [kept[0] ?? sample, kept.at(-1) ?? sample];
  const seconds = (sample.time - last.time) / 1000;
  const point = {
    ...sample,
    outputRate: (sample.output - last.output) / seconds,
    promptRate: (sample.prompt - last.prompt) / seconds,
    // Over the window, since most single seconds have no prompt at all.
    hitPercent: (100 * (sample.hits - first.hits)) / (sample.queries - first.queries),
  };
  return [...kept, point];
}
