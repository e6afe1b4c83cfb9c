// Asking the daemon: the token, requests and operations.

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.token = given;
  history.replaceState(null, "", "/" + location.hash);
}

export class Away extends Error {
  message = "The daemon is away. Try again when it is back.";
}

export class SignedOut extends Away {
  message = "Signed out. Run `duoduo web` to sign in again.";
}

export class Refused extends Error {
  constructor({ message }) {
    super(message);
  }
}

export async function request(path, body, signal) {
  const options = { headers: { Authorization: `Bearer ${localStorage.token}` }, signal };
  if (body !== undefined) {
    options.method = "POST";
    options.body = JSON.stringify(body);
  }
  const response = await fetch(path, options).catch(gone);
  if (response.status === 401) throw new SignedOut();
  if (response.ok) return response;
  const answer = await response.json().catch(gone);
  throw new Refused(answer.error);
}

// A response's whole lines, as many at a time as have arrived.
export async function* batchesOfLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const chunk = await reader.read().catch(gone);
    if (chunk.done) return;
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield lines;
  }
}

export async function operate(name, values = {}, { onProgress, signal } = {}) {
  const response = await request(`/v1/operations/${encodeURIComponent(name)}`, values, signal);
  let last = {};
  for await (const lines of batchesOfLines(response)) {
    for (const line of lines) {
      last = JSON.parse(line);
      if (last.progress !== undefined) onProgress?.(last.progress);
    }
  }
  if (last.error) throw new Refused(last.error);
  if (last.result === undefined) throw new Away();
  return last.result;
}

export async function fetchFile(path) {
  const response = await request(path);
  return response.blob().catch(gone);
}

export function save(blob, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function seqOf(eventId) {
  return Number.parseInt(eventId.slice(1), 10) || 0;
}

function gone() {
  throw new Away();
}
