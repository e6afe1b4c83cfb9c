// The two passkey ceremonies. Whatever goes wrong is shown as a sentence with a next step.
"use strict";

const form = document.querySelector("form");
const outcome = document.querySelector("#outcome");
const query = location.search.slice(1);
const TYPING_MS = 300;
const UNREACHABLE =
  "Tether did not answer. Check your connection and `duoduo channel tether status`, " +
  "then try again.";
const TOO_OLD = "This browser cannot use passkeys here. Open the page in a current one.";
const BROWSER_FAULTS = {
  NotAllowedError: "No passkey was given, so nothing has changed. You can try again.",
  AbortError: "The passkey prompt was interrupted, so nothing has changed. You can try again.",
  InvalidStateError:
    "This device has a passkey here already. You can connect an assistant with it, " +
    "or open this link on another device.",
  SecurityError: "The browser offers no passkey here. Run `duoduo channel tether doctor`.",
};
const OTHER_FAULT = "This device could not use a passkey. Try again, or use another device.";

class Explained extends Error {}

async function post(path, body) {
  let response;
  let answer;
  try {
    response = await fetch(path, { method: "POST", body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw new Explained(UNREACHABLE); // A proxy's own error page is no answer either.
  }
  if (!response.ok) throw new Explained(answer.error_description ?? UNREACHABLE);
  return answer;
}

function sentenceFor(error) {
  if (error instanceof Explained) return error.message;
  return BROWSER_FAULTS[error.name] ?? OTHER_FAULT;
}

function asCode(text) {
  const code = document.createElement("code");
  code.textContent = text;
  return code;
}

// In a sentence, `backticks` mark a command.
function say(element, text, isProblem) {
  const parts = text.split("`").map((part, index) => (index % 2 ? asCode(part) : part));
  element.replaceChildren(...parts);
  element.className = isProblem ? "problem" : "";
}

function requirePasskeys() {
  if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) throw new Explained(TOO_OLD);
}

async function enrol() {
  requirePasskeys();
  const options = await post("/enroll/begin", { secret: location.hash.slice(1) });
  const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(options);
  const credential = await navigator.credentials.create({ publicKey });
  await post("/enroll/finish", { challenge: options.challenge, credential });
  return "Your passkey is enrolled. You can close this page and connect an assistant.";
}

async function approve() {
  requirePasskeys();
  const chosen = new FormData(form);
  const scopes = chosen.getAll("scope").flatMap((box) => box.split(" "));
  const choices = { query, name: chosen.get("name"), scopes };
  const options = await post("/authorize/begin", choices);
  const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
  const credential = await navigator.credentials.get({ publicKey });
  const approved = await post("/authorize/finish", { challenge: options.challenge, credential });
  location.assign(approved.redirect);
  return "Approved. Returning to your assistant.";
}

async function decline() {
  const declined = await post("/authorize/decline", { query });
  location.assign(declined.redirect);
  return "Declined. Nothing was shared.";
}

async function attempt(step) {
  const buttons = form.querySelectorAll("button");
  for (const button of buttons) button.disabled = true;
  try {
    say(outcome, await step(), false);
    form.hidden = true;
  } catch (error) {
    say(outcome, sentenceFor(error), true);
    outcome.scrollIntoView();
  }
  for (const button of buttons) button.disabled = false;
}

async function checkLink() {
  form.hidden = true;
  try {
    await post("/enroll/check", { secret: location.hash.slice(1) });
    say(outcome, "", false);
    form.hidden = false;
  } catch (error) {
    say(outcome, sentenceFor(error), true);
  }
}

async function checkName() {
  const field = form.querySelector("#name");
  const name = field.value;
  let text = "";
  let isProblem = false;
  try {
    const free = await post("/authorize/name", { query, name });
    if (free.replaces) {
      text =
        `Approving replaces the connection “${free.name}”. Its old access ends, ` +
        "and its mail is kept. Choose another name to have both.";
    }
  } catch (error) {
    text = sentenceFor(error);
    isProblem = true;
  }
  if (field.value === name) say(form.querySelector("#about-name"), text, isProblem);
}

function onSubmit(step) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(step);
  });
}

function startEnrolment() {
  onSubmit(enrol);
  addEventListener("hashchange", checkLink);
  checkLink();
}

function startApproval() {
  let typing;
  onSubmit(approve);
  form.querySelector("#decline").addEventListener("click", () => attempt(decline));
  form.querySelector("#name").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(checkName, TYPING_MS);
  });
  form.hidden = false;
  checkName();
}

// Only the browser knows its own address: a proxy may put loopback in the Host header.
function start() {
  const address = document.querySelector("main").dataset.address;
  if (location.origin !== address) {
    const elsewhere = document.querySelector("#elsewhere");
    const place = location.href.slice(location.origin.length);
    elsewhere.querySelector("a").href = address + place;
    elsewhere.hidden = false;
  } else if (form.id === "enroll") {
    startEnrolment();
  } else {
    startApproval();
  }
}

if (form) start();
