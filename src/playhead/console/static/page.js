// What every page has: shortcuts and their help, the theme, copying, folds and local times.
// An export inlines this file, so it imports nothing.
const all = (selector) => [...document.querySelectorAll(selector)];
const help = document.getElementById("help");
const isShown = (element) => !element.closest("[hidden]");

let toastTimer;
function say(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 4000);
}

function showHelp() {
  const walks = all("[data-does-walk]").slice(0, 1).map((each) => ["j k", each.dataset.doesWalk]);
  const keyed = all("main [data-key]").concat(all(".top [data-key]")).filter(isShown);
  const rows = [...walks, ...keyed.map(({ dataset }) => [dataset.key, dataset.does])];
  const make = (tag, ...children) => {
    const element = document.createElement(tag);
    element.append(...children);
    return element;
  };
  const cells = rows.flatMap(([keys, does]) => [
    make("dt", ...keys.split(" ").map((key) => make("kbd", key))),
    make("dd", does),
  ]);
  help.querySelector("dl").replaceChildren(...cells);
  help.showModal();
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme === system ? "" : theme;
  localStorage.setItem("playhead-theme", root.dataset.theme);
}

async function copy(button) {
  const source = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Over plain HTTP, only localhost has the clipboard API.
    getSelection().selectAllChildren(source);
    if (!document.execCommand("copy")) return say("The text is selected. Copy it with Ctrl+C.");
  }
  say("Copied.");
}

function walk(by) {
  const stops = all("[data-walk]");
  const at = stops.indexOf(document.activeElement.closest("[data-walk]"));
  const next = stops[Math.max(at + by, 0)];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

function localiseTimes() {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  const thisYear = new Intl.DateTimeFormat(undefined, { ...style, hourCycle: "h23" });
  const earlier = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
  for (const time of all("time")) {
    const date = new Date(time.dateTime);
    const format = date.getFullYear() === new Date().getFullYear() ? thisYear : earlier;
    time.textContent = format.format(date);
    time.title = time.dateTime;
  }
}

let prefix = "";
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.closest(":is(#fork, #try)")?.querySelector(".primary").click();
  if (event.ctrlKey || event.metaKey || event.altKey || key === "Shift" || help.open) return;
  if (key === "Escape") all(".menu[open]").forEach((menu) => (menu.open = false));
  if (target.matches("input:not([type=radio], [type=checkbox]), textarea, select")) {
    if (key === "Escape") target.blur();
    if (key === "ArrowDown" && target.type === "search") walk(1);
    return;
  }
  const typed = prefix + key;
  prefix = typed === "g" ? "g " : "";
  const arrows = target.matches("a[data-walk]") ? { ArrowDown: 1, ArrowUp: -1 } : {};
  const by = { j: 1, k: -1, ...arrows }[typed];
  const element = all("[data-key]").find((each) => each.dataset.key === typed && isShown(each));
  if (by) {
    walk(by);
    document.dispatchEvent(new CustomEvent("walk", { detail: by }));
  } else if (element?.matches("input")) element.select();
  else if (element) element.click();
  else return;
  event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  all(".menu[open]").forEach((menu) => (menu.open = menu.firstElementChild.contains(target)));
  if (target === help) help.close();
  if (button?.matches("[data-help]")) showHelp();
  if (button?.matches("[data-theme-switch]")) switchTheme();
  if (button?.matches("[data-copy]")) copy(button);
  if (button?.matches("[data-unfold]")) {
    button.nextElementSibling.hidden = false;
    button.remove();
  }
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post") return;
  if (form.ariaBusy === "true") return event.preventDefault();
  form.ariaBusy = "true";
  // The page is still here if its user stopped the loading, or came back to it.
  setTimeout(() => (form.ariaBusy = "false"), 10_000);
});

// The second click of a double click may land on the page that the first one led to.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit" && button.form) event.preventDefault();
});

// Another tab may sign in to another project. The server then refuses what this one asks.
const { project } = document.body.dataset;
if (project) {
  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.method === "post") formData.set("project", project);
  });
  const plainFetch = fetch;
  window.fetch = (url, options) =>
    plainFetch(url, { ...options, headers: { ...options?.headers, "x-playhead-project": project } });
}

document.addEventListener("trouble", ({ detail }) => say(detail));
document.addEventListener("updated", localiseTimes);
localiseTimes();

// Reloading must not send the form again, and so make another key.
const once = document.querySelector("[data-once]");
if (once) history.replaceState(null, "", once.dataset.once || location.href);

const opening = document.querySelector("[data-opens]");
opening?.focus({ preventScroll: true });
opening?.scrollIntoView({ block: "nearest" });
