// A line of memory, and the evidence for it.

import { operate } from "../core/daemon.js";
import { dateOnly, when } from "../core/format.js";
import { useOperation } from "../core/loading.js";
import { link, linkToMessage } from "../core/place.js";
import { html, useState } from "../core/ui.js";
import { Action } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { Problem, Tag } from "../parts/text.js";

const WIKI_LINK = /\[\[([^[\]|#]+)[^[\]]*\]\]/g;
const MARKDOWN_LINK = /\[([^[\]]*)\]\(([^()\s]+)\)/g;
const DAYS = 14;
const MEANINGS = {
  stated: "Your own words.",
  inferred: "A model’s wording of what you said.",
  claimed: "Someone else’s word.",
};

export function LineRow({ line }) {
  const [isOpen, setOpen] = useState(false);
  const [quote] = line.quotes ?? [];
  const facts = [dateOnly(line.said), line.until && `until ${line.until}`];
  facts.push(line.audience === "owner" ? "only you" : line.audience);
  return html`
    <li>
      <span class="grow">
        <button class="line" onClick=${() => setOpen(true)}>${wordsOf(line.text)}</button>
        ${linksIn(line)}
        <span class="muted small block">
          ${facts.filter(Boolean).join(" · ")}${quote && ` · from “${quote}”`}
        </span>
      </span>
      ${line.by_day && html`<${Spark} uses=${line.by_day} />`}
      <${Tag} word=${line.standing} />
      ${isOpen && html`<${Why} id=${line.id} onClose=${() => setOpen(false)} />`}
    </li>
  `;
}

export function wordsOf(text) {
  const words = text.replace(MARKDOWN_LINK, "$1");
  const withoutTrailingLinks = words.replace(/(\s*\[\[[^[\]]*\]\])+\s*$/, "");
  return (withoutTrailingLinks || words).replace(WIKI_LINK, "$1");
}

function linksIn({ text, audience }) {
  const wiki = [...text.matchAll(WIKI_LINK)].map((match) => match[1].trim());
  const markdown = [...text.matchAll(MARKDOWN_LINK)].map((match) => match[2]);
  return [...wiki, ...markdown].map((target) => {
    if (/^https?:/.test(target)) {
      return html`<a class="aside" href=${target} target="_blank" rel="noreferrer">${target}</a>`;
    }
    const name = target.replace(/\.md$/, "");
    const address = link("memory", { page: `${name}.md`, audience });
    return html`<a class="aside" href=${address}>${name}</a>`;
  });
}

function Spark({ uses }) {
  const days = [...Array(DAYS).fill(0), ...uses].slice(-DAYS);
  const most = Math.max(1, ...days);
  const total = days.reduce((sum, count) => sum + count);
  const bar = (count, index) => html`<rect class=${count ? "used" : ""} x=${index * 5} rx="1"
    y=${16 - (16 * count) / most} width="3.5" height=${2 + (16 * count) / most} />`;
  return html`<svg class="spark" viewBox="0 0 70 18" role="img"
    aria-label="Used ${total} times in the last ${DAYS} days of work">${days.map(bar)}</svg>`;
}

function Why({ id, onClose }) {
  const { data: trace, error } = useOperation("memory why", { text_or_id: [id] }, { once: true });
  const decide = (name) => async () => {
    const result = await operate(name, { line: id });
    onClose();
    return result;
  };
  return html`
    <${Dialog} title="Why duoduo believes this" onClose=${onClose}>
      <${Problem} error=${error} />
      ${trace && html`
        <${Trace} trace=${trace} />
        <div class="row end">
          <${Action} run=${decide("memory forget")}
            confirm="Forget this, wherever it was repeated?">Forget<//>
          ${trace.standing !== "stated" && html`
            <${Action} class="primary" run=${decide("memory confirm")}>Confirm<//>
          `}
        </div>
      `}
    <//>
  `;
}

function Trace({ trace }) {
  const meaning = trace.confirmed ? "You confirmed this." : MEANINGS[trace.standing];
  const until = trace.until ? `; holds until ${trace.until}` : "";
  const evidence = (gradient) =>
    gradient.evidence.map((item) => html`<${Evidence} item=${item} gradient=${gradient} />`);
  const aside = (text) => html`<p class="muted small">${text}</p>`;
  return html`
    <p><strong>${wordsOf(trace.text)}</strong></p>
    <p class="row">
      <${Tag} word=${trace.confirmed ? "confirmed" : trace.standing} />
      <span class="muted small">${meaning} Said ${dateOnly(trace.said)}${until}.</span>
    </p>
    ${trace.gradients.map(evidence)}
    ${!trace.gradients.length && html`<p>You typed this line yourself.</p>`}
    ${trace.earlier.map((text) => aside(`Earlier: ${wordsOf(text)}`))}
    ${trace.commits.map((commit) => aside(`Commit ${commit.id.slice(0, 8)} · ${when(commit.ts)}`))}
  `;
}

function Evidence({ item, gradient }) {
  const { data: event } = useOperation("spine show", { event_id: item.event }, { once: true });
  return html`
    <blockquote>
      “${item.quote}”
      <span class="muted small block">
        ${item.speaker} · ${when(item.ts)} · gradient ${gradient.id}, ${gradient.direction}
      </span>
      ${event && html`
        <a class="small" href=${linkToMessage(event.session_key, event.id)}>
          Open the conversation
        </a>
      `}
    </blockquote>
  `;
}
