// Computer use: its switch in Settings, and its latest step in Now.

import { operate } from "../core/daemon.js";
import { when } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { link } from "../core/place.js";
import { html } from "../core/ui.js";
import { Attachments } from "../chat/files.js";
import { Action } from "../parts/controls.js";
import { Field, Form } from "../parts/form.js";
import { Problem, Sentence } from "../parts/text.js";
import { setUp } from "./own_changes.js";
import { SettingRow } from "./row.js";

function turn(state, options) {
  return setUp(({ key }) => key === "computer.enabled", `computer ${state}`, {}, options);
}

export function ComputerSettings() {
  const { data: status, error } = useOperation("computer status");
  const missing = (text) => html`<p class="card warn"><${Sentence} text=${text} /></p>`;
  return html`
    <h2>Computer use</h2>
    <${Problem} error=${error} />
    ${status && html`
      <ul class="list">
        <${SettingRow} name="A browser and your apps" state=${status.on ? "on" : "off"}
          detail="duoduo can look at pages and windows, click and type">
          ${status.missing.map(missing)}
          ${status.on && html`<${Action} run=${() => turn("off")}>Turn off<//><${SignIn} />`}
          ${!status.on && html`
            <${Form} label="Turn on" run=${(_, options) => turn("on", options)} />
          `}
        <//>
      </ul>
    `}
  `;
}

function SignIn() {
  const run = ({ url }, options) =>
    operate("page run", { name: "computer sign-in", words: [url] }, options);
  return html`
    <div class="command">
      <${Form} label="Open the site" plain run=${run}>
        <${Field} label="Sign in to a site for duoduo" name="url" placeholder="example.org"
          hint="Its own browser opens on the machine where it runs, and keeps the sign-in." />
      <//>
    </div>
  `;
}

// `working` has the keys of the sessions with a turn in progress.
export function LatestStep({ working }) {
  const { data: status } = useOperation("computer status", {}, { when: ofType("agent.tool") });
  if (!status?.on || !status.latest) return null;
  const { session, step, ts, picture } = status.latest;
  return html`
    <h2>Computer use</h2>
    <div class="card latest-step">
      <div class="row">
        <span class="grow">
          ${step}
          <span class="muted small block">
            ${when(ts)} · <a href=${link("chat", { session })}>${session}</a>
          </span>
        </span>
        ${working.includes(session) && html`
          <${Action} op="conversation stop" values=${{ key: session }}>Stop<//>
        `}
        <${Action} class="quiet" run=${() => turn("off")}>Turn off<//>
      </div>
      <${Attachments} session=${session} files=${picture && [picture]} />
    </div>
  `;
}
