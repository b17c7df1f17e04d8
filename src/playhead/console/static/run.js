// Selecting a step: by pointer, by key, in a chart or by the URL.
// An export inlines this file, so it imports nothing.
const panel = document.getElementById("step");
const rowOf = (index) => document.getElementById(`step-${index}`);
const query = new URLSearchParams(location.search);
let selected = Number(panel.dataset.selected || (query.get("step") ?? panel.dataset.first ?? 0));
let view = query.get("view") ?? "step";
let loading, showing;

panel.load ??= async (index, view, signal) => {
  const response = await fetch(`${panel.dataset.source}/${index}?view=${view}`, { signal });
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
  if (row) Object.assign(row, { ariaCurrent: "true", tabIndex: 0 });
  document.querySelectorAll(".cursor").forEach((cursor) => cursor.setAttribute("x", selected));
  return row;
}

async function show() {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  try {
    const content = await panel.load(selected, view, signal);
    if (signal.aborted) return;
    const lostFocus = panel.contains(document.activeElement);
    panel.replaceChildren(content);
    panel.scrollTop = 0;
    panel.dataset.selected = selected;
    if (lostFocus) panel.focus({ preventScroll: true });
  } catch {
    if (signal.aborted) return;
    // The last step's text must not stay up beside another selected row.
    panel.replaceChildren();
    document.dispatchEvent(new CustomEvent("trouble", { detail: "The server does not answer." }));
  }
}

function select(index, wanted = view) {
  if (!rowOf(index)) return;
  [selected, view] = [index, wanted];
  showing = show();
  const row = mark();
  row.scrollIntoView({ block: "nearest" });
  if (!panel.contains(document.activeElement)) row.focus({ preventScroll: true });
  history.replaceState(null, "", `?step=${index}${view === "step" ? "" : `&view=${view}`}`);
}

function nextError() {
  const failed = [...document.querySelectorAll(".row.error, .row.cut")];
  const indices = failed.map((row) => Number(row.dataset.step));
  select(indices.find((index) => index > selected) ?? indices[0]);
}

/** The model step nearest to the pointer, since tool steps have no bar. */
function stepUnder({ target, clientX }) {
  const chart = target.closest(".charts svg");
  if (!chart) return null;
  const box = chart.getBoundingClientRect();
  const at = Math.floor(((clientX - box.left) / box.width) * chart.viewBox.baseVal.width);
  return [0, -1, 1, -2, 2].map((by) => rowOf(at + by)).find((row) => row?.dataset.context);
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
      readout.dataset.peak ??= readout.textContent;
      const value = row && `step ${row.dataset.step}: ${row.dataset[readout.dataset.readout]}`;
      readout.textContent = value ?? readout.dataset.peak;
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

document.addEventListener("walk", ({ detail }) => select(selected + detail));
document.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey || !event.target.matches("body, .row")) return;
  const last = () => document.querySelectorAll("a.row").length - 1;
  const goals = { ArrowDown: () => selected + 1, ArrowUp: () => selected - 1, Home: () => 0, End: last };
  if (!(event.key in goals)) return;
  event.preventDefault();
  select(goals[event.key]());
});

document.addEventListener("updated", ({ target }) => {
  // A step near the end of a run in progress may have got its result by now.
  if (mark() && target.id === "steps" && !rowOf(selected + 10) && !panel.scrollTop) show();
});

if (!rowOf(selected)) selected = 0;
const first = mark();
first?.scrollIntoView({ block: "center" });
if (first && !panel.dataset.selected) show();
