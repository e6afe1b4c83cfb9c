// The channels. All that is shown of one comes from its own declaration.

import { capitalised } from "../core/format.js";
import { useOperation } from "../core/loading.js";
import { html } from "../core/ui.js";
import { Action } from "../parts/controls.js";
import { Field, Form } from "../parts/form.js";
import { Problem, Sentence } from "../parts/text.js";
import { setUp } from "./own_changes.js";
import { SettingRow } from "./row.js";

export function Channels() {
  const { data: channels, error } = useOperation("page channels");
  const row = (channel) => html`
    <${SettingRow} key=${channel.kind} name=${nameOf(channel)} detail=${channel.summary}
      state=${channel.problems.length ? "needs attention" : channel.state}>
      <${channel.installed ? Installed : NotInstalled} channel=${channel} />
    <//>
  `;
  return html`
    <h2>Channels</h2>
    <${Problem} error=${error} />
    ${channels && html`<ul class="list">${channels.map(row)}</ul>`}
  `;
}

// A kind of three letters is an abbreviation.
function nameOf({ kind }) {
  return kind.length > 3 ? capitalised(kind) : kind.toUpperCase();
}

function change(channel, ...call) {
  const isMeant = ({ key }) =>
    key === `started ${channel.kind}` || channel.prefixes.some((start) => key.startsWith(start));
  return setUp(isMeant, ...call);
}

function NotInstalled({ channel }) {
  const install = { verb: "install", help: "Its libraries are not here yet.", arguments: [] };
  return html`<${Command} channel=${channel} command=${install} />`;
}

function Installed({ channel }) {
  const verb = (name) => () => change(channel, `channel ${channel.kind} ${name}`);
  const start = channel.enabled ? "restart" : "start";
  const stop = channel.enabled && html`<${Action} run=${verb("stop")}>Stop<//>`;
  const problem = (text) => html`<p class="card warn"><${Sentence} text=${text} /></p>`;
  const command = (each) => html`
    <${Command} key=${each.verb} channel=${channel} command=${each} />
  `;
  return html`
    ${channel.problems.map(problem)}
    <${Variables} channel=${channel} />
    <${Form} label=${capitalised(start)} plain=${channel.enabled} run=${verb(start)} also=${stop} />
    ${channel.commands.map(command)}
  `;
}

function Variables({ channel }) {
  const store = (name, value) => change(channel, "channel set", { name: name.trim(), value });
  const saveFilled = async (values) => {
    for (const [name, value] of Object.entries(values)) if (value) await store(name, value);
    return { text: "Saved. It applies when the channel next starts." };
  };
  const field = ({ name, is_set: isSet }) => html`
    <${Field} key=${name} label=${name} name=${name} secret required=${!isSet}
      placeholder=${isSet ? "Saved. Type to replace it." : ""} />
  `;
  return html`
    ${channel.variables.length > 0 && html`
      <${Form} label="Save" plain run=${saveFilled}>${channel.variables.map(field)}<//>
    `}
    ${channel.prefixes.length > 0 && html`
      <details class="small">
        <summary>Set or remove another variable</summary>
        <${Form} label="Set" plain run=${({ name, value }) => store(name, value)}>
          <${Field} label="Variable" name="name" defaultValue=${channel.prefixes[0]} />
          <${Field} label="Value" name="value" secret required=${false} hint="Empty removes it." />
        <//>
      </details>
    `}
  `;
}

function Command({ channel, command }) {
  const run = (values, options) => {
    const name = `channel ${channel.kind} ${command.verb}`;
    return change(channel, "page run", { name, words: Object.values(values) }, options);
  };
  return html`
    <div class="command">
      <${Form} label=${capitalised(command.verb)} plain run=${run}>
        <p class="muted small"><${Sentence} text=${command.help} /></p>
        ${command.arguments.map((name) => html`
          <${Field} label=${capitalised(name)} name=${name} />
        `)}
      <//>
    </div>
  `;
}
