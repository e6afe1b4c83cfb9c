// A reply's Markdown. This is the only place where a string becomes HTML.
//
// HTML in the text stays text, and an image becomes a link, so showing a reply fetches nothing.

import { Shared, html, useMemo, useShared } from "../core/ui.js";
import MarkdownIt from "../vendor/markdown-it.js";

const MAX_HIGHLIGHTED_CHARS = 50_000;
const COPIED_MS = 1500;
const highlighter = new Shared(null); // It is large, and loads at the first block of code.
const parser = new MarkdownIt({ html: false, breaks: true, linkify: true });
const { escapeHtml } = parser.utils;

parser.validateLink = (address) => /^(https?|mailto):/i.test(address);
Object.assign(parser.renderer.rules, {
  fence: codeBlock,
  code_block: codeBlock,
  link_open: (tokens, index) => linkStart(tokens[index].attrGet("href")),
  image: imageAsLink,
  table_open: () => '<div class="table" tabindex="0"><table>',
  table_close: () => "</table></div>",
  th_open: cellStart,
  td_open: cellStart,
});

export function Markdown({ text }) {
  const loaded = useShared(highlighter);
  const content = useMemo(() => ({ __html: parser.render(text) }), [text, loaded]);
  return html`<div class="markdown" onClick=${copyCode} dangerouslySetInnerHTML=${content} />`;
}

// The words alone, for a preview. The text may have lost its line ends and been cut anywhere.
export function withoutMarks(text) {
  const unlinked = text.replace(/!?\[([^\]]*)\]\([^)\s]*\)?/g, "$1");
  return unlinked.replace(/```\w*|\*\*|~~|`|(^| )#{1,6}(?= )|\|[-:| ]*/g, "").trim();
}

function linkStart(address) {
  return `<a href="${escapeHtml(address)}" target="_blank" rel="noreferrer">`;
}

function imageAsLink(tokens, index) {
  const address = tokens[index].attrGet("src");
  return `${linkStart(address)}${escapeHtml(tokens[index].content || address)}</a>`;
}

// The page's policy allows no style attribute, so a column's alignment is a class.
function cellStart(tokens, index) {
  const side = tokens[index].attrGet("style")?.replace("text-align:", "") ?? "left";
  return `<${tokens[index].tag} class="align-${side}">`;
}

function codeBlock(tokens, index) {
  const language = tokens[index].info.trim().split(/\s/)[0];
  const copy = '<button type="button" class="quiet" data-copy aria-label="Copy code">Copy</button>';
  const heading = `<div class="code-heading"><span>${escapeHtml(language)}</span>${copy}</div>`;
  const code = highlighted(tokens[index].content, language);
  return `<div class="code">${heading}<pre tabindex="0"><code>${code}</code></pre></div>`;
}

function highlighted(code, language) {
  const loaded = highlighter.value;
  if (language && !loaded) loadHighlighter();
  if (!loaded?.getLanguage(language) || code.length > MAX_HIGHLIGHTED_CHARS) {
    return escapeHtml(code);
  }
  return loaded.highlight(code, { language, ignoreIllegals: true }).value;
}

async function loadHighlighter() {
  const module = await import("../vendor/highlight.js").catch(() => null);
  if (module && !highlighter.value) highlighter.set(module.default);
}

async function copyCode({ target }) {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.closest(".code").querySelector("code").textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), COPIED_MS);
}
