// Small pieces of text. None of them ever turns a string into HTML.

import { html } from "../core/ui.js";
import { capitalised } from "../core/format.js";
import { useOperation } from "../core/loading.js";

const ADDRESS = /(https?:\/\/[^\s<>"]*[^\s<>".,;:!?)])/;

// A sentence from the daemon, in which `backticks` mark a command.
export function Sentence({ text }) {
  const parts = text.split(/`([^`\n]+)`/);
  return parts.map((part, index) => (index % 2 ? html`<code>${part}</code>` : linked(part)));
}

export function linked(text) {
  const toLink = (part) => html`<a href=${part} target="_blank" rel="noreferrer">${part}</a>`;
  return text.split(ADDRESS).map((part, index) => (index % 2 ? toLink(part) : part));
}

// A conversation's title, in place of its key.
export function Title({ session }) {
  const { data: about } = useOperation("conversation about", { key: session }, { once: true });
  return about?.title || session;
}

export function Tag({ word }) {
  if (!word) return null;
  const name = word.replaceAll(" ", "_");
  return html`<span class="tag is-${name}">${capitalised(word.replaceAll("_", " "))}</span>`;
}

export function Empty({ title, children }) {
  return html`<div class="empty"><strong>${title}</strong><p>${children}</p></div>`;
}

export function Problem({ error }) {
  if (!error) return null;
  return html`<p class="card bad" role="alert"><${Sentence} text=${error.message} /></p>`;
}

export function Excerpt({ hit }) {
  return html`${hit.before}${hit.match && html`<mark>${hit.match}</mark>`}${hit.after}`;
}
