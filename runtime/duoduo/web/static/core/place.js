// The address after the #, which names the view and what it shows.

import { Shared } from "./ui.js";

export const place = new Shared(read());
addEventListener("hashchange", () => place.set(read()));

export function link(view, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `#${view}?${new URLSearchParams(given)}` : `#${view}`;
}

export function linkToMessage(session, eventId) {
  return link("chat", { session, at: eventId });
}

export function go(address) {
  location.hash = address;
  place.set(read());
}

// Without a step in the browser's history.
export function replacePlace(address) {
  history.replaceState(null, "", address);
  place.set(read());
}

function read() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { view: view || "chat", query: Object.fromEntries(new URLSearchParams(query)) };
}
