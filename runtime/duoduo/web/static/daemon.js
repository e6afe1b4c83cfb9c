// Talking to the daemon: the token, operations, and the live stream.

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.token = given;
  history.replaceState(null, "", "/" + location.hash);
}

export function request(path, body) {
  const headers = { Authorization: `Bearer ${localStorage.token}` };
  return fetch(path, body === undefined ? { headers } : { method: "POST", headers, body });
}

export async function operate(name, given) {
  const response = await request(`/v1/operations/${encodeURIComponent(name)}`, given);
  const last = JSON.parse((await response.text()).trim().split("\n").at(-1));
  if (last.error) throw new Error(last.error.message);
  return last.result;
}

export async function download(path, name) {
  const response = await request(path);
  if (!response.ok) throw new Error(`${name} is not there.`);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Follows the spine for ever. `onState` hears "connected", "away" or "signed out".
export async function follow(onEvent, onState) {
  for (;;) {
    let state = "away";
    try {
      const response = await request("/v1/events");
      if (response.status === 401) state = "signed out";
      else if (response.ok) {
        onState("connected");
        const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
        let rest = "";
        for (let chunk; !(chunk = await reader.read()).done; ) {
          const lines = (rest + chunk.value).split("\n");
          rest = lines.pop();
          for (const line of lines) if (line.startsWith("data:")) onEvent(JSON.parse(line.slice(5)));
        }
      }
    } catch (error) {
      if (!(error instanceof TypeError)) reportError(error);
    }
    onState(state);
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}
