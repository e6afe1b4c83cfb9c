// One conversation: its heading, its messages and the composer.

import { connection } from "../core/live.js";
import { ofType, useOperation } from "../core/loading.js";
import { link, replacePlace } from "../core/place.js";
import { classes, html, useLayoutEffect, useMemo, useShared, useState } from "../core/ui.js";
import { useTitle } from "../frame/view.js";
import { Action } from "../parts/controls.js";
import { Approvals } from "./approvals.js";
import { Composer } from "./composer.js";
import { Draft } from "./draft.js";
import { Heading } from "./heading.js";
import { Messages } from "./messages.js";
import { Scrollback } from "./scrollback.js";

const changesAbout = ofType("channel.message", "agent.result", "agent.notice", "spine.redacted");

export function Chat({ session, query, notices }) {
  const scrollback = useMemo(() => new Scrollback(session, query.at), [query.at]);
  const draft = useMemo(() => new Draft(session), []);
  const loaded = useShared(scrollback);
  const isConnected = useShared(connection) === "connected";
  const when = (event) => event.session_key === session && changesAbout(event);
  const { data: about } = useOperation("conversation about", { key: session }, { when });
  const [isDropping, dropHandlers] = useDropping(draft);
  useLayoutEffect(() => scrollback.follow(), [scrollback]);
  useTitle(about?.title);

  const isWorking = Boolean(loaded?.working) && isConnected;
  const showNewest = () => query.at && replacePlace(link("chat", { session }));
  return html`
    <section class=${classes("chat", { dropping: isDropping })} data-session=${session}
      ...${dropHandlers}>
      <${Heading} session=${session} about=${about} />
      ${notices}
      <${Messages} key=${query.at} scrollback=${scrollback} draft=${draft} isWorking=${isWorking}
        isWritable=${about?.writable && !about.archived} showNewest=${showNewest} />
      <div class="dock column">
        <${Approvals} session=${session} />
        ${about?.archived && html`<${Archived} session=${session} />`}
        ${about?.writable === false && html`<p class="card muted">This record is read-only.</p>`}
        ${about?.writable !== false && html`
          <${Composer} draft=${draft} about=${about} loaded=${loaded} isWorking=${isWorking}
            onSend=${showNewest} />
        `}
      </div>
    </section>
  `;
}

function Archived({ session }) {
  return html`
    <div class="card row">
      <span class="grow">This conversation is archived. A new message brings it back.</span>
      <${Action} op="conversation open" values=${{ key: session }}>Restore<//>
    </div>
  `;
}

function useDropping(draft) {
  const [isDropping, setDropping] = useState(false);
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const handlers = {
    onDragOver(event) {
      if (!hasFiles(event)) return;
      event.preventDefault();
      setDropping(true);
    },
    onDragLeave(event) {
      if (!event.currentTarget.contains(event.relatedTarget)) setDropping(false);
    },
    onDrop(event) {
      if (!hasFiles(event)) return;
      event.preventDefault();
      setDropping(false);
      draft.attach([...event.dataTransfer.files]);
    },
  };
  return [isDropping, handlers];
}
