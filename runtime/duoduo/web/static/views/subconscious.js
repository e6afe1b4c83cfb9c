// The second loop: its playlist, each partition's inbox, and the latest runs.

import { operate } from "../core/daemon.js";
import { plural, short, when } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { html, useState } from "../core/ui.js";
import { View } from "../frame/view.js";
import { Action } from "../parts/controls.js";
import { Problem, Sentence, Tag } from "../parts/text.js";

const live = { when: ofType("partition.", "agent.input", "memory."), pauseMs: 500 };

export function Subconscious({ notices }) {
  const { data: loop, error } = useOperation("subconscious", {}, live);
  const [outcome, setOutcome] = useState(null);
  const tick = (values) => async () => {
    setOutcome(null);
    const [run] = await operate("tick", values);
    const { partitions } = await operate("subconscious");
    setOutcome({ run, resting: partitions.filter((partition) => partition.resting) });
  };
  const tools = html`<${Action} run=${tick({})}>Tick now<//>`;
  return html`
    <${View} title="Subconscious" tools=${tools} notices=${notices}>
      <${Problem} error=${error} />
      <div role="status">${outcome && html`<${Outcome} ...${outcome} tick=${tick} />`}</div>
      ${loop && html`
        <p class="muted lead">${cadenceInWords(loop)}</p>
        <${FailedSignals} partitions=${loop.partitions} tick=${tick} />
        <h2>Playlist</h2>
        <ol class="list">${loop.partitions.map((each) => partitionRow(each, loop.running))}</ol>
        <h2>Recent runs</h2>
        <ul class="list">
          ${loop.runs.map(runRow)}
          ${!loop.runs.length && html`
            <li class="muted">
              None yet. Talk to duoduo, and the next tick has something to read.
            </li>
          `}
        </ul>
      `}
    <//>
  `;
}

function cadenceInWords({ cadence, round }) {
  const last = cadence.last_tick ? when(cadence.last_tick) : "before this start";
  const every = `A tick every ${short(cadence.interval_ms / 60_000)} min; the last was ${last}.`;
  return `${every} Round ${round}. A partition runs only when its inbox has a signal.`;
}

function Outcome({ run, resting, tick }) {
  if (run) {
    const done = `${run.outcome.replace("_", " ")}, ${plural(run.done.length, "signal")} done`;
    const text = `${run.partition} ran: ${done}. ${run.error}`;
    return html`<p class="card"><${Sentence} text=${text} /></p>`;
  }
  if (!resting.length) return html`<p class="card">Nothing ran, because nothing is stale.</p>`;
  const rests = resting.map((each) => `${each.name} rests until ${when(each.eligible_at)}`);
  return html`
    <div class="card row">
      <span class="grow">Nothing ran: ${rests.join("; ")}.</span>
      <${Action} run=${tick({ force: true })}>Run anyway<//>
    </div>
  `;
}

function FailedSignals({ partitions, tick }) {
  const count = partitions.flatMap((partition) => partition.failed).length;
  if (!count) return null;
  return html`
    <div class="card bad row">
      <span class="grow">
        ${plural(count, "signal")} kept failing, and will not run unless retried.
      </span>
      <${Action} run=${tick({ retry: true })}>Retry<//>
    </div>
  `;
}

function partitionRow(partition, running) {
  const facts = [partition.last_run ? `Last ran ${when(partition.last_run)}` : "Has not run yet"];
  if (partition.resting) facts.push(`rests until ${when(partition.eligible_at)}`);
  return html`
    <li key=${partition.name}>
      <span class="grow">
        <strong>${partition.name}</strong>
        <span class="muted small block">${facts.join(" · ")}</span>
        ${partition.pending.map((name) => html`<code>${name}.pending</code>${" "}`)}
        ${partition.failed.map((name) => html`<code class="removed">${name}.failed</code>${" "}`)}
      </span>
      <${Tag} word=${stateOf(partition, running)} />
    </li>
  `;
}

function stateOf(partition, running) {
  if (partition.name === running) return "running";
  if (partition.resting) return "resting";
  return partition.pending.length ? "waiting" : "idle";
}

function runRow(run) {
  return html`
    <li>
      <span class="grow">
        ${run.partition}
        ${run.error && html`<span class="small block"><${Sentence} text=${run.error} /></span>`}
      </span>
      <span class="muted small">
        ${run.done.length} done · ${short(run.tokens)} tokens · ${when(run.ts)}
      </span>
      <${Tag} word=${run.outcome} />
    </li>
  `;
}
