// Shows one turn.

import { copyButton, element, setText, shortNumber } from "./dom.js";
import { questionEditor } from "./editor.js";
import { MarkdownView } from "./markdown-view.js";
import { showPicture } from "./pictures.js";
import { showTextFile } from "./text-files.js";

/** @typedef {import("./turn.js").Turn} Turn */
/** @typedef {{retry: () => void, edit: (turn: Turn, question: string) => void}} TurnActions */

/** @param {Turn} turn */
function describe({ firstTokenMs: wait, ...turn }) {
  const waited = wait < 1000 ? `${Math.round(wait)} ms` : `${shortNumber(wait / 1000)} s`;
  const parts = [
    wait > 0 && `first token in ${waited}`,
    turn.tokensPerSecond > 0 && `${shortNumber(turn.tokensPerSecond)} tokens/s`,
    turn.tokens > 0 && `${shortNumber(turn.tokens)} ${turn.tokens === 1 ? "token" : "tokens"}`,
    turn.cachedTokens > 0 &&
      `${shortNumber(turn.cachedTokens)} of ${shortNumber(turn.promptTokens)} prompt tokens cached`,
    turn.finish === "length" && "cut at the length limit",
    turn.finish === "abort" && "stopped",
    turn.forgotten && "no longer sent to the model",
  ];
  return parts.filter(Boolean).join(" · ");
}

export class TurnView {
  #thoughts = new MarkdownView(element("div", { className: "prose" }));
  #reasoning = element("details", { className: "reasoning" }, [
    element("summary", {}, ["Reasoning"]),
    this.#thoughts.root,
  ]);
  #answer = new MarkdownView(element("div", { className: "answer prose" }));
  #failure = element("p", { className: "failure" });
  #figures = element("p", { className: "figures" });
  #wasThinking = false;

  /**
   * @param {Turn} turn
   * @param {TurnActions} actions
   */
  constructor(turn, { retry, edit }) {
    this.turn = turn;
    const question = element("p", { className: "question", dir: "auto" }, [turn.question]);
    const label = ["Edit", element("span", { className: "unseen" }, [" question"])];
    const editButton = element("button", { type: "button", className: "quiet edit" }, label);
    editButton.onclick = () => {
      const editor = questionEditor(turn.question, (text) => edit(turn, text), editButton);
      question.after(editor);
      editor.querySelector("textarea")?.focus();
    };
    const attached = [...turn.images.map(showPicture), ...turn.files.map(showTextFile)];
    this.root = element("article", { className: "turn" }, [
      element("h2", { className: "unseen" }, ["Question"]),
      element("div", { className: "pictures" }, attached),
      question,
      element("h2", { className: "unseen" }, ["Answer"]),
      this.#reasoning,
      this.#answer.root,
      this.#failure,
      element("footer", {}, [
        this.#figures,
        editButton,
        copyButton("answer", () => turn.answer),
        element("button", { type: "button", className: "quiet retry", onclick: retry }, ["Retry"]),
      ]),
    ]);
  }

  /** The answer without its Markdown. */
  get spoken() {
    return this.#answer.root.innerText;
  }

  update(busy = false) {
    const { turn } = this;
    this.root.ariaBusy = String(busy);
    this.root.classList.toggle("forgotten", turn.forgotten);

    // Opened and closed once each, so that the reader's own choice stands in between.
    const thinking = turn.reasoning !== "" && turn.answer.trim() === "";
    if (thinking !== this.#wasThinking) this.#reasoning.open = this.#wasThinking = thinking;
    this.#reasoning.hidden = turn.reasoning.trim() === "";
    this.#thoughts.show(turn.reasoning, busy && thinking);

    if (turn.plain && turn.answer) {
      this.#answer.root.replaceChildren(element("p", { dir: "auto" }, [turn.answer]));
    } else {
      this.#answer.show(turn.answer, busy);
    }
    this.#failure.hidden = !turn.error;
    setText(this.#failure, turn.error);
    setText(this.#figures, describe(turn));
  }
}
