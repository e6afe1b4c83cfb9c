// The steps that wait for the owner's word.

import { operate } from "../core/daemon.js";
import { when } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { link } from "../core/place.js";
import { html, useEffect, useState } from "../core/ui.js";
import { Action } from "../parts/controls.js";
import { Attachments } from "./files.js";

const SETTLING_MS = 700;

export function Approvals({ session }) {
  const options = { when: ofType("approval."), pauseMs: 50 };
  const { data: waiting = [] } = useOperation("approvals list", {}, options);
  const isSettled = useSettled(waiting.map((request) => request.id).join());
  const card = (request) => html`
    <${Card} key=${request.id} request=${request} session=${session} disabled=${!isSettled} />
  `;
  return html`<div class="approvals" aria-live="polite">${waiting.map(card)}</div>`;
}

// When cards come or go, the others move. A click that was meant for one must not land on another.
function useSettled(arrangement) {
  const [settled, setSettled] = useState(null);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(arrangement), SETTLING_MS);
    return () => clearTimeout(timer);
  }, [arrangement]);
  return settled === arrangement;
}

function Card({ request, session, disabled }) {
  const { id, session_key: askedIn } = request;
  const isRoutine = request.tool === "job";
  const allow = async (always) => {
    const { text } = await operate("approvals allow", { id, always });
    return { text: text.replace(/^Allowed\. ?/, "") }; // What was done, if no turn will say it.
  };
  return html`
    <div class="card warn approval">
      <div class="row">
        <strong class="grow">
          ${isRoutine ? "A routine to confirm" : "Waiting for your approval"}
        </strong>
        <span class="muted small">
          ${askedIn !== session && html`
            <a href=${link("chat", { session: askedIn })}>In ${askedIn}</a>${" · "}
          `}
          until ${when(request.expires)}
        </span>
      </div>
      <pre>${request.summary}</pre>
      <${Attachments} session=${askedIn} files=${request.attachments} />
      <div class="row">
        <${Action} class="primary" run=${() => allow(false)} disabled=${disabled}>
          ${isRoutine ? "Confirm" : "Allow once"}
        <//>
        ${request.always && html`
          <${Action} run=${() => allow(true)} disabled=${disabled}
            confirm="Always allow ${request.always}?">Always allow<//>
        `}
        <${Action} op="approvals deny" values=${{ id }} disabled=${disabled} quietly>Decline<//>
      </div>
    </div>
  `;
}
