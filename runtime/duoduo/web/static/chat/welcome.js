// What an empty conversation shows: a greeting, or the choice of a model if there is none yet.

import { useOperation } from "../core/loading.js";
import { html } from "../core/ui.js";
import { ModelChooser } from "../settings/model.js";

const OPENINGS = ["Remember that ", "Remind me tomorrow at 9 to ", "Every weekday at 8, "];

export function Welcome({ draft }) {
  const { data: models } = useOperation("page models");
  if (models && !models.chosen) {
    return html`
      <div class="welcome first-run">
        <h2>Which model should duoduo think with?</h2>
        <p class="muted">It is tried once, and saved only if it works.</p>
        <${ModelChooser} models=${models} />
      </div>
    `;
  }
  const begin = (words) => {
    draft.write(words);
    document.querySelector(".composer textarea")?.focus();
  };
  const opening = (words) => html`
    <button class="chip" onClick=${() => begin(words)}>${words.replace(/,? $/, "")}…</button>
  `;
  return html`
    <div class="welcome">
      <img src="/static/icon.svg" alt="" />
      <h2>What can I do for you?</h2>
      <p class="muted">What you ask me to remember, every later conversation will know.</p>
      <div class="row">${OPENINGS.map(opening)}</div>
    </div>
  `;
}
