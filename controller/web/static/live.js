// Keeps the page current by fetching its own address again. The page is patched in place, so that
// focus, selected text, open sections and scroll positions stay as the reader left them.

const PERIOD_MS = 2000;
const TIMEOUT_MS = 10000;
const TYPING_MS = 150;
const UNITS = [["d", 86400], ["h", 3600], ["m", 60]];

const indicator = document.getElementById("live");
const pause = document.getElementById("pause");
let paused = false;
let latestRequest = 0;
let shownTag = null;
let timer;

function relative(timestamp) {
  const elapsed = Math.round((Date.now() - Date.parse(timestamp)) / 1000);
  if (Number.isNaN(elapsed)) return timestamp;
  const seconds = Math.abs(elapsed);
  if (seconds < 60) return elapsed < -5 ? "in a moment" : "just now";
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  const amount = `${Math.floor(seconds / size)}${unit}`;
  return elapsed < 0 ? `in ${amount}` : `${amount} ago`;
}

function showAges(root) {
  for (const time of root.querySelectorAll("time")) {
    const text = relative(time.dateTime);
    if (time.textContent !== text) time.textContent = text;
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// Children are paired by id, and those without one in their order among their own kind.
function patchChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unpaired = new Map();
  for (const node of old.childNodes) {
    if (!unpaired.has(keyOf(node))) unpaired.set(keyOf(node), []);
    unpaired.get(keyOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const partner = unpaired.get(keyOf(node))?.shift();
    if (partner) patch(partner, node);
    return partner ?? node;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();
  // Moving an element resets its scroll position, so text gives way to elements.
  let next = old.firstChild;
  for (const node of wanted) {
    while (next && next !== node && next.nodeType === Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  showAges(page);
  patch(document.querySelector("main"), page.querySelector("main"));
  document.title = page.title;
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function indicate(look, text) {
  indicator.className = look;
  if (indicator.textContent !== text) indicator.textContent = text;
}

async function refresh() {
  const request = ++latestRequest;
  try {
    const response = await fetch(location.href, {
      redirect: "error", // to a login page, say
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const html = await response.text();
    if (request !== latestRequest) return;
    // A proxy's error page must not replace what was last known.
    if (!html.includes('<span id="live"')) throw new Error(`HTTP ${response.status}`);
    const tag = response.headers.get("ETag");
    if (tag === null || tag !== shownTag) show(html);
    shownTag = tag;
    if (!paused) indicate("ready", "Live");
  } catch {
    if (request === latestRequest) indicate("failing", "Out of date: no connection");
  }
  showAges(document);
  if (request === latestRequest) schedule(PERIOD_MS);
}

function schedule(delay) {
  clearTimeout(timer);
  if (!paused && !document.hidden) timer = setTimeout(refresh, delay);
}

function search(form) {
  const fields = [...new FormData(form)].filter(([, value]) => value);
  const address = new URL(location.href);
  address.search = new URLSearchParams(fields);
  history.replaceState(null, "", address);
  refresh();
}

let typing;
document.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => search(target.form), TYPING_MS);
});
document.addEventListener("visibilitychange", () => schedule(0));
pause.addEventListener("click", () => {
  paused = !paused;
  latestRequest++;
  pause.textContent = paused ? "Resume" : "Pause";
  if (paused) indicate("suspended", "Paused");
  schedule(0);
});

pause.hidden = false;
indicate("ready", "Live");
showAges(document);
schedule(PERIOD_MS);
