// Places the waterfall's bars, since the policy allows no style attribute in the page itself.
// On one scale the bars of a long run would be specks, so its axis fits the rows in view.
// An export inlines this file, so it imports nothing.
const ROW_HEIGHT = 26;
const MOST_ON_ONE_SCALE = 60;
const pane = document.getElementById("steps");
let rows;
const rowsFrom = (start, length) => rows.slice(Math.max(start, 0), start + length);
const timesOf = (row) => row.dataset.times.split(" ").map(Number);

function clock(microseconds) {
  const seconds = microseconds / 1e6;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

function place() {
  const isLong = rows.length > MOST_ON_ONE_SCALE;
  const isFolded = pane.querySelector("[data-fold]") !== null;
  const first = isLong ? Math.floor(pane.scrollTop / ROW_HEIGHT) : 0;
  const count = isLong ? Math.ceil(pane.clientHeight / ROW_HEIGHT) : MOST_ON_ONE_SCALE;
  // An agent's span may last the whole run.
  const fitted = rowsFrom(first, count).filter((row) => !(isLong && row.matches(".agent")));
  const times = fitted.flatMap(timesOf);
  if (!times.length) return;
  const [start, end] = [Math.min(...times), Math.max(...times)];
  const share = (time) => 100 * Math.min(Math.max((time - start) / (end - start || 1), 0), 1);
  for (const row of rowsFrom(first - count, 3 * count)) {
    const [from, to] = timesOf(row).map(share);
    Object.assign(row.querySelector("u").style, { left: `${from}%`, width: `${to - from}%` });
  }
  const [left, right] = pane.querySelector(".axis").children;
  if (isLong || isFolded) [left.textContent, right.textContent] = [clock(start), clock(end)];
}

function placeAnew() {
  rows = [...pane.querySelectorAll("a.row:not([hidden])")];
  place();
}

pane.addEventListener("scroll", place, { passive: true });
for (const kind of ["updated", "folded"]) pane.addEventListener(kind, placeAnew);
placeAnew();
new ResizeObserver(place).observe(pane);
