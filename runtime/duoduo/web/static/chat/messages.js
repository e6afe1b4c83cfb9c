// The messages: those that are stored, the reply that is being written, and those that wait.

import { dayName } from "../core/format.js";
import { connection, streams } from "../core/live.js";
import { html, useEffect, useMemo, useShared } from "../core/ui.js";
import { Action, IconButton, LoadMore } from "../parts/controls.js";
import { Markdown } from "../parts/markdown.js";
import { Problem, Sentence } from "../parts/text.js";
import { Entry } from "./entry.js";
import { DraftFile } from "./files.js";
import { justSent, unsent, withdraw } from "./outbox.js";
import { useScrolling } from "./scrolling.js";
import { isLocal } from "./sessions.js";
import { Welcome } from "./welcome.js";

export function Messages({ scrollback, draft, isWorking, isWritable, showNewest }) {
  const { session, at } = scrollback;
  const loaded = useShared(scrollback);
  const entries = loaded?.entries ?? [];
  const outgoing = useOutgoing(session, loaded?.end ?? 0);
  const { box, onScroll, isAway, toEnd } = useScrolling(entries[0]?.id, at);
  useEffect(() => {
    if (outgoing.length && !at) toEnd();
  }, [outgoing.at(-1)?.id]);

  const isAtRest = isWritable && !loaded?.working && !loaded?.later && !outgoing.length;
  const last = isAtRest && isLocal(session) ? lastExchange(entries) : {};
  const [stored, waiting] = useMemo(
    () => [false, true].map((waits) => drawn(entries, waits, { session, at, last })),
    [entries, last.question],
  );
  const isEmpty = loaded && !loaded.error && !entries.length && !loaded.earlier;
  return html`
    <div class="messages">
      <div ref=${box} class="scrolls" tabindex="0" role="region" aria-label="Messages"
        onScroll=${onScroll}>
        <div class="column">
          ${loaded?.earlier && html`
            <${LoadMore} key=${`before ${loaded.start}`} load=${scrollback.loadEarlier}>
              Earlier messages
            <//>
          `}
          ${isEmpty && !outgoing.length && html`<${Welcome} draft=${draft} />`}
          ${stored}
          ${loaded?.later && html`
            <${LoadMore} key=${`after ${loaded.end}`} load=${scrollback.loadLater}>
              Later messages
            <//>
          `}
          ${loaded && !loaded.later && html`
            <${Streaming} session=${session} spoke=${loaded.spoke} isWorking=${isWorking} />
          `}
          ${waiting}
          ${outgoing.map((each) => html`
            <${Outgoing} key=${each.id} message=${each} draft=${draft} />
          `)}
          <${Problem} error=${loaded?.error} />
        </div>
      </div>
      ${(isAway || loaded?.later) && html`
        <${IconButton} class="round to-end" icon="down" label="Go to the newest"
          onClick=${at ? showNewest : toEnd} />
      `}
    </div>
  `;
}

function useOutgoing(session, loadedThrough) {
  const sent = useShared(justSent);
  const waiting = useShared(unsent).filter((each) => !sent.some((other) => other.id === each.id));
  const notShownYet = sent.filter((each) => each.seq > loadedThrough);
  return [...notShownYet, ...waiting].filter((each) => each.session === session);
}

function drawn(entries, waits, { session, at, last }) {
  const rows = [];
  let lastDay = "";
  for (const entry of entries) {
    const day = new Date(entry.ts).toDateString();
    const isNewDay = day !== lastDay;
    lastDay = day;
    if (Boolean(entry.waiting) !== waits) continue;
    if (isNewDay) rows.push(html`<p key="day ${entry.id}" class="day">${dayName(entry.ts)}</p>`);
    const isLast = entry.id === last.question || entry.id === last.answer;
    rows.push(html`<${Entry} key=${entry.id} entry=${entry} session=${session}
      isTarget=${entry.id === at} question=${isLast && last.question} />`);
  }
  return rows;
}

// The ids of the owner's last message and its answer, unless something has closed that exchange.
function lastExchange(entries) {
  const isAnswer = (entry) => ["agent.result", "agent.error"].includes(entry.type);
  const counts = (entry) => !entry.command || entry.command === "remember";
  const question = entries.findLast((entry) => {
    return entry.type === "session.cleared" || (entry.type === "channel.message" && counts(entry));
  });
  const answer = entries.findLast((entry) => isAnswer(entry) && counts(entry));
  if (question?.type !== "channel.message" || question.origin !== "owner") return {};
  return { question: question.id, answer: answer?.seq > question.seq ? answer.id : "" };
}

// Streamed words show until the conversation has stored them.
function Streaming({ session, spoke, isWorking }) {
  const latest = useShared(streams)[session];
  const stream = latest?.after >= spoke ? latest : {};
  return html`
    ${stream.text && html`
      <div class="entry reply streaming"><${Markdown} text=${stream.text} /></div>
    `}
    <div role="status">
      ${isWorking && html`
        <p class=${stream.text ? "unseen" : "working"}>
          <span class="pulse" /><span><${Sentence} text=${stream.note ?? "Working"} /></span>
        </p>
      `}
    </div>
  `;
}

function Outgoing({ message, draft }) {
  const isAway = ["away", "signed out"].includes(useShared(connection));
  const isHeld = isAway && !message.seq;
  const takeBack = async () => {
    await draft.takeBack(message);
    await withdraw(message);
  };
  return html`
    <div class="entry said owner outgoing">
      ${message.files.length > 0 && html`
        <div class="files">${message.files.map((file) => html`<${DraftFile} file=${file} />`)}</div>
      `}
      ${message.text && html`<p class="bubble">${message.text}</p>`}
      <div class="under shown">
        ${message.refusal && html`
          <span class="removed" role="alert">Not sent. ${message.refusal}</span>
        `}
        ${isHeld && !message.refusal && "Waiting to send"}
        ${(isHeld || message.refusal) && html`
          <${Action} class="quiet" run=${takeBack}>Take back<//>
        `}
      </div>
    </div>
  `;
}
