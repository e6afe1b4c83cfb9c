// Runs in every frame before the page's own scripts. It notes what the DOM does not tell: which
// elements listen to the mouse, and whether the page is still reacting to an action.

const MOUSE_EVENTS = /^(click|dblclick|(mouse|pointer)(down|up|over|enter))$/;
const INPUT_EVENTS = ["click", "keydown", "keyup", "input", "change", "mouseover", "scroll"];
const REACTION_MS = 150; // A timer that is set this soon after an action is taken to be its doing.
const LONGEST_AWAITED_TIMER_MS = 1500;

const listened = new WeakMap(); // An element's mouse events.
const closedRoots = new WeakMap();
const edited = new Set(); // Fields that were typed in or chosen from.
const timers = new Map(); // When each timer that an action set is due.
let lastChange = 0;
let lastInput = -Infinity;

function observeCalls(owner, name, note) {
  owner[name] = new Proxy(owner[name], {
    apply(original, self, given) {
      const result = Reflect.apply(original, self, given);
      note(self, given, result);
      return result;
    },
  });
}

const changes = new MutationObserver(() => {
  lastChange = performance.now();
});
const EVERYTHING = { subtree: true, childList: true, attributes: true, characterData: true };
changes.observe(document, EVERYTHING);

observeCalls(EventTarget.prototype, "addEventListener", (target, [type]) => {
  if (target instanceof Element && MOUSE_EVENTS.test(type)) {
    listened.set(target, `${listened.get(target) ?? ""} ${type}`);
  }
});

observeCalls(Element.prototype, "attachShadow", (host, _, root) => {
  closedRoots.set(host, root);
  changes.observe(root, EVERYTHING);
});

observeCalls(window, "setTimeout", (_, [, delay], id) => {
  if (performance.now() - lastInput < REACTION_MS && delay <= LONGEST_AWAITED_TIMER_MS) {
    timers.set(id, performance.now() + Number(delay));
  }
});
observeCalls(window, "clearTimeout", (_, [id]) => timers.delete(id));

for (const type of INPUT_EVENTS) {
  window.addEventListener(type, () => (lastInput = performance.now()), true);
}
window.addEventListener("input", (event) => edited.add(event.composedPath()[0]), true);

/** For how many milliseconds nothing has happened. Below zero while something is still due. */
function quietFor() {
  if (document.readyState === "loading" || document.getAnimations().some(willEnd)) return -1;
  const last = Math.max(lastChange, ...timers.values());
  if (last < performance.now()) timers.clear();
  return performance.now() - last;
}

function willEnd(animation) {
  return animation.playState === "running" && animation.effect.getComputedTiming().endTime < 2000;
}

function rootOf(element) {
  return element.shadowRoot ?? closedRoots.get(element);
}

function parentOf(node) {
  return node.assignedSlot ?? node.parentElement ?? node.parentNode?.host ?? null;
}

/** The children as they are drawn. */
function childrenOf(element) {
  if (element.localName === "slot" && element.assignedNodes?.().length) {
    return element.assignedNodes();
  }
  if (element.localName === "details" && !element.open) {
    return [...element.querySelectorAll(":scope > summary")];
  }
  return [...(rootOf(element) ?? element).childNodes];
}

function* everyElement(root = document) {
  for (const element of root.querySelectorAll("*")) {
    yield element;
    if (rootOf(element)) yield* everyElement(rootOf(element));
  }
}
