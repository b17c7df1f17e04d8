// The fork's form. It is sent in place, so that nothing typed is lost.
import { parse, problemOf, swapRegions, trouble } from "./live.js";

const form = document.getElementById("fork");

function enableWhatApplies() {
  const values = new FormData(form);
  for (const control of form.querySelectorAll("[data-when]")) {
    const [name, wanted] = control.dataset.when.split("=");
    control.disabled = !wanted.split(",").includes(values.get(name));
  }
}

// What was made from the form must not be read or copied once the form says something else.
const filledIn = () => new URLSearchParams(new FormData(form)).toString();
let answered = filledIn();
function hideWhatIsOutdated() {
  for (const made of document.querySelectorAll("[data-follows-form]")) made.hidden = filledIn() !== answered;
}

async function send(event) {
  event.preventDefault();
  // A second click must not make a second fork.
  if (form.ariaBusy === "true") return;
  const button = event.submitter;
  const label = button.textContent;
  const body = new URLSearchParams(new FormData(form, button));
  const sent = filledIn();
  form.ariaBusy = "true";
  button.textContent = "Working…";
  try {
    const response = await fetch(form.action, { method: "POST", body });
    const page = parse(await response.text());
    if (page.getElementById("result")) {
      swapRegions(page);
      answered = sent;
      hideWhatIsOutdated();
      document.getElementById("result").scrollIntoView({ block: "nearest" });
    } else if (response.redirected && !page.getElementById("sign-in")) location.assign(response.url);
    else trouble(problemOf(response, page));
  } catch {
    trouble("The server did not answer.");
  } finally {
    form.ariaBusy = "false";
    button.textContent = label;
  }
}

form.addEventListener("change", enableWhatApplies);
form.addEventListener("input", hideWhatIsOutdated);
form.addEventListener("change", hideWhatIsOutdated);
form.addEventListener("submit", send);
enableWhatApplies();
