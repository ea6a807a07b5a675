// Keeps a page fresh by fetching it again. The node makes all HTML; without this script, a page
// works the same but has to be reloaded.

// The most bytes of a growing log that stay on the page.
const MAX_SHOWN = 512 * 1024;

const log = document.querySelector("#log");
const pieces = () => [...log.querySelectorAll(".piece")];
const offset = (piece, edge) => Number(piece?.dataset[edge] ?? 0);
const scrollToEnd = () => (log.scrollTop = log.scrollHeight);

// A reader who has scrolled up or selected some text is left in peace.
function isFollowing() {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  return "follows" in log.dataset && isAtEnd && !hasSelection(log);
}

function hasSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && element.contains(selection.anchorNode);
}

function extendLog(fresh) {
  const next = fresh.querySelector(".piece");
  const hasGap = next && offset(next, "from") !== offset(pieces().at(-1), "to");
  if (hasGap) log.replaceChildren();
  log.querySelector(".unfinished")?.remove();
  log.append(...fresh.children);
  const end = offset(pieces().at(-1), "to");
  for (const piece of pieces()) {
    if (end - offset(piece, "from") > MAX_SHOWN) piece.remove();
  }
  log.dataset.empty = fresh.dataset.empty;
  log.toggleAttribute("data-follows", "follows" in fresh.dataset);
  scrollToEnd();
}

// The node does not know how much of the log this page holds.
function pointAtEarlier(page) {
  const earlier = page.querySelector("#earlier");
  if (!earlier) return;
  const from = offset(pieces()[0], "from");
  earlier.hidden = from === 0;
  earlier.querySelector("[rel=prev]").search = `?to=${from}`;
}

function replaceParts(page) {
  document.title = page.title;
  for (const part of document.querySelectorAll("[data-part]")) {
    const fresh = page.getElementById(part.id);
    if (part.isEqualNode(fresh) || hasSelection(part)) continue;
    const focused = part.contains(document.activeElement) && document.activeElement;
    part.replaceWith(fresh);
    const isSame = (link) => link.getAttribute("href") === focused.getAttribute("href");
    if (focused) [...fresh.querySelectorAll("a")].find(isSame)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const url = new URL(location);
  const follows = log && isFollowing();
  const after = follows ? offset(pieces().at(-1), "to") : Number.MAX_SAFE_INTEGER;
  if (log) url.search = `?after=${after}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(30_000) });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (follows && isFollowing()) extendLog(page.querySelector("#log"));
  if (log) pointAtEarlier(page);
  replaceParts(page);
}

// Milliseconds until the next refresh, or zero if nothing more can change.
function pause() {
  const asked = document.querySelector("[data-refresh]")?.dataset.refresh;
  return Number(asked ?? (log && "follows" in log.dataset ? 1000 : 0));
}

if (log && "atEnd" in log.dataset) scrollToEnd();
while (pause()) {
  await new Promise((resolve) => setTimeout(resolve, pause()));
  if (document.hidden) continue;
  const offline = document.querySelector("#offline");
  offline.hidden = await refresh().then(() => true, () => false);
}
