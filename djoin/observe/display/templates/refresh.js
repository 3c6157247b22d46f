// The live page's refresh. It changes only the nodes that differ, which keeps a selection and the
// place that the reader has scrolled to.
const runs = document.getElementById("runs");
let seen = new Date();

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  if (shown.nodeType === Node.TEXT_NODE) return void (shown.data = fresh.data);
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const before = [...shown.childNodes], after = [...fresh.childNodes];
  after.forEach((node, i) => (before[i] ? update(before[i], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

// Runs come and go, so they are paired by their ids. The ones that stay keep their order.
function updateRuns(fresh) {
  const ids = new Set(fresh.map((run) => run.id));
  [...runs.children].filter((run) => !ids.has(run.id)).forEach((run) => run.remove());
  fresh.forEach((run, i) => {
    const shown = runs.children[i] ?? null;
    shown?.id === run.id ? update(shown, run) : runs.insertBefore(run, shown);
  });
}

async function refresh() {
  let answered = false;
  try {
    const response = await fetch("?runs=1", { signal: AbortSignal.timeout(4000) });
    if (response.ok) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      updateRuns([...page.body.children]);
      [answered, seen] = [true, new Date()];
    }
  } catch {} // The notice says so.
  document.getElementById("lost").hidden = answered;
  if (!answered) {
    document.getElementById("seen").textContent = seen.toLocaleTimeString();
    for (const status of runs.querySelectorAll(".status.running")) {
      [status.textContent, status.className] = ["unknown", "status"];
    }
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
