// The system's notifications, for approvals and routines' results.

import { events } from "../core/live.js";
import { go, link } from "../core/place.js";
import { withoutMarks } from "../parts/markdown.js";

export function startNotifying() {
  events.listen((event) => {
    const title = titleFor(event);
    if (title && window.Notification?.permission === "granted") notify(title, event);
  });
}

function titleFor(event) {
  if (event.type === "approval.requested") return "duoduo needs your approval";
  return event.payload.job ? `duoduo: ${event.payload.job}` : "";
}

// The tag makes one notification of those that several tabs raise.
function notify(title, event) {
  const body = withoutMarks(event.payload.text.slice(0, 200));
  new Notification(title, { body, tag: event.id }).onclick = () => {
    go(link("chat", { session: event.session_key }));
    focus();
  };
}
