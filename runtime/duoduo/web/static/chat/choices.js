// The model and the folder of one conversation.

import { operate } from "../core/daemon.js";
import { lastPart } from "../core/format.js";
import { useOperation } from "../core/loading.js";
import { html, useState } from "../core/ui.js";
import { Action } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { Field, Form } from "../parts/form.js";
import { Icon } from "../parts/icons.js";
import { Problem } from "../parts/text.js";

export function Choices({ session, about }) {
  const [Open, setOpen] = useState(null);
  const chip = (icon, label, value, dialog) => html`
    <button type="button" class="chip" aria-label="${label}: ${value}" title=${label}
      onClick=${() => setOpen(() => dialog)}>
      <${Icon} name=${icon} /><span>${value}</span>
    </button>
  `;
  return html`
    ${chip("model", "Model", about.model, ModelDialog)}
    ${chip("folder", "Project folder", lastPart(about.folder) || "Workspace", FolderDialog)}
    ${Open && html`<${Open} session=${session} about=${about} onClose=${() => setOpen(null)} />`}
  `;
}

function ModelDialog({ session, about, onClose }) {
  const { data, error } = useOperation("conversation models", { key: session }, { once: true });
  const [typed, setTyped] = useState("");
  const choose = async (value) => {
    await operate("conversation open", { key: session });
    await operate("session model", { target: session, value });
    onClose();
  };
  const fitting = (data ?? []).filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
  const option = (value, label) => html`
    <${Action} key=${value} class="option" run=${() => choose(value)}>
      <span class="grow">${label}</span>${value === about.model && html`<${Icon} name="check" />`}
    <//>
  `;
  return html`
    <${Dialog} title="Model for this conversation" onClose=${onClose}>
      <${Field} label="Find a model, or type its id" required=${false} value=${typed}
        onInput=${(event) => setTyped(event.target.value.trim())} />
      <${Problem} error=${error} />
      <div class="options">
        ${about.own_model && option("reset", "The usual model")}
        ${fitting.map((name) => option(name, name))}
        ${typed && !fitting.includes(typed) && option(typed, `Use “${typed}”`)}
      </div>
      <p class="muted small">Another service is connected in <a href="#settings">Settings</a>.</p>
    <//>
  `;
}

function FolderDialog({ session, about, onClose }) {
  const { data: known } = useOperation("conversation folders", {}, { once: true });
  const choose = async ({ path }) => {
    await operate("conversation folder", { key: session, path });
    onClose();
  };
  const option = (path, label) => html`
    <${Action} key=${path} class="option" run=${() => choose({ path })}>
      <${Icon} name="folder" /><span class="grow">${label}</span>
      ${path === about.folder && html`<${Icon} name="check" />`}
    <//>
  `;
  return html`
    <${Dialog} title="Project folder" onClose=${onClose}>
      <div class="options">
        ${option("", "duoduo’s own workspace")}
        ${known?.map((path) => option(path, path))}
      </div>
      <${Form} label="Use this folder" run=${choose}>
        <${Field} label="Another folder" name="path" placeholder="~/projects/garden"
          defaultValue=${about.folder} hint="Its path on the machine where duoduo runs." />
      <//>
    <//>
  `;
}
