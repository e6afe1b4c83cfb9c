// Buttons and lists that behave alike in every view.

import { operate } from "../core/daemon.js";
import { announceChange } from "../core/live.js";
import { html, Signal, useEffect, useRef, useState } from "../core/ui.js";
import { ask, toast } from "./dialogs.js";
import { Icon } from "./icons.js";

const COPIED_MS = 1500;
export const actionBegun = new Signal(); // What an earlier one reported may no longer be true.

// Runs the operation `op` with `values`, or else the function `run`, and then refreshes every tab.
export function Action({ op, values, run, confirm, quietly, disabled, children, ...attributes }) {
  const [isBusy, setBusy] = useState(false);
  const perform = async () => {
    const result = await (run ? run() : operate(op, values));
    const report = result?.report ?? result?.text;
    if (report && !quietly) toast(report);
  };
  const onClick = async (event) => {
    // By the second half of a double click, another row may have moved under the pointer.
    if (isBusy || event.detail > 1) return;
    if (confirm && !(await ask(confirm, event.currentTarget.textContent))) return;
    actionBegun.send();
    setBusy(true);
    await perform().catch((error) => toast(error.message));
    setBusy(false);
    announceChange();
  };
  return html`<button type="button" ...${attributes} disabled=${disabled} aria-busy=${isBusy}
    onClick=${onClick}>${children}</button>`;
}

export function IconButton({ icon, label, ...attributes }) {
  return html`<button type="button" class="tool-button" aria-label=${label} title=${label}
    ...${attributes}><${Icon} name=${icon} /></button>`;
}

export function CopyButton({ text }) {
  const [isCopied, setCopied] = useState(false);
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), COPIED_MS);
  };
  return html`<${IconButton} icon=${isCopied ? "check" : "copy"} label="Copy" onClick=${copy} />`;
}

// A button that also presses itself when it is scrolled near. Give it a new key to arm it again.
export function LoadMore({ load, children }) {
  const button = useRef();
  useEffect(() => {
    const root = button.current.closest(".scrolls");
    const onSight = (sightings) => sightings.at(-1).isIntersecting && load();
    const observer = new IntersectionObserver(onSight, { root, rootMargin: "400px" });
    observer.observe(button.current);
    return () => observer.disconnect();
  }, []);
  return html`<button ref=${button} class="quiet more" onClick=${load}>${children}</button>`;
}

// A list that shows `step` rows at first, and says how many more there are.
export function LongList({ rows, step, empty, children: draw }) {
  const [count, setCount] = useState(step);
  const left = rows.length - count;
  return html`
    <ul class="list">
      ${rows.slice(0, count).map(draw)}
      ${!rows.length && html`<li class="muted">${empty}</li>`}
    </ul>
    ${left > 0 && html`
      <button class="quiet more" onClick=${() => setCount(count + 5 * step)}>
        Show more (${left.toLocaleString("en")} left)
      </button>
    `}
  `;
}

export function valuesOf(form) {
  return Object.fromEntries(new FormData(form));
}
