// The forms of replays and forks. They are sent in place, so that nothing typed is lost.
import { errorIn, parse, swapRegions, trouble } from "./live.js";

const form = document.querySelector("[data-inline]");

function enableWhatApplies() {
  const values = new FormData(form);
  for (const control of form.querySelectorAll("[data-when]")) {
    const [name, wanted] = control.dataset.when.split("=");
    control.disabled = !wanted.split(",").includes(values.get(name));
  }
}

// What was made from the form must not be read or copied once the form says something else.
const filledIn = () => new URLSearchParams(new FormData(form)).toString();
let answered = form && filledIn();
function hideWhatIsOutdated() {
  for (const made of document.querySelectorAll("[data-follows-form]")) made.hidden = filledIn() !== answered;
}

async function send(event) {
  event.preventDefault();
  // A second click must not make the live calls again.
  if (form.ariaBusy === "true") return;
  const button = event.submitter;
  const label = button.textContent;
  const body = new URLSearchParams(new FormData(form, button));
  const sent = filledIn();
  form.ariaBusy = "true";
  button.textContent = form.dataset.inline;
  try {
    const response = await fetch(form.action, { method: "POST", body });
    const page = parse(await response.text());
    if (page.getElementById("result")) {
      swapRegions(page);
      answered = sent;
      hideWhatIsOutdated();
      if (response.redirected) history.replaceState(null, "", response.url);
      document.getElementById("result").scrollIntoView({ block: "nearest" });
    } else if (page.getElementById("sign-in")) trouble("Sign in again in another tab, then retry.");
    else if (response.redirected) location.assign(response.url);
    else trouble(errorIn(page) ?? `The server answered ${response.status}.`);
  } catch {
    trouble("The server did not answer.");
  } finally {
    form.ariaBusy = "false";
    button.textContent = label;
  }
}

if (form) {
  form.addEventListener("change", enableWhatApplies);
  form.addEventListener("input", hideWhatIsOutdated);
  form.addEventListener("change", hideWhatIsOutdated);
  form.addEventListener("submit", send);
  form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) form.querySelector(".primary").click();
  });
  enableWhatApplies();
}
