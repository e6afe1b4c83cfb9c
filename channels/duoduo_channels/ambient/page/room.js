// The room page. It captures and plays sound; the channel decides everything else.
const $ = (id) => document.getElementById(id);
const MAX_UNSENT_BYTES = 3e6;
const state = { name: "duoduo", online: false, holder: "nobody", problems: [], trouble: "", muted: false, had: false };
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
  socket.onclose = () => {
    Object.assign(state, { online: false, holder: "nobody", had: false });
    thinking = false;
    handlers.hush();
    render();
    setTimeout(connect, 1500);
  };
}

const handlers = {
  room({ room, name, lines }) {
    Object.assign(state, { name, online: true });
    $("room").textContent = document.title = `${name} · ${room}`;
    $("lines").replaceChildren();
    lines.forEach((line) => handlers[line.type](line));
    take(false);
  },
  state({ holder, problems }) {
    Object.assign(state, { holder, problems });
    clearTimeout(retry);
    // After a lost connection the microphone may still count as ours, so only a real handover closes it.
    if (holder === "other" && state.had) close();
    else if (holder !== "you") retry = setTimeout(() => take(false), 3000);
    state.had = holder === "you";
  },
  line({ speaker, text, end, addressed }) {
    const own = speaker === "assistant", number = Number(speaker.slice(1));
    const who = element("b", own || number ? "" : "plain", own ? state.name : speaker);
    if (number) who.style.setProperty("--hue", (number * 67 + 200) % 360);
    const time = new Date(end * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
    const kind = own ? "assistant" : addressed ? "addressed" : "";
    show(element("p", `line ${kind}`, who, element("span", "", text), element("time", "", time)));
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

function show(row) {
  const lines = $("lines"), following = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 80;
  lines.append(row);
  if (lines.children.length > 1000) lines.firstChild.remove();
  if (following) lines.scrollTop = lines.scrollHeight;
}

function take(force) {
  if (context) send({ type: "take", rate: context.sampleRate, force });
}

async function open() {
  if (!navigator.mediaDevices) throw new Error("a browser allows it only on https or localhost");
  stream = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true, channelCount: 1 } });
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
$("interrupt").onclick = () => send({ type: "interrupt" });
$("form").onsubmit = (event) => {
  event.preventDefault();
  if (!state.online || !$("text").value.trim()) return;
  send({ type: "typed", text: $("text").value });
  $("text").value = "";
};

function render() {
  const mine = state.holder === "you" && Boolean(context), problems = [state.trouble, ...state.problems].filter(Boolean);
  const resting = mine ? (state.muted ? "Muted" : "Listening") : state.holder === "other" ? "Another device has the microphone" : "Not listening";
  $("status").textContent = !state.online ? "Reconnecting…" : playing && !held ? "Speaking" : thinking ? "Thinking" : resting;
  $("status").className = mine && !state.muted ? "open" : "";
  $("microphone").textContent = context ? "Stop listening" : state.holder === "other" ? "Take the microphone" : "Use this microphone";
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
