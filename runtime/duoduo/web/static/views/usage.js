// What the models were used for and what that cost, against the caps.

import { dateOnly, dollars, plural, short, when } from "../core/format.js";
import { ofType, useOperation } from "../core/loading.js";
import { link } from "../core/place.js";
import { classes, html, useState } from "../core/ui.js";
import { View } from "../frame/view.js";
import { LongList } from "../parts/controls.js";
import { Empty, Problem, Sentence, Title } from "../parts/text.js";

const PERIODS = [7, 30, 90, 365];
const GROUPINGS = { model: "served model", session: "session", partition: "partition" };
const FLOOR = 148; // Of a chart, which is 170 high.
const HEIGHT = 128;

export function Usage({ notices }) {
  const [days, setDays] = useState(30);
  const live = { when: ofType("model.usage"), pauseMs: 2000 };
  const { data: usage, error } = useOperation("usage", { days }, live);
  const tools = html`
    <select aria-label="Period" value=${days} onChange=${(event) => setDays(+event.target.value)}>
      ${PERIODS.map((count) => html`<option value=${count}>Last ${count} days</option>`)}
    </select>
  `;
  return html`
    <${View} title="Usage" tools=${tools} notices=${notices}>
      <${Problem} error=${error} />
      ${usage && html`
        ${usage.stopped.map(stopCard)}
        <${Totals} total=${usage.total} days=${usage.days.length} />
        <${Caps} usage=${usage} />
        ${usage.total.calls > 0 && html`<${Details} usage=${usage} />`}
        ${!usage.total.calls && html`
          <${Empty} title="Nothing spent yet">
            Every model call is booked here, under the model that served it.
          <//>
        `}
      `}
    <//>
  `;
}

function stopCard(stop) {
  const what = stop.background ? "Background work has stopped" : "All model use has stopped";
  return html`
    <div class="card bad">
      <strong>${what}${stop.until && ` until ${when(stop.until)}`}</strong>
      <p class="small"><${Sentence} text=${stop.text} /></p>
    </div>
  `;
}

function costOf(row) {
  if (row.calls && row.unpriced === row.calls) return "unknown";
  return `${dollars(row.cost ?? 0)}${row.unpriced ? "+" : ""}`;
}

function tokensOf(row) {
  return row.calls && !row.tokens ? "unknown" : short(row.tokens);
}

function Totals({ total, days }) {
  const unpriced = total.unpriced > 0 && `${plural(total.unpriced, "call")} with no known price`;
  const estimated = total.tokens - (total.input ?? 0) - (total.output ?? 0);
  const parts = total.input ? [`${short(total.input)} in`, `${short(total.output ?? 0)} out`] : [];
  if (estimated > 0) parts.push(`${short(estimated)} estimated for calls that reported none`);
  const split = parts.join(", ");
  return html`
    <h2>Total for ${days} days</h2>
    <div class="tiles totals">
      <${Tile} label="Cost" figure=${costOf(total)} note=${unpriced} />
      <${Tile} label="Tokens" figure=${tokensOf(total)} note=${split} />
      <${Tile} label="Model calls" figure=${total.calls.toLocaleString("en")} />
    </div>
  `;
}

function Caps({ usage }) {
  const today = usage.by_day.find((row) => row.day === usage.days.at(-1)) ?? {};
  const tile = ([name, { limit, used }]) => {
    const [scope, unit] = name.split(".");
    const amount = unit === "usd" ? dollars : short;
    const isReached = limit !== "off" && used >= limit;
    const isBackground = scope === "background";
    const unpriced = unit === "usd" && (isBackground ? today.background_unpriced : today.unpriced);
    const known = `${amount(used)}${unpriced ? "+" : ""}`;
    const label = `${isBackground ? "Background" : "All"} ${unit === "usd" ? "cost" : "tokens"}`;
    const cap = limit === "off" ? "no cap" : `of ${amount(limit)}`;
    return html`
      <${Tile} label=${label} figure=${unpriced && !used ? "unknown" : known}
        note=${isReached ? `${cap}, reached` : cap} isBad=${isReached}>
        ${limit !== "off" && html`
          <progress value=${isReached ? 1 : used / limit} aria-label="Share of the cap" />
        `}
      <//>
    `;
  };
  return html`<h2>Today</h2><div class="tiles caps">${Object.entries(usage.caps).map(tile)}</div>`;
}

function Tile({ label, figure, note, isBad, children }) {
  return html`
    <div class=${classes("card", { bad: isBad })}>
      <span class="muted small">${label}</span>
      <strong class="figure">${figure}</strong>
      <span class="muted small">${note || ""}</span>
      ${children}
    </div>
  `;
}

function Details({ usage }) {
  return html`
    ${usage.total.cost !== undefined && html`<${Chart} usage=${usage} unit="usd" title="Cost" />`}
    <${Chart} usage=${usage} unit="tokens" title="Tokens" />
    ${Object.keys(GROUPINGS).map((by) => html`<${Breakdown} by=${by} rows=${usage[`by_${by}`]} />`)}
  `;
}

function Chart({ usage, unit, title }) {
  const amount = unit === "usd" ? dollars : short;
  const valueOf = (row) => (unit === "usd" ? (row.cost ?? 0) : row.tokens);
  const inWords = unit === "usd" ? costOf : tokensOf;
  const highest = Math.max(...usage.by_day.map(valueOf));
  const caps = ["total", "background"]
    .map((scope) => ({ scope, limit: usage.caps[`${scope}.${unit}`].limit }))
    .filter((cap) => cap.limit !== "off");
  const top = Math.max(highest, ...caps.map((cap) => cap.limit)) || 1;
  const share = 100 / usage.days.length;
  const y = (value) => FLOOR - (HEIGHT * value) / top;

  const bar = (row, kind, value) => html`
    <rect class=${kind} x="${usage.days.indexOf(row.day) * share}%" width="${0.78 * share}%" rx="2"
      y=${y(value) - 1} height=${FLOOR - y(value) + 1}>
      <title>${dateOnly(row.day)}: ${inWords(row)}</title>
    </rect>
  `;
  const bars = (row) => {
    const background = row[`background_${unit}`];
    return [bar(row, "all", valueOf(row)), background > 0 && bar(row, "used", background)];
  };
  const capLine = ({ scope, limit }) => html`
    <line class="cap" x1="0" x2="100%" y1=${y(limit)} y2=${y(limit)} />
    <text x="0" y=${y(limit) - 6}>${scope} cap ${amount(limit)}</text>
  `;
  return html`
    <h2>${title} by day</h2>
    <div class="card">
      <svg class="plot" width="100%" height="170" role="img" aria-label="${title} by day">
        <line x1="0" x2="100%" y1=${FLOOR} y2=${FLOOR} />
        ${usage.by_day.map(bars)}
        ${caps.map(capLine)}
        <text x="0" y="166">${dateOnly(usage.days[0])}</text>
        <text x="100%" y="166" text-anchor="end">today</text>
      </svg>
      <p class="muted small">
        <span class="key all" /> conversations <span class="key used" /> background${" · "}
        highest day ${amount(highest)}
      </p>
    </div>
  `;
}

function Breakdown({ by, rows }) {
  if (!rows.length) return null;
  const sorted = rows.toSorted((one, other) => other.tokens - one.tokens);
  const sessionLink = (key) => html`
    <a class="plain" href=${link("chat", { session: key })}><${Title} session=${key} /></a>
  `;
  const draw = (row) => html`
    <li key=${row[by]}>
      <span class="grow">${by === "session" ? sessionLink(row.session) : row[by]}</span>
      <progress value=${row.tokens} max=${sorted[0].tokens || 1} aria-label="Tokens" />
      <span class="number">${tokensOf(row)}</span>
      <span class="number">${costOf(row)}</span>
    </li>
  `;
  return html`<h2>By ${GROUPINGS[by]}</h2><${LongList} rows=${sorted} step=${10}>${draw}<//>`;
}
