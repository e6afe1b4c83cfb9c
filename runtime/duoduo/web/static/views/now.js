// What is running, how each part is, and the files in the workspace.

import { fetchFile, save } from "../core/daemon.js";
import { fileSize, lastPart, when } from "../core/format.js";
import { connection } from "../core/live.js";
import { ofType, useOperation } from "../core/loading.js";
import { link } from "../core/place.js";
import { html, useEffect, useShared, useState } from "../core/ui.js";
import { View } from "../frame/view.js";
import { Action, LongList } from "../parts/controls.js";
import { Icon } from "../parts/icons.js";
import { Empty, Problem, Sentence, Tag } from "../parts/text.js";
import { LatestStep } from "../settings/computer.js";

const live = { when: ofType("agent.", "channel.", "approval.", "job."), pauseMs: 500 };

export function Now({ query, notices }) {
  const { data: now, error } = useOperation("now", { brief: true }, live);
  const isConnected = useShared(connection) === "connected";
  return html`
    <${View} title="Now" notices=${notices}>
      <${Problem} error=${error} />
      ${now && html`
        <${Problems} />
        ${isConnected && now.working.map((work) => html`
          <${Work} key=${work.session} work=${work} />
        `)}
        ${!now.working.length && html`
          <${Empty} title="Resting">Nothing is running, and nothing is being spent.<//>
        `}
        <${LatestStep} working=${now.working.map((work) => work.session)} />
        <${Tasks} />
        <h2>Health</h2>
        <ul class="list">${now.health.map(healthRow)}</ul>
        <${Workspace} key=${query.folder} folder=${query.folder ?? ""} />
      `}
    <//>
  `;
}

// Looking for these reads many files, so no event sets it off.
function Problems() {
  const { data: now } = useOperation("now");
  return now?.problems.map((text) => html`<p class="card bad"><${Sentence} text=${text} /></p>`);
}

function Work({ work }) {
  const used = [...new Set(work.tools)].join(", ");
  return html`
    <div class="card">
      <div class="row">
        <span class="pulse" />
        <a class="grow" href=${link("chat", { session: work.session })}>${work.session}</a>
        <${Seconds} key=${work.seconds} from=${work.seconds} />
        <${Action} op="conversation stop" values=${{ key: work.session }}>Stop<//>
      </div>
      <p>${work.request}</p>
      <p class="muted small">${work.tool && `In ${work.tool}. `}${used && `Used ${used}.`}</p>
    </div>
  `;
}

function Seconds({ from }) {
  const [seconds, setSeconds] = useState(from);
  useEffect(() => {
    const timer = setInterval(() => setSeconds((before) => before + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return html`<span class="muted seconds">${seconds} s</span>`;
}

function Tasks() {
  const { data: tasks, error } = useOperation("job tasks", {}, live);
  const row = (task) => html`
    <li key=${task.name}>
      <a class="grow clipped plain" href=${link("chat", { session: `job:${task.name}` })}>
        ${task.mission}
      </a>
      <${Tag} word=${task.status} />
      ${task.running && html`<${Action} op="job cancel" values=${{ name: task.name }}>Cancel<//>`}
    </li>
  `;
  const empty = "None. Ask for something long “in the background”, and it shows here.";
  return html`
    <h2>Background tasks</h2>
    <${Problem} error=${error} />
    ${tasks && html`<${LongList} rows=${tasks} step=${20} empty=${empty}>${row}<//>`}
  `;
}

function healthRow(part) {
  return html`
    <li>
      <strong class="name">${part.part}</strong>
      <span class="grow"><${Sentence} text=${part.text} /></span>
      <${Tag} word=${part.ok ? "OK" : "failed"} />
    </li>
  `;
}

function Workspace({ folder }) {
  const options = { when: ofType("workspace.", "agent.result"), pauseMs: 1000 };
  const { data: files, error } = useOperation("workspace list", { folder }, options);
  const empty = "Empty. Files that duoduo makes in its own folder show here.";
  return html`
    <h2>${trail(folder)}</h2>
    <${Problem} error=${error} />
    ${files && html`<${LongList} rows=${files} step=${100} empty=${empty}>${fileRow}<//>`}
  `;
}

function trail(folder) {
  const names = folder.split("/").filter(Boolean);
  return ["Workspace", ...names].map((name, depth) => {
    if (depth === names.length) return name;
    const address = link("now", { folder: names.slice(0, depth).join("/") });
    return html`<a href=${address}>${name}</a>${" / "}`;
  });
}

function fileRow(file) {
  const name = lastPart(file.path);
  const isFolder = file.size === null;
  const download = async () => {
    save(await fetchFile(`/download?${new URLSearchParams({ path: file.path })}`), name);
  };
  return html`
    <li key=${file.path}>
      <span class="grow row nowrap">
        <${Icon} name=${isFolder ? "folder" : "file"} />
        ${isFolder && html`<a class="plain" href=${link("now", { folder: file.path })}>${name}</a>`}
        ${!isFolder && html`<${Action} class="line" run=${download}>${name}<//>`}
      </span>
      <span class="muted small">
        ${!isFolder && `${fileSize(file.size)} · `}${when(file.changed)}
      </span>
    </li>
  `;
}
