// Choosing the model: a service, then its address and key, then one of its models.

import { operate } from "../core/daemon.js";
import { useOperation } from "../core/loading.js";
import { html, useState } from "../core/ui.js";
import { toast } from "../parts/dialogs.js";
import { Field, Form } from "../parts/form.js";
import { Problem } from "../parts/text.js";
import { inArea, setUp } from "./own_changes.js";
import { SettingRow } from "./row.js";

const STEPS = { endpoint: Endpoint, local: Local, program: Program };

export function ModelSettings() {
  const { data: models, error } = useOperation("page models");
  const detail = models?.chosen ? `Runs on ${models.runtime}` : "Choose one to get real answers";
  return html`
    <h2>Model</h2>
    <${Problem} error=${error} />
    ${models && html`
      <ul class="list">
        <${SettingRow} name=${models.chosen ? models.model : "No model is chosen"} detail=${detail}
          state=${models.chosen ? "in use" : "missing"}>
          <${ModelChooser} models=${models} />
        <//>
      </ul>
    `}
  `;
}

export function ModelChooser({ models }) {
  const [chosen, setChosen] = useState("");
  const service = models.services.find((each) => each.name === chosen);
  const connect = async (values, options) => {
    const all = { service: chosen, ...values };
    const result = await setUp(inArea("Model connection"), "model connect", all, options);
    toast(result.text);
    setChosen("");
  };
  const choice = ({ name, label }) => html`
    <label class="choice">
      <input type="radio" name="service" checked=${name === chosen}
        onChange=${() => setChosen(name)} />
      ${label}
    </label>
  `;
  return html`
    <div class="choices" role="radiogroup" aria-label="Service">${models.services.map(choice)}</div>
    ${service && html`
      <${STEPS[service.kind]} key=${chosen} service=${service} connect=${connect} />
    `}
  `;
}

function Endpoint({ service, connect }) {
  const [listed, setListed] = useState(null); // The address and key, with the models behind them.
  const list = async (access) => {
    const asked = { service: service.name, ...access, list_: true };
    const { models } = await operate("model connect", asked);
    setListed({ access, models });
  };
  if (listed) {
    return html`
      <${ModelOfEndpoint} ...${listed} connect=${connect} />
      <button class="quiet more" onClick=${() => setListed(null)}>Change the address or key</button>
    `;
  }
  const keyHint = "Stored in .env and never shown. If empty, this server’s saved one is used.";
  return html`
    <${Form} label="Continue" run=${list}>
      ${!service.needs_key && html`
        <${Field} label="Address" name="url" optional=${Boolean(service.url)}
          placeholder=${service.url || "https://example.org/v1"} />
      `}
      ${(service.needs_key || !service.url) && html`
        <${Field} label="Key" name="key" secret required=${false} hint=${keyHint} />
      `}
    <//>
  `;
}

function ModelOfEndpoint({ access, models, connect }) {
  const run = ({ model, plain }, options) =>
    connect({ ...access, model, no_tools: Boolean(plain) }, options);
  return html`
    <${Form} label="Use this model" run=${run}>
      ${models.length > 0 && html`
        <label class="field">
          <span>Model</span>
          <select name="model">${models.map((name) => html`<option>${name}</option>`)}</select>
        </label>
      `}
      ${!models.length && html`
        <${Field} label="Model" name="model" hint="The server lists none." />
      `}
      <label class="small"><input type="checkbox" name="plain" /> Use it without tools</label>
    <//>
  `;
}

function Local({ service, connect }) {
  const { data: entries, error } = useOperation("model list", {}, { once: true });
  if (!entries) return html`<${Problem} error=${error} />`;
  const option = (entry) => html`
    <option value=${entry.name} selected=${entry.name === service.recommended}>
      ${describe(entry)}
    </option>
  `;
  return html`
    <${Form} label="Download and use" run=${connect}>
      <label class="field">
        <span>Model</span>
        <select name="model">${entries.map(option)}</select>
      </label>
    <//>
  `;
}

function describe(entry) {
  const facts = [entry.downloaded ? "downloaded" : `${(entry.download_mb / 1000).toFixed(1)} GB`];
  if (entry.tokens_a_second) facts.push(`about ${entry.tokens_a_second} tokens a second`);
  if (entry.capable === false) facts.push("only a demonstration");
  return `${entry.name}: ${facts.join(", ")}`;
}

function Program({ service, connect }) {
  const run = async (values, options) => {
    if (!service.installed) {
      await operate("page run", { name: "runtime install", words: [service.name] }, options);
    }
    await connect(values, options);
  };
  return html`
    <${Form} label=${service.installed ? "Use it" : "Install and use it"} run=${run}>
      ${service.needs_key && html`
        <${Field} label="Key" name="key" secret optional
          hint="With no key, it uses that program’s own sign-in." />
      `}
      <${Field} label="Model" name="model" optional />
    <//>
  `;
}
