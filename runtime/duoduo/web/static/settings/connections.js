// Mail, the calendar, web search, GitHub and MCP servers.

import { useOperation } from "../core/loading.js";
import { html, useState } from "../core/ui.js";
import { Action } from "../parts/controls.js";
import { Field, Form } from "../parts/form.js";
import { Problem } from "../parts/text.js";
import { inArea, setUp } from "./own_changes.js";
import { SettingRow } from "./row.js";

const KINDS = [
  { name: "mail", label: "Mail", offer: "Read, sort and draft your mail", Fields: Mail },
  { name: "calendar", label: "Calendar", offer: "See and change your events", Fields: Calendar },
  { name: "search", label: "Web search", offer: "SearXNG, Brave or Tavily", Fields: Search },
  { name: "github", label: "GitHub", offer: "Read issues, code and pull requests", Fields: GitHub },
];
const change = (...call) => setUp(inArea("Connected services"), ...call);

export function Connections() {
  const { data: listed, error } = useOperation("connect list");
  const { data: now } = useOperation("now", { brief: true });
  const troubleOf = (name) => now?.health.find((each) => each.connection === name && !each.ok);
  const connected = listed?.map((each) => ({ ...each, trouble: troubleOf(each.name)?.text }));
  const kindRow = (kind) => {
    const connection = connected.find((each) => each.name === kind.name);
    return html`<${Kind} key=${kind.name} kind=${kind} connection=${connection} />`;
  };
  return html`
    <h2>Connections</h2>
    <${Problem} error=${error} />
    ${connected && html`
      <ul class="list">
        ${KINDS.map(kindRow)}
        ${connected.filter((each) => each.name.startsWith("mcp.")).map(serverRow)}
        <${SettingRow} key="mcp" name="Add an MCP server" detail="Tools from any other program">
          <${NewServer} />
        <//>
      </ul>
    `}
  `;
}

function Kind({ kind, connection }) {
  const connect = (values, options) => change(`connect ${kind.name}`, values, options);
  return html`
    <${SettingRow} name=${kind.label} detail=${connection?.detail ?? kind.offer}
      state=${connection && stateOf(connection)}>
      ${connection?.trouble && html`<${Problem} error=${{ message: connection.trouble }} />`}
      <${Form} label=${connection ? "Connect anew" : "Connect"} run=${connect}>
        <${kind.Fields} />
      <//>
      ${connection && html`<${Remove} name=${kind.name} label=${kind.label} />`}
    <//>
  `;
}

function stateOf(connection) {
  return connection.trouble ? "failed" : "connected";
}

function serverRow(connection) {
  const { name, detail } = connection;
  const label = name.slice("mcp.".length);
  return html`
    <${SettingRow} key=${name} name=${label} detail=${detail} state=${stateOf(connection)}>
      <${Remove} name=${name} label=${label} />
    <//>
  `;
}

function Remove({ name, label }) {
  return html`<${Action} run=${() => change("connect remove", { name })}
    confirm="Disconnect ${label}, and delete its stored key?">Disconnect<//>`;
}

function Mail() {
  return html`
    <${Field} label="Mail address" name="address" />
    <${Field} label="App password" name="password" secret />
    <${Field} label="IMAP server" name="imap" optional
      hint="HOST or HOST:PORT. Both servers are needed unless the provider is a large one." />
    <${Field} label="SMTP server" name="smtp" optional />
    <${Field} label="User name" name="user" optional hint="If it is not the address." />
  `;
}

function Calendar() {
  const hint = "An iCloud or Fastmail address, a CalDAV server, or an ICS feed or file.";
  return html`
    <${Field} label="Calendar" name="source" hint=${hint} />
    <${Field} label="User name" name="user" optional />
    <${Field} label="App password" name="password" secret optional />
  `;
}

function Search() {
  const [provider, setProvider] = useState("searxng");
  return html`
    <label class="field">
      <span>Provider</span>
      <select name="provider" value=${provider}
        onChange=${(event) => setProvider(event.target.value)}>
        <option value="searxng">SearXNG</option>
        <option value="brave">Brave</option>
        <option value="tavily">Tavily</option>
      </select>
    </label>
    ${provider === "searxng" && html`<${Field} label="Address" name="url" />`}
    ${provider !== "searxng" && html`<${Field} label="Key" name="key" secret />`}
  `;
}

function GitHub() {
  const hint = "With no token, the sign-in of the `gh` program is used.";
  return html`<${Field} label="Token" name="token" secret optional hint=${hint} />`;
}

function NewServer() {
  const add = (values, options) => change("connect mcp", values, options);
  return html`
    <${Form} label="Add from this block" run=${add}>
      <label class="field">
        <span>The “mcpServers” block from the server’s instructions</span>
        <textarea name="block" rows="5" required spellcheck=${false} />
      </label>
      <${Field} label="Tools that may run without asking" name="safe" optional
        hint="Their names, with commas between. Any other asks each time." />
    <//>
    <${Form} label="Add by address" plain run=${add}>
      <${Field} label="Name" name="name" />
      <${Field} label="Address" name="url" />
      <${Field} label="Token" name="token" secret optional />
    <//>
  `;
}
