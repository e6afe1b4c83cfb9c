// Line icons on a grid of 24.

import { html } from "../core/ui.js";

const CIRCLE = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
const PATHS = {
  again: "M19 8a8 8 0 1 0 1 5M20 3v5h-5",
  archive: "M3 5h18v4H3zM5 9v10h14V9M10 13h4",
  attach: "M17 8v8a5 5 0 0 1-10 0V7a3.3 3.3 0 0 1 6.6 0v9a1.6 1.6 0 0 1-3.2 0V8",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  check: "M5 13l4 4L19 7",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  down: "M12 5v14M6 13l6 6 6-6",
  edit: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  folder: "M3 6h6l2 2h10v11H3z",
  memory: "M6 3h12v18l-6-4-6 4z",
  menu: "M4 7h16M4 12h16M4 17h16",
  model: "M12 3l2 7 7 2-7 2-2 7-2-7-7-2 7-2z",
  now: "M3 12h4l3-7 4 14 3-7h4",
  plus: "M12 5v14M5 12h14",
  routines: `${CIRCLE}M12 7v5l3 2`,
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  send: "M12 19V5M6 11l6-6 6 6",
  settings: "M4 7h16M4 17h16M9 4v6M15 14v6",
  spine: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  stop: "M8 8h8v8H8z",
  subconscious: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  unfold: "M9 6l6 6-6 6",
  usage: "M6 20v-7M12 20V4M18 20V9",
};

export function Icon({ name }) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true">
    <path d=${PATHS[name]} />
  </svg>`;
}
