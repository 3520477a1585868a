// One question and its answer: how it is asked for, and how it fills.

import { stream } from "./api.js";
import { readPictures } from "./pictures.js";
import { readSettings } from "./settings.js";

// A completion would otherwise get OpenAI's 16.
const CONTINUATION_TOKENS = 256;

/** @typedef {ReturnType<typeof newTurn>} Turn */
/** @typedef {import("./pictures.js").Picture} Picture */

/**
 * @param {string} question
 * @param {Picture[]} [images]
 */
export function newTurn(question, images = []) {
  return {
    question,
    images,
    answer: "",
    reasoning: "",
    /** The model went on with the text, so the answer is no Markdown. */
    plain: false,
    /** It is still shown, but no longer sent. */
    forgotten: false,
    /** The server's finish reason, or "abort". */
    finish: "",
    error: "",
    firstTokenMs: 0,
    tokensPerSecond: 0,
    tokens: 0,
    promptTokens: 0,
    cachedTokens: 0,
  };
}

/**
 * The turns among what was stored, with defaults for whatever is missing or of another type.
 * @param {unknown} saved
 * @returns {Turn[]}
 */
export function readTurns(saved) {
  const turns = (Array.isArray(saved) ? saved : []).map((item) => {
    const fields = Object.entries(newTurn("")).map(([name, fallback]) => [
      name,
      typeof item?.[name] === typeof fallback ? item[name] : fallback,
    ]);
    return /** @type {Turn} */ ({ ...Object.fromEntries(fields), images: readPictures(item?.images) });
  });
  return turns.filter((turn) => turn.question || turn.images.length > 0);
}

/**
 * @param {string} text
 * @param {Picture[]} images
 */
function contentOf(text, images) {
  const kept = images.filter(({ url }) => url);
  if (kept.length === 0) return text;
  const parts = kept.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}

/**
 * @param {Turn} last
 * @param {Turn[]} earlier
 * @param {import("./api.js").Model} model
 */
function requestFor({ question, images }, earlier, model) {
  const { system, thinking, sampling } = readSettings();
  if (images.length > 0 && !model.seesImages) throw new Error("This model takes no images.");
  if (!model.chats) {
    const max_tokens = Math.min(CONTINUATION_TOKENS, Math.ceil(model.context / 4));
    return { path: "v1/completions", fields: { prompt: question, max_tokens, ...sampling } };
  }
  /** @type {{role: string, content: string | object[]}[]} */
  const messages = system ? [{ role: "system", content: system }] : [];
  for (const turn of earlier) {
    const content = contentOf(turn.question, model.seesImages ? turn.images : []);
    messages.push({ role: "user", content });
    messages.push({ role: "assistant", content: turn.answer });
  }
  messages.push({ role: "user", content: contentOf(question, images) });
  const switched = model.switchesThinking && thinking !== null;
  const chat_template_kwargs = switched ? { enable_thinking: thinking } : undefined;
  return { path: "v1/chat/completions", fields: { messages, chat_template_kwargs, ...sampling } };
}

/**
 * Streams the answer into `turn`, and yields after each part. Times are as the browser sees them.
 * @param {Turn} turn
 * @param {Turn[]} earlier
 * @param {import("./api.js").Model} model
 * @param {AbortSignal} signal
 */
export async function* fillTurn(turn, earlier, model, signal) {
  const { path, fields } = requestFor(turn, earlier, model);
  turn.plain = !model.chats;
  const start = performance.now();
  let first = null;
  for await (const events of stream(path, { model: model.id, ...fields }, signal)) {
    const time = performance.now();
    const before = turn.tokens;
    for (const { choices: [choice] = [], usage } of events) {
      turn.answer += choice?.delta?.content ?? choice?.text ?? "";
      turn.reasoning += choice?.delta?.reasoning_content ?? choice?.delta?.reasoning ?? "";
      turn.finish = choice?.finish_reason ?? turn.finish;
      turn.tokens = usage?.completion_tokens ?? turn.tokens;
      turn.promptTokens = usage?.prompt_tokens ?? turn.promptTokens;
      turn.cachedTokens = usage?.prompt_tokens_details?.cached_tokens ?? turn.cachedTokens;
    }
    if (!first) {
      first = { time, tokens: turn.tokens };
      turn.firstTokenMs = time - start;
    } else if (turn.tokens > before && time > first.time) {
      turn.tokensPerSecond = (1000 * (turn.tokens - first.tokens)) / (time - first.time);
    }
    yield;
  }
}
