// A conversation's title, with renaming and archiving.

import { operate } from "../core/daemon.js";
import { html, useState } from "../core/ui.js";
import { Action, IconButton } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { Field, Form } from "../parts/form.js";
import { Icon } from "../parts/icons.js";
import { Tag } from "../parts/text.js";
import { startConversation } from "./sessions.js";

export function Heading({ session, about }) {
  const [isRenaming, setRenaming] = useState(false);
  const archive = async () => {
    await operate("session archive", { target: session });
    startConversation();
    return { text: "Archived. “Show archived” in the side bar leads back to it." };
  };
  const stopRenaming = () => setRenaming(false);
  const canChange = about?.title && about.writable && !about.archived;
  return html`
    <header class="bar">
      <h1 class="grow" title=${session}>${titleOf(session, about)}</h1>
      ${about?.shared && html`<${Tag} word="others can read this" />`}
      ${canChange && html`
        <${IconButton} icon="edit" label="Rename" onClick=${() => setRenaming(true)} />
        <${Action} class="tool-button" aria-label="Archive" title="Archive" run=${archive}>
          <${Icon} name="archive" />
        <//>
      `}
    </header>
    ${isRenaming && html`<${Rename} session=${session} about=${about} onClose=${stopRenaming} />`}
  `;
}

function titleOf(session, about) {
  if (!about) return html`<span class="unseen">Chat</span>`;
  if (!about.writable && session.startsWith("job:")) return `Runs of ${session.slice(4)}`;
  return about.title || (session.startsWith("web:") ? "New conversation" : session);
}

function Rename({ session, about, onClose }) {
  const rename = ({ name }) => operate("session alias", { target: session, name });
  return html`
    <${Dialog} title="Rename this conversation" onClose=${onClose}>
      <${Form} label="Save" run=${rename} onDone=${onClose}>
        <${Field} label="Name" name="name" defaultValue=${about.title} maxlength="80"
          required=${false} hint="Leave it empty to use the first message." />
      <//>
    <//>
  `;
}
