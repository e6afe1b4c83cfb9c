// The log: the newest events that fit a filter, live, and older ones on request.

import { Away, operate } from "../core/daemon.js";
import { when } from "../core/format.js";
import { events } from "../core/live.js";
import { keepFresh, oneAtATime } from "../core/loading.js";
import { go, link, linkToMessage } from "../core/place.js";
import { Shared, html, useLayoutEffect, useMemo, useShared, useState } from "../core/ui.js";
import { View } from "../frame/view.js";
import { valuesOf } from "../parts/controls.js";
import { Problem } from "../parts/text.js";

const STEP = 60;
const TYPES = [
  "channel.message", "agent.result", "agent.error", "agent.tool", "agent.notice", "approval",
  "memory", "partition", "model.usage",
];

class Search extends Shared {
  #wanted = STEP;
  #isOver = false;

  constructor(filter) {
    super({ events: [], isSearching: true });
    this.filter = filter;
    this.update = oneAtATime(() => this.#update(), 300);
  }

  follow() {
    const stopRefreshing = keepFresh(this.update, () => true);
    const stopErasing = events.listen((event) => {
      if (event.type === "spine.redacted") this.set({ events: [], isSearching: true });
    });
    this.update();
    return () => {
      this.#isOver = true;
      stopRefreshing();
      stopErasing();
    };
  }

  more = () => {
    this.#wanted = this.value.events.length + 2 * STEP;
    this.set({ ...this.value, isSearching: true });
    this.update();
  };

  async #update() {
    try {
      if (this.value.newest !== undefined) await this.#addNewer();
      while (this.value.isSearching && !this.#isOver) await this.#addOlder();
    } catch (error) {
      if (!(error instanceof Away)) this.set({ ...this.value, error, isSearching: false });
    }
  }

  // A view that is left open keeps no more events than were asked for.
  async #addNewer() {
    const after = this.value.newest;
    const found = await this.#ask({ after, count: this.#wanted });
    if (this.value.newest !== after) return;
    const hasGap = found.reached > after + 1;
    const known = hasGap ? found : this.value;
    const all = hasGap ? found.events : [...found.events, ...this.value.events];
    const kept = all.slice(0, this.#wanted);
    const reached = kept.length < all.length ? kept.at(-1).seq : known.reached;
    this.set({ ...this.value, events: kept, reached, newest: found.newest });
  }

  // It searches on by itself only until it has found something.
  async #addOlder() {
    const { reached: before, events: known, newest } = this.value;
    const found = await this.#ask({ before, count: Math.max(1, this.#wanted - known.length) });
    if (this.value.events !== known) return;
    this.set({
      events: [...known, ...found.events],
      reached: found.reached,
      newest: newest ?? found.newest,
      isSearching: !found.events.length && found.reached > 1,
    });
  }

  #ask(range) {
    return operate("spine search", { ...this.filter, ...range });
  }
}

export function Spine({ query, notices }) {
  const { type = "", session = "", text = "" } = query;
  const search = useMemo(() => new Search({ type, session, text }), [type, session, text]);
  useLayoutEffect(() => search.follow(), [search]);
  const found = useShared(search);
  const none = "No event fits. Everything that happens shows here as it happens.";
  return html`
    <${View} title="Spine" notices=${notices}>
      <${Filter} type=${type} session=${session} text=${text} />
      <${Problem} error=${found.error} />
      <ul class="list events">
        ${found.events.map((event) => html`<${EventRow} key=${event.id} event=${event} />`)}
        ${found.isSearching && html`<li class="muted">Searching…</li>`}
        ${!found.isSearching && !found.events.length && html`<li class="muted">${none}</li>`}
      </ul>
      ${found.reached > 1 && html`
        <button class="quiet more" onClick=${search.more}>Show older events</button>
      `}
    <//>
  `;
}

function Filter({ type, session, text }) {
  const apply = (event) => {
    event.preventDefault();
    go(link("spine", valuesOf(event.currentTarget)));
  };
  return html`
    <form class="row filter" role="search" onSubmit=${apply}>
      <select name="type" aria-label="Type" value=${type}
        onChange=${(event) => event.target.form.requestSubmit()}>
        <option value="">Every type</option>
        ${TYPES.map((name) => html`<option>${name}</option>`)}
      </select>
      <input name="session" defaultValue=${session} placeholder="Part of a key"
        aria-label="Session key" />
      <input name="text" type="search" defaultValue=${text} placeholder="Words or an event id"
        aria-label="Words" />
      <button>Filter</button>
    </form>
  `;
}

function EventRow({ event }) {
  const [isOpen, setOpen] = useState(false);
  const words = event.payload.text ?? event.payload.name ?? "";
  const isSaid = ["channel.message", "agent.result", "agent.error"].includes(event.type);
  return html`
    <li>
      <details class="grow" onToggle=${(toggled) => setOpen(toggled.target.open)}>
        <summary>
          <span class="muted">${when(event.ts)}</span>${" "}<strong>${event.type}</strong>${" "}
          <span class="muted">${event.session_key} · ${event.origin}</span> ${words.slice(0, 160)}
        </summary>
        ${isOpen && html`<pre tabindex="0">${JSON.stringify(event, null, 1)}</pre>`}
        ${isOpen && isSaid && html`
          <a href=${linkToMessage(event.session_key, event.id)}>Open the conversation</a>
        `}
      </details>
    </li>
  `;
}
