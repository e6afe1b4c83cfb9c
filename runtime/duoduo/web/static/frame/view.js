// The heading and the scrolling column that every view but the chat has.

import { html, useEffect } from "../core/ui.js";

export function useTitle(title) {
  useEffect(() => {
    document.title = title ? `${title} · duoduo` : "duoduo";
  }, [title]);
}

// A new `place` starts afresh, at the top.
export function View({ title, tools, notices, place, children }) {
  useTitle(title);
  return html`
    <header class="bar"><h1 class="grow">${title}</h1>${tools}</header>
    ${notices}
    <div key=${place} class="scrolls view" tabindex="0" role="region" aria-label=${title}>
      <div class="column">${children}</div>
    </div>
  `;
}
