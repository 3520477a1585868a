// Calls to the server that served the page.

import { stored } from "./storage.js";

let key = stored.key.readText();

export const hasKey = () => key !== "";

/** @param {string} value */
export function setKey(value) {
  key = value;
  stored.key.write(value);
}

/** A failure, with a message that is fit to show. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} [status] 0 if there was no reply.
   * @param {string} [code]
   */
  constructor(message, status = 0, code = "") {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** @param {Response} reply */
async function refusal(reply) {
  // A proxy's own errors are not JSON.
  const error = (await reply.json().catch(() => null))?.error;
  let message = error?.message ?? `The server answered with status ${reply.status}.`;
  if (error?.code === "origin_not_allowed") {
    message = `The server refuses this address. Start it with --allowed-origins ${location.origin}`;
  }
  const wait = Number(reply.headers.get("Retry-After"));
  if (wait > 0) message += ` Try again in ${wait} s.`;
  return new ApiError(message, reply.status, error?.code ?? "");
}

/**
 * A reply that succeeded. With a body, the request is a POST.
 * @param {string} path Relative to the page.
 * @param {{body?: object, signal?: AbortSignal}} [options]
 */
export async function request(path, { body, signal } = {}) {
  const headers = new Headers();
  if (key) headers.set("Authorization", `Bearer ${key}`);
  if (body) headers.set("Content-Type", "application/json");
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    headers,
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal,
  }).catch(() => {
    throw new ApiError("The server cannot be reached.");
  });
  if (!reply.ok) throw await refusal(reply);
  return reply;
}

/**
 * @typedef {object} StreamEvent
 * @property {{text?: string, finish_reason?: string | null,
 *   delta?: {content?: string, reasoning_content?: string, reasoning?: string}}[]} [choices]
 * @property {{prompt_tokens: number, completion_tokens: number,
 *   prompt_tokens_details?: {cached_tokens?: number}}} [usage]
 * @property {{message: string, code?: string}} [error]
 */

/**
 * The events of a streamed completion, in the groups that arrived together.
 * @param {string} path
 * @param {object} fields
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<StreamEvent[]>}
 */
export async function* stream(path, fields, signal) {
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const reply = await request(path, { body: { ...fields, stream: true, stream_options }, signal });
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const part = await reader?.read().catch(() => null);
    if (!part || part.done) throw new ApiError("The connection broke before the answer ended.");
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop() ?? "";
    const data = lines.flatMap((line) => (line.startsWith("data:") ? line.slice(5).trim() : []));
    /** @type {StreamEvent[]} */
    const events = data.filter((text) => text !== "[DONE]").map((text) => JSON.parse(text));
    if (events.length > 0) yield events;
    const error = events.find((event) => event.error)?.error;
    if (error) throw new ApiError(error.message, 500, error.code);
    if (events.length < data.length) return;
  }
}

/**
 * @typedef {object} Model
 * @property {string} id
 * @property {number} context In tokens; infinite if the server does not say.
 * @property {string} task Such as "generate" or "embed".
 * @property {boolean} [loaded] Only where models load on request.
 * @property {boolean} chats Whether it has a chat template.
 * @property {boolean} switchesThinking
 * @property {boolean} seesImages Whether it may: the server has the last word.
 */

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Model[]>}
 */
export async function listModels(signal) {
  /** @type {{data: {id: string, max_model_len?: number, task?: string, loaded?: boolean}[]}} */
  const { data } = await (await request("v1/models", { signal })).json();
  const generating = data.filter(({ task = "generate" }) => task === "generate");
  const offered = generating.length > 0 ? generating : data;
  return offered.map(({ id, max_model_len, task = "generate", loaded }) => {
    const context = max_model_len ?? Infinity;
    return { id, task, context, loaded, chats: true, switchesThinking: false, seesImages: true };
  });
}

/**
 * Fills in what the model's chat template tells.
 * @param {Model} model
 */
export async function readTemplate(model) {
  // Asking about a tokenizer would load its model.
  const asked =
    model.loaded === undefined
      ? request(`tokenizer_info?model=${encodeURIComponent(model.id)}`)
      : request("api/show", { body: { model: model.id } });
  // A gateway may keep these routes to itself; most models chat.
  const template = await asked
    .then((reply) => reply.json())
    .then((about) => about.chat_template ?? about.template ?? null)
    .catch(() => "");
  model.switchesThinking = !!template?.includes("enable_thinking");
  model.seesImages = template === "" || !!template?.includes("image");
  model.chats = template !== null;
}
