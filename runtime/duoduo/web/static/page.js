// The frame: the side bar, and the view that the address names.

import { Chat } from "./chat/chat.js";
import { startSending } from "./chat/outbox.js";
import { currentSession } from "./chat/sessions.js";
import { startFollowing } from "./core/live.js";
import { place } from "./core/place.js";
import { html, render, useEffect, useShared, useState } from "./core/ui.js";
import { Notices } from "./frame/notices.js";
import { startNotifying } from "./frame/notifications.js";
import { SideBar } from "./frame/side_bar.js";
import { IconButton } from "./parts/controls.js";
import { Overlays, toast } from "./parts/dialogs.js";
import { Settings } from "./settings/settings.js";
import { Memory } from "./views/memory.js";
import { Now } from "./views/now.js";
import { Routines } from "./views/routines.js";
import { Spine } from "./views/spine.js";
import { Subconscious } from "./views/subconscious.js";
import { Usage } from "./views/usage.js";

const VIEWS = new Map(
  Object.entries({
    chat: Chat,
    now: Now,
    memory: Memory,
    routines: Routines,
    subconscious: Subconscious,
    spine: Spine,
    usage: Usage,
    settings: Settings,
  }),
);

function Frame() {
  const here = useShared(place);
  const view = VIEWS.has(here.view) ? here.view : "chat";
  const session = view === "chat" ? currentSession(here.query) : "";
  const [isMenuOpen, setMenuOpen] = useState(false);
  useEffect(() => setMenuOpen(false), [here]);
  const closeMenu = () => setMenuOpen(false);
  return html`
    <${SideBar} views=${[...VIEWS.keys()]} view=${view} session=${session}
      isOpen=${isMenuOpen} onClose=${closeMenu} />
    <main data-view=${view} inert=${isMenuOpen}>
      <div class="menu-button">
        <${IconButton} icon="menu" label="Menu" onClick=${() => setMenuOpen(true)} />
      </div>
      <${VIEWS.get(view)} key=${`${view} ${session}`} session=${session} query=${here.query}
        notices=${html`<${Notices} view=${view} />`} />
    </main>
    <${Overlays} />
  `;
}

addEventListener("unhandledrejection", (event) => toast(event.reason.message));
startFollowing();
startSending();
startNotifying();
render(html`<${Frame} />`, document.body);
