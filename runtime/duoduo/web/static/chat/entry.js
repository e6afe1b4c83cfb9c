// One thing in a conversation: a message, a tool call, a reply, a failure or a notice.

import { operate } from "../core/daemon.js";
import { timeOfDay, when } from "../core/format.js";
import { classes, html, useMemo, useState } from "../core/ui.js";
import { Action, CopyButton, IconButton } from "../parts/controls.js";
import { Icon } from "../parts/icons.js";
import { Markdown } from "../parts/markdown.js";
import { Sentence, linked } from "../parts/text.js";
import { TextBox } from "./composer.js";
import { Attachments } from "./files.js";

// `question` is the id of the owner's last message, for that message and its answer alone.
export function Entry({ entry, session, isTarget, question }) {
  return useMemo(() => {
    const [kind, Content] = shapeOf(entry, session);
    return html`
      <div id=${entry.id} class=${classes(`entry ${kind}`, { target: isTarget })}>
        <${Content} entry=${entry} session=${session} question=${question} />
      </div>
    `;
  }, [entry, isTarget, question]);
}

function shapeOf(entry, session) {
  switch (entry.type) {
    case "channel.message":
    case "experience.recorded":
      if (entry.origin === "internal" && session.startsWith("job:")) return ["call", Instructions];
      return [entry.origin === "owner" ? "said owner" : "said", Said];
    case "agent.tool_use":
      return ["call", ToolCall];
    case "agent.error":
      return ["reply", Failure];
    case "agent.notice":
      return entry.job ? ["reply result", Reply] : ["note", Note];
    case "session.cleared":
      return ["afresh", () => "Started afresh"];
    default:
      return ["reply", Reply];
  }
}

function Said({ entry, session, question }) {
  const [isEditing, setEditing] = useState(false);
  const stopEditing = () => setEditing(false);
  if (isEditing && question) return html`<${Editor} entry=${entry} onClose=${stopEditing} />`;
  return html`
    ${entry.origin !== "owner" && html`<span class="muted small">${entry.speaker}</span>`}
    <${Attachments} session=${session} files=${entry.attachments} />
    ${entry.quoted && html`<blockquote tabindex="0">${entry.quoted}</blockquote>`}
    ${entry.text && html`<p class="bubble">${linked(entry.text)}</p>`}
    <div class=${classes("under", { shown: question })}>
      <${Time} ts=${entry.ts} />
      <${CopyButton} text=${entry.text} />
      ${question && html`
        <${IconButton} icon="edit" label="Edit" onClick=${() => setEditing(true)} />
      `}
    </div>
  `;
}

function Editor({ entry, onClose }) {
  const [text, setText] = useState(entry.text);
  const resend = async () => {
    await operate("conversation again", { message: entry.id, text: text.trim() });
    onClose();
  };
  return html`
    <div class="composer editor" onKeyUp=${(event) => event.key === "Escape" && onClose()}>
      <${TextBox} label="Edit your message" value=${text} onText=${setText} onEnter=${resend} />
      <div class="row end">
        <button onClick=${onClose}>Cancel</button>
        <${Action} class="primary" run=${resend}>Send again<//>
      </div>
    </div>
  `;
}

function Reply({ entry, session, question }) {
  return html`
    <${Markdown} text=${entry.text} />
    <${Attachments} session=${session} files=${entry.attachments} />
    ${entry.type !== "agent.step" && html`
      <${Under} entry=${entry} text=${entry.text} question=${question} />
    `}
  `;
}

function Failure({ entry, question }) {
  const wasStopped = entry.code === "cancelled";
  return html`
    ${entry.streamed && html`<${Markdown} text=${entry.streamed} />`}
    ${wasStopped && html`<p class="stopped"><${Icon} name="stop" />Stopped</p>`}
    ${!wasStopped && html`
      <p class="card bad">
        <${Sentence} text=${entry.cause} /> <span class="muted small">${entry.code}</span>
      </p>
    `}
    <${Under} entry=${entry} text=${entry.streamed || entry.cause} question=${question} />
  `;
}

function Under({ entry, text, question }) {
  return html`
    <div class=${classes("under", { shown: question })}>
      <${CopyButton} text=${text} />
      ${question && html`
        <${Action} class="tool-button" aria-label="Try again" title="Try again"
          op="conversation again" values=${{ message: question }}><${Icon} name="again" /><//>
      `}
      <${Time} ts=${entry.ts} />
      ${entry.footer && html`<span class="footer" title=${entry.footer}>${entry.footer}</span>`}
    </div>
  `;
}

function Note({ entry, session }) {
  return html`
    <p><${Sentence} text=${entry.text} /></p>
    <${Attachments} session=${session} files=${entry.attachments} />
  `;
}

function ToolCall({ entry, session }) {
  const ending = entry.text?.includes("The owner did not allow this") ? " not allowed" : " failed";
  const summary = html`
    <strong class=${entry.error ? "removed" : ""}>${entry.name}${entry.error && ending}</strong>
    <span class="gist">${gist(entry.arguments)}${!entry.done && " …"}</span>
  `;
  return html`
    <${Folded} summary=${summary}>
      <pre tabindex="0">${entry.arguments}</pre>
      ${entry.text && html`<pre tabindex="0">${entry.text}</pre>`}
    <//>
    <${Attachments} session=${session} files=${entry.attachments} />
  `;
}

function Instructions({ entry }) {
  return html`
    <${Folded} summary=${html`<strong>Run of ${when(entry.ts)}</strong>`}>
      <pre tabindex="0">${[entry.text, entry.quoted].filter(Boolean).join("\n\n")}</pre>
    <//>
  `;
}

function Folded({ summary, children }) {
  return html`<details><summary><${Icon} name="unfold" />${summary}</summary>${children}</details>`;
}

function Time({ ts }) {
  return html`<time datetime=${ts} title=${when(ts)}>${timeOfDay(ts)}</time>`;
}

// A tool call's first argument, or its action and what that is done to.
function gist(written = "") {
  try {
    const { action = "", ...rest } = JSON.parse(written);
    const [first = ""] = Object.values(rest);
    const object = typeof first === "string" ? first : JSON.stringify(first);
    return `${action} ${object}`.trim().slice(0, 200);
  } catch {
    return written.slice(0, 200);
  }
}
