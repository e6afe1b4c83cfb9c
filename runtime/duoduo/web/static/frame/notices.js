// What needs the owner in any view: a lost connection, changed settings, waiting approvals.

import { plural } from "../core/format.js";
import { connection } from "../core/live.js";
import { ofType, useOperation } from "../core/loading.js";
import { link } from "../core/place.js";
import { html, useShared } from "../core/ui.js";
import { Action } from "../parts/controls.js";
import { Sentence } from "../parts/text.js";
import { settingUp } from "../settings/own_changes.js";

const TROUBLES = {
  away: "The daemon is away. Messages wait here until it is back.",
  "signed out": "Signed out. Run `duoduo web` to sign in again.",
};

export function Notices({ view }) {
  const trouble = TROUBLES[useShared(connection)];
  return html`
    <div class="notices column">
      <div role="status">
        ${trouble && html`<p class="card warn"><${Sentence} text=${trouble} /></p>`}
      </div>
      <${ChangedSettings} />
      ${view !== "chat" && html`<${WaitingApprovals} />`}
    </div>
  `;
}

function WaitingApprovals() {
  const { data: waiting } = useOperation("approvals list", {}, { when: ofType("approval.") });
  if (!waiting?.length) return null;
  return html`<a class="card warn" href=${link("chat", { session: waiting[0].session_key })}>
    ${plural(waiting.length, "step")} waiting for your approval
  </a>`;
}

function ChangedSettings() {
  const { data: changes } = useOperation("settings changes");
  const isSettingUp = useShared(settingUp) > 0;
  if (!changes?.length || isSettingUp) return null;
  const areas = [...new Set(changes.map((change) => change.area))];
  return html`
    <details class="card warn">
      <summary><strong>Settings have changed:</strong> ${areas.join(", ").toLowerCase()}</summary>
      ${changes.map((change) => html`<${Change} key=${change.id} change=${change} />`)}
    </details>
  `;
}

function Change({ change }) {
  const values = { ids: [change.id] };
  const row = (sign, kind, value) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    return value !== null && html`<span class=${kind}>${sign} ${change.key}: ${text}</span>`;
  };
  return html`
    <div id=${change.id} class="change">
      <pre class="diff">
        <span class="muted">${change.area} · ${change.source}</span>
        ${row("-", "removed", change.accepted)}
        ${row("+", "added", change.now)}
      </pre>
      <div class="row">
        <${Action} class="primary" op="settings accept" values=${values}>Accept<//>
        <${Action} op="settings revert" values=${values}>Revert<//>
      </div>
    </div>
  `;
}
