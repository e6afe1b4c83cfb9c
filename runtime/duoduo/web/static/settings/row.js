// One thing that can be set up: its state, and its forms once it is unfolded.

import { html, useState } from "../core/ui.js";
import { Icon } from "../parts/icons.js";
import { Tag } from "../parts/text.js";

export function SettingRow({ name, detail, state, children }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <li class="stack setting">
      <details onToggle=${(event) => setOpen(event.target.open)}>
        <summary>
          <span class="grow">
            <strong>${name}</strong><span class="muted small block">${detail}</span>
          </span>
          <${Tag} word=${state} />
          <${Icon} name="unfold" />
        </summary>
        ${isOpen && html`<div class="unfolded">${children}</div>`}
      </details>
    </li>
  `;
}
