// Sends a try, shows its answers as they come, and cancels it by hanging up.
import { parse, problemOf, swapRegions } from "./live.js";

const WAIT_MS = 500;
const ids = ["try", "result", "said", "stale", "cancel"];
const [form, result, said, stale, cancel] = ids.map((id) => document.getElementById(id));
const settings = () => String(new URLSearchParams(new FormData(form)));
const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));
let tried, sending;

function say(text, kind = "") {
  Object.assign(said, { textContent: text, hidden: !text, className: `notice ${kind}` });
}

function noteChanges() {
  form.querySelector(".turns").disabled = !form.elements.replace.checked;
  tried ??= settings();
  stale.hidden = result.hidden || !result.querySelector(".verdict") || tried === settings();
}

function show(page) {
  swapRegions(page);
  result.hidden = false;
  say("");
  noteChanges();
}

function edit({ target }) {
  const turns = [...form.querySelectorAll(".turn")];
  if (target.matches("[data-remove]") && turns.length > 1) target.closest(".turn").remove();
  if (target.matches("[data-add]")) {
    const turn = turns.at(-1).cloneNode(true);
    const spoke = turns.at(-1).querySelector("select").value;
    turn.querySelector("select").value = spoke === "user" ? "assistant" : "user";
    turn.querySelector("textarea").value = "";
    target.before(turn);
    turn.querySelector("textarea").focus();
  }
  if (target.matches("[data-for-all]")) {
    const text = target.previousElementSibling.value;
    for (const prompt of form.querySelectorAll(".prompt")) {
      prompt.querySelector("textarea").value = text;
      prompt.open = true;
    }
  }
  noteChanges();
}

// The try's page, or null if there is no such try.
async function pageAt(address) {
  const response = await fetch(address);
  if (response.status === 404) return null;
  if (!response.ok || response.redirected) throw new Error("The try's page is not to be had.");
  return parse(await response.text());
}

async function follow(address, signal) {
  for (let took = 0; !signal.aborted; ) {
    // A page that is slow to make is asked for less often.
    await pause(Math.max(WAIT_MS, 5 * took));
    const began = performance.now();
    const page = signal.aborted ? null : await pageAt(address).catch(() => null);
    if (page && !signal.aborted) show(page);
    took = Math.min(performance.now() - began, 1000);
  }
}

// After the line is cut, the server needs a moment to end the try.
async function showWhatWasSaved(address, otherwise) {
  let page;
  while ((page = await pageAt(address))?.querySelector("[data-poll]")) await pause(WAIT_MS / 2);
  if (!page) return fail(otherwise);
  show(page);
  history.replaceState(null, "", address);
}

function fail(text) {
  result.hidden = stale.hidden = true;
  say(text, "bad");
}

async function showAnswer(response) {
  const page = parse(await response.text());
  if (page.getElementById("result")) {
    show(page);
    if (response.redirected) history.replaceState(null, "", response.url);
  } else fail(problemOf(response, page));
}

async function send(event) {
  event.preventDefault();
  // A second click must not make the live calls again.
  if (form.ariaBusy === "true") return;
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  const name = `try-${random.toString(16).padStart(8, "0")}`;
  const address = `${form.action}&result=${name}`;
  tried = settings();
  const body = new URLSearchParams(`${tried}&name=${name}`);
  for (const prompt of form.querySelectorAll("[data-recorded]")) {
    if (prompt.value === prompt.defaultValue) body.delete(prompt.name);
  }
  // What the last try found says nothing of this one.
  result.hidden = stale.hidden = true;
  history.replaceState(null, "", form.action);
  say("Sending…");
  form.ariaBusy = "true";
  cancel.hidden = false;
  said.scrollIntoView({ block: "nearest" });
  sending = new AbortController();
  const following = new AbortController();
  follow(address, following.signal);
  try {
    const posted = fetch(form.action, { method: "POST", body, signal: sending.signal });
    await showAnswer(await posted.finally(() => following.abort()));
  } catch {
    const unanswered = "The server did not answer.";
    const why = sending.signal.aborted ? "Cancelled before any answer came." : unanswered;
    await showWhatWasSaved(address, why).catch(() => fail(unanswered));
  }
  form.ariaBusy = "false";
  cancel.hidden = true;
  (result.hidden ? said : result.firstElementChild).scrollIntoView({ block: "nearest" });
}

if (form) {
  form.addEventListener("input", noteChanges);
  form.addEventListener("click", edit);
  form.addEventListener("submit", send);
  cancel.addEventListener("click", () => sending.abort());
  noteChanges();
}
