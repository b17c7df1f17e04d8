// Searching within a run: marks the steps that match, and the words in the selected one.
// An export inlines this file, so it imports nothing.
const [panel, pane, input] = ["step", "steps", "find"].map((id) => document.getElementById(id));
const rows = (selector = "") => [...pane.querySelectorAll(`a.row${selector}`)];
let found = new Set();
let typing;

panel.find ??= async (typed) => {
  const response = await fetch(`${panel.dataset.source}/search?${new URLSearchParams({ q: typed })}`);
  if (!response.ok || response.redirected) throw new Error();
  return response.json();
};

function count() {
  const hits = rows(".hit");
  const at = hits.findIndex((row) => row.ariaCurrent) + 1;
  const steps = `${hits.length.toLocaleString("en")} step${hits.length === 1 ? "" : "s"}`;
  input.nextElementSibling.value = !input.value.trim() ? "" : at ? `${at} of ${steps}` : hits.length ? steps : "No step";
  input.form.querySelectorAll("[data-find]").forEach((button) => (button.hidden = !hits.length));
}

function markRows() {
  rows().forEach((row) => row.classList.toggle("hit", found.has(row.dataset.id)));
  count();
}

async function search() {
  const typed = input.value;
  try {
    const ids = typed.trim() ? await panel.find(typed) : [];
    if (typed !== input.value) return;
    found = new Set(ids);
  } catch {
    found = new Set();
    markRows();
    input.nextElementSibling.value = "The search failed";
    return;
  }
  markRows();
}

function go(by) {
  const hits = rows(".hit");
  const from = Number(pane.querySelector("[aria-current]")?.dataset.step ?? -1);
  if (by < 0) hits.reverse();
  const next = hits.find((row) => by * (row.dataset.step - from) > 0) ?? hits[0];
  next?.dispatchEvent(new Event("choose", { bubbles: true }));
}

/** Marks the words in the panel. With `reveals`, it also opens the way to the first. */
function highlight(reveals) {
  const words = input.value.match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  const pattern = new RegExp(`(?:${words.join("|")})`, "giu");
  const walker = document.createTreeWalker(panel.querySelector(".body") ?? panel, NodeFilter.SHOW_TEXT);
  const ranges = [];
  for (let node; words.length && ranges.length < 1000 && (node = walker.nextNode()); ) {
    for (const { index, 0: word } of node.data.matchAll(pattern)) {
      if (/^[a-z]{2}$/i.test((node.data[index - 1] ?? "") + word[0])) continue;
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + word.length);
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", new Highlight(...ranges.slice(0, 1000)));
  if (!reveals || !ranges.length) return;
  for (let at = ranges[0].startContainer.parentElement; at !== panel; at = at.parentElement) {
    if (at.matches("details")) at.open = true;
    if (at.hidden) at.previousElementSibling.click();
  }
  const below = ranges[0].getBoundingClientRect().top - panel.getBoundingClientRect().top;
  if (below > panel.clientHeight - 40) panel.scrollTop += below - panel.clientHeight / 2;
}

input.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(async () => {
    const query = new URLSearchParams(location.search);
    input.value ? query.set("q", input.value) : query.delete("q");
    history.replaceState(null, "", `?${query}`);
    await search();
    if (rows(".hit[aria-current]").length || !found.size) highlight(true);
    else go(1);
  }, 150);
});
input.form.addEventListener("submit", (event) => {
  event.preventDefault();
  go(1);
});
input.form.addEventListener("click", ({ target }) => target.dataset.find && go(Number(target.dataset.find)));
panel.addEventListener("shown", ({ detail }) => {
  if (input.value) count();
  highlight(detail.isNew);
});
pane.addEventListener("updated", () => {
  if (!input.value) return;
  markRows();
  search();
});

input.value ||= new URLSearchParams(location.search).get("q") ?? "";
if (input.value) search().then(() => highlight(true));
