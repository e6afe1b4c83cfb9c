// What lies over the page: dialogs, questions and passing messages.

import { Shared, html, useLayoutEffect, useRef, useShared } from "../core/ui.js";
import { Icon } from "./icons.js";
import { Sentence } from "./text.js";

const TOAST_MS = 6000;
const question = new Shared(null);
const message = new Shared("");
let toastTimer;

export function toast(text) {
  message.set(text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => message.set(""), TOAST_MS);
}

// Resolves to whether the answer was yes.
export function ask(text, yes) {
  return new Promise((resolve) => question.set({ text, yes, resolve }));
}

export function Dialog({ title, onClose, wide, children }) {
  const element = useRef();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog.showModal();
    dialog.querySelector("input")?.select();
    dialog.querySelector("input")?.focus();
    return () => dialog.close();
  }, []);
  const closeIfOutside = (event) => event.target === element.current && onClose();
  return html`
    <dialog ref=${element} class=${wide && "wide"} aria-label=${title} onCancel=${onClose}
      onMouseDown=${closeIfOutside}>
      <div class="sheet">
        <div class="row nowrap">
          <h2 class="grow">${title}</h2>
          <button class="tool-button" aria-label="Close" onClick=${onClose}>
            <${Icon} name="close" />
          </button>
        </div>
        ${children}
      </div>
    </dialog>
  `;
}

export function Overlays() {
  const asked = useShared(question);
  const text = useShared(message);
  return html`
    ${asked && html`<${Question} ...${asked} />`}
    <div class="toast" role="status">${text && html`<p><${Sentence} text=${text} /></p>`}</div>
  `;
}

function Question({ text, yes, resolve }) {
  const answer = (value) => {
    question.set(null);
    resolve(value);
  };
  // The second half of a double click must not answer the question that the first half raised.
  const agree = (event) => event.detail < 2 && answer(true);
  return html`
    <${Dialog} title="Are you sure?" onClose=${() => answer(false)}>
      <p>${text}</p>
      <div class="row end">
        <button onClick=${() => answer(false)}>Cancel</button>
        <button class="primary" onClick=${agree}>${yes}</button>
      </div>
    <//>
  `;
}
