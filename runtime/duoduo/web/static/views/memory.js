// The board, the other pages of memory, search, and the timeline of changes.

import { when } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { go, link, linkToMessage } from "../core/place.js";
import { html, useState } from "../core/ui.js";
import { View } from "../frame/view.js";
import { Action, LongList, valuesOf } from "../parts/controls.js";
import { Icon } from "../parts/icons.js";
import { Empty, Excerpt, Problem } from "../parts/text.js";
import { LineRow, wordsOf } from "./memory_lines.js";

const live = { when: ofType("memory.", "partition.", "session.undone"), pauseMs: 500 };
const COMMITS = 15;
const FIRST_HITS = 20;
const MOST_HITS = 200;
const lineRow = (line) => html`<${LineRow} key=${line.id} line=${line} />`;

export function Memory({ query, notices }) {
  const search = (event) => {
    event.preventDefault();
    go(link("memory", valuesOf(event.target)));
  };
  const tools = html`
    <form role="search" class="search" onSubmit=${search}>
      <${Icon} name="search" />
      <input type="search" name="q" defaultValue=${query.q ?? ""} placeholder="Search memory"
        aria-label="Search memory" />
    </form>
  `;
  return html`
    <${View} title="Memory" tools=${tools} notices=${notices} place=${query.q ?? query.page}>
      ${content(query)}
    <//>
  `;
}

function content({ q, page, audience = "owner" }) {
  if (q) return html`<${Found} query=${q} />`;
  if (page) return html`<${Page} name=${page} audience=${audience} />`;
  return html`<${Board} />`;
}

function Board() {
  const { data: report, error } = useOperation("memory report", {}, live);
  if (!report) return html`<${Problem} error=${error} />`;
  return html`
    ${report.lines.length > 0 && html`
      <p class="muted lead">
        The board: what every conversation starts with. Choose a line to see why it is here.
      </p>
      <ul class="list board">${report.lines.map(lineRow)}</ul>
    `}
    ${!report.lines.length && html`
      <${Empty} title="The board is empty">
        Say “Remember that …” in a chat, or just talk. What matters ends up here, with its evidence.
      <//>
    `}
    ${report.candidates.length > 0 && html`
      <h2>Waiting for your word</h2>
      <${LongList} rows=${report.candidates.toReversed()} step=${20}>${candidateRow}<//>
    `}
    <${Pages} />
    <${Timeline} />
  `;
}

function candidateRow({ id, text }) {
  return html`
    <li key=${id}>
      <span class="grow">${wordsOf(text)}</span>
      <${Action} op="memory confirm" values=${{ line: id }}>Confirm<//>
      <${Action} class="quiet" op="memory dismiss" values=${{ candidate: id }} quietly>Dismiss<//>
    </li>
  `;
}

function Pages() {
  const { data: pages } = useOperation("memory pages", {}, live);
  if (!pages?.length) return null;
  const pageLink = ({ page, audience, lines }) => html`
    <a class="chip" href=${link("memory", { page, audience })}>
      ${page.replace(/\.md$/, "")} <span class="muted">${lines}</span>
    </a>
  `;
  return html`
    <h2>Projects, dossiers, lessons and grooves</h2>
    <div class="row">${pages.map(pageLink)}</div>
  `;
}

function Page({ name, audience }) {
  const { data: lines, error } = useOperation("memory page", { name, audience }, live);
  return html`
    <h2><a href="#memory">Board</a> / ${name.replace(/\.md$/, "")}</h2>
    <${Problem} error=${error} />
    ${lines && html`
      <${LongList} rows=${lines} step=${200} empty="This page has no lines.">${lineRow}<//>
    `}
  `;
}

function Timeline() {
  const [count, setCount] = useState(COMMITS);
  const asked = { count: count + 1, lines: true };
  const { data: commits, error } = useOperation("memory log", asked, live);
  if (!commits) return html`<${Problem} error=${error} />`;
  return html`
    <h2>Timeline</h2>
    <ul class="list timeline">
      ${commits.slice(0, count).map(commitRow)}
      ${!commits.length && html`
        <li class="muted">Each change to memory is a commit, and shows here.</li>
      `}
    </ul>
    ${commits.length > count && html`
      <button class="quiet more" onClick=${() => setCount(2 * count)}>Show earlier changes</button>
    `}
  `;
}

function commitRow(commit) {
  return html`
    <li key=${commit.id} class="stack">
      <div class="row nowrap">
        <span class="muted small grow">
          ${when(commit.ts)} · ${commit.author} · ${commit.id.slice(0, 8)}
        </span>
        <${Action} class="quiet" op="memory revert" values=${{ commit: commit.id }}
          confirm="Take this change back?">Revert<//>
      </div>
      <pre class="diff" tabindex="0">${changedRows(commit.diff)}</pre>
    </li>
  `;
}

function changedRows(diff) {
  const changed = diff.split("\n").filter((row) => /^[+-](?!\+\+|--)\s*\S/.test(row));
  return changed.map((row) => {
    const text = row.slice(1).replace(/^- /, "").replace(/ <!-- id:.*/, "");
    return html`<span class=${row[0] === "+" ? "added" : "removed"}>${row[0]} ${text}</span>`;
  });
}

function Found({ query }) {
  const [count, setCount] = useState(FIRST_HITS);
  const asked = { query, count };
  const { data: hits, error } = useOperation("conversation search", asked, { once: true });
  const { data: lines = [] } = useOperation("page board", { query }, live);
  return html`
    ${lines.length > 0 && html`<h2>On the board</h2><ul class="list">${lines.map(lineRow)}</ul>`}
    <h2>In conversations and on other pages</h2>
    <${Problem} error=${error} />
    <ul class="list">
      ${hits?.map(hitRow)}
      ${!hits && !error && html`<li class="muted">Searching…</li>`}
      ${hits?.length === 0 && html`
        <li class="muted">Nothing found. Try a name or a rare word.</li>
      `}
    </ul>
    ${hits?.length === FIRST_HITS && html`
      <button class="quiet more" onClick=${() => setCount(MOST_HITS)}>Show more</button>
    `}
    ${hits?.length === MOST_HITS && html`
      <p class="muted">These are the best. Add a word for others.</p>
    `}
  `;
}

function hitRow(hit) {
  return html`
    <li class="stack">
      <a class="plain block" href=${addressOf(hit)}>
        <${Excerpt} hit=${hit} />
        <span class="muted small block">
          ${hit.speaker} · ${hit.title || hit.session_key || hit.ref} · ${when(hit.ts)}
        </span>
      </a>
    </li>
  `;
}

// A line leads to its page, and one that no longer holds to the words that it came from.
function addressOf(hit) {
  if (hit.line && hit.ref.endsWith(".md")) {
    return link("memory", { page: hit.ref, audience: hit.audience });
  }
  return hit.said_in ? linkToMessage(hit.said_in, hit.event_id) : "#memory";
}
