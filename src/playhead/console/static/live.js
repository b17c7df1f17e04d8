// Keeps the regions of a page up to date, by asking the server for the page again.
const LEAST_WAIT_MS = 1000;
// The regions as the server sent them. This script must run before any that changes the page.
const shown = new Map([...document.querySelectorAll("[data-region]")].map((each) => [each.id, each.outerHTML]));
let asked = 0;
// A form may remove what the page shows, and a reload would cut off the way to the next page.
let isLeaving = false;
addEventListener("submit", (event) => (isLeaving = !event.defaultPrevented));
addEventListener("pageshow", () => (isLeaving = false));

export const trouble = (detail) => document.dispatchEvent(new CustomEvent("trouble", { detail }));
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function problemOf(response, page) {
  if (page.getElementById("sign-in")) return "Sign in again in another tab, then retry.";
  return page.querySelector("[role=alert]")?.textContent ?? `The server answered ${response.status}.`;
}

/** By names that stay when others come or go. Figures are left out, as they change. */
function named(region, selector) {
  const uses = new Map();
  const entries = [...region.querySelectorAll(selector)].map((each) => {
    const words = each.matches("details") ? each.firstElementChild.textContent : each.textContent.slice(0, 100);
    const name = each.id || each.dataset.name || each.localName + words.replace(/[\d,.]+|s\b/g, "");
    uses.set(name, (uses.get(name) ?? 0) + 1);
    return [`${name} ${uses.get(name)}`, each];
  });
  return new Map(entries);
}

/** Keeps what the reader has opened, closed, unfolded or scrolled. */
function replace(region, content) {
  const KEPT = "details, pre, .gaps, .rest";
  const states = [...named(region, KEPT)].map(([name, { open, hidden, scrollTop }]) => [name, open, hidden, scrollTop]);
  const { scrollTop } = region;
  region.replaceChildren(...content);
  const fresh = named(region, KEPT);
  for (const [name, open, hidden, top] of states) {
    const each = fresh.get(name);
    if (each?.matches("details")) each.open = open;
    if (each?.hidden && !hidden) each.previousElementSibling.click();
    if (each && top) each.scrollTop = top;
  }
  region.scrollTop = scrollTop;
}
document.addEventListener("replace", ({ target, detail }) => replace(target, [detail]));

export function swapRegions(page) {
  let changed = false;
  for (const fresh of page.querySelectorAll("[data-region]")) {
    const region = document.getElementById(fresh.id);
    const html = fresh.outerHTML;
    if (!region || shown.get(fresh.id) === html) continue;
    shown.set(fresh.id, html);
    const focused = region.contains(document.activeElement) && document.activeElement.id;
    changed = true;
    region.toggleAttribute("data-poll", fresh.hasAttribute("data-poll"));
    Object.assign(region.dataset, fresh.dataset);
    replace(region, fresh.childNodes);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    region.dispatchEvent(new Event("updated", { bubbles: true }));
  }
  if (changed) document.dispatchEvent(new Event("refreshed"));
}

async function refresh(url) {
  const ours = ++asked;
  try {
    const response = await fetch(url);
    const page = parse(await response.text());
    if (ours !== asked) return;
    // The session has ended or the run is gone. Reloading shows which.
    if (response.redirected || [404, 410].includes(response.status)) {
      if (!isLeaving) location.reload();
    } else if (response.ok) swapRegions(page);
    else trouble(problemOf(response, page));
  } catch {
    trouble("The server does not answer. Trying again.");
  }
}

async function poll() {
  let took = 0;
  for (let polled; (polled = document.querySelector("[data-poll]")); ) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(polled.dataset.wait ?? LEAST_WAIT_MS, 10 * took)));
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
