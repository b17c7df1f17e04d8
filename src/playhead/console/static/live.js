// Keeps the regions of a page up to date, by asking the server for the page again.
const LEAST_WAIT_MS = 1000;
// The regions as the server sent them. This script must run before any that changes the page.
const shown = new Map([...document.querySelectorAll("[data-region]")].map((each) => [each.id, each.outerHTML]));
let asked = 0;

export const trouble = (detail) => document.dispatchEvent(new CustomEvent("trouble", { detail }));
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
export const errorIn = (page) => page.querySelector("[role=alert]")?.textContent;

export function swapRegions(page) {
  for (const fresh of page.querySelectorAll("[data-region]")) {
    const region = document.getElementById(fresh.id);
    const html = fresh.outerHTML;
    if (!region || shown.get(fresh.id) === html) continue;
    shown.set(fresh.id, html);
    const focused = region.contains(document.activeElement) && document.activeElement.id;
    const folds = [...region.querySelectorAll("details")].map((each) => each.open);
    region.toggleAttribute("data-poll", fresh.hasAttribute("data-poll"));
    Object.assign(region.dataset, fresh.dataset);
    region.replaceChildren(...fresh.childNodes);
    region.querySelectorAll("details").forEach((each, at) => (each.open = folds[at] ?? each.open));
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    region.dispatchEvent(new Event("updated", { bubbles: true }));
  }
}

async function refresh(url) {
  const ours = ++asked;
  try {
    const response = await fetch(url);
    const page = parse(await response.text());
    if (ours !== asked) return;
    // The session has ended or the run is gone. Reloading shows which.
    if (response.redirected || [404, 410].includes(response.status)) location.reload();
    else if (response.ok) swapRegions(page);
    else trouble(errorIn(page) ?? `The server answered ${response.status}.`);
  } catch {
    trouble("The server does not answer. Trying again.");
  }
}

async function poll() {
  let took = 0;
  for (let polled; (polled = document.querySelector("[data-poll]")); ) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(LEAST_WAIT_MS, 10 * took)));
    const began = performance.now();
    if (!document.hidden) await refresh(polled.dataset.poll || location.href);
    took = Math.min(performance.now() - began, 1000);
  }
}

const search = document.querySelector("[data-instant]");
let typing;
function filter(event) {
  event.preventDefault();
  clearTimeout(typing);
  typing = setTimeout(() => {
    const given = [...new FormData(search)].filter(([, value]) => value);
    const query = given.length ? `?${new URLSearchParams(given)}` : "";
    history.replaceState(null, "", location.pathname + query);
    refresh(location.href);
  }, 100);
}
search?.addEventListener("input", filter);
search?.addEventListener("submit", filter);

poll();
