// Runs highlight.js off the page's thread. It answers once when loaded, and then once for each text.

const LIBRARY = "lib/highlight.min.js";
const policy = self.trustedTypes?.createPolicy("highlighter", { createScriptURL: () => LIBRARY });
importScripts(policy?.createScriptURL("") ?? LIBRARY);
hljs.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });

onmessage = ({ data: { text, language } }) => {
  postMessage(hljs.getLanguage(language) ? hljs.highlight(language, text, true).value : "");
};
postMessage("");
