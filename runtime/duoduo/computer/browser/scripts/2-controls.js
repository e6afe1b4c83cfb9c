// What one element is: its role, its name and its state.

const words = (text) => new Set(text.split(" "));
const CONTROL_ROLES = words(
  "button link checkbox radio switch tab menuitem menuitemcheckbox menuitemradio option " +
    "treeitem slider spinbutton combobox textbox searchbox",
);
const TYPED_ROLES = words("textbox searchbox spinbutton combobox");
const TAG_ROLES = { button: "button", summary: "button", select: "select", textarea: "textbox" };
const INPUT_ROLES = {
  button: "button",
  submit: "button",
  reset: "button",
  image: "button",
  checkbox: "checkbox",
  radio: "radio",
  range: "slider",
  file: "file",
};
const ACTIVE_CURSOR = /pointer|move|grab|resize/;
const SECRET_NAME = new RegExp(
  "pass(word|wd|code|phrase)|\\b(pwd|pin|otp|cv[vc]2?|csc|cc ?(num|number|no|exp))\\b|" +
    "card ?(num|no\\b)|(credit|debit) card|^card$|security code|one time code|密码|卡号",
);
const FILLER_WORDS = /^(ui|fa[srb]?|btn|icon|icons|svg|img|js|glyphicon|material|bi|.*\d.*)$/;
const wasSecret = new WeakSet(); // "Show password" turns a field into plain text.

const tidy = (text) => (text ?? "").replace(/\s+/g, " ").trim();
const isField = (element) => element.matches("input, select, textarea");

function properRole(element) {
  if (element.localName === "input") return INPUT_ROLES[element.type] ?? "textbox";
  if (element.localName === "select") return "select";
  const stated = element.getAttribute("role");
  if (CONTROL_ROLES.has(stated)) return stated;
  if (element.matches("a[href], area[href]")) return "link";
  if (element.isContentEditable && !element.parentElement?.isContentEditable) return "textbox";
  return TAG_ROLES[element.localName] ?? "";
}

/** Selectors of elements that show a hand only once the mouse is on them. */
function hoverSelector() {
  const found = [];
  for (const sheet of document.styleSheets) {
    const isReadable = !sheet.href || sheet.href.startsWith(`${location.origin}/`);
    for (const rule of isReadable ? rulesOf(sheet) : []) {
      if (rule.style?.cursor === "pointer" && rule.selectorText?.includes(":hover")) {
        found.push(rule.selectorText.replaceAll(":hover", ""));
      }
    }
  }
  return `:is(${found.join(",")})`;
}

function rulesOf(sheet) {
  try {
    return sheet.cssRules;
  } catch {
    return []; // It was redirected to another origin.
  }
}

/** Whether an element without a role looks as if it can be clicked or dragged. */
function invitesMouse(element, style, hovered) {
  const parent = parentOf(element);
  const inherits = parent && getComputedStyle(parent).cursor === style.cursor;
  if (ACTIVE_CURSOR.test(style.cursor) && !inherits) return true;
  return element.getAttribute("draggable") === "true" || element.matches(hovered);
}

function listensToMouse(element) {
  const handlers = [element.onclick, element.onmousedown, element.onmouseup, element.ondblclick];
  return (
    listened.has(element) || handlers.some(Boolean) || element.getAttribute("tabindex") === "0"
  );
}

function mayBeDragged(element, style) {
  const isPressed = /down/.test(listened.get(element) ?? "") || element.onmousedown;
  return Boolean(isPressed || element.draggable || /move|grab|resize/.test(style.cursor));
}

function isSecret(element) {
  if (properRole(element) !== "textbox" && element.localName !== "select") return false;
  const purpose = element.getAttribute("autocomplete") ?? "";
  const isMasked =
    element.type === "password" || getComputedStyle(element).webkitTextSecurity !== "none";
  const names = [element.name, element.id, statedName(element), element.placeholder];
  const isNamedSo = names.some((name) => SECRET_NAME.test(spaced(name)));
  if (isMasked || isNamedSo || /password|cc-|one-time-code/.test(purpose)) wasSecret.add(element);
  return wasSecret.has(element);
}

/** `cardNumber` and `card_number` as words. */
function spaced(name) {
  const parted = String(name ?? "").replace(/([a-z])([A-Z])/g, "$1 $2");
  return tidy(parted.replace(/[-_.:[\]*]+/g, " ")).toLowerCase();
}

/** The name that the page's author gave, beside the element's own text. */
function statedName(element) {
  const root = element.getRootNode();
  const ids = tidy(element.getAttribute("aria-labelledby")).split(" ");
  const labelledBy = ids.map((id) => root.getElementById?.(id)).filter(Boolean);
  const candidates = [
    labelledBy.map(textBesideFields).join(" "),
    element.getAttribute("aria-label"),
    [...(element.labels ?? [])].map(textBesideFields).join(" "),
    element.getAttribute("alt"),
  ];
  return candidates.map(tidy).find(Boolean) ?? "";
}

function textBesideFields(node) {
  if (node.nodeType === Node.TEXT_NODE) return node.data;
  if (node.nodeType !== Node.ELEMENT_NODE || node.matches("select, textarea, script, style"))
    return "";
  if (properRole(node) === "textbox" && node.isContentEditable) return "";
  return [...node.childNodes].map(textBesideFields).join("");
}

function fieldName(element) {
  const isButton = properRole(element) === "button";
  const caption = isButton ? element.value || element.type : element.placeholder;
  const candidates = [statedName(element), caption, element.title, textBeside(element)];
  return candidates.map(tidy).find(Boolean) ?? "";
}

/** The short text that stands before a bare field, or after a box to tick. */
function textBeside(element) {
  const side = /checkbox|radio/.test(element.type) ? "nextSibling" : "previousSibling";
  let level = element;
  for (let depth = 0; level && depth < 3; depth += 1) {
    for (let node = level[side]; node; node = node[side]) {
      const CONTROLS = "input, select, textarea, button";
      if (node.matches?.(CONTROLS) || node.querySelector?.(CONTROLS)) return "";
      const text = tidy(textBesideFields(node));
      if (text) return text.length <= 60 ? text : "";
    }
    level = level.parentElement;
  }
  return "";
}

function pictureAddress(element, style) {
  if (element.localName === "img") return element.getAttribute("src") ?? "";
  const drawn = `${style.content} ${style.backgroundImage} ${style.maskImage}`;
  const used = element.querySelector("use")?.href.baseVal;
  return drawn.match(/url\("(.*?)"\)/)?.[1] ?? used ?? "";
}

/** What the markup calls a thing that has no words, such as `trash` for trash.png. */
function hint(element) {
  const address = pictureAddress(element, getComputedStyle(element));
  const file = address.startsWith("data:") ? "" : address.split("?")[0].split(/[/#]/).pop();
  const sources = [file.replace(/\.\w+$/, ""), element.id, element.getAttribute("class")];
  const all = spaced([...sources, element.getAttribute("name")].join(" ")).split(" ");
  const telling = [...new Set(all)].filter((word) => word && !FILLER_WORDS.test(word));
  return telling.slice(0, 6).join(" ");
}

function hex(colour) {
  const [red, green, blue, alpha] = (colour.match(/^rgba?\((.*)\)/)?.[1] ?? "").split(",");
  if (blue === undefined || Number(alpha) === 0) return "";
  const digits = [red, green, blue].map((part) => Number(part).toString(16).padStart(2, "0"));
  return `#${digits.join("")}`;
}

/** The middle of an element on the page, and its size. */
function place(element) {
  const box = element.getBoundingClientRect();
  const middle = onPage(box.x + box.width / 2, box.y + box.height / 2);
  return `at ${middle} size ${Math.round(box.width)}x${Math.round(box.height)}`;
}

function onPage(x, y) {
  return `${Math.round(x + scrollX)},${Math.round(y + scrollY)}`;
}

function states(element) {
  const says = (name) => element.getAttribute(`aria-${name}`);
  const isOpen = element.localName === "summary" ? element.parentElement.open : says("expanded");
  const looksChosen = /(^|[\s_-])(selected|active|checked)(\s|$)/.test(
    element.getAttribute("class"),
  );
  const isPlainInput = element.localName !== "input" || element.type === "text";
  const all = {
    [element.type]: !isPlainInput && properRole(element) === "textbox",
    checked: element.checked === true || says("checked") === "true" || says("pressed") === "true",
    selected: says("selected") === "true" || (looksChosen && !isField(element)),
    expanded: String(isOpen) === "true",
    collapsed: String(isOpen) === "false",
    "has a menu": /^(true|menu)$/.test(says("haspopup")),
    disabled: element.matches(":disabled") || says("disabled") === "true",
    readonly: element.readOnly === true,
    invalid: element.matches(":user-invalid") || says("invalid") === "true",
    multiple: element.multiple === true,
    [`${element.min || 0} to ${element.max || 100}`]: element.type === "range",
  };
  return Object.keys(all).filter((name) => all[name]);
}

/** What a field holds. A secret field's content is never read. */
function valueOf(element) {
  if (isSecret(element)) return "";
  const role = properRole(element);
  if (role === "select") return [...element.selectedOptions].map((each) => each.label).join(", ");
  if (role === "file") return [...element.files].map((file) => file.name).join(", ");
  if (isField(element)) return role === "textbox" || role === "slider" ? element.value : "";
  if (element.isContentEditable && TYPED_ROLES.has(role)) return element.innerText.trim();
  return element.getAttribute("aria-valuetext") ?? element.getAttribute("aria-valuenow") ?? "";
}
