// What happens in the daemon, as it happens.
//
// A browser opens only six connections to one address. So one tab, the one that holds the lock,
// follows the daemon, and it passes everything on to the others.

import { Away, Refused, SignedOut, batchesOfLines, request } from "./daemon.js";
import { Shared, Signal } from "./ui.js";

const RETRY_MS = 1000;
const POLL_MS = 15_000; // Files that are edited by hand change things with no event.
const tabs = new BroadcastChannel("duoduo");
let isLeader = false;

export const connection = new Shared("connecting"); // Or "connected", "away" or "signed out".
export const events = new Signal();
export const changes = new Signal(); // Anything may have changed.
// By session: the words of the latest model call, and the event after which they began.
export const streams = new Shared({});

export function announceChange() {
  publish({ kind: "change" });
}

export function startFollowing() {
  tabs.onmessage = ({ data }) => take(data);
  tabs.postMessage({ kind: "hello" });
  navigator.locks.request("duoduo feed", lead);
  addEventListener("focus", () => changes.send());
  document.addEventListener("visibilitychange", () => changes.send());
  setInterval(() => changes.send(), POLL_MS);
}

function publish(message) {
  tabs.postMessage(message);
  take(message);
}

function take(message) {
  switch (message.kind) {
    case "hello":
      if (isLeader) tabs.postMessage(stateMessage(connection.value, streams.value));
      break;
    case "state":
      streams.set(message.streams);
      if (message.state !== connection.value) connection.set(message.state);
      if (message.state === "connected") changes.send();
      break;
    case "events":
      for (const event of message.events) takeEvent(event);
      break;
    case "change":
      changes.send();
  }
}

function stateMessage(state, known = {}) {
  return { kind: "state", state, streams: known };
}

function takeEvent(event) {
  const stream = streams.value[event.session_key];
  const setStream = (value) => streams.set({ ...streams.value, [event.session_key]: value });
  if (event.type === "agent.delta") {
    const begun = stream?.isOpen ? stream : { text: "", after: event.seq, isOpen: true };
    setStream({ ...begun, text: begun.text + event.payload.text });
  } else if (event.type === "agent.retry") {
    setStream({ text: "", after: event.seq, note: event.payload.text });
  } else {
    if (event.ends_stream && stream) setStream({ ...stream, isOpen: false });
    events.send(event);
  }
}

async function lead() {
  isLeader = true;
  while (true) {
    const state = await followUntilCut();
    if (state !== connection.value) publish(stateMessage(state));
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

async function followUntilCut() {
  try {
    const response = await request("/live");
    publish(stateMessage("connected"));
    for await (const lines of batchesOfLines(response)) {
      const data = lines.filter((line) => line.startsWith("data:"));
      publish({ kind: "events", events: data.map((line) => JSON.parse(line.slice(5))) });
    }
  } catch (error) {
    if (error instanceof SignedOut) return "signed out";
    if (!(error instanceof Away || error instanceof Refused)) reportError(error);
  }
  return "away";
}
