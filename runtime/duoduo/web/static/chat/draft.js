// What is being written in one conversation. It outlasts a reload and a change of view.

import * as database from "../core/database.js";
import { Shared } from "../core/ui.js";
import { send } from "./outbox.js";

const TABLE = "draft files";
const MAX_FILES = 20;
const MAX_BYTES = 50_000_000;

export class Draft {
  constructor(session) {
    this.session = session;
    this.text = new Shared(localStorage.getItem(`draft ${session}`) ?? "");
    this.files = new Shared([]);
    this.ready = database.get(TABLE, session).then((files) => this.files.set(files ?? []));
  }

  write(text) {
    this.text.set(text);
    this.#saveText();
  }

  // Files are copied, so that moving or changing one afterwards cannot spoil the message.
  attach(chosen) {
    const attaching = this.ready.then(async () => {
      checkRoom([...this.files.value, ...chosen]);
      const copies = await Promise.all(chosen.map(copied));
      await this.#setFiles([...this.files.value, ...copies]);
    });
    this.ready = attaching.catch(() => null);
    return attaching;
  }

  detach(file) {
    return this.#setFiles(this.files.value.filter((each) => each !== file));
  }

  async takeBack(message) {
    this.write([message.text, this.text.value].filter(Boolean).join("\n\n"));
    await this.#setFiles([...message.files, ...this.files.value]);
  }

  // The box empties at once, and the stored draft goes only when the outbox has the message.
  async send() {
    const text = this.text.value.trim();
    this.text.set("");
    await this.ready;
    const files = this.files.value;
    this.files.set([]);
    try {
      if (text || files.length) await send(this.session, text, files);
    } catch (error) {
      await this.takeBack({ text, files });
      throw error;
    }
    this.#saveText();
    await this.#setFiles(this.files.value);
  }

  #saveText() {
    const name = `draft ${this.session}`;
    if (this.text.value) localStorage.setItem(name, this.text.value);
    else localStorage.removeItem(name);
  }

  #setFiles(files) {
    this.files.set(files);
    if (!files.length) return database.remove(TABLE, this.session);
    return database.put(TABLE, this.session, files);
  }
}

function checkRoom(files) {
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (files.length > MAX_FILES || bytes > MAX_BYTES) {
    throw new Error("A message may carry 20 files and 50 MB in all, so nothing was added.");
  }
}

async function copied(file) {
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. If it is a folder, attach the files in it.`);
  });
  return new File([content], file.name, { type: file.type });
}
