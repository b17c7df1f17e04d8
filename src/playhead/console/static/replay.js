// Lights up the steps that a replay has served, and puts a divergence below its step.
const progress = document.getElementById("progress");

function light() {
  let newest;
  for (const [index, mark] of Object.entries(JSON.parse(progress.dataset.marks))) {
    const row = document.getElementById(`step-${index}`);
    if (row.dataset.mark !== mark) (newest = row).dataset.mark = mark;
  }
  const divergence = progress.querySelector("template");
  if (divergence && !document.getElementById("divergence")) {
    const row = document.getElementById(divergence.dataset.after);
    if (row) row.dataset.mark ??= "diverged";
    (row ?? document.querySelector(".scale")).after(document.importNode(divergence.content, true));
    newest = document.getElementById("divergence");
  }
  newest?.scrollIntoView({ block: "nearest" });
}

// A fork that is not kept has no page for its steps to lead to.
function unlink() {
  document.querySelectorAll("[data-unkept] a.row").forEach((row) => row.removeAttribute("href"));
}

const tabs = [...document.querySelectorAll("[role=tab]")];
function choose(chosen) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === chosen;
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
}
tabs.forEach((tab, at) => {
  tab.addEventListener("click", () => choose(tab));
  tab.addEventListener("keydown", ({ key }) => {
    const by = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (!by) return;
    const next = tabs.at((at + by) % tabs.length);
    next.focus();
    choose(next);
  });
});

progress.addEventListener("updated", light);
document.addEventListener("updated", unlink);
light();
unlink();
