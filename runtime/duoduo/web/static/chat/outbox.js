// Messages on their way to the daemon. They wait in the browser, files and all, until it has them.

import * as database from "../core/database.js";
import { Away, request, seqOf } from "../core/daemon.js";
import { announceChange, changes, connection } from "../core/live.js";
import { oneAtATime } from "../core/loading.js";
import { Shared } from "../core/ui.js";
import { markUsed } from "./sessions.js";

const TABLE = "outbox";
const SHOWN_AFTER_SENDING_MS = 10_000;
let lastOrder = 0;

export const unsent = new Shared([]); // One with a `refusal` is not tried again.
export const justSent = new Shared([]); // Each stands in for its event until that is shown.

export function startSending() {
  changes.listen(flush);
  flush();
}

// Resolves once the message is safe in the browser.
export async function send(session, text, files = []) {
  lastOrder = Math.max(Date.now(), lastOrder + 1);
  const id = `${lastOrder}-${crypto.randomUUID()}`;
  await database.put(TABLE, id, { id, session, text, files });
  markUsed(session);
  await load();
  flush();
}

export async function withdraw(message) {
  await database.remove(TABLE, message.id);
  await load();
  announceChange();
}

async function load() {
  unsent.set(await database.everything(TABLE));
}

const flush = oneAtATime(() => navigator.locks.request("duoduo outbox", sendWaiting), 0);

async function sendWaiting() {
  await load();
  if (connection.value === "away") return;
  for (const message of unsent.value.filter((each) => !each.refusal)) {
    try {
      noteSent(message, await post(message));
      await database.remove(TABLE, message.id);
    } catch (error) {
      if (error instanceof Away) break;
      await database.put(TABLE, message.id, { ...message, refusal: error.message });
    }
  }
  await load();
}

// A message keeps its id, so one that is sent twice is stored once.
async function post({ id, session, text, files }) {
  const attachments = await Promise.all(files.map(encoded));
  const response = await request("/v1/messages", { id, session, text, attachments });
  const answer = await response.json().catch(() => Promise.reject(new Away()));
  return seqOf(answer.event_id);
}

function noteSent(message, seq) {
  const sent = { ...message, seq };
  justSent.set([...justSent.value, sent]);
  const forget = () => justSent.set(justSent.value.filter((each) => each !== sent));
  setTimeout(forget, SHOWN_AFTER_SENDING_MS);
}

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([file]));
  });
}
