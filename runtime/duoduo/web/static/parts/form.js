// A form that runs something, and shows its progress and then its result or its refusal.

import { announceChange } from "../core/live.js";
import { html, useEffect, useRef, useState } from "../core/ui.js";
import { actionBegun, valuesOf } from "./controls.js";
import { Problem, Sentence } from "./text.js";

// `run` takes the fields' values and `{ onProgress, signal }`. Leaving the form cancels it.
// `also` stands beside its button.
export function Form({ label, run, onDone, plain, also, children }) {
  const [state, setState] = useState({});
  const running = useRef();
  useEffect(() => () => running.current?.abort(), []);
  useEffect(() => actionBegun.listen(() => setState((old) => (old.isBusy ? old : {}))), []);

  const onSubmit = async (event) => {
    event.preventDefault();
    if (state.isBusy) return;
    const form = event.currentTarget;
    const progress = [];
    const onProgress = (line) => {
      progress.push(line);
      setState({ isBusy: true, progress: progress.join("\n") });
    };
    running.current = new AbortController();
    const { signal } = running.current;
    actionBegun.send();
    setState({ isBusy: true });
    try {
      const result = await run(valuesOf(form), { onProgress, signal });
      form.reset(); // A secret does not stay on the screen.
      setState({ text: result?.text });
      onDone?.(result);
    } catch (error) {
      setState(signal.aborted ? {} : { error });
    }
    announceChange();
  };

  const cancel = () => running.current.abort();
  return html`
    <form class="form" onSubmit=${onSubmit}>
      ${children}
      <div class="row">
        <button class=${plain ? "" : "primary"} aria-busy=${state.isBusy}>${label}</button>
        ${also}
        ${state.progress && html`<button type="button" onClick=${cancel}>Cancel</button>`}
      </div>
      <div role="status">
        ${state.progress && html`
          <pre class="progress"><${Sentence} text=${state.progress} /></pre>
        `}
        ${state.text && html`<p class="card good"><${Sentence} text=${state.text} /></p>`}
      </div>
      <${Problem} error=${state.error} />
    </form>
  `;
}

export function Field({ label, hint, optional, secret, ...attributes }) {
  return html`
    <label class="field">
      <span>${label}${optional && html` <span class="muted">(optional)</span>`}</span>
      <input type=${secret ? "password" : "text"} required=${!optional} spellcheck=${false}
        autocomplete=${secret ? "new-password" : "off"} autocapitalize="none" ...${attributes} />
      ${hint && html`<span class="muted small"><${Sentence} text=${hint} /></span>`}
    </label>
  `;
}
