// The part of a conversation that has been loaded, which grows at both ends.

import { Away, operate, seqOf } from "../core/daemon.js";
import { connection, events } from "../core/live.js";
import { erases, keepFresh, oneAtATime } from "../core/loading.js";
import { Shared } from "../core/ui.js";
import { isLocal } from "./sessions.js";

const PAUSE_MS = 30;
const REMEMBERED = 12;
const FIRST_EVENTS = 30; // About a screenful, so that a long conversation opens like a short one.
const EARLIER_EVENTS = 120;
const lastShown = new Map(); // By session, so that going back to one shows it at once.
events.listen((event) => erases(event) && lastShown.clear());

export class Scrollback extends Shared {
  #isStale = true; // What is loaded cannot be built on.
  #wantsEarlier = false;
  #wantsLater = false;

  // `at` is the id of an event to open at.
  constructor(session, at) {
    super(at ? undefined : lastShown.get(session));
    this.session = session;
    this.at = at;
    this.update = oneAtATime(() => this.#update(), PAUSE_MS);
  }

  // Returns the function that stops following.
  follow() {
    const stopWatching = connection.listen((state) => (this.#isStale ||= state === "away"));
    const stopRefreshing = keepFresh(this.update, (event) => this.#concerns(event));
    this.update();
    return () => {
      stopWatching();
      stopRefreshing();
    };
  }

  loadEarlier = () => {
    this.#wantsEarlier = true;
    this.update();
  };

  loadLater = () => {
    this.#wantsLater = true;
    this.update();
  };

  #concerns(event) {
    const isHere = event.session_key === this.session;
    if (erases(event) && (isHere || event.type !== "session.undone")) {
      this.#isStale = true;
      return true;
    }
    return isHere && event.type !== "model.usage";
  }

  async #update() {
    try {
      if (this.#isStale) await this.#loadAfresh();
      else await this.#extend();
      await this.#markRead();
    } catch (error) {
      if (!(error instanceof Away)) this.set({ entries: [], ...this.value, error });
    }
  }

  async #loadAfresh() {
    this.#isStale = false;
    try {
      const after = this.at ? seqOf(this.at) - 1 : undefined;
      this.set(await this.#read({ after, count: FIRST_EVENTS }));
    } catch (error) {
      this.#isStale = true;
      throw error;
    }
    if (!this.at) remember(this.session, this.value);
  }

  async #extend() {
    if (this.#wantsEarlier && this.value.earlier) {
      const older = await this.#read({ before: this.value.start, count: EARLIER_EVENTS });
      const entries = [...older.entries, ...this.value.entries];
      this.set({ ...this.value, entries, start: older.start, earlier: older.earlier });
    }
    this.#wantsEarlier = false;
    if (this.#wantsLater || !this.value.later) {
      this.#wantsLater = false;
      this.set(joined(this.value, await this.#read({ after: this.value.end, count: 0 })));
      if (!this.at) remember(this.session, this.value);
    }
  }

  async #markRead() {
    const { unread, later, end } = this.value;
    if (unread && !later && !document.hidden && isLocal(this.session)) {
      await operate("conversation read", { key: this.session, through: end });
    }
  }

  #read(range) {
    return operate("conversation stretch", { key: this.session, ...range });
  }
}

// The newer stretch replaces whatever it overlaps, such as a turn that has gone on since.
function joined(loaded, newer) {
  if (newer.start <= loaded.start) return newer;
  const kept = loaded.entries.filter((entry) => entry.seq < newer.start);
  const isSame = kept.length === loaded.entries.length && !newer.entries.length;
  const entries = isSame ? loaded.entries : [...kept, ...newer.entries];
  return { ...newer, entries, start: loaded.start, earlier: loaded.earlier };
}

function remember(session, loaded) {
  lastShown.delete(session);
  lastShown.set(session, { ...loaded, entries: loaded.entries.slice(-FIRST_EVENTS) });
  if (lastShown.size > REMEMBERED) lastShown.delete(lastShown.keys().next().value);
}
