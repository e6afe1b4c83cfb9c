// Preact with tagged templates, and values that several components share.

import htm from "../vendor/htm.js";
import { useLayoutEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
export { render } from "../vendor/preact.js";
export const html = htm.bind(h);

export class Signal {
  #listeners = new Set();

  // Returns the function that stops listening.
  listen(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  send(value) {
    for (const listener of [...this.#listeners]) listener(value);
  }
}

export class Shared extends Signal {
  constructor(value) {
    super();
    this.value = value;
  }

  set(value) {
    this.value = value;
    this.send(value);
  }
}

export function useShared(shared) {
  const [, redraw] = useState(shared.value);
  useLayoutEffect(() => {
    redraw(shared.value);
    return shared.listen(redraw);
  }, [shared]);
  return shared.value;
}

// `classes("card", { bad: true })` gives "card bad".
export function classes(always, maybe) {
  return [always, ...Object.keys(maybe).filter((name) => maybe[name])].join(" ");
}
