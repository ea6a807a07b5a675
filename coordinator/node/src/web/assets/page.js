// Keeps a page fresh by fetching it again. The node makes all HTML; without this script, a page
// works the same but has to be reloaded.

// The most bytes of a growing log that stay on the page.
const MAX_SHOWN = 512 * 1024;

const log = document.querySelector("#log");
const pieces = () => [...log.querySelectorAll(".piece")];
const offset = (piece, edge) => Number(piece?.dataset[edge] ?? 0);
const scrollToEnd = () => (log.scrollTop = log.scrollHeight);
const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < 24;
const shape = () => `${log.offsetWidth} ${log.offsetHeight}`;
const isUnfinished = () => log !== null && "follows" in log.dataset;

// Whether the reader left the log at its end. A new window size moves the end too, but only the
// reader's own scrolling counts.
let isPinned = true;
let lastShape = log && shape();
// Whether a part of the page is out of date because text in it is selected.
let isHeld = false;

// The scroll event comes a frame late, so this is also asked before the page moves the log.
function noteScrolling() {
  if (shape() === lastShape) isPinned = isAtEnd();
}

// A reader who has scrolled up or selected some text is left in peace.
function isFollowing() {
  if (!isUnfinished()) return false;
  noteScrolling();
  return isPinned && !hasSelection(log);
}

function keepPlace() {
  noteScrolling();
  lastShape = shape();
  if (isPinned) scrollToEnd();
  isPinned = isAtEnd();
  sayIfPaused();
}

function hasSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

function sayIfPaused() {
  document.querySelector("#held").hidden = !isHeld || getSelection().isCollapsed;
  const notice = document.querySelector("#paused");
  if (notice) notice.hidden = !isUnfinished() || isFollowing();
}

function resume() {
  getSelection().removeAllRanges();
  isPinned = true;
  scrollToEnd();
  sayIfPaused();
  log.scrollIntoView({ block: "nearest" });
}

// Lets the log end within the window, however many steps are above it.
function fitLog() {
  log.style.setProperty("--top", `${Math.round(log.getBoundingClientRect().top + scrollY)}px`);
}

function watchLog() {
  fitLog();
  addEventListener("resize", fitLog);
  log.addEventListener("scroll", () => {
    noteScrolling();
    sayIfPaused();
  });
  new ResizeObserver(keepPlace).observe(log);
  if ("atEnd" in log.dataset) scrollToEnd();
  lastShape = shape();
  isPinned = isAtEnd();
}

function extendLog(fresh) {
  const next = fresh.querySelector(".piece");
  const hasGap = next && offset(next, "from") !== offset(pieces().at(-1), "to");
  if (hasGap || fresh.dataset.step !== log.dataset.step) log.replaceChildren();
  log.querySelector(".unfinished")?.remove();
  log.append(...fresh.children);
  const end = offset(pieces().at(-1), "to");
  for (const piece of pieces()) {
    if (end - offset(piece, "from") > MAX_SHOWN) piece.remove();
  }
  for (const key of ["empty", "step", "start"]) log.dataset[key] = fresh.dataset[key];
  log.toggleAttribute("data-follows", "follows" in fresh.dataset);
  scrollToEnd();
}

// The node does not know how much of the log this page holds.
function pointAtEarlier(page) {
  const earlier = page.querySelector("#earlier");
  if (!earlier) return;
  const from = offset(pieces()[0], "from");
  earlier.hidden = from <= Number(log.dataset.start);
  const link = earlier.querySelector("[rel=prev]");
  link.setAttribute("href", link.getAttribute("href").replace(/\d+$/, from));
}

function replaceParts(page) {
  document.title = page.title;
  isHeld = false;
  for (const part of document.querySelectorAll("[data-part]")) {
    const fresh = page.getElementById(part.id);
    if (part.isEqualNode(fresh)) continue;
    if (hasSelection(part)) {
      isHeld = true;
      continue;
    }
    const focused = part.contains(document.activeElement) && document.activeElement;
    part.replaceWith(fresh);
    const isSame = (link) => link.getAttribute("href") === focused.getAttribute("href");
    if (focused) [...fresh.querySelectorAll("a")].find(isSame)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const url = new URL(location);
  const follows = isFollowing();
  if (log) {
    const after = follows ? offset(pieces().at(-1), "to") : Number.MAX_SAFE_INTEGER;
    // A log that is not followed stays below its own step.
    const step = follows ? url.searchParams.get("step") : log.dataset.step;
    url.search = new URLSearchParams({ after, step: step ?? "" });
  }
  const response = await fetch(url, { signal: AbortSignal.timeout(30_000) });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (log) noteScrolling();
  if (follows && !isFollowing()) return;
  if (follows) extendLog(page.querySelector("#log"));
  if (log) pointAtEarlier(page);
  replaceParts(page);
  if (log) {
    fitLog();
    keepPlace();
  }
  sayIfPaused();
}

// Milliseconds until the next refresh, or zero if nothing more can change.
function pause() {
  const asked = document.querySelector("[data-refresh]")?.dataset.refresh;
  return Number(asked ?? (isUnfinished() || isHeld ? 1000 : 0));
}

if (log) watchLog();
document.addEventListener("selectionchange", sayIfPaused);
document.querySelector("#paused button")?.addEventListener("click", resume);
document.querySelector("#held button").addEventListener("click", () => getSelection().empty());
while (pause()) {
  await new Promise((resolve) => setTimeout(resolve, pause()));
  if (document.hidden) continue;
  const offline = document.querySelector("#offline");
  offline.hidden = await refresh().then(() => true, () => false);
}
