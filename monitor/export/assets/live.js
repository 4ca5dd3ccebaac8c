// Keeps the status page current: fetch it again, and change only what differs.

const PAUSE_MS = 1000;
const TIMEOUT_MS = 10000;
const HOLD_SELECTION_MS = 15000;

const banner = document.getElementById("lost");
const live = () => document.getElementById("live");
let selectedAt = 0;
document.addEventListener("selectionchange", () => (selectedAt = Date.now()));

// Selected text holds still long enough to be copied, but not so long that it misleads.
function isHeld(node) {
  const selection = getSelection();
  const fresh = !selection.isCollapsed && Date.now() - selectedAt < HOLD_SELECTION_MS;
  return fresh && node.nodeType === Node.TEXT_NODE && selection.containsNode(node, true);
}

const callbacks = {
  beforeNodeMorphed(node, fresh) {
    if (node.localName !== "share-chart") return !isHeld(node);
    if (node.dataset.spec !== fresh.dataset.spec) node.dataset.spec = fresh.dataset.spec;
    return false;
  },
  // What the reader has unfolded stays so.
  beforeAttributeUpdated: (name) => name !== "open",
};

async function fetchPage() {
  // Built from its parts, since fetch refuses an address that holds a password.
  const url = new URL(location.origin + location.pathname + location.search);
  url.searchParams.set("update", "");
  const answer = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  return { page: page.getElementById("live"), status: answer.status };
}

async function update() {
  const started = performance.now();
  const { page, status } = await fetchPage().catch(() => ({}));
  // A large model, or a busy daemon, is asked less often.
  const pause = page ? Math.max(PAUSE_MS, 5 * (performance.now() - started)) : PAUSE_MS;
  setTimeout(whenVisible, Math.min(pause, TIMEOUT_MS));

  if (page) Idiomorph.morph(live(), page, { callbacks });
  banner.hidden = Boolean(page);
  const cause = status ? `The daemon's address answers with HTTP ${status}` : "No answer from the daemon";
  const warning = `${cause}. What you see is from ${live().dataset.time}. Still trying.`;
  if (!page && banner.textContent !== warning) banner.textContent = warning;
  document.title = page ? live().dataset.title : "No answer · prevalence-monitor";
}

// A tab that nobody sees costs the daemon nothing.
const whenVisible = () => requestAnimationFrame(update);

document.title = live().dataset.title;
whenVisible();
