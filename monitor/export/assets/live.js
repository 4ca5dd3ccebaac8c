// Keeps the status page current: fetch it again, and change only what differs.

const PAUSE_MS = 1000;
const HIDDEN_PAUSE_MS = 5000;
const TIMEOUT_MS = 10000;
const HOLD_SELECTION_MS = 15000;

const banner = document.getElementById("lost");
const live = () => document.getElementById("live");
let next;
let clicked; // the id of a link that is to stay where it is on the screen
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
    node.ariaLabel = fresh.ariaLabel;
    return false;
  },
  // What the reader has unfolded stays so.
  beforeAttributeUpdated: (name) => name !== "open",
};

// Rows change places, so the focus follows what it was on and not where that stood.
function morph(page) {
  const focused = document.activeElement;
  const holder = focused.closest("[id]")?.id;
  Idiomorph.morph(live(), page, { callbacks });
  const same = document.getElementById(holder);
  const target = focused.localName === "share-chart" ? same?.querySelector("share-chart") : focused.id && same;
  if (!target) return;
  const fold = target.closest("details");
  if (fold) fold.open = true;
  target.focus({ preventScroll: true });
}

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
  const asked = location.search;
  const { page, status } = await fetchPage().catch(() => ({}));
  if (asked !== location.search) return; // A choice was made meanwhile, and has its own update.
  // A large model, or a busy daemon, is asked less often.
  const pause = page ? Math.max(PAUSE_MS, 5 * (performance.now() - started)) : PAUSE_MS;
  // A tab that nobody sees asks only for the sake of its title.
  clearTimeout(next);
  next = setTimeout(update, document.hidden ? HIDDEN_PAUSE_MS : Math.min(pause, TIMEOUT_MS));

  const place = () => document.getElementById(clicked)?.getBoundingClientRect().top;
  const before = place();
  if (page) morph(page);
  if (clicked) scrollBy(0, place() - before || 0);
  clicked = null;
  banner.hidden = Boolean(page);
  const cause = status ? `The daemon's address answers with HTTP ${status}` : "No answer from the daemon";
  const warning = `${cause}. What you see is from ${live().dataset.time}. Still trying.`;
  if (!page && banner.textContent !== warning) banner.textContent = warning;
  document.title = page ? live().dataset.title : "No answer · prevalence-monitor";
}

// A span, a period, a class or a segment is chosen in place.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a.choice");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.search);
  clicked = link.id;
  update();
});
addEventListener("popstate", update);
document.addEventListener("visibilitychange", () => document.hidden || update());

document.title = live().dataset.title;
update();
