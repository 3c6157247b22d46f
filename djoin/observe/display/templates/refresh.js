// The live page's refresh. It changes only the nodes that differ, which keeps a selection, and
// then scrolls so that what is being read stays where it was.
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
  updateChildren(shown, fresh);
}

function updateChildren(shown, fresh) {
  if (fresh.firstElementChild?.dataset.key !== undefined) return updateByKey(shown, fresh);
  const before = [...shown.childNodes], after = [...fresh.childNodes];
  after.forEach((node, i) => (before[i] ? update(before[i], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

// Runs and joins come and go, so they are paired by their keys. Those that stay keep their order.
function updateByKey(shown, fresh) {
  const after = [...fresh.children], keys = new Set(after.map((node) => node.dataset.key));
  [...shown.children].filter((node) => !keys.has(node.dataset.key)).forEach((x) => x.remove());
  after.forEach((node, i) => {
    const old = shown.children[i] ?? null;
    old?.dataset.key === node.dataset.key ? update(old, node) : shown.insertBefore(node, old);
  });
  [...shown.children].slice(after.length).forEach((node) => node.remove());
}

// The elements that the reader may be on, the likeliest first. At the top of the page, with no
// selection and the pointer elsewhere, there are none: a new run is what they are waiting for.
function beingRead() {
  const selection = getSelection();
  const selected = selection.isCollapsed ? [] : [selection.anchorNode.parentElement];
  const pointedAt = [...runs.querySelectorAll("section :hover")].reverse();
  const onScreen = scrollY ? [...runs.querySelectorAll("section :is(h2, h3, h4, p, tr)")] : [];
  const places = [...selected, ...pointedAt, ...onScreen].map((x) => [x, topOf(x)]);
  return places.filter(([, top]) => top >= 0 && top < innerHeight);
}

function topOf(element) {
  return element.getBoundingClientRect().top;
}

function show(page) {
  const places = beingRead();
  updateChildren(runs, page.getElementById("runs"));
  const [element, top] = places.find(([x]) => x.isConnected) ?? [];
  if (element) scrollBy(0, topOf(element) - top);
}

async function refresh() {
  let answered = false;
  try {
    const response = await fetch("?runs=1", { signal: AbortSignal.timeout(4000) });
    if (response.ok) {
      const html = `<div id="runs">${await response.text()}</div>`;
      show(new DOMParser().parseFromString(html, "text/html"));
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
