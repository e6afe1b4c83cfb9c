// The Settings view. Each part sets things up through the command line's own operations.

import { useOperation } from "../core/loading.js";
import { html, useState } from "../core/ui.js";
import { View } from "../frame/view.js";
import { Action, LongList } from "../parts/controls.js";
import { Field, Form } from "../parts/form.js";
import { Problem } from "../parts/text.js";
import { Channels } from "./channels.js";
import { ComputerSettings } from "./computer.js";
import { Connections } from "./connections.js";
import { ModelSettings } from "./model.js";
import { setUp } from "./own_changes.js";

const NOTIFYING = {
  granted: "An open page announces approvals and routines’ results.",
  denied: "This browser blocks them for this page. Its site settings can allow them.",
  default: "Let an open page announce approvals and routines’ results.",
};

export function Settings({ notices }) {
  return html`
    <${View} title="Settings" notices=${notices}>
      <${ModelSettings} />
      <${Connections} />
      <${Channels} />
      <${Folders} />
      <${ComputerSettings} />
      ${window.Notification && html`<${Notifications} />`}
    <//>
  `;
}

function Folders() {
  const { data: folders, error } = useOperation("folder list");
  const change = (name, path) => setUp((each) => each.key === "folders", name, { path });
  const row = (path) => html`
    <li key=${path}>
      <span class="grow">${path}</span>
      <${Action} class="quiet" run=${() => change("folder remove", path)}>Remove<//>
    </li>
  `;
  return html`
    <h2>Folders</h2>
    <p class="muted lead">Your private conversations may read these. Writing there always asks.</p>
    <${Problem} error=${error} />
    ${folders?.length > 0 && html`<${LongList} rows=${folders} step=${50}>${row}<//>`}
    <div class="card inline">
      <${Form} label="Add folder" plain run=${({ path }) => change("folder add", unquoted(path))}>
        <${Field} label="Folder" name="path" placeholder="~/Documents/notes"
          pattern="\\s*[\\x22\\x27]?[~\\/].*" title="A path that begins with / or ~" />
      <//>
    </div>
  `;
}

// A file manager copies a path with spaces in quotes.
function unquoted(path) {
  return path.trim().replace(/^(["'])(.*)\1$/, "$2");
}

function Notifications() {
  const [permission, setPermission] = useState(Notification.permission);
  const turnOn = async () => setPermission(await Notification.requestPermission());
  return html`
    <h2>Notifications</h2>
    <div class="card row">
      <span class="grow">${NOTIFYING[permission]}</span>
      ${permission === "default" && html`<button onClick=${turnOn}>Turn on notifications</button>`}
    </div>
  `;
}
