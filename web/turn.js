// One question and its answer: how it is asked for, and how it fills.

import { stream } from "./api.js";
import { readPictures } from "./pictures.js";
import { readSettings } from "./settings.js";
import { quoteFile, readTextFiles } from "./text-files.js";

// A completion would otherwise get OpenAI's 16.
const CONTINUATION_TOKENS = 256;

/** @typedef {ReturnType<typeof newTurn>} Turn */
/** @typedef {{images: string[], files: import("./text-files.js").TextFile[]}} Attached */

/**
 * @param {string} question
 * @param {Attached} [attached]
 */
export function newTurn(question, { images, files } = { images: [], files: [] }) {
  return {
    question,
    images,
    files,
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
    return /** @type {Turn} */ ({ ...Object.fromEntries(fields), ...readAttached(item) });
  });
  return turns.filter(asksSomething);
}

/**
 * @param {any} saved
 * @returns {Attached}
 */
export function readAttached(saved) {
  return { images: readPictures(saved?.images), files: readTextFiles(saved?.files) };
}

/** @param {Turn} turn */
export function asksSomething({ question, images, files }) {
  return question.trim() !== "" || images.length + files.length > 0;
}

/**
 * The question as the model reads it, after its files.
 * @param {Turn} turn
 */
export function textOf({ question, files }) {
  return [...files.map(quoteFile), question].filter(Boolean).join("\n\n");
}

/**
 * @param {string} text
 * @param {string[]} images
 */
function contentOf(text, images) {
  const kept = images.filter(Boolean);
  if (kept.length === 0) return text;
  const parts = kept.map((url) => ({ type: "image_url", image_url: { url } }));
  return text ? [...parts, { type: "text", text }] : parts;
}

/**
 * @param {Turn} last
 * @param {Turn[]} earlier
 * @param {import("./api.js").Model} model
 */
function requestFor(last, earlier, model) {
  const { question, images, files } = last;
  const { system, thinking, sampling } = readSettings();
  if (images.length > 0 && !model.seesImages) throw new Error("This model takes no images.");
  if (!model.chats) {
    const max_tokens = Math.min(CONTINUATION_TOKENS, Math.ceil(model.context / 4));
    const prompt = files.map(({ text }) => text).join("\n") + question;
    return { path: "v1/completions", fields: { prompt, max_tokens, ...sampling } };
  }
  /** @type {{role: string, content: string | object[]}[]} */
  const messages = system ? [{ role: "system", content: system }] : [];
  for (const turn of earlier) {
    const content = contentOf(textOf(turn), model.seesImages ? turn.images : []);
    messages.push({ role: "user", content });
    messages.push({ role: "assistant", content: turn.answer });
  }
  messages.push({ role: "user", content: contentOf(textOf(last), images) });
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
