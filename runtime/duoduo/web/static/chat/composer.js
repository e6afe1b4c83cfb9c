// The box in which a message is written.

import { html, useLayoutEffect, useRef, useShared } from "../core/ui.js";
import { Action, IconButton } from "../parts/controls.js";
import { Icon } from "../parts/icons.js";
import { Choices } from "./choices.js";
import { DraftFile } from "./files.js";
import { send } from "./outbox.js";

const hasKeyboard = matchMedia("(pointer: fine), (pointer: none)");

export function Composer({ draft, about, loaded, isWorking, onSend }) {
  const text = useShared(draft.text);
  const files = useShared(draft.files);
  const picker = useRef();
  const submit = () => {
    onSend();
    draft.send();
  };
  const onPick = ({ target }) => {
    draft.attach([...target.files]);
    target.value = "";
  };
  const isEmpty = !text.trim() && !files.length;
  const draftFile = (file) => html`
    <${DraftFile} file=${file} onRemove=${() => draft.detach(file)} />
  `;
  return html`
    <div class="composer">
      ${files.length > 0 && html`<div class="files">${files.map(draftFile)}</div>`}
      <${TextBox} label="Message" placeholder="Message duoduo" value=${text} onEnter=${submit}
        onText=${(value) => draft.write(value)} onPaste=${(event) => pasteFiles(event, draft)} />
      <div class="row nowrap">
        <${IconButton} icon="attach" label="Attach" onClick=${() => picker.current.click()} />
        <input ref=${picker} type="file" multiple hidden onChange=${onPick} />
        ${about && html`<${Choices} session=${draft.session} about=${about} />`}
        <span class="grow" />
        ${isWorking && html`
          <${Action} class="round" aria-label="Stop" title="Stop" op="conversation stop"
            values=${{ key: draft.session }}><${Icon} name="stop" /><//>
        `}
        ${!(isWorking && isEmpty) && html`
          <button class="round primary" aria-label="Send" disabled=${isEmpty} onClick=${submit}>
            <${Icon} name="send" />
          </button>
        `}
      </div>
    </div>
    <div class="meter">
      ${loaded?.window > 0 && html`<${ContextMeter} session=${draft.session} loaded=${loaded} />`}
    </div>
  `;
}

// It grows with its text. Enter sends where there is a keyboard, and Shift+Enter never does.
export function TextBox({ label, value, onText, onEnter, ...attributes }) {
  const box = useRef();
  useLayoutEffect(() => {
    const isInList = document.activeElement.closest(".conversations");
    if (hasKeyboard.matches && !isInList) box.current.focus();
    box.current.setSelectionRange(value.length, value.length);
  }, []);
  const onKeyDown = (event) => {
    const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (isPlainEnter && hasKeyboard.matches) {
      event.preventDefault();
      onEnter();
    }
  };
  return html`
    <div class="text-box" data-text=${value}>
      <textarea ref=${box} rows="1" aria-label=${label} value=${value} onKeyDown=${onKeyDown}
        onInput=${(event) => onText(event.target.value)} ...${attributes} />
    </div>
  `;
}

function ContextMeter({ session, loaded }) {
  const percent = Math.round((100 * loaded.tokens) / loaded.window);
  return html`
    <label>Context ${percent}% <progress value=${loaded.tokens} max=${loaded.window} /></label>
    <${Action} class="quiet" title="Summarise the older part of this conversation"
      run=${() => send(session, "/compact")}>Compact<//>
  `;
}

// A spreadsheet's cells arrive as text and as a picture of themselves. The text is what is meant.
function pasteFiles(event, draft) {
  const { files, types } = event.clipboardData;
  const isRichText = types.includes("text/plain") && types.includes("text/html");
  if (!files.length || isRichText) return;
  event.preventDefault();
  draft.attach([...files]);
}
