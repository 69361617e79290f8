// Keeps the elements marked `data-live` current. Only what differs is touched, so focus, ticks and scrolling stay.

const EVERY_MS = 3000, PATIENCE_MS = 8000;
const banner = document.getElementById("staleness");
let heardAt = new Date(), hasTyped = false;
addEventListener("input", () => { hasTyped = true; });

function patchAttributes(old, fresh) {
  for (const {name} of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// A child with an id is matched by that, and any other by its place.
function patchChildren(old, fresh) {
  let next = old.firstChild;
  const dropUntil = end => {
    while (next !== end) {
      const dropped = next;
      next = next.nextSibling;
      dropped.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const inPlace = next && !next.id ? next : null;
    const match = child.id ? [...old.children].find(each => each.id === child.id) : inPlace;
    if (!match) {
      old.insertBefore(child, next);
      continue;
    }
    dropUntil(match);
    next = match.nextSibling;
    patch(match, child);
  }
  dropUntil(null);
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  patchAttributes(old, fresh);
  patchChildren(old, fresh);
}

// A report is drawn once. For newer results the page is loaded again, unless its reader is doing something on it.
function noticeNewResults() {
  const shown = document.querySelector("[data-shown]");
  if (!shown || shown.dataset.shown === document.querySelector("[data-edition]").dataset.edition) return;
  const isInUse = hasTyped || document.activeElement !== document.body || !getSelection().isCollapsed;
  if (isInUse) shown.hidden = false;
  else location.reload();
}

function setStale(reason) {
  document.body.classList.toggle("stale", reason !== null);
  for (const sentence of banner.children) sentence.hidden = sentence.dataset.reason !== reason;
  for (const time of banner.querySelectorAll("time")) time.textContent = heardAt.toLocaleTimeString();
}

async function refresh() {
  const answer = await fetch(banner.dataset.source, {signal: AbortSignal.timeout(PATIENCE_MS)});
  if (!answer.ok) return setStale(answer.status === 401 ? "signed-out" : "refused");
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) patch(part, page.getElementById(part.id));
  heardAt = new Date();
  setStale(null);
  noticeNewResults();
}

async function keepRefreshing() {
  if (!document.hidden) await refresh().catch(() => setStale("silent"));
  setTimeout(keepRefreshing, EVERY_MS);
}
setTimeout(keepRefreshing, EVERY_MS);
