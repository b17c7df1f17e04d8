// Builds a step's panel from the templates of an exported file, in place of a server.
const histories = JSON.parse(document.getElementById("histories").textContent);
const copyOf = (id) => document.importNode(document.getElementById(id).content, true);

function messagesOf(number) {
  const chain = [];
  for (let at = number; at >= 0; at = histories[at][0]) chain.push(histories[at]);
  const messages = [];
  for (const [, keep, head, tail] of chain.reverse()) {
    messages.length = keep;
    head.forEach((message, at) => (messages[at] = message));
    tail.forEach((message) => messages.push(message));
  }
  return messages;
}

function filled(fragment) {
  for (const place of fragment.querySelectorAll("i")) {
    const { piece, history, rawHistory } = place.dataset;
    if (piece) place.before(filled(copyOf(`piece-${piece}`)));
    messagesOf(Number(history ?? rawHistory ?? -1)).forEach((message, at) => {
      if (history) place.before(filled(copyOf(`message-${message}`)));
      else place.before(at ? "," : "", copyOf(`raw-${message}`));
    });
    place.remove();
  }
  return fragment;
}

const step = document.getElementById("step");
let texts;

step.find = (typed) => {
  const rows = [...document.querySelectorAll("a.row")];
  texts ??= rows.map((row) => filled(copyOf(`step-of-${row.dataset.step}`)).textContent.toLowerCase());
  const holding = (words) => rows.filter((_, at) => words.every((word) => texts[at].includes(word)));
  const phrase = typed.trim().toLowerCase();
  const whole = holding([phrase]);
  return (whole.length ? whole : holding(phrase.split(/\s+/))).map((row) => row.dataset.id);
};

step.load = (index, view) => {
  if (view === "changes") return filled(copyOf("changes"));
  const has = document.getElementById(`${view}-of-${index}`);
  const panel = copyOf(`head-${index}`);
  for (const tab of panel.querySelectorAll("[data-view]")) {
    tab.ariaCurrent = tab.dataset.view === (has ? view : "step") ? "true" : null;
  }
  panel.append(filled(copyOf(`${has ? view : "step"}-of-${index}`)));
  return panel;
};
