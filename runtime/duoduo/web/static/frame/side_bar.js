// The side bar: the conversations, and the way to each view. On a phone it is a drawer.

import { ConversationList } from "../chat/list.js";
import { startConversation } from "../chat/sessions.js";
import { capitalised } from "../core/format.js";
import { classes, html, useEffect, useRef } from "../core/ui.js";
import { Icon } from "../parts/icons.js";

export function SideBar({ views, view, session, isOpen, onClose }) {
  const newButton = useRef();
  useEffect(() => {
    if (isOpen) newButton.current.focus();
  }, [isOpen]);
  const viewLink = (name) => html`
    <a href="#${name}" aria-current=${name === view ? "page" : undefined}>
      <${Icon} name=${name} />${capitalised(name)}
    </a>
  `;
  const closeOnLink = (event) => event.target.closest("a") && onClose();
  return html`
    <aside class=${classes("side", { open: isOpen })} aria-label="Side bar" onClick=${closeOnLink}
      onKeyDown=${(event) => event.key === "Escape" && onClose()}>
      <div class="row nowrap">
        <span class="brand grow"><img src="/static/icon.svg" alt="" />duoduo</span>
        <button ref=${newButton} class="new" onClick=${startConversation}>
          <${Icon} name="plus" />New
        </button>
      </div>
      <${ConversationList} session=${session} />
      <nav class="views" aria-label="Views">${views.map(viewLink)}</nav>
    </aside>
    ${isOpen && html`<div class="shade" onClick=${onClose} />`}
  `;
}
