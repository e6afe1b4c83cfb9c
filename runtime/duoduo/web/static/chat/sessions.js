// Which conversation this tab shows, and beginning another.

import { go, link } from "../core/place.js";

export function currentSession(query) {
  const key = query.session || sessionStorage.session || localStorage.session || "web:main";
  sessionStorage.session = key;
  localStorage.session = key;
  return key;
}

// A new conversation is listed only once it has a message. Until then New leads back to it, so
// that its draft is not lost.
export function startConversation() {
  const day = new Date().toISOString().slice(0, 10);
  sessionStorage.unused ??= `web:${day}-${crypto.randomUUID().slice(0, 8)}`;
  go(link("chat", { session: sessionStorage.unused }));
  document.querySelector(".composer textarea")?.focus();
}

export function markUsed(key) {
  if (sessionStorage.unused === key) sessionStorage.removeItem("unused");
}

// A chat app's replies are its own to deliver, and its messages its own to edit.
export function isLocal(key) {
  return /^(web|stdio|inbox):/.test(key);
}
