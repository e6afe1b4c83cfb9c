// Routines and reminders, each with its next run and its last.

import { operate } from "../core/daemon.js";
import { when, whenIn } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { linkToMessage } from "../core/place.js";
import { html } from "../core/ui.js";
import { View } from "../frame/view.js";
import { Action } from "../parts/controls.js";
import { withoutMarks } from "../parts/markdown.js";
import { Empty, Problem, Sentence, Tag, Title } from "../parts/text.js";

const isOfJobs = ofType("approval.", "job.", "agent.notice");
const live = {
  when: (event) => event.session_key.startsWith("job:") || isOfJobs(event),
  pauseMs: 500,
};

export function Routines({ notices }) {
  const { data: jobs, error } = useOperation("job list", {}, live);
  const { data: results = {} } = useOperation("page results", {}, live);
  const card = (job) => html`<${Routine} key=${job.name} job=${job} result=${results[job.name]} />`;
  return html`
    <${View} title="Routines" notices=${notices}>
      <${Problem} error=${error} />
      ${jobs?.map(card)}
      ${jobs?.length === 0 && html`
        <${Empty} title="No routines yet">
          Say “Every weekday at 9, …” in a chat, and confirm what duoduo proposes.
        <//>
      `}
    <//>
  `;
}

function Routine({ job, result }) {
  const values = { name: job.name };
  return html`
    <div class="card routine">
      <div class="row">
        ${job.schedule && html`<${Switch} job=${job} />`}
        <h2>${job.name}</h2>
        <${Tag} word=${job.running ? "running" : job.status} />
        <span class="grow" />
        <div class="row actions">
          ${job.schedule && html`
            <${Action} op="job run" values=${values} disabled=${job.running} quietly>Run now<//>
          `}
          <${Action} class="quiet" op="job remove" values=${values}
            confirm="Delete the routine ${job.name}?">Delete<//>
        </div>
      </div>
      ${job.schedule && html`
        <p class="mission">${job.mission || `Runs the task ${job.task}`}</p>
        <p class="muted small">${factsOf(job).map(afterDot)}</p>
      `}
      ${job.detail && html`<p class="small"><${Sentence} text=${job.detail} /></p>`}
      ${result && html`
        <div class="last-run small">
          <span class="muted">Last run ${when(result.ts)} · </span>
          <a href=${linkToMessage(result.key, result.id)}>See the result</a>
          <p class="clipped">${withoutMarks(result.text) || "It had nothing to say."}</p>
        </div>
      `}
    </div>
  `;
}

function afterDot(fact, index) {
  return [index > 0 && " · ", fact];
}

function factsOf(job) {
  const facts = [job.schedule];
  const hasExpired = job.status === "expired";
  if (job.next_run && !hasExpired) facts.push(`next ${whenIn(job.next_run, job.timezone)}`);
  if (job.to) facts.push(html`to <${Title} session=${job.to} />`);
  if (job.expires) facts.push(`${hasExpired ? "expired" : "expires"} ${job.expires.slice(0, 10)}`);
  return facts;
}

function Switch({ job }) {
  const values = { name: job.name };
  const isOn = job.enabled && job.status !== "expired";
  const switchOn = async () => {
    const resumed = job.enabled ? job : await operate("job resume", values);
    return resumed.status === "expired" ? operate("job keep", values) : null;
  };
  const switchOff = () => operate("job pause", values);
  return html`<${Action} role="switch" aria-checked=${isOn} aria-label=${job.name}
    run=${isOn ? switchOff : switchOn} />`;
}
