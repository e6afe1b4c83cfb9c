// Files in a conversation: pictures inline, and the rest as downloads.

import { fetchFile, save } from "../core/daemon.js";
import { fileSize } from "../core/format.js";
import { html, useEffect, useState } from "../core/ui.js";
import { Action, IconButton } from "../parts/controls.js";
import { Dialog } from "../parts/dialogs.js";
import { Icon } from "../parts/icons.js";

// No SVG: opened in a tab of its own, one could run script as this page.
const PICTURE = /^image\/(png|jpeg|gif|webp|avif|bmp)$/;

export function Attachments({ session, files }) {
  if (!files?.length) return null;
  const one = (file) => html`<${Attachment} key=${file.file} session=${session} file=${file} />`;
  return html`<div class="files">${files.map(one)}</div>`;
}

export function DraftFile({ file, onRemove }) {
  const [address, onError] = usePicture(file, () => file);
  return html`
    <span class="file">
      ${address && html`<img src=${address} alt="" onError=${onError} />`}
      ${!address && html`<${Icon} name="file" />`}
      <${Label} file=${file} />
      ${onRemove && html`
        <${IconButton} icon="close" label="Remove ${file.name}" onClick=${onRemove} />
      `}
    </span>
  `;
}

function Attachment({ session, file }) {
  const path = `/v1/attachments?${new URLSearchParams({ session, file: file.file })}`;
  const [address, onError] = usePicture(file.file, () => fetchFile(path), file.type);
  const [isEnlarged, setEnlarged] = useState(false);
  const download = async () => save(await fetchFile(path), file.name);
  if (address === null) {
    return html`<${Action} class="file" run=${download}>
      <${Icon} name="file" /><${Label} file=${file} />
    <//>`;
  }
  return html`
    <button class="picture" aria-label="Enlarge ${file.name}" onClick=${() => setEnlarged(true)}>
      ${address && html`<img src=${address} alt=${file.name} onError=${onError} />`}
    </button>
    ${isEnlarged && html`
      <${Dialog} title=${file.name} wide onClose=${() => setEnlarged(false)}>
        <img class="enlarged" src=${address} alt=${file.name} />
        <div class="row end"><${Action} run=${download}>Download<//></div>
      <//>
    `}
  `;
}

function Label({ file }) {
  return html`<span class="label">
    <span>${file.name}</span> <span class="muted small">${fileSize(file.size)}</span>
  </span>`;
}

// The address is empty while it loads, and null for a file that cannot be shown as a picture.
function usePicture(identity, load, type = identity.type) {
  const [address, setAddress] = useState(PICTURE.test(type) ? "" : null);
  const giveUp = () => setAddress(null);
  useEffect(() => {
    if (!PICTURE.test(type)) return giveUp();
    const making = Promise.resolve(load()).then((content) => {
      return URL.createObjectURL(new Blob([content], { type }));
    });
    making.then(setAddress, giveUp);
    return () => making.then(URL.revokeObjectURL, () => null);
  }, [identity]);
  return [address, giveUp];
}
