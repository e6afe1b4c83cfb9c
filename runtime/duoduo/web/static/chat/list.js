// The list of conversations, with search.

import { briefly } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { link, linkToMessage, replacePlace } from "../core/place.js";
import { classes, html, useEffect, useState } from "../core/ui.js";
import { LoadMore } from "../parts/controls.js";
import { Icon } from "../parts/icons.js";
import { withoutMarks } from "../parts/markdown.js";
import { Excerpt, Problem } from "../parts/text.js";

const STEP = 40;
const TYPING_MS = 200;
const MOST_HITS = 200;
const outdates = ofType(
  "channel.", "agent.input", "agent.result", "agent.error", "agent.notice", "outbox.",
  "approval.", "spine.redacted", "memory.forgotten",
);

export function ConversationList({ session }) {
  const [typed, setTyped] = useState("");
  const [archived, setArchived] = useState(false);
  const query = useSettled(typed.trim());
  return html`
    <div class="conversations" onKeyDown=${moveByArrows} onClick=${releaseFocus}>
      <label class="search">
        <${Icon} name="search" />
        <input type="search" placeholder="Search" aria-label="Search conversations" value=${typed}
          onInput=${(event) => setTyped(event.target.value)} />
      </label>
      <nav class="scrolls" aria-label="Conversations">
        ${archived && !query && html`<h2>Archived</h2>`}
        <${Rows} key=${archived} session=${session} query=${query} archived=${archived} />
        ${query && html`<${Hits} key=${`hits ${query}`} query=${query} />`}
        ${!query && html`
          <button class="quiet more" onClick=${() => setArchived(!archived)}>
            ${archived ? "Back to conversations" : "Show archived"}
          </button>
        `}
      </nav>
    </div>
  `;
}

function useSettled(typed) {
  const [settled, setSettled] = useState(typed);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(typed), typed ? TYPING_MS : 0);
    return () => clearTimeout(timer);
  }, [typed]);
  return settled;
}

function Rows({ session, query, archived }) {
  const [count, setCount] = useState(STEP);
  const asked = { count, query, archived };
  const { data, error } = useOperation("conversation list", asked, { when: outdates });
  if (!data) return html`<${Problem} error=${error} />`;
  const rows = data.conversations;
  const none = archived ? "Nothing is archived." : "Your conversations will be listed here.";
  return html`
    <ul>
      ${rows.map((row) => html`
        <${Row} key=${row.key} row=${row} isShown=${row.key === session} />
      `)}
    </ul>
    ${!rows.length && !query && html`<p class="none">${none}</p>`}
    ${data.more && html`
      <${LoadMore} key=${rows.length} load=${() => setCount(rows.length + STEP)}>Older<//>
    `}
  `;
}

function Row({ row, isShown }) {
  const [kind] = row.key.split(":");
  const isUnread = row.unread > 0 && !isShown;
  const origin = { web: "", stdio: "terminal" }[kind] ?? kind;
  return html`
    <li>
      <a href=${link("chat", { session: row.key })} class=${classes("", { unread: isUnread })}
        aria-current=${isShown ? "true" : undefined}>
        <span class="title">${row.title}</span>
        <span class="date">${row.ts && briefly(row.ts)}</span>
        <span class="preview">
          ${origin && html`<span class="origin">${origin}</span>`}${withoutMarks(row.preview)}
        </span>
        ${row.working && !isUnread && html`<span class="pulse" role="img" aria-label="Working" />`}
        ${isUnread && html`
          <span class="count">${row.unread}<span class="unseen"> unread</span></span>
        `}
      </a>
    </li>
  `;
}

function Hits({ query }) {
  const [count, setCount] = useState(STEP);
  const { data, error } = useOperation("conversation search", { query, count }, { once: true });
  const hits = data?.filter((hit) => hit.session_key && hit.match);
  const hitRow = (hit) => html`
    <li key=${hit.event_id}>
      <a href=${linkToMessage(hit.session_key, hit.event_id)}>
        <span class="title">${hit.title || hit.session_key}</span>
        <span class="date">${briefly(hit.ts)}</span>
        <span class="preview excerpt"><${Excerpt} hit=${hit} /></span>
      </a>
    </li>
  `;
  return html`
    <h2>In messages</h2>
    <${Problem} error=${error} />
    <ul>${hits?.map(hitRow)}</ul>
    ${!error && !hits?.length && html`
      <p class="none">${hits ? "Nothing found." : "Searching…"}</p>
    `}
    ${data?.length === STEP && html`
      <button class="quiet more" onClick=${() => setCount(MOST_HITS)}>Show more</button>
    `}
    ${data?.length === MOST_HITS && html`<p class="none">Add a word to find others.</p>`}
  `;
}

function moveByArrows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const stops = [...event.currentTarget.querySelectorAll("input, a")];
  const next = stops[stops.indexOf(event.target) + step];
  event.preventDefault();
  next?.focus();
  if (next?.hash) replacePlace(next.hash);
}

// After a click, the composer takes the focus. After a key, the list keeps it.
function releaseFocus(event) {
  if (event.detail) event.target.closest("a")?.blur();
}
