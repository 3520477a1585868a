// Puts the page together, and sees each message through to its answer.

import { ApiError } from "./api.js";
import { Attachments } from "./attachments.js";
import { Charts } from "./charts.js";
import { ChatList } from "./chat-list.js";
import { Composer } from "./composer.js";
import { Connection } from "./connection.js";
import { byId, element, setText, shortNumber } from "./dom.js";
import { OpenChat } from "./open-chat.js";
import { showPane } from "./panes.js";
import { checkSettings, offerSettingsOf, startSettings } from "./settings.js";
import { Transcript } from "./transcript.js";
import { asksSomething, fillTurn, newTurn } from "./turn.js";

/** @typedef {import("./turn.js").Turn} Turn */

startSettings();
const problem = byId("problem", HTMLElement);
const connection = new Connection(new Charts());
const transcript = new Transcript({ retry, edit });
const composer = new Composer({ send, stop });
const attachments = new Attachments(report);
const chat = new OpenChat(transcript, { stop, report });
new ChatList(chat, { open, report });

/** @type {{controller: AbortController, settle: (error?: unknown) => void} | null} */
let running = null;

/** @param {string} text */
function report(text) {
  problem.replaceChildren(...(text ? [text] : []));
  if (text) showPane(null);
}

/** @param {string} [id] Without one, a new chat. */
async function open(id) {
  if (id !== chat.id) {
    stop();
    report("");
    if (!(await chat.open(id))) return;
  }
  showPane(null);
  composer.focus();
}

function send() {
  const opening = attachments.opening ?? chat.opening;
  if (opening) {
    opening.then(send);
    return;
  }
  const turn = newTurn(composer.text, attachments.all);
  if (running || !asksSomething(turn) || !checkSettings()) return;
  composer.text = "";
  attachments.all = { images: [], files: [] };
  ask(turn);
}

function retry() {
  if (running || chat.opening || !checkSettings()) return;
  const replaced = transcript.removeLast();
  if (replaced) ask(newTurn(replaced.question, replaced), replaced);
  composer.focus();
}

/**
 * @param {Turn} turn
 * @param {string} question
 */
async function edit(turn, question) {
  const edited = newTurn(question, turn);
  if (running || chat.opening || !asksSomething(edited) || !checkSettings()) return;
  if (!(await chat.branchBefore(turn))) return;
  ask(edited);
  composer.focus();
}

function stop() {
  running?.controller.abort();
  running?.settle();
}

/**
 * @param {Turn} turn
 * @param {Turn} [replaced] The turn that is being answered again.
 */
async function ask(turn, replaced) {
  const earlier = transcript.remembered;
  const view = transcript.add(turn);
  const controller = new AbortController();

  /** @param {unknown} [error] */
  const settle = (error) => {
    if (running?.controller !== controller) return;
    running = null;
    composer.busy = false;
    const began = turn.answer || turn.reasoning || turn.finish;
    if (error) turn.error = error instanceof Error ? error.message : String(error);
    else turn.finish ||= "abort";
    transcript.drawFinished(view);
    if (began) {
      setText(byId("announcer", HTMLElement), `${view.spoken} ${turn.error}`);
    } else {
      // Everything goes back to how it was before the message.
      transcript.removeLast();
      if (replaced) {
        transcript.add(replaced).update();
      } else {
        composer.restore(turn.question);
        attachments.add(turn);
      }
      if (error) showProblem(error, turn.error, replaced ? retry : send, earlier.length > 0);
    }
    chat.save();
  };

  running = { controller, settle };
  composer.busy = true;
  problem.replaceChildren();
  view.update(true);
  try {
    const model = await connection.whenReady(controller.signal);
    for await (const _ of fillTurn(turn, earlier, model, controller.signal)) {
      if (controller.signal.aborted) break;
      transcript.drawSoon(view);
      if (turn.answer || turn.reasoning) chat.saveNowAndThen();
    }
    settle();
  } catch (error) {
    settle(error);
    controller.abort();
  }
}

/**
 * @param {unknown} error
 * @param {string} message
 * @param {() => void} again
 * @param {boolean} hasEarlierTurns
 */
function showProblem(error, message, again, hasEarlierTurns) {
  problem.replaceChildren(message);
  if (!(error instanceof ApiError)) return;
  if (error.status === 401) connection.lock();
  if (error.code === "context_length_exceeded" && hasEarlierTurns && connection.model?.chats) {
    const onclick = () => {
      transcript.forgetOlderHalf();
      problem.replaceChildren();
      again();
      composer.focus();
    };
    const label = "Forget the older half and try again";
    problem.append(element("button", { type: "button", onclick }, [label]));
  }
}

function showModel() {
  const { model, state } = connection;
  let title = "Ask something";
  let text = "";
  if (state === "loading") {
    title = "The model is loading";
    text = "A message sent now is answered when it is ready.";
  } else if (!model && state === "ready") {
    title = "There is no model to chat with";
    text = "Download one, as with “tokenmill pull smollm2”, and reload this page.";
  } else if (model && model.task !== "generate") {
    title = "There is no model to chat with";
    text = `${model.id} generates no text. Use the API to ${model.task} with it.`;
  } else if (model && !model.chats) {
    title = "Start a text";
    text = "This model has no chat template, so it continues each text by itself.";
  } else if (model && Number.isFinite(model.context)) {
    text = `${model.id} has a context of ${shortNumber(model.context)} tokens.`;
  }
  setText(byId("welcome-title", HTMLElement), title);
  setText(byId("welcome-text", HTMLElement), text);
  if (!model) return;
  composer.placeholder = model.chats ? "Message" : "Text to continue";
  attachments.takesImages = model.seesImages;
  offerSettingsOf(model);
}

connection.addEventListener("change", showModel);
addEventListener("pagehide", stop);
