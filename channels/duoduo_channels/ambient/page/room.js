// The room page. It captures and plays sound; the channel decides everything else.
const $ = (id) => document.getElementById(id);
const MAX_UNSENT_BYTES = 3e6;
const device = crypto.getRandomValues(new Uint32Array(2)).join("-");
const state = {
  name: "duoduo", online: false, withdrawn: false, holder: "nobody", problems: [], trouble: "", muted: false, names: {}, lesson: 0,
};
const player = new Audio();
let socket, context, capture, stream, playing = 0, held = false, thinking = false, retry;

function send(message) {
  if (state.online) socket.send(JSON.stringify(message));
}

function connect() {
  socket = new WebSocket(location.href.replace(/^http/, "ws").replace(/#.*/, ""));
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    handlers[message.type](message);
    render();
  };
  socket.onclose = async () => {
    Object.assign(state, { online: false, holder: "nobody", lesson: 0 });
    thinking = false;
    handlers.hush();
    render();
    state.withdrawn = await isWithdrawn();
    if (state.withdrawn) close();
    render();
    setTimeout(connect, state.withdrawn ? 30000 : 1500);
  };
}

// A browser does not say why a WebSocket was refused.
async function isWithdrawn() {
  try {
    return (await fetch(location.href, { signal: AbortSignal.timeout(3000) })).status === 401;
  } catch {
    return state.withdrawn;
  }
}

const handlers = {
  room({ room, name, lines }) {
    Object.assign(state, { name, online: true, withdrawn: false });
    $("room").textContent = document.title = `${name} · ${room}`;
    $("lines").replaceChildren();
    lines.forEach((line) => handlers[line.type](line));
    take(false);
  },
  state({ holder, problems, names, lesson }) {
    Object.assign(state, { holder, problems, names, lesson });
    keepingTheEndInView(() => document.querySelectorAll("[data-badge]").forEach(label));
    clearTimeout(retry);
    if (holder === "nobody") retry = setTimeout(() => take(false), 3000);
  },
  lost: () => close(),
  claimed({ id }) {
    const button = $(`claim-${id}`);
    button?.parentElement.classList.add("addressed");
    button?.remove();
  },
  line({ id, speaker, text, end, addressed, nearly }) {
    const own = speaker === "assistant";
    const time = new Date(end * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
    const kind = own ? "assistant" : addressed ? "addressed" : "";
    const words = element("span", "", ...(own ? formatted(text) : [text]));
    const row = element("p", `line ${kind}`, speakerLabel(speaker), words, element("time", "", time));
    if (nearly) row.append(claimButton(id));
    show(row);
  },
  note: ({ text }) => show(element("p", "note", text)),
  thinking({ on }) { thinking = on; },
  play({ id, wav }) {
    URL.revokeObjectURL(player.src);
    player.src = URL.createObjectURL(new Blob([Uint8Array.from(atob(wav), (c) => c.charCodeAt(0))], { type: "audio/wav" }));
    playing = id;
    if (!held) handlers.resume();
  },
  hold() { held = true; player.pause(); },
  resume() { held = false; if (playing) player.play().catch(() => {}); },
  hush() { held = false; playing = 0; player.pause(); },
};

player.ontimeupdate = player.onpause = () => {
  if (playing) send({ type: "progress", id: playing, share: Math.min(0.999, player.currentTime / player.duration || 0) });
};
player.onended = () => {
  send({ type: "progress", id: playing, share: 1 });
  playing = 0;
  render();
};

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Code and bold, as elements that hold only text.
function formatted(text) {
  return text.split(/(```[^]*?```|`[^`\n]+`|(?<!\w)\*\*[^*\n]+\*\*)/).map((part, number) => {
    if (number % 2 === 0) return part;
    if (part.startsWith("**")) return element("strong", "", part.slice(2, -2));
    return element("code", "", part.replace(/^```(?:\w*\n)?|\n?```$|^`|`$/g, ""));
  });
}

function speakerLabel(speaker) {
  if (speaker === "assistant") return element("b", "", state.name);
  if (!/^V\d+$/.test(speaker)) return element("b", "plain", speaker);
  const button = element("button", "");
  button.dataset.badge = speaker;
  button.title = `Name the voice ${speaker}`;
  button.onclick = () => askForName(speaker);
  label(button);
  const who = element("b", "", button);
  who.style.setProperty("--hue", (speaker.slice(1) * 67 + 200) % 360);
  return who;
}

function label(button) {
  button.textContent = state.names[button.dataset.badge] ?? button.dataset.badge;
}

function askForName(badge) {
  $("question").textContent = `Who is ${badge}?`;
  $("person").value = state.names[badge] ?? "";
  $("naming-form").onsubmit = () => send({ type: "name", badge, name: $("person").value });
  $("naming").showModal();
}

function claimButton(id) {
  const button = element("button", "claim", "That was for you");
  button.id = `claim-${id}`;
  button.onclick = () => send({ type: "claim", id });
  return button;
}

// The newest line stays in view when the window changes size, as when a phone turns or shows its keyboard.
new ResizeObserver(() => $("lines").scrollTop = $("lines").scrollHeight).observe($("lines"));

function keepingTheEndInView(change) {
  const lines = $("lines"), following = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 80;
  change();
  if (following) lines.scrollTop = lines.scrollHeight;
}

function show(row) {
  keepingTheEndInView(() => {
    $("lines").append(row);
    if ($("lines").children.length > 1000) $("lines").firstChild.remove();
  });
}

function take(force) {
  if (context) send({ type: "take", rate: context.sampleRate, force, device });
}

async function open() {
  const wasOpen = Boolean(context);
  if (!navigator.mediaDevices) throw new Error("a browser allows it only on https or localhost");
  stream = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true, channelCount: 1 } });
  if (state.withdrawn || (wasOpen && !context)) return mute(); // It was lost while the browser asked.
  stream.getTracks()[0].onended = () => attempt(() => { throw new Error("it was unplugged or withdrawn"); });
  if (!context) {
    const made = new AudioContext();
    await made.audioWorklet.addModule("page/capture.js");
    capture = new AudioWorkletNode(made, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
    capture.port.onmessage = ({ data }) => {
      if (state.holder !== "you" || state.muted) return;
      if (socket.bufferedAmount > MAX_UNSENT_BYTES) socket.close();
      else socket.send(data);
    };
    context = made;
    take(true);
  }
  context.createMediaStreamSource(stream).connect(capture);
  state.muted = false;
}

function mute() {
  stream?.getTracks().forEach((track) => track.stop());
  state.muted = true;
}

function close() {
  mute();
  context?.close();
  context = null;
  handlers.hush();
  send({ type: "release" });
}

async function attempt(action) {
  state.trouble = "";
  $("microphone").disabled = $("mute").disabled = true;
  try {
    await action();
  } catch (error) {
    close();
    state.trouble = `The microphone cannot be used: ${error.message}.`;
  }
  $("mute").disabled = false;
  render();
}

$("microphone").onclick = () => attempt(context ? close : open);
$("mute").onclick = () => attempt(async () => {
  if (state.muted) return open();
  mute();
  // Silence ends the sentence that was in progress, however long a pause the room waits for.
  for (let n = 0; n < 11 && state.holder === "you"; n++) socket.send(new Int16Array(context.sampleRate / 2));
});
$("teach").onclick = () => send({ type: "teach", on: !state.lesson });
$("cancel").onclick = () => $("naming").close();
$("interrupt").onclick = () => send({ type: "interrupt" });
$("form").onsubmit = (event) => {
  event.preventDefault();
  if (!state.online || !$("text").value.trim()) return;
  send({ type: "typed", text: $("text").value });
  $("text").value = "";
};

function status(mine) {
  if (state.withdrawn) return "This address was withdrawn. Ask the owner for a new one.";
  if (!state.online) return "Reconnecting…";
  if (playing && !held) return "Speaking";
  if (thinking) return "Thinking";
  if (mine) return state.muted ? "Muted" : "Listening";
  return state.holder === "other" ? "Another device has the microphone" : "Not listening";
}

function microphoneLabel() {
  if (context) return "Stop listening";
  return state.holder === "other" ? "Take the microphone" : "Use this microphone";
}

function render() {
  const mine = state.holder === "you" && Boolean(context);
  const problems = [state.trouble, ...state.problems].filter(Boolean);
  $("status").textContent = status(mine);
  $("status").className = mine && !state.muted ? "open" : "";
  $("microphone").textContent = microphoneLabel();
  $("teach").hidden = !context;
  $("teach").disabled = !mine || state.muted;
  $("teach").textContent = state.lesson ? "Stop teaching" : "Teach name";
  $("lesson").hidden = !state.lesson;
  $("lesson").textContent = `Say “${state.name}” by itself, then wait until it shows below. ${state.lesson} to go.`;
  $("microphone").className = context ? "" : "main";
  $("microphone").disabled = !state.online && !context;
  $("send").disabled = !state.online;
  $("mute").hidden = !context;
  $("mute").textContent = state.muted ? "Unmute" : "Mute";
  $("mute").setAttribute("aria-pressed", state.muted);
  $("interrupt").hidden = !playing;
  $("problems").hidden = !problems.length;
  $("problems").textContent = problems.join("\n");
}

connect();
