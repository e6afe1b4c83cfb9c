// Showing an operation's result, and keeping it up to date.

import { Away, operate } from "./daemon.js";
import { changes, events } from "./live.js";
import { useLayoutEffect, useState } from "./ui.js";

const REMEMBERED = 40;
const lastResults = new Map(); // So that a view that was seen before shows at once.
export const erases = ofType("session.undone", "spine.redacted", "memory.forgotten");
events.listen((event) => erases(event) && lastResults.clear());

// Wraps some work so that it never overlaps itself. Calls that come meanwhile make one more run.
export function oneAtATime(work, pauseMs) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
        await new Promise((resume) => setTimeout(resume, pauseMs));
      }
    } finally {
      isRunning = false;
    }
  };
}

// Calls `refresh` at any change, and at each event that `when` accepts, while the tab is in view.
export function keepFresh(refresh, when) {
  const refreshIfSeen = () => document.hidden || refresh();
  const stops = [
    changes.listen(refreshIfSeen),
    events.listen((event) => when(event) && refreshIfSeen()),
  ];
  return () => stops.forEach((stop) => stop());
}

// Gives `{ data, error }`. `when` says which events outdate it; with `once`, nothing does.
export function useOperation(name, values = {}, options = {}) {
  const { when = () => false, once = false, pauseMs = 300 } = options;
  const call = JSON.stringify([name, values]);
  const [result, setResult] = useState({ data: once ? undefined : lastResults.get(call) });
  useLayoutEffect(() => {
    const leaving = new AbortController();
    const refresh = oneAtATime(async () => {
      if (leaving.signal.aborted) return;
      const next = await attempt(name, values, leaving.signal);
      if (!next || leaving.signal.aborted) return;
      remember(call, next.data);
      setResult(next);
    }, pauseMs);
    const stop = once ? null : keepFresh(refresh, when);
    refresh();
    return () => {
      leaving.abort();
      stop?.();
    };
  }, [call]);
  return result;
}

export function ofType(...starts) {
  return (event) => starts.some((start) => event.type.startsWith(start));
}

// While the daemon is away, what was shown last stays.
async function attempt(name, values, signal) {
  try {
    return { data: await operate(name, values, { signal }) };
  } catch (error) {
    return error instanceof Away ? null : { error };
  }
}

function remember(call, data) {
  lastResults.delete(call);
  lastResults.set(call, data);
  if (lastResults.size > REMEMBERED) lastResults.delete(lastResults.keys().next().value);
}
