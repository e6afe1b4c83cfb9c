// The two passkey ceremonies. Whatever the server or the browser says is shown as text.
const form = document.querySelector("form");
const outcome = document.querySelector("#outcome");

async function post(path, body) {
  const response = await fetch(path, { method: "POST", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error_description);
  return answer;
}

const ceremonies = {
  async enroll() {
    const options = await post("/enroll/begin", { secret: location.hash.slice(1) });
    const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(options);
    const credential = await navigator.credentials.create({ publicKey });
    await post("/enroll/finish", { challenge: options.challenge, credential });
    return "Your passkey is enrolled. You can close this page and connect an assistant.";
  },
  async authorize() {
    const chosen = new FormData(form);
    const asking = { query: location.search.slice(1), name: chosen.get("name"), scopes: chosen.getAll("scope") };
    const options = await post("/authorize/begin", asking);
    const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
    const credential = await navigator.credentials.get({ publicKey });
    location.assign((await post("/authorize/finish", { challenge: options.challenge, credential })).redirect);
    return "Approved. Returning to your assistant.";
  },
};

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  try {
    if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) {
      throw new Error("This browser's passkey support is missing or too old. Open the page in a current one.");
    }
    outcome.textContent = await ceremonies[form.id]();
    outcome.className = "";
    form.hidden = true;
  } catch (error) {
    const declined = error.name === "NotAllowedError";
    outcome.textContent = declined ? "No passkey was given, so nothing has changed. You can try again." : error.message;
    outcome.className = "problem";
    outcome.scrollIntoView();
  }
  button.disabled = false;
});
