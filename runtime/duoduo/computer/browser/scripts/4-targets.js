// What an action would touch, and what it would send.

const GRID = [0.5, 0.25, 0.75, 0.08, 0.92];
const MAX_BESIDE = 300;

function elementAt(x, y) {
  let found = document.elementFromPoint(x, y);
  while (found && rootOf(found)) {
    const deeper = rootOf(found).elementFromPoint(x, y);
    if (!deeper || deeper === found) break;
    found = deeper;
  }
  return found;
}

function focused() {
  let found = document.activeElement;
  while (found && rootOf(found)?.activeElement) found = rootOf(found).activeElement;
  return found;
}

function* selfAndAbove(element) {
  for (let level = element; level; level = parentOf(level)) yield level;
}

const rowOf = (element) => known.get(refs.get(element));

/** The control that a click on an element goes to. */
function controlOf(element) {
  const above = [...selfAndAbove(element)];
  const isListed = (each) => rowOf(each) && !/scrollable|dialog/.test(rowOf(each).role);
  return above.find((each) => isListed(each) || properRole(each)) ?? element;
}

/** The innermost visible element with these words. */
function withText(text) {
  const wanted = tidy(text).toLowerCase();
  const wordsOf = (element) => tidy(element.textContent).toLowerCase();
  const holders = [...everyElement()].filter(
    (each) => wordsOf(each).includes(wanted) && isDrawn(each),
  );
  const innermost = holders.filter((each, index) => !each.contains(holders[index + 1] ?? null));
  const exact = innermost.filter((each) => wordsOf(each) === wanted);
  const found = exact.length ? exact : innermost;
  return found.length === 1 ? found[0] : null;
}

/** Where on the page a position is in the window, once it has been scrolled to. */
function bringIntoView([x, y]) {
  const isOutside =
    y < scrollY || y >= scrollY + innerHeight || x < scrollX || x >= scrollX + innerWidth;
  if (isOutside)
    scrollTo({ left: x - innerWidth / 2, top: y - innerHeight / 2, behavior: "instant" });
  return [x - scrollX, y - scrollY];
}

function find({ ref, text, position }) {
  if (ref) return known.get(ref)?.element.isConnected ? known.get(ref).element : null;
  if (position) return elementAt(...bringIntoView(position));
  return text ? withText(text) : focused();
}

/** A point at which a click reaches the element itself, and no other control inside or over it. */
function freePoint(element) {
  for (const box of element.getClientRects()) {
    for (const down of GRID) {
      for (const across of GRID) {
        const point = [box.x + box.width * across, box.y + box.height * down];
        if (reaches(elementAt(...point), element)) return point;
      }
    }
  }
  return null;
}

function reaches(hit, element) {
  if (!hit || ![...selfAndAbove(hit)].includes(element)) return false;
  const isPlain = controlOf(hit) === hit && !rowOf(hit) && !properRole(hit);
  return isPlain || controlOf(hit) === controlOf(element);
}

function aim(element, position) {
  if (position) return bringIntoView(position);
  if (freePoint(element) && isWhollyInView(element)) return freePoint(element);
  element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  return freePoint(element);
}

function isWhollyInView(element) {
  const box = element.getBoundingClientRect();
  return box.top >= 0 && box.bottom <= innerHeight;
}

function whatCovers(element) {
  const box = element.getBoundingClientRect();
  const hit = elementAt(box.x + box.width / 2, box.y + box.height / 2);
  if (!hit) return "the edge of the page";
  const cover = controlOf(hit);
  const name = rowOf(cover)?.name || tidy(textBesideFields(cover)).slice(0, 80) || hint(cover);
  return `${name || cover.localName} ${refs.get(cover) ?? ""}`.trim();
}

function sentValue(field) {
  if (field.localName === "select") return [...field.selectedOptions].map((each) => each.value);
  if (field.type === "checkbox" || field.type === "radio")
    return field.checked ? [field.value] : [];
  return [field.type === "hidden" || field.localName === "button" ? field.value : valueOf(field)];
}

/** A form's fields. Where there is no form, a script may send anything that was entered. */
function fieldsOf(form, submitter) {
  const entered = [...edited].filter((field) => field.isConnected);
  const inForm = [...everyElement()].filter((each) => each.form === form && isField(each));
  const isSent = (field) => properRole(field) !== "button" && !field.matches(":disabled");
  const fields = (form ? inForm : entered).filter(isSent).flatMap(describeField);
  if (submitter?.name) fields.push({ label: submitter.name, value: submitter.value });
  return fields;
}

function describeField(field) {
  const hidden = field.type === "hidden";
  const label = (hidden ? "" : fieldName(field)) || field.name || hint(field);
  if (isSecret(field)) return [{ label, value: "", secret: true }];
  const shown = field.localName === "select" ? valueOf(field) : "";
  return sentValue(field).map((value) => ({ label, value, hidden, shown }));
}

/** The words around a control, which say what it applies to: a row, a total, a question. */
function beside(element) {
  let text = "";
  for (const level of selfAndAbove(parentOf(element))) {
    const around = tidy(level.innerText);
    const holdsSecret = [...level.querySelectorAll("[contenteditable]")].some(isSecret);
    if (around.length > MAX_BESIDE || holdsSecret) break;
    text = around;
    if (level.matches("tr, li, form, dialog, article")) break;
  }
  return text;
}

function destination(form, submitter) {
  const action = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  return URL.parse(action || location.href, document.baseURI)?.href ?? "";
}

function describe(element, { position, pointing }) {
  const control = controlOf(element);
  const field = control.closest("label")?.control ?? control;
  const button = field.closest("button, input");
  const submits = Boolean(button?.form) && /^(submit|image)$/.test(button.type);
  const submitter = submits ? button : null;
  const form = field.form ?? field.closest("form");
  const row = rowOf(control);
  const point = pointing ? aim(element, position) : null;
  const box = element.getBoundingClientRect();
  const isTop = control.matches("html, body");
  const ownWords =
    isTop || isSecret(field) ? "" : tidy(textBesideFields(element)).slice(0, MAX_NAME);
  return JSON.stringify({
    ref: refs.get(control) ?? "",
    role: row?.role ?? (properRole(field) || (isTop ? "page" : "text")),
    name: (control === element || properRole(control) ? row?.name : ownWords) ?? ownWords,
    hint: row?.hint ?? "",
    around: rowOf(controlOf(parentOf(control) ?? control))?.name ?? "",
    secret: isSecret(field),
    editable: field.matches(":read-write") || field.matches("input[type=range], input[type=color]"),
    inputType: field.localName === "input" ? field.type : field.localName,
    submits,
    link: control.closest("a[href]")?.href?.toString() ?? "",
    destination: form ? destination(form, submitter) : "",
    fields: fieldsOf(form, submitter),
    beside: beside(control),
    offset: point && [point[0] - box.x - element.clientLeft, point[1] - box.y - element.clientTop],
    cover: pointing && !point ? whatCovers(element) : "",
    place: place(element),
    colours: colours(element),
  });
}

function colours(element) {
  const style = getComputedStyle(element);
  return [hex(style.color), hex(style.backgroundColor)].filter(Boolean).join(" on ");
}

/** The names under which this frame's fields travel, and the boxes that no picture may show. */
function survey() {
  const fields = [...everyElement()].filter((each) => isField(each) || each.isContentEditable);
  const secret = fields.filter(isSecret);
  const names = (some) => some.flatMap((each) => each.name || []);
  const boxes = secret.map((each) => each.getBoundingClientRect());
  return JSON.stringify({
    names: names([...fields, ...document.querySelectorAll("button")]),
    secretNames: names(secret),
    secretBoxes: boxes.map((box) => [box.x, box.y, box.width, box.height]),
  });
}

/** Scroll an element's own content, or else the page's. An empty direction goes to the element. */
function scroll(element, direction) {
  if (!direction) return element.scrollIntoView({ block: "start", behavior: "instant" });
  const start = element ?? elementAt(innerWidth / 2, innerHeight / 2);
  const page = document.scrollingElement;
  const pageScrolls = !element && page.scrollHeight > innerHeight + 4;
  const inner = [...selfAndAbove(start)].find((each) =>
    scrollsInside(each, getComputedStyle(each)),
  );
  const scroller = pageScrolls ? page : (inner ?? page);
  const moves = {
    down: { top: scroller.clientHeight * 0.9 },
    up: { top: scroller.clientHeight * -0.9 },
    bottom: { top: scroller.scrollHeight },
    top: { top: -scroller.scrollHeight },
    right: { left: scroller.clientWidth * 0.9 },
    left: { left: scroller.clientWidth * -0.9 },
  };
  scroller.scrollBy({ ...moves[direction], behavior: "instant" });
}

function selectAll(field) {
  field.focus();
  if (field.select) field.select();
  else getSelection().selectAllChildren(field);
}

/** Select some words inside an element, as a drag across them would. False if they are not there. */
function highlight(element, text) {
  if (element.setSelectionRange) {
    const start = element.value.indexOf(text);
    element.focus();
    if (start >= 0) element.setSelectionRange(start, start + text.length);
    return start >= 0;
  }
  const pattern = tidy(text)
    .replace(/[.*+?^${}()|[\]\\]/g, "\\$&")
    .replaceAll(" ", "\\s+");
  const found = new RegExp(pattern, "i").exec(element.textContent);
  if (!found) return false;
  element.focus();
  const end = found.index + found[0].length;
  getSelection().setBaseAndExtent(
    ...boundary(element, found.index + 1, -1),
    ...boundary(element, end, 0),
  );
  return true;
}

/** The text node that holds an element's nth character, and the offset after it plus `shift`. */
function boundary(element, count, shift) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && count > walker.currentNode.length) count -= walker.currentNode.length;
  return [walker.currentNode, count + shift];
}

Object.defineProperty(window, Symbol.for("duoduo"), {
  value: Object.freeze({ quietFor, outline, find, describe, survey, scroll, selectAll, highlight }),
});
