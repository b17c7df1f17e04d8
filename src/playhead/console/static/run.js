// Selecting a step: by pointer, by key, in a chart or by the URL.
// An export inlines this file, so it imports nothing.
const panel = document.getElementById("step");
const pane = document.getElementById("steps");
const follow = document.getElementById("follow");
const rowOf = (index) => document.getElementById(`step-${index}`);
const query = new URLSearchParams(location.search);
let selected = Number(panel.dataset.selected || (query.get("step") ?? panel.dataset.first ?? 0));
let view = query.get("view") ?? (query.has("step") ? "step" : panel.dataset.showing);
// While a run grows, a step's number may change. Its id does not.
let id;
let loading, showing, shown;

panel.load ??= async (index, view, signal) => {
  const response = await fetch(`${panel.dataset.source}/steps/${index}?view=${view}&id=${id}`, { signal });
  if (response.redirected) location.reload();
  const page = document.createElement("template");
  page.innerHTML = await response.text();
  return response.ok ? page.content : (page.content.querySelector(".empty") ?? "");
};

function mark() {
  document.querySelectorAll(".row[aria-current]").forEach((row) => {
    row.ariaCurrent = null;
    row.tabIndex = -1;
  });
  const row = rowOf(selected);
  const isStep = view !== "changes";
  if (row) Object.assign(row, { ariaCurrent: isStep ? "true" : null, tabIndex: 0 });
  document.querySelectorAll(".cursor").forEach((cursor) => cursor.setAttribute("x", isStep ? selected : -2));
  return row;
}

/** Unless the step is new, the panel stays as the reader has it. */
async function show(isNew = true) {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  try {
    const content = await panel.load(selected, view, signal);
    if (signal.aborted) return;
    const isSame = !isNew && shown?.isEqualNode(content);
    shown = isNew ? null : content.cloneNode?.(true);
    if (isSame) return;
    const lostFocus = panel.contains(document.activeElement);
    if (isNew) {
      panel.replaceChildren(content);
      panel.scrollTop = 0;
    } else panel.dispatchEvent(new CustomEvent("replace", { detail: content, bubbles: true }));
    panel.dataset.selected = selected;
    if (lostFocus) panel.focus({ preventScroll: true });
    panel.dispatchEvent(new CustomEvent("shown", { detail: { isNew } }));
  } catch {
    if (signal.aborted || !isNew) return;
    // The last step's text must not stay up beside another selected row.
    panel.replaceChildren();
    document.dispatchEvent(new CustomEvent("trouble", { detail: "The server does not answer." }));
  }
}

function writeUrl() {
  const q = document.getElementById("find").value;
  const mayMove = document.querySelector("#summary[data-poll]");
  const given = { step: selected, view: view !== "step" && view, id: mayMove && id, q };
  const kept = Object.entries(isFollowing() ? {} : given).filter(([, value]) => value || value === 0);
  history.replaceState(null, "", kept.length ? `?${new URLSearchParams(kept)}` : location.pathname);
}

const isFollowing = () => follow.ariaPressed === "true";
function stopFollowing() {
  if (!isFollowing()) return;
  follow.ariaPressed = "false";
  writeUrl();
}

function moveTo(index, wanted) {
  [selected, view, id] = [index, wanted, rowOf(index).dataset.id];
  showing = show();
  const row = mark();
  row.dispatchEvent(new Event("reveal", { bubbles: true }));
  writeUrl();
  return row;
}

function select(index, wanted = view === "changes" ? "step" : view) {
  if (!rowOf(index)) return;
  follow.ariaPressed = "false";
  const row = moveTo(index, wanted);
  (view === "changes" ? panel : row).scrollIntoView({ block: "nearest" });
  if (!document.activeElement.closest("#step, .finder")) row.focus({ preventScroll: true });
}

/** Goes to the newest step, or to what ended the run. */
function catchUp() {
  const { latest } = document.getElementById("summary").dataset;
  if (!rowOf(latest)) return;
  const row = rowOf(latest).dataset.id === id ? mark() : moveTo(Number(latest), "step");
  // Not scrollIntoView, which on a phone would move the whole page.
  pane.scrollTop += row.getBoundingClientRect().bottom - pane.getBoundingClientRect().bottom;
}

/** Passes over the steps that are folded away. */
function walk(by, from = selected) {
  if (view === "changes" && from === selected) return select(selected);
  let index = from + by;
  while (rowOf(index)?.hidden) index += by;
  select(index);
}

function nextError() {
  const failed = [...document.querySelectorAll(".row.error, .row.cut")];
  const indices = failed.map((row) => Number(row.dataset.step));
  select(indices.find((index) => index > selected) ?? indices[0]);
}

/** The step of the bar that is nearest to the pointer. In a long run, a bar is its highest step's. */
function stepUnder({ target, clientX }) {
  const chart = target.closest(".charts svg");
  if (!chart?.dataset.steps) return null;
  const box = chart.getBoundingClientRect();
  const at = ((clientX - box.left) / box.width) * chart.viewBox.baseVal.width;
  const each = Number(chart.dataset.each);
  const distance = (step) => Math.abs((Math.floor(step / each) + 0.5) * each - at);
  // A bar may be three pixels wide, so the taller wins where two meet.
  const reach = each / 2 + chart.viewBox.baseVal.width / box.width;
  const steps = chart.dataset.steps.split(" ");
  const step = steps.find((step) => distance(step) <= reach) ?? steps.sort((a, b) => distance(a) - distance(b))[0];
  return distance(step) <= 2.5 * each ? rowOf(step) : null;
}

document.addEventListener("click", (event) => {
  if (event.metaKey || event.ctrlKey || event.shiftKey) return;
  const chosen = event.target.closest("[data-step], [data-view]") ?? stepUnder(event);
  if (event.target.closest("[data-next-error]")) nextError();
  if (event.target.closest(".plot a")) document.querySelector(".trials").parentElement.open = true;
  if (!chosen) return;
  event.preventDefault();
  select(Number(chosen.dataset.step ?? selected), chosen.dataset.view);
});

for (const kind of ["pointermove", "pointerleave"]) {
  document.getElementById("charts").addEventListener(kind, (event) => {
    const row = stepUnder(event);
    for (const readout of document.querySelectorAll("[data-readout]")) {
      readout.textContent = row ? `step ${row.dataset.step}: ${row.dataset[readout.dataset.readout]}` : "";
    }
  });
}

// A key pressed while the panel loads must act on the new step, not on the previous one.
async function typeAhead(event) {
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
  if (!isPlain || !/^[123fp]$/.test(event.key) || panel.dataset.selected === String(selected)) return;
  event.stopPropagation();
  await showing;
  panel.querySelector(`[data-key="${event.key}"]`)?.click();
}
addEventListener("keydown", typeAhead, { capture: true });

document.addEventListener("walk", ({ detail }) => walk(detail));
pane.addEventListener("choose", ({ target }) => select(Number(target.dataset.step), "step"));
document.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey || !event.target.matches("body, .row")) return;
  const after = () => document.querySelectorAll("a.row").length;
  const moves = { ArrowDown: () => walk(1), ArrowUp: () => walk(-1), Home: () => select(0), End: () => walk(-1, after()) };
  if (!(event.key in moves)) return;
  event.preventDefault();
  moves[event.key]();
});

follow.addEventListener("click", () => {
  follow.ariaPressed = !isFollowing();
  writeUrl();
  if (isFollowing()) catchUp();
});
for (const kind of ["pointerdown", "wheel"]) panel.addEventListener(kind, stopFollowing, { passive: true });
pane.addEventListener("wheel", ({ deltaY }) => deltaY < 0 && stopFollowing(), { passive: true });
pane.addEventListener("touchmove", stopFollowing, { passive: true });

document.addEventListener("refreshed", () => {
  const row = pane.querySelector(`[data-id="${id}"]`) ?? rowOf(selected);
  const moved = row && Number(row.dataset.step) !== selected;
  const before = (id = row?.dataset.id);
  if (row) selected = Number(row.dataset.step);
  if (moved || location.search.includes("id=")) writeUrl();
  mark();
  if (moved && pane.contains(document.activeElement)) row.focus({ preventScroll: true });
  if (isFollowing()) catchUp();
  follow.hidden = !document.querySelector("#summary .running");
  if (follow.hidden) stopFollowing();
  // The step may have got its result by now. One that is still loading is shown as new.
  if (row && id === before) showing = Promise.resolve(showing).then(() => id === before && show(false));
});

follow.ariaPressed = !follow.hidden && !location.search;
if (!rowOf(selected)) selected = 0;
id = mark()?.dataset.id;
// By then, the scripts after this one listen.
if (id && !panel.dataset.selected) setTimeout(show);
