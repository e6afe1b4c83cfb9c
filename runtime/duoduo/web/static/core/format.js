// Times, sizes and amounts as people read them.

const DAY_MS = 86_400_000;
const CLOCK = { hour: "numeric", minute: "2-digit" };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const formats = new Map();

export function timeOfDay(ts) {
  return formatted(ts, CLOCK);
}

export function when(ts, more = {}) {
  const day = { weekday: "short", day: "numeric", month: "short", ...yearOf(ts) };
  return formatted(ts, { ...day, ...CLOCK, ...more });
}

export function whenIn(ts, timeZone) {
  return `${when(ts, { timeZone })} (${timeZone})`;
}

export function dayName(ts) {
  const days = daysAgo(ts);
  if (days === 0) return "Today";
  if (days === 1) return "Yesterday";
  return formatted(ts, { weekday: "long", day: "numeric", month: "long", ...yearOf(ts) });
}

export function briefly(ts) {
  const days = daysAgo(ts);
  if (days === 0) return timeOfDay(ts);
  if (days > 0 && days < 7) return formatted(ts, { weekday: "short" });
  return formatted(ts, { day: "numeric", month: "short", ...yearOf(ts) });
}

export function dateOnly(day) {
  return formatted(`${day}T12:00`, { day: "numeric", month: "short", ...yearOf(`${day}T12:00`) });
}

export function short(count) {
  return compact.format(count);
}

export function dollars(amount) {
  return amount > 0 && amount < 0.005 ? "under $0.01" : `$${amount.toFixed(2)}`;
}

export function fileSize(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  if (bytes < 1e6) return `${Math.round(bytes / 1000)} kB`;
  return `${(bytes / 1e6).toFixed(1)} MB`;
}

export function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function lastPart(path) {
  return path.split("/").at(-1);
}

function formatted(ts, options) {
  const name = JSON.stringify(options);
  if (!formats.has(name)) formats.set(name, new Intl.DateTimeFormat(undefined, options));
  return formats.get(name).format(new Date(ts));
}

function yearOf(ts) {
  return new Date(ts).getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
}

function daysAgo(ts) {
  const midnight = (moment) => moment.setHours(0, 0, 0, 0);
  return Math.round((midnight(new Date()) - midnight(new Date(ts))) / DAY_MS);
}
