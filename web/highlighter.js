// Asks highlight.js for a text's colours. Its grammars can take minutes over an unlucky text, so it
// runs in a worker that is ended when it overruns.

const PATIENCE_MS = 3000;
const ADDRESS = new URL("code-worker.js", import.meta.url).href;
const policy = window.trustedTypes?.createPolicy("highlighter", { createScriptURL: () => ADDRESS });

/** @type {Worker | null} */
let worker = null;

/**
 * @param {Worker} from
 * @returns {Promise<string>}
 */
function nextMessage(from) {
  return new Promise((resolve, reject) => {
    from.onmessage = ({ data }) => resolve(data);
    from.onerror = reject;
  });
}

/**
 * The text as HTML, or "" if it gets no colours. One call at a time.
 * @param {string} text
 * @param {string} language
 */
export async function highlight(text, language) {
  let timer = 0;
  try {
    if (!worker) {
      worker = new Worker(policy?.createScriptURL("") ?? ADDRESS);
      await nextMessage(worker);
    }
    worker.postMessage({ text, language });
    const overrun = new Promise((_, reject) => (timer = setTimeout(reject, PATIENCE_MS)));
    return await Promise.race([nextMessage(worker), overrun]);
  } catch {
    worker?.terminate();
    worker = null;
    return "";
  } finally {
    clearTimeout(timer);
  }
}
