// A frame as a list of rows: text, and each control on a row of its own.

const UNSEEN_TAGS = words("script style noscript template head option datalist");
const SHAPES = "circle, ellipse, rect, line, polygon, polyline, path, text, image";
const MAX_ROWS = 100000;
const MAX_SHAPES = 100;
const MAX_NAME = 200;
const MAX_ITEMS = 40; // A listener around more rows than this serves the whole page.
const ICON_PIXELS = 64;

const refs = new WeakMap();
const known = new Map(); // By reference: the row that the element last had.

class Outliner {
  rows = [];
  hovered = hoverSelector();
  text = "";
  textStart = null; // Where the text that is being gathered began.

  /** `within` says what the node lies in: its block, its depth, and so on. */
  visit(node, within) {
    if (node.nodeType === Node.TEXT_NODE) this.addText(node, within);
    if (node.nodeType !== Node.ELEMENT_NODE || UNSEEN_TAGS.has(node.localName)) return;
    const style = getComputedStyle(node);
    if (isFoldedAway(node, style) || this.rows.length >= MAX_ROWS) return;
    const isBlock = !/^(inline|contents|table-cell|ruby)/.test(style.display) || node.matches("br");
    const breaks = isBlock && !within.inRow;
    if (breaks) this.endLine();
    if (style.display === "table-cell" && node.previousElementSibling) this.text += " | ";
    else if (isBlock || style.display.startsWith("inline-")) this.text += " ";
    this.visitElement(node, style, inside(within, node, style, breaks));
    if (breaks) this.endLine();
  }

  visitElement(element, style, within) {
    if (!within.visible) return this.visitChildren(element, within);
    const role = properRole(element);
    if (element.matches("iframe, frame")) return this.add(element, "frame", element.title, within);
    if (isField(element) || (role && element.isContentEditable))
      return this.addField(element, within);
    if (role) return this.addControl(element, role, within);
    if (element.localName === "label" && element.control) return this.addLabel(element, within);
    if (element.matches("svg, canvas") && !isSmall(element))
      return this.addDrawing(element, within);
    const invites = invitesMouse(element, style, this.hovered);
    const isWhole = element.matches("html, body") || within.inProperControl;
    if (!isWhole && (invites || listensToMouse(element))) {
      return this.addClickable(element, style, invites, within);
    }
    this.visitPlain(element, style, within);
  }

  visitPlain(element, style, within) {
    if (isPicture(element, style)) return this.addPicture(element, style, within);
    if (element.matches("dialog, [role=dialog], [role=alertdialog]")) {
      return this.addGroup(element, "dialog", within);
    }
    if (scrollsInside(element, style)) return this.addGroup(element, "scrollable", within);
    this.visitChildren(element, within);
  }

  visitChildren(element, within) {
    for (const child of childrenOf(element)) this.visit(child, within);
  }

  addText(node, within) {
    if (!within.visible || within.isLabel || within.isUnreadable) return;
    const [first, ...others] = within.keepsLines ? node.data.split("\n") : [node.data];
    this.gather(first, node, within);
    for (const line of others) {
      this.endLine();
      this.gather(line, node, within);
    }
  }

  gather(text, node, within) {
    if (!this.textStart && text.trim()) this.textStart = { within, shownBy: parentOf(node) };
    this.text += text;
  }

  endLine() {
    if (this.textStart) {
      const { within, shownBy } = this.textStart;
      const name = within.keepsLines ? this.text.trimEnd() : tidy(this.text).replace(/ \|$/, "");
      const role = within.isHeading ? "heading" : "";
      const inView = !within.pinned && isInView(shownBy);
      this.rows.push({ depth: within.depth, role, name, inView, block: within.block });
    }
    this.text = "";
    this.textStart = null;
  }

  add(element, role, name, within) {
    this.endLine();
    const inView = !within.pinned && isInView(element);
    const row = { depth: within.depth, role, name: tidy(name), inView, element, notes: [] };
    this.rows.push(row);
    return row;
  }

  /** Add a row, and take what `visitInside` finds beneath it. */
  addAround(element, role, within, visitInside) {
    const row = this.add(element, role, statedName(element), within);
    const start = this.rows.length;
    visitInside({ ...within, depth: within.depth + 1, block: element, isLabel: false });
    this.endLine();
    return [row, this.rows.splice(start)];
  }

  keep(rows) {
    for (const row of rows) this.rows.push(row);
  }

  addGroup(element, role, within) {
    const [, inner] = this.addAround(element, role, within, (at) =>
      this.visitChildren(element, at),
    );
    this.keep(inner);
  }

  addField(field, within, shownBy = field) {
    if (shownBy === field && !isDrawn(field) && [...(field.labels ?? [])].some(isDrawn)) return;
    const row = this.add(shownBy, properRole(field), fieldName(field), within);
    row.hint = row.name ? "" : hint(field);
    row.notes = isSecret(field) ? ["for the owner only"] : states(field);
    if (!row.name && /checkbox|radio/.test(row.role)) row.notes.push(place(shownBy));
    row.value = valueOf(field);
    if (field.localName === "select" && !isSecret(field)) {
      row.options = [...field.options].map((option) => option.label);
    }
  }

  /** A label's words are its field's name. It stands in for a field that is styled away. */
  addLabel(label, within) {
    if (!isDrawn(label.control)) return this.addField(label.control, within, label);
    this.visitChildren(label, { ...within, isLabel: true });
  }

  addControl(element, role, within) {
    const [row, inner] = this.addAround(element, role, within, (at) => {
      this.visitChildren(element, { ...at, inProperControl: true });
    });
    row.notes = states(element);
    row.value = valueOf(element);
    const pictures = inner.filter(isPictureRow);
    const rest = inner.filter((each) => !isPictureRow(each));
    if (rest.length === 1 && rest[0].role === "link" && !pictures.length) {
      row.element = rest[0].element; // A tab or a menu's item that is nothing but a link.
      row.name = rest.pop().name;
    }
    this.keep(nameFromText(row, rest));
    nameFromPictures(row, pictures);
    if (role === "slider") row.notes.push(place(element));
  }

  addClickable(element, style, invites, within) {
    const [row, inner] = this.addAround(element, "clickable", within, (at) => {
      this.visitPlain(element, style, { ...at, inClickable: true });
    });
    const wrapsOneControl = inner.length === 1 && inner[0].element && !isPictureRow(inner[0]);
    if (wrapsOneControl || (!invites && inner.length > MAX_ITEMS)) return this.unwrap(inner);
    row.notes = states(element);
    const isDragged = mayBeDragged(element, style);
    if (inner.length === 1 && isPictureRow(inner[0])) {
      nameFromPictures(row, inner);
    } else if (invites || inner.length <= 1) {
      this.keep(nameFromText(row, inner));
      nameFromPictures(row, []);
    } else {
      const items = inner.map((each) => asItem(each, element, isDragged));
      if (items.every((each) => each.element)) return this.unwrap(items);
      this.keep(items);
    }
    const isPlaced = row.notes.some((note) => note.startsWith("at "));
    if (!isPlaced && (isDragged || !inner.length)) row.notes.push(place(element));
  }

  unwrap(inner) {
    this.rows.pop();
    for (const row of inner) row.depth -= 1;
    this.keep(inner);
  }

  addPicture(element, style, within) {
    const isDecoration = element.matches('[aria-hidden=true], [alt=""], [role=presentation]');
    if (isDecoration && !within.inProperControl && !within.inClickable) return;
    const title = element.title || element.querySelector("title")?.textContent;
    const isBox = !element.matches("img, svg") && !hasImage(element, style);
    const row = this.add(element, isBox ? "box" : "image", statedName(element) || title, within);
    row.hint = row.name ? "" : hint(element);
    if (isBox) row.notes = [hex(style.backgroundColor), place(element)].filter(Boolean);
  }

  addDrawing(element, within) {
    const row = this.add(element, "drawing", statedName(element), within);
    row.notes = [place(element)];
    const shapes = [...element.querySelectorAll(SHAPES)].filter(isShownShape);
    if (shapes.length > MAX_SHAPES) {
      row.notes.push(`${shapes.length} shapes, of which only the texts are listed`);
    }
    for (const shape of shapes) {
      const isText = shape.localName === "text";
      if (!isText && shapes.length > MAX_SHAPES) continue;
      const at = { ...within, depth: within.depth + 1 };
      this.add(shape, shape.localName, shape.textContent, at).notes = shapeNotes(shape);
    }
  }
}

function inside(within, element, style, breaks) {
  const isPlainRow = style.display === "table-row" && element.textContent.length < 600;
  return {
    ...within,
    block: breaks ? element : within.block,
    visible: style.visibility === "visible",
    isUnreadable: style.fontSize === "0px",
    pinned: within.pinned || style.position === "fixed" || style.position === "sticky",
    keepsLines: style.whiteSpace.startsWith("pre"),
    isHeading: within.isHeading || /^h[1-6]$/.test(element.localName),
    inRow: within.inRow || (isPlainRow && !element.querySelector("table")),
  };
}

function isFoldedAway(element, style) {
  if (style.display === "none" || style.contentVisibility === "hidden") return true;
  const clips = style.overflow === "hidden" && !/^(inline|contents)$/.test(style.display);
  const isFlat = clips && (element.offsetHeight === 0 || element.offsetWidth === 0);
  return isFlat && !element.matches("html, body");
}

function isDrawn(element) {
  const box = element.getBoundingClientRect();
  const isThere = box.width > 2 && box.height > 2 && box.right + scrollX > 0;
  return isThere && element.checkVisibility({ visibilityProperty: true, opacityProperty: true });
}

function isInView(element) {
  const box = element.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}

function isSmall(element) {
  const box = element.getBoundingClientRect();
  return box.width <= ICON_PIXELS && box.height <= ICON_PIXELS;
}

function scrollsInside(element, style) {
  const mayScroll = /auto|scroll/.test(style.overflowY) && !element.matches("html, body");
  return mayScroll && element.scrollHeight > element.clientHeight + 4;
}

function hasImage(element, style) {
  const glyph = getComputedStyle(element, "::before").content;
  return Boolean(pictureAddress(element, style)) || /^".+"$/.test(glyph);
}

/** An image, an icon, or an empty box with a colour or a frame. */
function isPicture(element, style) {
  const isImage = element.matches("img, svg");
  if (!isImage && (element.childElementCount || rootOf(element) || tidy(element.textContent))) {
    return false;
  }
  const box = element.getBoundingClientRect();
  if (box.width < 6 || box.height < 6) return false;
  const isFramed = parseFloat(style.borderLeftWidth) && parseFloat(style.borderTopWidth);
  const isBox = !element.matches("td, th") && (hex(style.backgroundColor) || isFramed);
  return Boolean(isImage || isBox || hasImage(element, style));
}

const isPictureRow = (row) => row.role === "image" || row.role === "box";

/** Make the text at the start of a control its name, and return the rows that are left. */
function nameFromText(row, inner) {
  const firstControl = inner.findIndex((each) => each.element);
  const leading = inner.slice(0, firstControl < 0 ? inner.length : firstControl);
  const text = leading.map((each) => each.name).join(" · ");
  if (text.length > MAX_NAME) {
    row.name ||= `${text.slice(0, 40)}…`;
    return inner;
  }
  const statedSaysLess = row.name && !row.name.toLowerCase().includes(text.toLowerCase());
  row.name = tidy(statedSaysLess ? `${row.name} · ${text}` : row.name || text);
  return inner.slice(leading.length);
}

function nameFromPictures(row, pictures) {
  row.name ||= tidy(row.element.title) || pictures.map((each) => each.name).find(Boolean) || "";
  if (row.name) return;
  const hints = [...pictures.map((each) => each.hint), hint(row.element)];
  row.hint = [...new Set(hints.join(" ").split(" "))].join(" ").trim();
  row.notes.push(...(pictures[0]?.notes ?? []));
}

/** A list often has one listener for all its items, so each of its lines gets a reference. */
function asItem(row, list, isDragged) {
  if (row.element || row.block === list) return row;
  const notes = isDragged ? [...states(row.block), place(row.block)] : states(row.block);
  return { ...row, role: "item", element: row.block, notes };
}

function isShownShape(shape) {
  const box = shape.getBoundingClientRect();
  return box.width + box.height > 0 && !shape.closest("defs, clipPath, mask, symbol");
}

function shapeNotes(shape) {
  const style = getComputedStyle(shape);
  const fill = shape.localName === "line" || style.fillOpacity === "0" ? "" : hex(style.fill);
  const colour = fill || (hex(style.stroke) && `${hex(style.stroke)} outline`);
  const notes = [colour, place(shape)].filter(Boolean);
  const corners = cornersOf(shape).map((corner) => corner.matrixTransform(shape.getScreenCTM()));
  if (corners.length && corners.length <= 12) {
    notes.push(`through ${corners.map((corner) => onPage(corner.x, corner.y)).join(" ")}`);
  }
  return notes;
}

function cornersOf(shape) {
  if (shape.localName !== "line") return [...(shape.points ?? [])];
  return [shape.getPointAtLength(0), shape.getPointAtLength(shape.getTotalLength())];
}

/** An element keeps its reference for life. New ones are numbered from `next`. */
function outline(next) {
  const outliner = new Outliner();
  const top = document.body ?? document.documentElement;
  if (top) outliner.visit(top, { depth: 0, block: top });
  outliner.endLine();
  known.clear();
  const rows = [];
  for (const row of outliner.rows) {
    const { element, block, ...shown } = row;
    if (element && !refs.has(element)) refs.set(element, `e${next++}`);
    if (element && !known.has(refs.get(element))) known.set(refs.get(element), row);
    rows.push({ ...shown, ref: refs.get(element) ?? "" });
  }
  if (rows.length >= MAX_ROWS) rows.push({ name: "[The page goes on, but is too long to read.]" });
  return JSON.stringify({ rows, next, title: document.title, scrolled: onPage(0, 0) });
}
