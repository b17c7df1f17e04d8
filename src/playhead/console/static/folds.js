// Folds a sub-agent's steps into the step that began it.
// An export inlines this file, so it imports nothing.
const ROW_HEIGHT = 26;
const pane = document.getElementById("steps");
const ownerOf = (row) => document.getElementById(`step-${row.dataset.inside}`);
const opened = new Set();

function fold() {
  for (const mark of pane.querySelectorAll("[data-fold]")) {
    const row = mark.closest(".row");
    row.ariaExpanded = opened.has(row.dataset.id);
  }
  const inner = [...pane.querySelectorAll("[data-inside]")];
  for (const row of inner) row.hidden = ownerOf(row).hidden || !opened.has(ownerOf(row).dataset.id);
  // A batch that is out of view is not laid out, so it must be told its height.
  for (const batch of new Set(inner.map((row) => row.parentElement))) {
    const height = ROW_HEIGHT * batch.querySelectorAll(".row:not([hidden])").length;
    batch.style.containIntrinsicSize = `${height}px`;
  }
  pane.dispatchEvent(new Event("folded"));
}

function toggle(row, open = !opened.has(row.dataset.id)) {
  opened[open ? "add" : "delete"](row.dataset.id);
  fold();
}

function reveal(row) {
  for (let owner = row; (owner = ownerOf(owner)); ) opened.add(owner.dataset.id);
  fold();
}

pane.addEventListener("click", ({ target }) => {
  const row = target.closest(".row[aria-expanded]");
  if (row && (target.closest("[data-fold]") || row.ariaCurrent)) toggle(row);
});
document.addEventListener("keydown", ({ key, target }) => {
  const row = target.matches("body, .row") && pane.querySelector("[aria-current][aria-expanded]");
  if (row && ["ArrowRight", "ArrowLeft"].includes(key)) toggle(row, key === "ArrowRight");
});
pane.addEventListener("reveal", ({ target }) => target.hidden && reveal(target));
pane.addEventListener("updated", fold);

const current = pane.querySelector("[aria-current]");
if (current) reveal(current);
else fold();
current?.scrollIntoView({ block: "center" });
