// Shows the view that the address names, and keeps it up to date.

import { SignedOut, call, setToken, shareToken } from "./api.js";
import { jobView } from "./job.js";
import { executorsView, jobsView } from "./lists.js";

const REFRESH_MILLISECONDS = 1000;
const [main, nav, form, trouble] = ["main", "nav", "#sign-in", "#trouble"].map((name) => document.querySelector(name));
let timer, shown;
let latestRequest = 0;
let isPressed = false;

function route() {
  const [path, query] = location.hash.slice(2).split("?");
  const options = new URLSearchParams(query);
  if (path === "executors") return { source: "executors", draw: executorsView };
  if (path.startsWith("jobs/")) {
    const id = encodeURIComponent(decodeURIComponent(path.slice("jobs/".length)));
    return { source: `jobs/${id}/detail`, draw: (data) => jobView(data, options, refresh) };
  }
  return { source: `jobs?${options}`, draw: (data) => jobsView(data, options) };
}

function say(message) {
  trouble.hidden = !message;
  trouble.textContent = message ?? "";
}

function replace(nodes) {
  const scrolled = [...main.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  const focused = main.contains(document.activeElement) && document.activeElement.id;
  main.replaceChildren(...nodes.filter(Boolean));
  main.querySelectorAll(".scroll").forEach((box, place) => box.scrollTo(...(scrolled[place] ?? [0, 0])));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  try {
    const { source, draw } = route();
    const data = await call(source);
    if (request !== latestRequest) return;
    [form.hidden, nav.hidden] = [true, false];
    say(null);
    // Drawing again would lose a click that is under way, or text that is being selected.
    const isInUse = shown?.hash === location.hash && (isPressed || !getSelection().isCollapsed);
    const text = JSON.stringify(data);
    if (!isInUse && (shown?.hash !== location.hash || shown.text !== text)) {
      replace(draw(data));
      shown = { hash: location.hash, text };
    }
    if (!isInUse && data.job && data.job.state !== "running") return;
  } catch (error) {
    if (request !== latestRequest) return;
    if (error instanceof SignedOut || shown?.hash !== location.hash) {
      main.replaceChildren();
      shown = null;
    }
    say(error instanceof TypeError ? "The scheduler does not answer. Trying again." : error.message);
    if (error instanceof SignedOut) {
      [form.hidden, nav.hidden] = [false, true];
      form.token.focus();
      return;
    }
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(form.token.value.trim());
  form.reset();
  refresh();
});
document.querySelector("#sign-out").addEventListener("click", () => {
  setToken(null);
  refresh();
});
for (const name of ["pointerdown", "pointerup", "pointercancel"]) {
  addEventListener(name, (event) => (isPressed = name === "pointerdown" && event.button === 0));
}
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
shareToken(refresh);
refresh();
